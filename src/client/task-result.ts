import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { isActive, isRetired } from "../api/seat-record.ts";
import { isOpen, openQuestion, shortId, type Task, type TaskRecord } from "../api/task.ts";
import { rings } from "../base/bell.ts";
import { timeLimit, within } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { OperatorInbox } from "../journal/operator-inbox.ts";
import type { Operator } from "../local/operator.ts";
import { hearReplies } from "../local/operator-tasks.ts";
import { tookAlong } from "../seat/exported.ts";
import { seatNamedOn, withSeats } from "../seat/seat-of-task.ts";
import { readSeat, reasonOf } from "../seat/store.ts";
import { isForRole } from "../tasks/machine.ts";
import { readTasks } from "../tasks/queries.ts";
import { taskOf } from "../tasks/view.ts";
import type { Context } from "./context.ts";
import { noSuchTask } from "./tasks.ts";

const LAST_ACK_MS = 1000;

/** Waits until a task has ended or asks a question, through any restart. Gives nothing at the deadline. */
export async function resultOf(
  context: Context,
  operator: Operator,
  id: string,
  deadline: AbortSignal,
  hasMoved = false,
): Promise<Task | undefined> {
  const { home, warn } = context;
  const decided = new AbortController();
  const over = AbortSignal.any([deadline, decided.signal]);
  const finished = new AbortController();
  const told = new Set<string>();
  let result: Task | undefined;
  const look = (): void => {
    const task = readTasks(home.tasks, (store) => store.get(id));
    if (!task) throw noSuchTask(id);
    if (!isOpen(task) || openQuestion(task)) {
      result = taskOf(task);
      return decided.abort();
    }
    refuseToWaitInVain(context, task, hasMoved);
    for (const need of withSeats(home, readTasks(home.tasks, (store) => store.needs()) ?? [])) {
      if (need.kind !== "question" || need.at < taskOf(task).createdAt || told.has(need.id + need.at)) continue;
      told.add(need.id + need.at);
      warn(`Meanwhile ${need.seat} asks: ${need.text}\nAnswer with: ${need.command}`);
    }
  };
  const follow = async (folder: string, onRing: () => void): Promise<void> => {
    for await (const _ of rings(folder, over)) onRing();
  };
  // A holder outside this home can be heard of only by mail.
  const collecting = operator.keepCollecting(finished.signal, () => undefined);
  try {
    await Promise.all([follow(home.tasks, look), follow(home.operator, () => hearReplies(home, [{ id }]))]);
    if (result) await markRepliesRead(home, id);
    return result;
  } finally {
    decided.abort();
    finished.abort();
    await within(LAST_ACK_MS, collecting);
  }
}

/** The outcome is stored a moment before its message is sent. */
async function markRepliesRead(home: Home, id: string): Promise<void> {
  const task = readTasks(home.tasks, (store) => store.get(id));
  const last = (task && openQuestion(task))?.id ?? (task?.reason ? undefined : task?.lastMessageId);
  const inbox = new OperatorInbox(home.operator);
  try {
    for await (const _ of rings(home.operator, timeLimit(LAST_ACK_MS)))
      if (!last || inbox.repliesTo(id).some((reply) => reply.id === last)) break;
    for (const reply of inbox.repliesTo(id)) inbox.markRead(reply.id);
  } finally {
    inbox.close();
  }
}

/** A seat that a person has stopped may be started again in a moment. One that has stopped by itself will not be. */
function refuseToWaitInVain({ home }: Context, task: TaskRecord, hasMoved: boolean): void {
  const seat = task.holder
    ? readSeat(home, task.holder.seatId)
    : isForRole(task)
      ? undefined
      : seatNamedOn(home, task.to.name, task.mesh);
  if (seat && tookAlong(seat, task))
    throw new Failure(
      "exported",
      `${seat.settings.spec.name} has been exported with the task, so do not send it again. Where it is imported, see ${commandLine("tasks", [shortId(task.id)])}.`,
    );
  if (hasMoved || !seat || isActive(seat) || (isRetired(seat) ? isForRole(task) : seat.wish.by !== "seat")) return;
  const { code = "not_running" } = seat.wish;
  throw new Failure(
    code,
    `${seat.settings.spec.name} is ${isRetired(seat) ? "retired" : "stopped"}. ${reasonOf(home, seat)}\nThe task waits for it, so do not send it again. See ${commandLine("tasks", [shortId(task.id)])}.`,
  );
}
