import * as v from "valibot";
import { plainKey } from "../api/backlog.ts";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { MIGRATIONS, QUEUE_OF_TASK } from "../api/migrations.ts";
import { Owed, stateOf, TaskRecord } from "../api/task-record.ts";
import {
  FINER_STATES,
  type FinerState,
  type Need,
  type ParkedMessage,
  shortId,
  type Task,
  TaskState,
  TaskStep,
  type TaskStory,
} from "../api/task.ts";
import type { Value } from "../base/database.ts";
import { learnSecrets } from "../base/masking.ts";
import { compareText } from "../base/text.ts";
import { iso } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { readOutbox } from "../store/outbox.ts";
import { databaseOf } from "../store/store.ts";
import { requestText } from "./dependencies.ts";
import { type Project, STILL_OPEN, TaskRows } from "./rows.ts";
import { needOfParked, needsOf, taskOf } from "./view.ts";

export interface TaskFilter {
  states?: readonly TaskState[];
  /** Of a state that one of these is part of, only the tasks that they fit are kept. */
  finer?: readonly FinerState[];
  /** Leaves out the reviews that have ended. */
  skipReviews?: boolean;
  /** Epoch milliseconds. It leaves out the tasks that had ended by then, and never an open one. */
  since?: number;
  /** Keeps the open tasks first, and then those that ended last. */
  limit?: number;
}

/** As much of a task as gives its place in a list. */
export interface Listed {
  seq: number;
  until: number;
  createdAt: number;
}

export const OWED_FORMAT = { schema: Owed, migrations: MIGRATIONS.owed };
/** The parked messages that still need a person. */
export const UNDECIDED = "is_dismissed = 0 AND retried_as IS NULL";
/** The `waits_for` of a task that is being reverted. It is no principal and no role. */
export const ITS_REVERT = "its revert";
const STAGE = "body ->> '$.stage.name'";
const IS_FINER: Record<FinerState, string> = {
  blocked: `${STAGE} = 'blocked'`,
  checking: `${STAGE} IN ('checking', 'gate')`,
  reviewing: `${STAGE} = 'reviewing'`,
  landing: `${STAGE} = 'landing'`,
  landed: "body ->> 'landed' NOT NULL AND body ->> 'isRejected' IS NOT 1",
  "no-change": "json_type(body, '$.landed') = 'null'",
  rejected: "body ->> 'isRejected'",
};
const STEP_COLUMNS = "seq, at, task_id AS taskId, kind, state, seat, seat_id AS seatId, text";

/** Reads the tasks of a home or of one project, in one snapshot. A home that has no database yet gives `undefined`. */
export function readTasks<T>(home: Home, read: (tasks: TaskQueries) => T, project?: Project): T | undefined {
  const database = databaseOf(home);
  return database?.transaction(() => read(new TaskQueries(database, project)));
}

/** Finds a home's tasks. Each question has an index, so its cost follows the size of its answer. */
export class TaskQueries extends TaskRows {
  get(id: string): TaskRecord | undefined {
    return this.anyTasks("WHERE id = ?", id)[0];
  }

  /** The missed dialogs and the parked messages whose ids start so. They need a person, and are no tasks. */
  findOtherNeeds(start: string): Need[] {
    return this.needs().filter(({ id }) => id.startsWith(start) && !this.get(id));
  }

  /** The latest task that has had this key, which may have been deleted since. */
  keyed(project: string, key: string): { id: string; state: string } | undefined {
    const [row] = this.rows(
      "SELECT task_id, state FROM task_keys WHERE project = ? AND key = ?",
      project,
      plainKey(key),
    );
    return row && { id: String(row.task_id), state: String(row.state) };
  }

  keysOf(project: string): string[] {
    return this.rows("SELECT key FROM task_keys WHERE project = ?", project).map(({ key }) => String(key));
  }

  /** The ids of the tasks that still wait for this one, oldest first. */
  blockedBy(id: string): string[] {
    const sql = "SELECT task_id FROM blockers JOIN tasks ON tasks.id = task_id WHERE blocker = ? ORDER BY seq";
    return this.rows(sql, id).map((row) => String(row.task_id));
  }

  /** The tasks that were sent to come after this one. It reads every task, so it is only for a person's command. */
  dependentsOf(id: string): TaskRecord[] {
    return this.tasks("WHERE EXISTS (SELECT 1 FROM json_each(body, '$.after') WHERE value = ?) ORDER BY seq", id);
  }

  /** The text of a task's message. */
  requestOf(task: TaskRecord): string {
    return requestText(
      task,
      (task.after ?? []).flatMap((id) => this.get(id) ?? []),
    );
  }

  /** The task that is first in a queue but was blocked. Its message was sent late, so the broker would deliver others first. */
  firstUnblockedOf(target: string): TaskRecord | undefined {
    const sql =
      "SELECT id, body ->> 'after' AS after FROM tasks WHERE waits_for = ? AND is_delivered = 0 ORDER BY seq LIMIT 2";
    const [first, second] = this.rows(sql, target);
    return first?.after && second ? this.get(String(first.id)) : undefined;
  }

  /** The task with this key in the project, or with this id, or the only one whose id starts so. */
  find(start: string, project?: string): TaskRecord | undefined {
    const keyed = project === undefined ? undefined : this.keyed(project, start);
    if (keyed) return this.get(keyed.id) ?? refuseDeleted(start, keyed.state);
    const found = this.tasks("WHERE id >= ? AND id < ? ORDER BY id LIMIT 6", start, `${start}\u{10ffff}`);
    if (found.length <= 1 || found[0]?.id === start) return found[0];
    const some = found.slice(0, 5).map(({ id }) => id);
    const more = found.length > some.length ? " and more" : "";
    throw new Failure("ambiguous_name", `Several tasks start with "${start}": ${some.join(", ")}${more}.`);
  }

  idsStartingWith(start: string): string[] {
    const rows = this.rows("SELECT id FROM tasks WHERE id >= ? AND id < ?", start, `${start}\u{10ffff}`);
    return rows.map(({ id }) => String(id));
  }

  /** Who a task is from and for, without the cost of reading all of it. */
  addressesOf(id: string): { from: { id: string }; to: { id: string } } | undefined {
    const [row] = this.rows(
      "SELECT body ->> '$.from.id' AS sender, body ->> '$.to.id' AS target FROM tasks WHERE id = ?",
      id,
    );
    return row && { from: { id: String(row.sender) }, to: { id: String(row.target) } };
  }

  /** The task whose session sent or received a message. */
  taskOfMessage(messageId: string, seatId: string): string | undefined {
    const [row] = this.rows(
      "SELECT task_id FROM task_messages WHERE seat_id = ? AND message_id = ?",
      seatId,
      messageId,
    );
    return row && String(row.task_id);
  }

  /** The messages whose replies go to a task's session. */
  messagesOf({ id, holder }: TaskRecord): string[] {
    const sql = "SELECT message_id FROM task_messages WHERE task_id = ? AND seat_id = ?";
    return this.rows(sql, id, holder?.seatId ?? "").map(({ message_id }) => String(message_id));
  }

  /** The `sessionKey` of each task that a seat holds, or held when it ended. It reads every task. */
  sessionKeysOf(seatId: string): string[] {
    const sql = "SELECT body ->> 'sessionKey' AS key FROM tasks WHERE body ->> '$.holder.seatId' = ? AND key NOT NULL";
    return this.rows(sql, seatId).map(({ key }) => String(key));
  }

  /** The tasks that one of these seats has sent or has held last, and those that no seat has, oldest first. */
  ofSeatsOrNone(seatIds: Iterable<string>): TaskRecord[] {
    const [list, seats] = [JSON.stringify([...seatIds]), "(SELECT value FROM json_each(?))"];
    const isTheirs = `body ->> '$.holder.seatId' IN ${seats} OR body ->> '$.from.seatId' IN ${seats}`;
    return this.tasks(`WHERE ${isTheirs} OR body ->> 'holder' IS NULL ORDER BY body ->> 'createdAt', seq`, list, list);
  }

  /** Oldest first. */
  list(filter: TaskFilter = {}): Task[] {
    return this.numbered(this.choose(filter).map(({ seq }) => seq)).map(taskOf);
  }

  /** What `list` would hold, in its order, at a few bytes a task. */
  choose(filter: TaskFilter): Listed[] {
    const { states, since = 0, limit = -1 } = filter;
    const newest = (where: string, ...values: Value[]): Listed[] =>
      this.rows(
        `SELECT seq, until, body ->> 'createdAt' AS createdAt, body ->> 'secrets' AS secrets
         FROM tasks WHERE ${where} until >= ? ORDER BY until DESC LIMIT ?`,
        ...values,
        since,
        limit,
      ).map(({ seq, until, createdAt, secrets }) => {
        // A secret that one task lists may also stand in those that are shown before it.
        if (typeof secrets === "string") learnSecrets(v.parse(v.array(v.string()), JSON.parse(secrets)));
        return { seq: Number(seq), until: Number(until), createdAt: Number(createdAt) };
      });
    // The items of a backlog are made within the same millisecond, and keep the order of their file.
    return (
      states
        ? [...new Set(states)].flatMap((state) => newest(`state = ? AND ${narrowed(filter, state)}`, state))
        : newest(narrowed(filter))
    )
      .sort((a, b) => b.until - a.until || b.seq - a.seq)
      .slice(0, limit < 0 ? undefined : limit)
      .sort((a, b) => a.createdAt - b.createdAt || a.seq - b.seq);
  }

  /** How many tasks `list` would hold without a limit. */
  count(filter: TaskFilter): number {
    const { states = TaskState.options, since = 0 } = filter;
    const sql = (state: TaskState): string =>
      `SELECT count(*) AS count FROM tasks WHERE state = ? AND ${narrowed(filter, state)} until >= ?`;
    return states.reduce((sum, state) => sum + Number(this.rows(sql(state), state, since)[0]?.count), 0);
  }

  open(): TaskRecord[] {
    return this.tasks("WHERE until = ? ORDER BY seq", STILL_OPEN);
  }

  /** The tasks that have a question, oldest first. */
  asking(): TaskRecord[] {
    return this.tasks("WHERE state = 'asking' ORDER BY seq");
  }

  /** The latest first, since later work may build on earlier. */
  reverting(): TaskRecord[] {
    return this.queuedFor(ITS_REVERT)
      .reverse()
      .sort((a, b) => (b.endedAt ?? 0) - (a.endedAt ?? 0));
  }

  get isAnyReverting(): boolean {
    return this.idsQueuedFor(ITS_REVERT).length > 0;
  }

  /** A revert is open work too. */
  get openCount(): number {
    return this.#openAlike("1").reduce((sum, { count }) => sum + count, this.idsQueuedFor(ITS_REVERT).length);
  }

  story(task: TaskRecord): TaskStory {
    return {
      task: taskOf(task),
      steps: this.#steps("WHERE task_id = ? ORDER BY seq", task.id),
      children: this.children(task.id).map(taskOf),
    };
  }

  children(id: string): TaskRecord[] {
    return this.tasks("WHERE parent = ? ORDER BY seq", id);
  }

  /** Whether a task that this seat handed on for that one is still open. */
  hasOpenChild(id: string, seatId: string): boolean {
    const sql = "SELECT 1 FROM tasks WHERE parent = ? AND +until = ? AND body ->> '$.from.seatId' = ? LIMIT 1";
    return this.rows(sql, id, STILL_OPEN, seatId).length > 0;
  }

  /** Oldest first. */
  needs(): Need[] {
    const dialogs = this.rows("SELECT id, seat, seat_id, at, question FROM missed_dialogs").map(
      ({ id, seat, seat_id: seatId, at, question }): Need => ({
        kind: "dialog",
        id: String(id),
        seat: String(seat),
        seatId: String(seatId),
        at: iso(Number(at)),
        text: String(question),
        command: commandLine("cancel", [shortId(String(id))]),
        fix: { command: "cancel", args: [shortId(String(id))] },
      }),
    );
    const tasks = needsOf(this.tasks("WHERE needs_person = 1"), (task) => this.#keyHere(task));
    const messages = this.#parked(`WHERE ${UNDECIDED}`)
      .filter(({ principal }) => this.project?.principals.includes(principal) ?? true)
      .map(needOfParked);
    const ownDialogs = dialogs.filter(({ seatId = "" }) => this.project?.seatIds.has(seatId) ?? true);
    return [...tasks, ...messages, ...ownDialogs].sort((a, b) => compareText(a.at, b.at));
  }

  /** The steps of all tasks, in order. A reader that keeps its place misses none.  */
  stepsAfter(seq: number, limit = 500): TaskStep[] {
    return this.#steps("WHERE seq > ? ORDER BY seq LIMIT ?", seq, limit);
  }

  get lastStep(): number {
    return Number(this.rows("SELECT seq FROM sqlite_sequence WHERE name = 'steps'")[0]?.seq ?? 0);
  }

  /** The tasks that a seat holds, and those that it has ended in a turn that is not over. Without a seat, those of all. */
  heldBy(seatId?: string): TaskRecord[] {
    return seatId
      ? this.tasks("WHERE holder = ? ORDER BY seq", seatId)
      : this.anyTasks("INDEXED BY tasks_by_holder WHERE holder IS NOT NULL ORDER BY seq");
  }

  /** The tasks of this home's seats that wait for a review or for an answer. */
  reviewingOrAsking(): TaskRecord[] {
    return this.anyTasks(
      `INDEXED BY tasks_by_holder WHERE holder IS NOT NULL AND ${STAGE} IN ('reviewing', 'asking') ORDER BY seq`,
    );
  }

  /** The tasks that wait for a principal or an `@role` to begin them. */
  queuedFor(target: string): TaskRecord[] {
    return this.tasks("WHERE waits_for = ? ORDER BY seq", target);
  }

  idsQueuedFor(target: string): string[] {
    return this.rows("SELECT id FROM tasks WHERE waits_for = ? ORDER BY seq", target).map(({ id }) => String(id));
  }

  /** The open tasks that have been begun, and one from each queue, which stands for all that wait in it. */
  openSamples(): TaskRecord[] {
    const all = this.numbered(this.#openAlike("body ->> '$.stage.name' <> 'blocked'").map(({ seq }) => seq));
    const { begun = [], queued = [] } = Object.groupBy(all, (task) =>
      !task.holder && stateOf(task).state === "queued" ? "queued" : "begun",
    );
    return [...begun, ...new Map(queued.map((task) => [JSON.stringify([task.to.id, task.mesh]), task])).values()];
  }

  /** The meshes on which the operator waits for an outcome that may come from outside this home. */
  meshesAwaitedByOperator(): string[] {
    const awaited = this.#openAlike(
      "body ->> 'origin' = 'operator' AND (holder IS NULL OR body ->> 'decidedBy' = 'mesh')",
    );
    return [...new Set(awaited.map(({ mesh }) => mesh))];
  }

  /** The tasks that wait for a principal, and are not yet known to wait for a retired seat. */
  unstrandedFor(principal: string): TaskRecord[] {
    return this.tasks("WHERE waits_for = ? AND +needs_person = 0", principal);
  }

  /** A request that a seat gave back after the broker had let go of it, so that only this store has it. */
  firstOnlyInStore(target: string): TaskRecord | undefined {
    return this.tasks("WHERE waits_for = ? AND is_delivered = 1 ORDER BY seq LIMIT 1", target)[0];
  }

  parkedMessage(id: string): ParkedMessage | undefined {
    return this.#parked("WHERE id = ?", id)[0];
  }

  /** The plain messages that a seat has parked, with what a person has decided and the seat has yet to do. */
  parkedBy(principal: string): ParkedMessage[] {
    return this.#parked("WHERE principal = ?", principal);
  }

  /** The tasks whose holders wait for an answer from this principal. */
  askedOf(principal: string): TaskRecord[] {
    return this.tasks("WHERE asks = ? ORDER BY seq", principal);
  }

  owedBy(seatId: string): Owed[] {
    const owed = readOutbox(this.database, OWED_FORMAT, "sender = ? AND kind <> 'notification' ORDER BY seq", seatId);
    return owed.map(({ body }) => body);
  }

  /**
   * The open tasks that meet a condition, where the latest of those that wait alike stands for them all. These are
   * asked for every few seconds, so of a long backlog only the index is read.
   */
  #openAlike(condition: string): { seq: number; count: number; mesh: string }[] {
    const groups = `SELECT max(seq) AS seq, count(*) AS count FROM tasks WHERE until = ${STILL_OPEN} GROUP BY ${QUEUE_OF_TASK}`;
    const sample = `SELECT body ->> 'mesh' AS mesh FROM tasks WHERE seq = ? AND ${condition}`;
    return this.database
      .rows(groups)
      .map(({ seq, count }) => ({ seq: Number(seq), count: Number(count) }))
      .sort((a, b) => a.seq - b.seq)
      .flatMap((group) => this.rows(sample, group.seq).map(({ mesh }) => ({ ...group, mesh: String(mesh) })));
  }

  /** A task's key as it is typed, if that finds it from the folder of the command. A shell takes # for a comment. */
  #keyHere({ id, key }: TaskRecord): string | undefined {
    const [project, typed] = [this.project?.keysFrom, key?.replace(/^#/, "")];
    return project && typed && this.keyed(project, typed)?.id === id ? typed : undefined;
  }

  #parked(clauses: string, ...values: Value[]): ParkedMessage[] {
    return this.rows(`SELECT * FROM parked_messages ${clauses}`, ...values).map((row) => ({
      id: String(row.id),
      principal: String(row.principal),
      seat: String(row.seat),
      mesh: String(row.mesh),
      at: Number(row.at),
      reason: String(row.reason),
      isDismissed: row.is_dismissed === 1,
      retriedAs: typeof row.retried_as === "string" ? row.retried_as : undefined,
    }));
  }

  #steps(clauses: string, ...values: Value[]): TaskStep[] {
    return this.rows(`SELECT ${STEP_COLUMNS} FROM steps ${clauses}`, ...values).map((row) =>
      v.parse(TaskStep, { ...row, at: iso(Number(row.at)) }),
    );
  }
}

/** The conditions of a filter that no index has, each followed by AND. */
function narrowed({ finer = [], skipReviews }: TaskFilter, state?: TaskState): string {
  const any = finer.flatMap((word) => (FINER_STATES[word] === state ? IS_FINER[word] : [])).join(" OR ");
  const all = [any, skipReviews && `+until = ${STILL_OPEN} OR body ->> 'reviewOf' IS NULL`];
  return all.map((each) => (each ? `(${each}) AND ` : "")).join("");
}

function refuseDeleted(key: string, state: string): never {
  throw new Failure("no_such_task", `Task ${key} ended as ${state}, and has since been deleted.`);
}
