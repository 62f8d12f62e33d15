// The wait of `send --result`.
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { isActive, isRetired } from "../api/seat-record.ts";
import { openQuestion, type TaskRecord } from "../api/task-record.ts";
import { isOpen, shortId, type Task } from "../api/task.ts";
import { timeLimit } from "../base/time.ts";
import { tookAlong } from "../seat/exported.ts";
import { statusOf } from "../seat/status.ts";
import { readSeat, reasonOf, seatNamedOn, withSeats } from "../seat/store.ts";
import { repliesTo } from "../store/operator.ts";
import { isForRole } from "../tasks/machine/machine.ts";
import { outlookOf } from "../tasks/outlook.ts";
import { readTasks } from "../tasks/queries.ts";
import { noSuchTask, taskOf } from "../tasks/view.ts";
import { changes, type Context } from "./daemon-client.ts";

const LAST_REPLY_MS = 1000;
/** Waits until a task has ended or asks a question, through any restart. Gives nothing at the deadline. */
export async function resultOf(
  context: Context,
  id: string,
  deadline: AbortSignal,
  hasMoved: boolean,
): Promise<Task | undefined> {
  const { home, warn } = context;
  const told = new Set<string>();
  for await (const _ of changes(home, "tasks", deadline)) {
    const task = readTasks(home, (store) => store.get(id));
    if (!task) throw noSuchTask(id);
    if (!isOpen(task) || openQuestion(task)) return markRepliesRead(context, task).then(() => taskOf(task));
    refuseToWaitInVain(context, task, hasMoved);
    for (const need of withSeats(home, readTasks(home, (store) => store.needs()) ?? [])) {
      if (need.kind !== "question" || need.at < taskOf(task).createdAt || told.has(need.id + need.at)) continue;
      told.add(need.id + need.at);
      warn(`Meanwhile ${need.seat} asks: ${need.text}\nAnswer with: ${need.command}`);
    }
  }
  return undefined;
}

/** The outcome is stored a moment before its message is sent. */
async function markRepliesRead({ home, daemon }: Context, task: TaskRecord): Promise<void> {
  const last = openQuestion(task)?.id ?? (task.reason ? undefined : task.lastMessageId);
  const ids = (): string[] => repliesTo(home, task.id).map(({ id }) => id);
  for await (const _ of changes(home, "tasks", timeLimit(LAST_REPLY_MS))) if (!last || ids().includes(last)) break;
  await daemon.call((api) => api.markRead({ ids: ids() }));
}

/** Throws if the task's seat is exported, retired or has stopped by itself. One that a person stopped may be back soon. */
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
  if (hasMoved || !seat || isActive(seat)) return;
  const outlook = outlookOf(task, [statusOf(home, seat)]);
  const isStranded = outlook.kind === "needsPerson" && outlook.need === "stranded";
  if (!isStranded && !(outlook.kind === "seatsStopped" && seat.wish.by === "seat")) return;
  const { code = "not_running" } = seat.wish;
  throw new Failure(
    code,
    `${seat.settings.spec.name} is ${isRetired(seat) ? "retired" : "stopped"}. ${reasonOf(home, seat)}\nThe task waits for it, so do not send it again. See ${commandLine("tasks", [shortId(task.id)])}.`,
  );
}
