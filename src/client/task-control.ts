import { randomUUID } from "node:crypto";
import { closingTrailer, plainKey } from "../api/backlog.ts";
import type { OnMesh, WaitingRequest } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import { principalOf } from "../api/identity.ts";
import { describeMesh, type MeshChoice } from "../api/mesh-address.ts";
import type { MeshFlags } from "../api/seat-options.ts";
import { hasBrokenDown, isRetired } from "../api/seat-record.ts";
import { isAtGate, openQuestion, stateOf, type TaskRecord } from "../api/task-record.ts";
import { isOpen, type Need, shortId, type Task } from "../api/task.ts";
import { UsageError } from "../base/errors.ts";
import { projectOf } from "../config/checkout.ts";
import { refuseIfExported, refuseMailIfLeft } from "../seat/exported.ts";
import { readSeat, seatNamedOn } from "../seat/store.ts";
import { isForRole } from "../tasks/machine/machine.ts";
import { readTasks } from "../tasks/queries.ts";
import { noSuchTask, retriable, taskOf } from "../tasks/view.ts";
import { changes, type Context } from "./daemon-client.ts";
import { asOperator, meshesOfSeats, meshForOperator, namesMesh } from "./mesh/operator-mesh.ts";
import { status } from "./status.ts";
import { checkId, findWaiting } from "./tasks.ts";
import type { Cancelled, OpenQuestion, Retried } from "./types.ts";

// A shorter word is more likely a mistyped name, and "ada" could start an id.
const MIN_ID_CHARS = 4;

type Destination = { to: TaskRecord["to"]; on: OnMesh };
type Retry = { id: string; as: string };

/** Nothing is changed unless every id names something. A seat that is not running hears of it when it starts. */
export async function cancel(context: Context, given: string | string[]): Promise<Cancelled> {
  const { daemon } = context;
  const [ids, wereOpen, waiting]: [string[], string[], WaitingRequest[]] = [[], [], []];
  for (const start of idsOf(given)) {
    const stored = named(context, start);
    if (stored) ids.push(stored.id);
    else waiting.push(await findWaiting(context, start));
    if (stored && "stage" in stored && isOpen(stored)) wereOpen.push(stored.id);
  }
  return daemon.call((api) => api.cancel({ ids: [...ids, ...waiting.map(({ id }) => id)], wereOpen, waiting }));
}

/** Lets changes land that wait for a person, and waits until they have landed or their seats cannot go on. */
export async function accept(context: Context, given: string | string[]): Promise<{ tasks: Task[] }> {
  const { home, daemon, say } = context;
  const ids = storedIds(context, given);
  await daemon.call((api) => api.accept({ ids }));
  say("Landing");
  const read = (): TaskRecord[] => readTasks(home, (store) => ids.flatMap((id) => store.get(id) ?? [])) ?? [];
  for await (const _ of changes(home, "tasks", new AbortController().signal)) {
    const { seats } = await status(context);
    const canLand = ({ holder }: TaskRecord): boolean =>
      seats.some(({ id, state, needsPerson }) => id === holder?.seatId && state !== "stopped" && !needsPerson);
    if (!read().filter(isAtGate).some(canLand)) break;
  }
  return { tasks: read().map(taskOf) };
}

export async function reject(context: Context, given: string | string[]): Promise<{ tasks: Task[] }> {
  const ids = storedIds(context, given);
  const result = await context.daemon.call((api) => api.reject({ ids }));
  // An item that was sent back has landed more than once.
  for (const task of new Map(result.tasks.filter(closingTrailer).map((each) => [each.key, each])).values())
    context.warn(
      `Its first commit is still in the history of ${task.landed?.branch} and says "${closingTrailer(task)}", so merging that branch closes the issue. Reopen it afterwards, or squash and leave that line out.`,
    );
  return result;
}

function storedIds({ home, cwd }: Context, given: string | string[]): string[] {
  return idsOf(given).map((start) => {
    const task = readTasks(home, (store) => store.find(start, projectOf(cwd)));
    if (!task) throw noSuchTask(start);
    return task.id;
  });
}

/** A task is sent anew by the operator. A parked message goes back to the seat that parked it, from its first sender. */
export async function retry(
  context: Context,
  given: string | string[],
  { note, ...flags }: CheckedOf<"retry"> = {},
): Promise<Retried> {
  const { home, daemon } = context;
  const found = idsOf(given).map((start) => {
    const one = named(context, start);
    return one && "kind" in one && one.kind === "parked"
      ? one
      : retriable(one && "stage" in one ? one : undefined, start);
  });
  const [retries, messages]: [(Destination & Retry & { note?: string })[], Retry[]] = [[], []];
  for (const old of new Map(found.map((each) => [each.id, each])).values()) {
    const isTask = "stage" in old;
    const seat = isTask ? old.holder && readSeat(home, old.holder.seatId) : seatNamedOn(home, old.seat ?? "", old.mesh);
    // Its copy has moved with it, and is the one to send again.
    if (seat && !isRetired(seat)) refuseIfExported(seat);
    const ids = { id: old.id, as: randomUUID() };
    if (!isTask && note !== undefined)
      throw new UsageError(`${shortId(old.id)} is a parked message and no task, so it takes no --note.`);
    // A note continues the task's session, which the seat that had it keeps.
    const goesBack = note !== undefined && seat && !isRetired(seat) && !hasBrokenDown(seat);
    const to = goesBack && { id: principalOf(seat.settings.identity), name: seat.settings.spec.name };
    if (isTask) retries.push({ ...ids, note, ...(await destination(context, to ? { ...old, to } : old, flags)) });
    else messages.push(ids);
  }
  return daemon.call((api) => api.retry({ retries, messages }));
}

/** The task, the missed dialog or the parked message whose id starts so. */
function named({ home, cwd }: Context, start: string): TaskRecord | Need | undefined {
  const found =
    readTasks(home, (store) => [store.find(start, projectOf(cwd)) ?? [], store.findOtherNeeds(start)].flat()) ?? [];
  const exact = found.find(
    (each) => each.id === start || ("key" in each && plainKey(each.key ?? "") === plainKey(start)),
  );
  if (!exact && found.length > 1)
    throw new Failure("ambiguous_name", `Several ids start with "${start}". Give more of the one you mean.`);
  return exact ?? found[0];
}

/** The question of a seat, or of a peer outside this home, that has waited longest. One for a person comes first. */
export function questionOf({ home }: Context, who: { seatId: string } | { name: string }): TaskRecord | undefined {
  const asking = readTasks(home, (store) => store.asking());
  const theirs = (asking ?? [])
    .filter(({ holder, outsider }) => ("seatId" in who ? holder?.seatId === who.seatId : outsider?.name === who.name))
    .sort((a, b) => a.changedAt - b.changedAt);
  return theirs.find((task) => openQuestion(task)?.isForPerson) ?? theirs[0];
}

/** The task whose id starts so, which must have a question. */
export function askingTask({ home, cwd }: Context, start: string): TaskRecord | undefined {
  const project = projectOf(cwd);
  const task = readTasks(home, (store) =>
    start.length >= MIN_ID_CHARS || store.keyed(project, start) ? store.find(start, project) : undefined,
  );
  if (!task || openQuestion(task)) return task;
  const id = shortId(task.id);
  throw new Failure("no_dialog", `Task ${id} is ${stateOf(task).state}, and asks nothing.`, {
    fix: { lead: "See:", command: "tasks", args: [id] },
  });
}

export async function answerQuestion(
  context: Context,
  task: TaskRecord,
  text: string | undefined,
): Promise<OpenQuestion> {
  const { id: taskId, holder } = task;
  const question = openQuestion(task) ?? { id: "", text: "" };
  if (text === undefined) return { taskId, text: question.text };
  if (!text.trim()) throw new UsageError("The answer is empty. Give some text.");
  refuseMailIfLeft(holder && readSeat(context.home, holder.seatId));
  const answer = {
    ...context.daemon.on(await meshOfTask(context, task.mesh)),
    id: randomUUID(),
    taskId,
    questionId: question.id,
    text,
  };
  await context.daemon.call((api) => api.answerQuestion(answer));
  return { taskId, text: question.text };
}

function idsOf(given: string | string[]): string[] {
  const ids = [given ?? []].flat().map(checkId);
  if (ids.length === 0) throw new UsageError(`Give the ids of the tasks. See ${commandLine("tasks")}.`);
  return ids;
}

async function destination(context: Context, old: TaskRecord, flags: MeshFlags): Promise<Destination> {
  // A seat that was deleted may have a successor of the same name.
  const seat = isForRole(old) || old.outsider ? undefined : seatNamedOn(context.home, old.to.name, old.mesh);
  if (!seat && old.holder && !isForRole(old))
    throw new Failure("no_such_seat", `Task ${shortId(old.id)} was for ${old.to.name}, and there is no such seat now.`);
  refuseMailIfLeft(seat);
  const to = seat ? { id: principalOf(seat.settings.identity), name: old.to.name } : old.to;
  const mesh = seat ? describeMesh(seat.settings.spec.mesh) : old.mesh;
  return { to, on: context.daemon.on(await meshOfTask(context, mesh, flags)) };
}

/** A task has only the name of its mesh. The address is that of a seat there, or the one that the caller gives. */
export async function meshOfTask(context: Context, name: string, flags: MeshFlags = {}): Promise<MeshChoice> {
  const known = namesMesh(flags) ? undefined : meshesOfSeats(context, true).find((each) => describeMesh(each) === name);
  const mesh = known ? asOperator(context, known, flags) : await meshForOperator(context, flags);
  if (!namesMesh(flags) && describeMesh(mesh) !== name)
    throw new Failure(
      "bad_mesh",
      `That task is on ${name}, where this home has no seat. Name that mesh in COTAL_LINK.`,
    );
  return mesh;
}
