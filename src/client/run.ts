import { randomBytes, randomUUID } from "node:crypto";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import type { SeatStatus } from "../api/status.ts";
import { openQuestion } from "../api/task-record.ts";
import { isOpen, type Task } from "../api/task.ts";
import type { WorktreeStatus } from "../api/worktree.ts";
import { describe, UsageError } from "../base/errors.ts";
import { startTimer, timeLimit, type Timer } from "../base/time.ts";
import { patienceOf } from "../daemon/until-idle.ts";
import { requireSeat } from "../seat/store.ts";
import { readTasks } from "../tasks/queries.ts";
import { noSuchTask, taskOf } from "../tasks/view.ts";
import { changes, type Context } from "./daemon-client.ts";
import { events } from "./events.ts";
import { meshForOperator } from "./mesh/operator-mesh.ts";
import { spawn } from "./start.ts";
import { seatStatus } from "./status.ts";

export async function run(
  context: Context,
  text: string,
  options: CheckedOf<"run"> = {},
): Promise<{ task: Task; seat: SeatStatus }> {
  if (!text.trim()) throw new UsageError("The task is empty. Say what to do.");
  const { timeout = 0, signal, onReady, name = `run-${randomBytes(2).toString("hex")}`, ...settings } = options;
  const timeUp = timeLimit(timeout || Infinity);
  const stop = AbortSignal.any([timeUp, ...(signal ? [signal] : [])]);
  const whyStopped = (): Failure =>
    timeUp.aborted
      ? new Failure("timeout", "The time ran out, so the task has failed.")
      : new Failure("interrupted", "Interrupted, so the task was cancelled.");

  const over = new AbortController();
  const ready = Promise.withResolvers<SeatStatus>();
  const hosted = spawn(context, {
    ...settings,
    name,
    foreground: true,
    signal: AbortSignal.any([over.signal, stop]),
    onReady: ready.resolve,
  });
  const started = await Promise.race([ready.promise, hosted]);
  if (!started)
    throw new Failure(
      whyStopped().code,
      `${timeUp.aborted ? "The time ran out" : "Interrupted"} before the seat had started.`,
    );
  // The wait for the task tells why a seat has ended by itself.
  const gone = hosted.then(
    () => undefined,
    () => undefined,
  );
  const id = randomUUID();
  let failure: string | undefined;
  let result: { task: Task; seat: SeatStatus } | undefined;
  let worktree: WorktreeStatus | undefined;
  try {
    onReady?.(started);
    const where = context.daemon.on(
      await meshForOperator(context, {}, requireSeat(context.home, started.id, context.cwd)),
    );
    await context.daemon.call((api) =>
      api.send({ ...where, id, target: started.name, seatId: started.id, text, isTask: true, asksOtherHosts: false }),
    );
    const task = await outcomeOf(context, started.id, id, stop);
    if (!task) throw whyStopped();
    if (isOpen(task)) failure = `Nobody was there to answer its question: ${task.question}`;
    // The agent may still be tidying up after its answer.
    if (!isOpen(task)) await Promise.race([dismiss(context, started.id), gone]);
    result = { task, seat: await seatStatus(context, started.id) };
  } catch (error) {
    if (!signal?.aborted) failure = describe(error);
    throw error;
  } finally {
    over.abort();
    await gone;
    // Nobody is left to answer or retry the task, so it must not go on asking for a person.
    await context.daemon.call((api) => api.cancel({ ids: [id], waiting: [], failure }));
    if (started.worktree) worktree = await context.daemon.call((api) => api.releaseWorktree({ id: started.id }));
    // An error has no place for where the work is.
    if (!result && worktree?.kept) context.warn(worktree.kept);
  }
  return worktree ? { ...result, seat: { ...result.seat, worktree } } : result;
}

async function dismiss({ daemon }: Context, id: string): Promise<void> {
  await daemon.call((api) => api.retire({ id, drain: true, purge: false, reason: "Its task has ended." }));
}

/** Waits until the task has ended or asks a question. Throws if its seat cannot go on, and gives nothing on `stop`. */
async function outcomeOf(context: Context, seatId: string, id: string, stop: AbortSignal): Promise<Task | undefined> {
  const decided = new AbortController();
  const signal = AbortSignal.any([stop, decided.signal]);
  const patienceMs = patienceOf(requireSeat(context.home, seatId, context.cwd).settings.spec.limits);
  const stuck = Promise.withResolvers<never>();
  let patience: Timer | undefined;
  const result = (): Task | undefined => {
    const task = readTasks(context.home, (store) => store.get(id));
    if (!task) throw noSuchTask(id);
    return !isOpen(task) || openQuestion(task) ? taskOf(task) : undefined;
  };
  const followTask = async (): Promise<Task | undefined> => {
    for await (const _ of changes(context.home, "tasks", signal)) if (result()) break;
    return result();
  };
  const followSeat = async (): Promise<Task | undefined> => {
    for await (const { type } of events(context, { seat: seatId, after: 0, signal })) {
      if (type === "turn.reply" || type === "tool.started") {
        patience?.cancel();
        patience = undefined;
      }
      if (type !== "seat.state" || signal.aborted) continue;
      const { state, needsPerson, dialog, advice, reasonCode } = await seatStatus(context, seatId);
      // The seat's advice is left out, since this seat is about to be removed.
      const failure = new Failure(reasonCode ?? "needs_person", `The task has failed. ${advice?.message ?? ""}`);
      if (state === "retired" || (state === "stopped" && needsPerson)) return result() ?? Promise.reject(failure);
      if (state === "waiting" && needsPerson && !dialog)
        patience ??= startTimer(patienceMs, () => stuck.reject(failure));
    }
    return result();
  };
  try {
    return await Promise.race([followTask(), followSeat(), stuck.promise]);
  } finally {
    decided.abort();
    patience?.cancel();
  }
}
