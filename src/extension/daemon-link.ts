import type { ExtensionUIContext, ExtensionUIDialogOptions } from "@earendil-works/pi-coding-agent";
import { type Channel, openChannel } from "../base/call-channel.ts";
import { untilDoneOrAborted } from "../base/time.ts";
import { type Activity, type DaemonApi, type ExtensionApi, permitsRequest } from "../mail/port.ts";

/** Questions to a daemon that are still open, and that its successor has to be asked again. */
class OpenQuestions {
  readonly #open = new Set<() => void>();

  /** Only the latest try may answer. `superseded` tells an earlier one that it no longer counts. */
  ask<T>(attempt: (superseded: AbortSignal) => Promise<T>): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    let latest: AbortController | undefined;
    const again = (): void => {
      latest?.abort();
      const { signal } = (latest = new AbortController());
      attempt(signal).then(
        (answer) => signal.aborted || resolve(answer),
        (error: unknown) => signal.aborted || reject(error),
      );
    };
    this.#open.add(again);
    again();
    return promise.finally(() => this.#open.delete(again));
  }

  askAgain(): void {
    for (const again of this.#open) again();
  }
}

export const READ_KEYS_TO_REPORT = 1024;
const NOTICES: (keyof DaemonApi)[] = [
  "hello",
  "open",
  "commit",
  "release",
  "isolate",
  "report",
  "progress",
  "streaming",
  "fault",
];
// For how long the answer to `next` may stand in for one to `mayGoOn`.
const PERMIT_MS = 1000;

/** The extension's calls to the daemon. It remembers what it has reported, so that it can tell a new daemon the same. */
export class DaemonLink {
  readonly daemon: DaemonApi;
  readonly questions = new OpenQuestions();
  readonly receive: Channel<DaemonApi>["receive"];
  readonly #remote: DaemonApi;
  readonly #inFlight = new Set<string>();
  #read: string[] = [];
  #activity: Activity | undefined;
  #fault: Parameters<DaemonApi["fault"]> | undefined;
  #permitUntil = 0;
  #isLeft = false;

  constructor(api: ExtensionApi, send: (line: string) => void) {
    const channel = openChannel<DaemonApi>(api, send, NOTICES);
    const remote = (this.#remote = channel.remote as DaemonApi);
    const ask = <T>(call: () => Promise<T>): Promise<T> => this.questions.ask(call);
    this.receive = channel.receive;
    this.daemon = {
      hello: remote.hello,
      progress: remote.progress,
      streaming: remote.streaming,
      mayGoOn: () => ask(remote.mayGoOn),
      whoWaits: () => ask(remote.whoWaits),
      open: (state) => {
        this.#hold(state.inFlight);
        this.#read = state.committed;
        remote.open(state);
      },
      next: async (moment) => {
        const batch = await ask(() => remote.next(moment));
        this.#hold(batch?.keys);
        if (permitsRequest(moment, batch)) this.#permitUntil = performance.now() + PERMIT_MS;
        return batch;
      },
      callTool: async (call) => {
        const reply = await ask(() => remote.callTool(call));
        this.#hold(reply.keys);
        return reply;
      },
      commit: (keys) => {
        this.#read = [...this.#read, ...keys].slice(-READ_KEYS_TO_REPORT);
        remote.commit(this.#drop(keys));
      },
      release: (keys) => remote.release(this.#drop(keys)),
      isolate: (keys) => remote.isolate(this.#drop(keys)),
      park: async (keys, reason, cause) => {
        await ask(() => remote.park(keys, reason, cause));
        this.#drop(keys);
      },
      report: (activity) => remote.report((this.#activity = activity)),
      fault: (...fault) => remote.fault(...(this.#fault = fault)),
    };
  }

  /** No request is allowed from here on. */
  leave(): void {
    this.#isLeft = true;
  }

  /** Holds a paid request back until a daemon allows it, or the run is aborted. */
  async permit(signal: AbortSignal | undefined): Promise<void> {
    const isPermitted = !this.#isLeft && performance.now() < this.#permitUntil;
    this.#permitUntil = 0;
    if (isPermitted || signal?.aborted) return;
    await untilDoneOrAborted(this.#isLeft ? new Promise(() => undefined) : this.daemon.mayGoOn(), signal);
  }

  /** Tells a new daemon where things stand, and asks it all that the last one left unanswered. */
  retell(): void {
    this.#remote.open({ inFlight: [...this.#inFlight], committed: this.#read });
    if (this.#activity) this.#remote.report(this.#activity);
    if (this.#fault) this.#remote.fault(...this.#fault);
    this.questions.askAgain();
  }

  #hold(keys: string[] = []): void {
    for (const key of keys) this.#inFlight.add(key);
  }

  #drop(keys: string[]): string[] {
    for (const key of keys) this.#inFlight.delete(key);
    return keys;
  }
}

type Dialog = (title: string, detail: unknown, options?: ExtensionUIDialogOptions) => Promise<unknown>;

/** All extensions share this object, so through it we learn of their dialogs, which Pi announces only once. */
export function keepDialogs(ui: ExtensionUIContext, questions: OpenQuestions): void {
  const dialogs = ui as unknown as Record<"confirm" | "select" | "input" | "editor", Dialog>;
  for (const kind of ["confirm", "select", "input", "editor"] as const) {
    const open = dialogs[kind].bind(ui);
    dialogs[kind] = (title, detail, options = {}) => {
      const openedAt = performance.now();
      return questions.ask((superseded) =>
        open(title, detail, {
          ...options,
          signal: options.signal ? AbortSignal.any([options.signal, superseded]) : superseded,
          timeout: options.timeout && Math.max(Math.ceil(options.timeout - (performance.now() - openedAt)), 1),
        }),
      );
    };
  }
}
