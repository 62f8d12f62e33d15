// The check of a seat without a worktree, which runs in the seat's own folder. gate.ts does this for a seat with one.
import type { TaskRecord } from "../api/task-record.ts";
import { type Check, CheckRunner } from "../process/check.ts";
import type { CheckedEvent } from "./machine/gate-steps.ts";
import type { TaskContext } from "./task-mail.ts";

export interface CheckedSeat {
  check: () => Check | undefined;
  /** Whether its agent is doing nothing, so that a check sees the files as the agent left them. */
  isQuiet: () => boolean;
}

/** Checks the tasks whose agent has said done, one at a time. */
export class TaskChecks {
  readonly #seat: CheckedSeat;
  readonly #runner = new CheckRunner();

  constructor(seat: CheckedSeat) {
    this.#seat = seat;
  }

  /**
   * Calls off a check that is no longer due, and starts the next. If it starts one, it gives a promise for its end.
   * `stored` runs a change once the store can take it.
   */
  follow(
    held: readonly TaskRecord[],
    { store, me }: TaskContext,
    stored: (change: () => void) => Promise<unknown>,
  ): Promise<unknown> | undefined {
    const due = held.filter(({ stage }) => stage.name === "checking");
    const [task] = due;
    const check = task && this.#seat.check();
    this.#runner.keepOnly(due.map(roundOf), check?.command);
    if (!task || this.#runner.isRunning || !this.#seat.isQuiet()) return undefined;
    const save = (result: Omit<CheckedEvent, "type">): Promise<unknown> =>
      stored(() => {
        if (roundOf(store.get(task.id) ?? task) !== roundOf(task)) return;
        store.apply(task.id, { type: "checked", seatId: me.seatId, ...result });
      });
    // A person may have taken the check away since the agent said done.
    if (!check) return save({ command: "(none)", passed: true, output: "" });
    return this.#runner.start(roundOf(task), check, (result) =>
      save({ ...result, command: check.command, file: check.outputFile }),
    );
  }

  stop(): Promise<void> {
    return this.#runner.stop();
  }
}

/** Names one `done` of a task. If the agent says done again, the earlier check no longer counts. */
function roundOf({ id, lastMessageId }: TaskRecord): string {
  return `${id} ${lastMessageId}`;
}
