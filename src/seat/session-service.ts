import type { SupervisorApi } from "../tools/port.ts";
import { callTool } from "../tools/tool-calls.ts";
import type { RunOwner } from "./run-owner.ts";

/** Answers a session's calls about its mail, and holds its next request back when the seat is draining or ending. */
export class SessionService {
  readonly #owner: RunOwner;
  #isEnding = false;
  /** Resolves when the turn may have mail again. */
  #drain: PromiseWithResolvers<undefined> | undefined;
  #isSteerable = true;
  /** Resolves when it is known whether the task in hand is still this seat's. */
  #doubt: PromiseWithResolvers<void> | undefined;

  constructor(owner: RunOwner) {
    this.#owner = owner;
  }

  /** While it drains, the turn finishes without new mail. While it gives way, mail still reaches the turn, and starts no other. */
  setDraining(isDraining: boolean, givesWay = false): void {
    this.#isSteerable = !isDraining;
    if (isDraining || givesWay) this.#drain ??= Promise.withResolvers();
    else if (!this.#isEnding) {
      this.#drain?.resolve(undefined);
      this.#drain = undefined;
    }
  }

  get isHeldByDoubt(): boolean {
    return this.#doubt !== undefined;
  }

  dispelDoubt(): void {
    this.#doubt?.resolve();
    this.#doubt = undefined;
  }

  end(): void {
    this.#isEnding = true;
    this.#owner.mailbox.dismissReader();
  }

  api(): Omit<SupervisorApi, "hello" | "report" | "streaming" | "fault"> {
    const { mailbox } = this.#owner;
    const api: ReturnType<SessionService["api"]> = {
      mayGoOn: () => {
        this.#owner.mayHaveSpent();
        if (this.#owner.isInDoubt()) return this.#untilSure().then(api.mayGoOn);
        return this.#isEnding ? new Promise(() => undefined) : Promise.resolve();
      },
      open: (state) => {
        const unknown = state.committed.filter((key) => !mailbox.inbox.finished.has(key));
        mailbox.open(state);
        this.#read(unknown);
      },
      next: (moment) => {
        this.#owner.mayHaveSpent();
        // Pi asks between turns and waits for the answer, so giving none keeps it from another paid request.
        if (this.#isEnding) return new Promise(() => undefined);
        if (moment === "midrun" && this.#owner.isInDoubt()) return this.#untilSure().then(() => api.next(moment));
        if (!this.#drain || (this.#isSteerable && moment === "midrun")) return mailbox.next(moment);
        return moment === "idle" ? this.#drain.promise : Promise.resolve(undefined);
      },
      commit: (keys) => {
        mailbox.commit(keys);
        this.#read(keys);
      },
      release: (keys) => {
        mailbox.release(keys);
        this.#owner.activityChanged();
      },
      isolate: (keys) => mailbox.isolate(keys),
      park: (keys, reason, cause) =>
        mailbox
          .park(keys, reason, cause)
          .then(() => this.#owner.finished(keys, false))
          .finally(this.#owner.activityChanged),
      whoWaits: async () => mailbox.whoWaits(),
      callTool: (call) =>
        this.#owner.isInDoubt() ? this.#untilSure().then(() => api.callTool(call)) : callTool(mailbox, call),
      progress: () => this.#owner.reachedBoundary(),
    };
    return api;
  }

  #untilSure(): Promise<void> {
    const { promise } = (this.#doubt ??= Promise.withResolvers());
    this.#owner.activityChanged();
    return promise;
  }

  #read(ids: string[]): void {
    this.#owner.activityChanged();
    if (ids.length === 0) return;
    this.#owner.finished(ids, true);
    this.#owner.emit({ type: "mail.read", data: { ids } });
  }
}
