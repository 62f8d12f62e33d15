import { describe } from "../base/errors.ts";
import type { LandingResult } from "../git/landing-machine.ts";
import { untilRetry } from "../git/landing.ts";
import { hasCommits, ownBranchOf, readWork } from "../git/work.ts";
import type { SeatContext } from "../git/worktree.ts";
import { named } from "../tasks/wording.ts";
import type { SeatParts } from "./parts.ts";

/** Lands the commits that a seat has made in its own session, for a plain message or a prompt. */
export class OwnWork {
  /** Resolves once the latest try has ended. */
  over: Promise<void> = Promise.resolve();
  readonly #seat: SeatParts;
  readonly #context: () => SeatContext;

  #stop = new AbortController();
  #tries = 0;
  /** The head that the gate has turned down. It is tried again only once the seat has started anew. */
  #refused: string | undefined;

  constructor(seat: SeatParts, context: () => SeatContext) {
    this.#seat = seat;
    this.#context = context;
  }

  get isUnderWay(): boolean {
    return this.#tries > 0;
  }

  /** `kept` resolves once the commits are on the seat's own branch. */
  land(kept?: Promise<unknown>): void {
    const { signal } = this.#stop;
    this.#tries++;
    this.#seat.tasks.finishing();
    this.over = Promise.allSettled([this.over, kept])
      .then(() => this.#try(signal))
      .catch((error: unknown) => (signal.aborted ? undefined : this.#report(describe(error))))
      .finally(() => {
        this.#tries--;
        this.#seat.tasks.changed();
      });
  }

  async stop(): Promise<void> {
    this.#stop.abort();
    this.#stop = new AbortController();
    await this.over;
    this.#refused = undefined;
  }

  async #try(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const context = this.#context();
    const branch = ownBranchOf(context.spec.name);
    const work = await readWork({ ...context, mark: undefined }, branch);
    const { head } = work;
    if (!(await hasCommits(work, head))) return this.#report(undefined);
    if (head === this.#refused) return;
    const request = { id: branch, branch, head, fallbackMessage: `Work of ${context.spec.name}`, trailers: [] };
    const result = await this.#seat.supervisor.landings
      .of(context)
      .land(context, { ...request, isAccepted: false, intended: undefined, mayMove: async () => true }, signal);
    this.#report(whyNotLanded(result, context.branch));
    if (result.kind === "held") void this.#retry(signal);
    else this.#refused = head;
    if (result.kind !== "landed") return;
    const commits = [{ hash: result.commit, subject: result.subject }];
    this.#seat.emit({ type: "worktree.commits", data: { commits, taskIds: [] } });
  }

  /** Work that is held is not under way, so nothing waits for this. A later try takes its place. */
  async #retry(signal: AbortSignal): Promise<void> {
    const { over } = this;
    await untilRetry(signal);
    if (!signal.aborted && this.over === over) this.land();
  }

  #report(why: string | undefined): void {
    const { warnings, emit, machine } = this.#seat;
    const branch = ownBranchOf(machine.record.settings.spec.name);
    const text = why && `Commits that it made outside any task have not landed, and are kept on ${branch}. ${why}`;
    if (text && text !== warnings.get("own work")) emit({ type: "warning", data: { text } });
    warnings.set("own work", text);
  }
}

function whyNotLanded(result: LandingResult, landingBranch: string): string | undefined {
  switch (result.kind) {
    case "conflict":
      return `They conflict with ${landingBranch} in ${named(result.files)}.`;
    case "failed":
      return `They fail the check: ${result.command}. Its output is in ${result.file}`;
    case "weakened":
      return `They pass the check only with their own edits to ${named(result.files)}.`;
    case "held":
      return result.problem.message;
    case "landed":
    case "unchanged":
    case "refused":
      return undefined;
  }
}
