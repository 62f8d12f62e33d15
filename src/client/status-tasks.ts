import { adviceText } from "../api/command-line.ts";
import type { HomeStatus, SeatStatus } from "../api/status.ts";
import { isOpen, stateOf, type TaskRecord } from "../api/task.ts";
import { describe } from "../base/errors.ts";
import { whyTasksWait, withWorkLeft } from "../tasks/outlook.ts";
import { readTasks } from "../tasks/queries.ts";

const TEXT_CHARS = 200;

/** Adds what the store knows, which is as true when no supervisor runs. With `seatName`, only that seat's needs are kept. */
export function withTasks(status: HomeStatus, folder: string, seatName: string | undefined): HomeStatus {
  try {
    const stored = readTasks(folder, (store) => {
      const open = store.openSamples();
      const seats = withWorkLeft(status.seats, open);
      const waits = seatName === undefined ? whyTasksWait(seats, open) : [];
      return { needs: store.needs(), openTasks: store.openCount, held: store.heldBy(), seats, waits };
    });
    if (!stored) return status;
    const held = Map.groupBy(stored.held.filter(isOpen), ({ holder }) => holder?.seatId);
    const seats = stored.seats.map((seat) => ({ ...seat, task: currentTask(held.get(seat.id) ?? []) }));
    const needs = stored.needs.filter(({ seat }) => seatName === undefined || seat === seatName);
    const { openTasks, waits } = stored;
    return {
      ...status,
      seats,
      needs,
      openTasks,
      ...(waits.length > 0 ? { waits: waits.map(adviceText), waitAdvice: waits } : {}),
    };
  } catch (error) {
    return { ...status, problems: [...status.problems, `The tasks cannot be read. ${describe(error)}`] };
  }
}

function currentTask(held: TaskRecord[]): SeatStatus["task"] {
  const task = held.findLast(({ unread, stage }) => stage.name === "checking" || unread.length > 0) ?? held[0];
  if (!task) return null;
  const { id, from, text } = task;
  const { state, phase } = stateOf(task);
  const isChecking = phase === "checking";
  return { id, state, from: from.name, text: text.slice(0, TEXT_CHARS).toWellFormed(), isChecking };
}
