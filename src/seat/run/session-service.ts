import type { Problem } from "../../api/errors.ts";
import type { SeatEvent } from "../../api/events.ts";
import type { Limits } from "../../api/seat-options.ts";
import type { CrashInquiry } from "../../api/seat-record.ts";
import type { Batch, TurnMoment } from "../../mail/mail.ts";
import type { Mailbox } from "../../mail/mailbox.ts";
import { type DaemonApi, permitsRequest } from "../../mail/port.ts";
import { callTool } from "../../mail/tools/tool-calls.ts";
import type { Fault } from "../machine/types.ts";

/** A seat, as the run of one of its Pis sees it. */
export interface RunOwner {
  mailbox: Mailbox;
  mark: string;
  /** For a Pi that outlives its daemon: the command that ends all that carries the seat's mark. */
  sweeper?: string[];
  emit: (event: SeatEvent) => void;
  limits: () => Limits;
  /** What a session that was cut off must hear before it carries on. */
  aside: () => string | undefined;
  /** Whether the turn works on a role request that may have moved on to another host. */
  isInDoubt: () => boolean;
  /** Resolves once tools may touch the worktree. Until then, the last turn's edits may be on their way to its branch. */
  untilFilesReady: () => Promise<void>;
  activityChanged: () => void;
  inquiry: () => CrashInquiry | undefined;
  /** The model has produced a message. */
  answered: () => void;
  /** The session file may have a new entry that was paid for. */
  mayHaveSpent: () => void;
  /** Mail has been read, or else parked. */
  finished: (keys: string[], wasRead: boolean) => void;
  /** The model has answered, or a tool has finished. */
  progressed: () => void;
  reachedBoundary: () => void;
  fault: (kind: Fault["kind"], problem: Problem) => void;
}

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

  /**
   * While the seat drains, its turn finishes without new mail. While it gives its place to another seat, mail still
   * reaches the running turn, but starts no new one.
   */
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

  /** For the next session of the same Pi. What the last one still asked stays unanswered. */
  reopen(): void {
    this.#isEnding = false;
    this.#drain = this.#doubt = undefined;
  }

  api(): Omit<DaemonApi, "hello" | "report" | "streaming" | "fault"> {
    const { mailbox } = this.#owner;
    const api: ReturnType<SessionService["api"]> = {
      mayGoOn: () => {
        this.#owner.mayHaveSpent();
        if (this.#owner.isInDoubt()) return this.#untilSure().then(api.mayGoOn);
        return this.#isEnding ? new Promise(() => undefined) : this.#owner.untilFilesReady();
      },
      open: (state) => this.#onRead(mailbox.open(state)),
      next: (moment) => {
        this.#owner.mayHaveSpent();
        // Pi asks between turns and waits for the answer, so giving none keeps it from another paid request.
        if (this.#isEnding) return new Promise(() => undefined);
        if (moment === "midrun" && this.#owner.isInDoubt()) return this.#untilSure().then(() => api.next(moment));
        if (!this.#drain || (this.#isSteerable && moment === "midrun")) return this.#nextBatch(moment);
        return moment === "idle" ? this.#drain.promise : Promise.resolve(undefined);
      },
      commit: (keys) => {
        mailbox.markRead(keys);
        this.#onRead(keys);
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

  async #nextBatch(moment: TurnMoment): Promise<Batch | undefined> {
    const batch = await this.#owner.mailbox.next(moment);
    if (permitsRequest(moment, batch)) await this.#owner.untilFilesReady();
    return batch;
  }

  #untilSure(): Promise<void> {
    const { promise } = (this.#doubt ??= Promise.withResolvers());
    this.#owner.activityChanged();
    return promise;
  }

  #onRead(ids: string[]): void {
    this.#owner.activityChanged();
    if (ids.length === 0) return;
    this.#owner.finished(ids, true);
    this.#owner.emit({ type: "mail.read", data: { ids } });
  }
}
