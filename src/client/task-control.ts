import { randomUUID } from "node:crypto";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { principalOf } from "../api/identity.ts";
import { describeMesh, type MeshChoice, type MeshFlags } from "../api/mesh-address.ts";
import { isRetired } from "../api/seat-record.ts";
import { isOpen, type Need, openQuestion, shortId, stateOf, type Task, type TaskRecord } from "../api/task.ts";
import { UsageError } from "../base/errors.ts";
import { Operator } from "../local/operator.ts";
import { asOperator, meshesOfSeats, meshForOperator, namesMesh } from "../local/operator-mesh.ts";
import { sendTask } from "../local/operator-tasks.ts";
import { refuseIfExported, refuseMailIfLeft } from "../seat/exported.ts";
import { seatNamedOn } from "../seat/seat-of-task.ts";
import { readSeat } from "../seat/store.ts";
import { isForRole } from "../tasks/machine.ts";
import { readTasks } from "../tasks/queries.ts";
import { changeTasks, type TaskStore } from "../tasks/store.ts";
import { routeTo } from "../tasks/task-mail.ts";
import { taskOf } from "../tasks/view.ts";
import type { Context } from "./context.ts";
import { checkId, findWaiting, noSuchTask } from "./tasks.ts";
import type { Cancelled, OpenQuestion } from "./types.ts";

// A shorter word is more likely a mistyped name, and "ada" could start an id.
const MIN_ID_CHARS = 4;

/** Nothing is changed unless every id names something. A seat that is not running hears of it when it starts. */
export async function cancel(context: Context, given: string | string[]): Promise<Cancelled> {
  const { tasks: folder } = context.home;
  const dialogs = new Map<string, Need>();
  const found: Parameters<TaskStore["add"]>[0][] = [];
  for (const start of idsOf(given)) {
    const task = readTasks(folder, (store) => store.find(start));
    const missed = (readTasks(folder, (store) => store.needs()) ?? []).filter(
      ({ kind, id }) => kind === "dialog" && id.startsWith(start),
    );
    if (task?.id !== start && missed.length + Number(task !== undefined) > 1)
      throw new Failure("ambiguous_name", `Several ids start with "${start}". Give more of the one you mean.`);
    if (task || !missed[0]) found.push(task ?? (await findWaiting(context, start)));
    else dialogs.set(missed[0].id, missed[0]);
  }
  return changeTasks(folder, (store) => {
    for (const id of dialogs.keys()) store.dismissDialog(id);
    const named = [...new Set(found.map((task) => store.add(task).id))];
    const wasOpen = named.filter((id) => isOpen(store.get(id) ?? { state: "done" }));
    const cancelled = wasOpen.flatMap((id) => withdraw(id, store, "The operator cancelled it."));
    const rest = named.filter((id) => !wasOpen.includes(id));
    const dismissed = rest.flatMap((id) => store.apply(id, { type: "dismissed" }) ?? []);
    const unchanged = rest.flatMap((id) => (dismissed.some((task) => task.id === id) ? [] : (store.get(id) ?? [])));
    return {
      cancelled: cancelled.map(taskOf),
      dismissed: dismissed.map(taskOf),
      unchanged: unchanged.map(taskOf),
      dialogs: [...dialogs.values()],
    };
  });
}

/** A task is sent anew by the operator. A parked message goes back to the seat that parked it, from its first sender. */
export async function retry(
  context: Context,
  given: string | string[],
  flags: MeshFlags = {},
): Promise<{ tasks: Task[] }> {
  const { home, hosts } = context;
  const named = idsOf(given).map((start) =>
    retriable(
      readTasks(home.tasks, (store) => store.find(start)),
      start,
    ),
  );
  // Its copy of the task has moved with it, and is the one to send again.
  for (const { holder, to, mesh, isMessage } of named) {
    const seat = holder ? readSeat(home, holder.seatId) : isMessage ? seatNamedOn(home, to.name, mesh) : undefined;
    if (seat && !isRetired(seat)) refuseIfExported(seat);
  }
  await hosts.revive();
  const tasks: Task[] = [];
  for (const old of new Map(named.map((task) => [task.id, task])).values()) {
    const id = old.isMessage ? randomUUID() : await sendAgain(context, old, flags);
    const task = changeTasks(home.tasks, (store) => {
      const retried = store.apply(old.id, { type: "retried", as: id }) ?? old;
      return store.get(id) ?? retried;
    });
    tasks.push(taskOf(task));
  }
  return { tasks };
}

/** The question of a seat, or of a peer outside this home, that has waited longest. One for a person comes first. */
export function questionOf({ home }: Context, who: { seatId: string } | { name: string }): TaskRecord | undefined {
  const asking = readTasks(home.tasks, (store) => store.open().filter(openQuestion));
  const theirs = (asking ?? [])
    .filter(({ holder, outsider }) => ("seatId" in who ? holder?.seatId === who.seatId : outsider?.name === who.name))
    .sort((a, b) => a.changedAt - b.changedAt);
  return theirs.find((task) => openQuestion(task)?.isForPerson) ?? theirs[0];
}

/** The task whose id starts so, which must have a question. */
export function askingTask({ home }: Context, start: string): TaskRecord | undefined {
  const task = start.length < MIN_ID_CHARS ? undefined : readTasks(home.tasks, (store) => store.find(start));
  if (!task || openQuestion(task)) return task;
  const id = shortId(task.id);
  throw new Failure(
    "no_dialog",
    `Task ${id} is ${stateOf(task).state}, and asks nothing. See: ${commandLine("tasks", [id])}`,
  );
}

export async function answerQuestion(
  context: Context,
  task: TaskRecord,
  text: string | undefined,
): Promise<OpenQuestion> {
  const { id: taskId, holder, outsider, contextId } = task;
  const question = openQuestion(task) ?? { id: "", text: "" };
  if (text === undefined) return { taskId, text: question.text };
  if (!text.trim()) throw new UsageError("The answer is empty. Give some text.");
  refuseMailIfLeft(holder && readSeat(context.home, holder.seatId));
  const route = routeTo((holder ?? outsider)?.id ?? "");
  const key = await asOperatorOn(context, task, {}, (operator) =>
    operator.send({ route, text, replyTo: question.id, contextId }),
  );
  changeTasks(context.home.tasks, (store) =>
    store.apply(taskId, { type: "answered", questionId: question.id, key, text }),
  );
  return { taskId, text: question.text };
}

function idsOf(given: string | string[]): string[] {
  const ids = [given ?? []].flat().map(checkId);
  if (ids.length === 0) throw new UsageError(`Give the ids of the tasks. See ${commandLine("tasks")}.`);
  return ids;
}

/** What was handed on for a task goes with it, since nobody waits for that any more. */
function withdraw(id: string, store: TaskStore, reason: string, isHandedOn = false): TaskRecord[] {
  const task = store.apply(id, { type: "stopped", state: "cancelled", reason, isSilent: isHandedOn });
  if (!task) return [];
  const why = "The operator cancelled the task that it was part of.";
  return [task, ...store.children(id).flatMap((child) => withdraw(child.id, store, why, true))];
}

function retriable(task: TaskRecord | undefined, start: string): TaskRecord {
  if (!task) throw noSuchTask(start);
  const id = shortId(task.id);
  const refusal = isOpen(task)
    ? `it is still ${stateOf(task).state}. Withdraw it first with: ${commandLine("cancel", [id])}`
    : task.retriedAs
      ? `it has already been sent again, as ${shortId(task.retriedAs)}.`
      : task.holder?.id === task.from.id && !isForRole(task)
        ? "it is a question to you."
        : task.isMessage && task.isDismissed && "it was dismissed, and its seat no longer has it.";
  if (refusal) throw new Failure("not_retriable", `Task ${id} cannot be sent again: ${refusal}`);
  return task;
}

async function sendAgain(context: Context, old: TaskRecord, flags: MeshFlags): Promise<string> {
  // A seat that was deleted may have a successor of the same name.
  const seat = isForRole(old) || old.outsider ? undefined : seatNamedOn(context.home, old.to.name, old.mesh);
  if (!seat && old.holder && !isForRole(old))
    throw new Failure("no_such_seat", `Task ${shortId(old.id)} was for ${old.to.name}, and there is no such seat now.`);
  refuseMailIfLeft(seat);
  const to = seat ? { id: principalOf(seat.settings.identity), name: old.to.name } : old.to;
  const mesh = seat ? describeMesh(seat.settings.spec.mesh) : old.mesh;
  return asOperatorOn(context, { mesh }, flags, (operator, joined) =>
    sendTask(context.home, operator, { mesh: describeMesh(joined), to, text: old.text, retryOf: old.id }),
  );
}

export async function asOperatorOn<T>(
  context: Context,
  task: { mesh: string },
  flags: MeshFlags,
  work: (operator: Operator, mesh: MeshChoice) => Promise<T>,
): Promise<T> {
  const known = namesMesh(flags)
    ? undefined
    : meshesOfSeats(context, true).find((each) => describeMesh(each) === task.mesh);
  const mesh = known ? asOperator(context, known, flags) : meshForOperator(context, flags);
  if (!namesMesh(flags) && describeMesh(mesh) !== task.mesh)
    throw new Failure(
      "bad_mesh",
      `That task is on ${task.mesh}, where this home has no seat. Name that mesh in COTAL_LINK.`,
    );
  const operator = await Operator.join(context.home, () => context.hosts.address(mesh));
  try {
    return await work(operator, mesh);
  } finally {
    await operator.leave(context.warn);
  }
}
