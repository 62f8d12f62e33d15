import * as v from "valibot";
import { plainKey } from "../api/backlog.ts";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { ItemResult } from "../api/report.ts";
import { AMOUNTS, costed, sum } from "../api/spent.ts";
import {
  type Need,
  Owed,
  type ParkedMessage,
  shortId,
  type Task,
  TaskRecord,
  TaskState,
  TaskStep,
  type TaskStory,
  type TaskTotals,
} from "../api/task.ts";
import type { Database, Value } from "../base/database.ts";
import { learnSecrets } from "../base/masking.ts";
import { decodeRecord } from "../base/records.ts";
import { compareText } from "../base/text.ts";
import type { Home } from "../config/home.ts";
import { readOutbox } from "../store/outbox.ts";
import { spentInRow, sumOf, sumsOf } from "../store/spending.ts";
import { databaseOf } from "../store/store.ts";
import { requestText } from "./dependencies.ts";
import { iso, needOfParked, needsOf, taskOf } from "./view.ts";

export interface TaskFilter {
  states?: readonly TaskState[];
  /** Epoch milliseconds. It leaves out the tasks that had ended by then, and never an open one. */
  since?: number;
  /** Keeps the open tasks first, and then those that ended last. */
  limit?: number;
}

/** The part of a home that a command in a team's folder means. */
export interface Project {
  /** That of its team file. */
  folder: string;
  seatIds: ReadonlySet<string>;
  principals: string[];
  meshes: string[];
  /** What the `project` of a task is that was sent from one of its folders, and from those of other teams. */
  folders: string[];
  otherFolders: string[];
}

export const TASK_FORMAT = { schema: TaskRecord, migrations: MIGRATIONS.task };
export const OWED_FORMAT = { schema: Owed, migrations: MIGRATIONS.owed };
/** The `until` of an open task, so that one index finds all that was open at or after any time. */
export const STILL_OPEN = Number.MAX_SAFE_INTEGER;
const SPENT = sumsOf("task_id", "tasks.id");
const ALL_SPENT = AMOUNTS.map((name) => `total(${sumOf("task_id", "tasks.id", name)}) AS ${name}`).join();
/** The parked messages that still need a person. */
export const UNDECIDED = "is_dismissed = 0 AND retried_as IS NULL";
const BLOCKS = "(SELECT count(*) FROM blockers WHERE blocker = tasks.id)";
export const DAY_MS = 86_400_000;
const FOLDS = "body ->> 'retryOf' IS NOT NULL OR EXISTS (SELECT 1 FROM tasks AS child WHERE child.parent = tasks.id)";
/** The ids of a task and of all that folds into it: what was handed on for it, its reviews and its earlier tries. */
const FAMILY = `WITH RECURSIVE family (id) AS (
  VALUES (?)
  UNION SELECT tasks.id FROM family CROSS JOIN tasks ON parent = family.id
  UNION SELECT body ->> 'retryOf' FROM family CROSS JOIN tasks USING (id))`;
/** A task that only handed its work on has landed if some of that work has. */
const HAS_LANDED = `EXISTS (WITH RECURSIVE family (id, landed) AS (
  SELECT tasks.id, tasks.body ->> 'landed'
  UNION SELECT child.id, child.body ->> 'landed' FROM family CROSS JOIN tasks AS child ON child.parent = family.id
    WHERE child.body ->> 'isRejected' IS NOT 1)
  SELECT 1 FROM family WHERE landed IS NOT NULL)`;
const RESULT = `CASE
  WHEN body ->> '$.stage.name' = 'blocked' THEN 'blocked'
  WHEN state <> 'done' THEN state
  WHEN body ->> 'isRejected' THEN 'rejected'
  WHEN ${HAS_LANDED} THEN 'landed'
  WHEN json_type(body, '$.landed') = 'null' THEN 'noChange'
  ELSE 'done' END`;
const SELECT_TASKS = `SELECT id, body, ${SPENT}, ${BLOCKS} AS blocks, ${FOLDS} AS folds FROM tasks`;
const STEP_COLUMNS = "seq, at, task_id AS taskId, kind, state, seat, seat_id AS seatId, text";

// Its latest retry stands for a task. What was handed on for it and its reviews are only steps on its way.
const IS_ITEM = "+parent IS NULL AND body ->> 'retriedAs' IS NULL";
const LIST = "(SELECT value FROM json_each(?))";
// A project's tasks were sent from its folders, are from or for its seats, or wait for a role on its mesh and are no
// other team's. In a query, this takes the place of the table.
const TASKS_OF_PROJECT = `tasks AS NOT MATERIALIZED (
  SELECT * FROM main.tasks WHERE body ->> 'project' IN ${LIST} OR body ->> '$.holder.seatId' IN ${LIST}
    OR body ->> '$.from.id' IN ${LIST} OR body ->> '$.to.id' IN ${LIST}
    OR (body ->> 'holder' IS NULL AND body ->> '$.to.id' LIKE '@%' AND body ->> 'mesh' IN ${LIST}
      AND coalesce(body ->> 'project', '') NOT IN ${LIST}))`;

/** Reads the tasks of a home or of one project, in one snapshot. A home that has no database yet gives `undefined`. */
export function readTasks<T>(home: Home, read: (tasks: TaskQueries) => T, project?: Project): T | undefined {
  const database = databaseOf(home);
  return database?.transaction(() => read(new TaskQueries(database, project)));
}

/**
 * All that can be asked of a home's tasks. Each question has an index, so its cost follows the size of its answer.
 * With a project, lists and counts have only its tasks, and an id still finds any task.
 */
export class TaskQueries {
  readonly database: Database;
  readonly #project: Project | undefined;
  /** The values of `TASKS_OF_PROJECT`. */
  readonly #lists: string[] = [];

  constructor(database: Database, project?: Project) {
    this.database = database;
    this.#project = project;
    if (!project) return;
    const { folders, seatIds, principals, meshes, otherFolders } = project;
    const lists = [folders, [...seatIds], principals, principals, meshes, otherFolders];
    this.#lists = lists.map((list) => JSON.stringify(list));
  }

  get(id: string): TaskRecord | undefined {
    return this.#anyTasks("WHERE id = ?", id)[0];
  }

  /** The missed dialogs and the parked messages whose ids start so. They need a person, and are no tasks. */
  findOtherNeeds(start: string): Need[] {
    return this.needs().filter(({ id }) => id.startsWith(start) && !this.get(id));
  }

  /** The latest task that has had this key, which may have been deleted since. */
  keyed(project: string, key: string): { id: string; state: string } | undefined {
    const [row] = this.#rows(
      "SELECT task_id, state FROM task_keys WHERE project = ? AND key = ?",
      project,
      plainKey(key),
    );
    return row && { id: String(row.task_id), state: String(row.state) };
  }

  keysOf(project: string): string[] {
    return this.#rows("SELECT key FROM task_keys WHERE project = ?", project).map(({ key }) => String(key));
  }

  /** The ids of the tasks that still wait for this one, oldest first. */
  blockedBy(id: string): string[] {
    const sql = "SELECT task_id FROM blockers JOIN tasks ON tasks.id = task_id WHERE blocker = ? ORDER BY seq";
    return this.#rows(sql, id).map((row) => String(row.task_id));
  }

  /** The tasks that were sent to come after this one. It reads every task, so it is only for a person's command. */
  dependentsOf(id: string): TaskRecord[] {
    return this.#tasks("WHERE EXISTS (SELECT 1 FROM json_each(body, '$.after') WHERE value = ?) ORDER BY seq", id);
  }

  /** The text of a task's message. */
  requestOf(task: TaskRecord): string {
    return requestText(
      task,
      (task.after ?? []).flatMap((id) => this.get(id) ?? []),
    );
  }

  /** The task that is first in a queue but was blocked, so that the broker has later ones ahead of it. */
  firstUnblockedOf(target: string): TaskRecord | undefined {
    const sql =
      "SELECT id, body ->> 'after' AS after FROM tasks WHERE waits_for = ? AND is_delivered = 0 ORDER BY seq LIMIT 2";
    const [first, second] = this.#rows(sql, target);
    return first?.after && second ? this.get(String(first.id)) : undefined;
  }

  /** The task with this key in the project, or with this id, or the only one whose id starts so. */
  find(start: string, project?: string): TaskRecord | undefined {
    const keyed = project === undefined ? undefined : this.keyed(project, start);
    if (keyed) return this.get(keyed.id) ?? refuseDeleted(start, keyed.state);
    const found = this.#tasks("WHERE id >= ? AND id < ? ORDER BY id LIMIT 6", start, `${start}\u{10ffff}`);
    if (found.length <= 1 || found[0]?.id === start) return found[0];
    const some = found.slice(0, 5).map(({ id }) => id);
    const more = found.length > some.length ? " and more" : "";
    throw new Failure("ambiguous_name", `Several tasks start with "${start}": ${some.join(", ")}${more}.`);
  }

  /** Who a task is from and for, without the cost of reading all of it. */
  addressesOf(id: string): { from: { id: string }; to: { id: string } } | undefined {
    const [row] = this.#rows(
      "SELECT body ->> '$.from.id' AS sender, body ->> '$.to.id' AS target FROM tasks WHERE id = ?",
      id,
    );
    return row && { from: { id: String(row.sender) }, to: { id: String(row.target) } };
  }

  /** The task whose session sent or received a message. */
  taskOfMessage(messageId: string, seatId: string): string | undefined {
    const [row] = this.#rows(
      "SELECT task_id FROM task_messages WHERE seat_id = ? AND message_id = ?",
      seatId,
      messageId,
    );
    return row && String(row.task_id);
  }

  /** The messages whose replies go to a task's session. */
  messagesOf({ id, holder }: TaskRecord): string[] {
    const sql = "SELECT message_id FROM task_messages WHERE task_id = ? AND seat_id = ?";
    return this.#rows(sql, id, holder?.seatId ?? "").map(({ message_id }) => String(message_id));
  }

  /** The `sessionKey` of each task that a seat holds, or held when it ended. It reads every task. */
  sessionKeysOf(seatId: string): string[] {
    const sql = "SELECT body ->> 'sessionKey' AS key FROM tasks WHERE body ->> '$.holder.seatId' = ? AND key NOT NULL";
    return this.#rows(sql, seatId).map(({ key }) => String(key));
  }

  /** Oldest first. */
  list({ states, since = 0, limit = -1 }: TaskFilter = {}): Task[] {
    const newest = (where: string, ...values: Value[]): Record<string, unknown>[] =>
      this.#rows(
        `SELECT seq, until FROM tasks WHERE ${where} until >= ? ORDER BY until DESC LIMIT ?`,
        ...values,
        since,
        limit,
      );
    const chosen = (states ? [...new Set(states)].flatMap((state) => newest("state = ? AND", state)) : newest(""))
      .sort((a, b) => Number(b.until) - Number(a.until) || Number(b.seq) - Number(a.seq))
      .slice(0, limit < 0 ? undefined : limit);
    // The items of a backlog are made within the same millisecond, and keep the order of their file.
    return chosen
      .map(({ seq }) => Number(seq))
      .sort((a, b) => a - b)
      .flatMap((seq) => this.#anyTasks("WHERE seq = ?", seq))
      .sort((a, b) => a.createdAt - b.createdAt)
      .map(taskOf);
  }

  totals(since = 0): TaskTotals {
    const sql = `SELECT count(*) AS count, ${ALL_SPENT} FROM tasks WHERE state = ? AND until >= ?`;
    const rows = TaskState.options.map((state) => [state, this.#rows(sql, state, since)[0]] as const);
    return {
      counts: Object.fromEntries(rows.map(([state, row]) => [state, Number(row?.count)])) as TaskTotals["counts"],
      ...costed(sum(rows.map(([, row]) => spentInRow(row)))),
    };
  }

  /** The tasks that fold into no other, by result and sender. Each group has at most `limit`: the next open ones, or the latest. */
  items(since: number, limit: number): { result: ItemResult; isOwn: boolean; count: number; tasks: TaskRecord[] }[] {
    const sql = `SELECT ${RESULT} AS result, body ->> 'origin' = 'operator' AS isOwn, max(until) AS until, json_group_array(seq) AS seqs
      FROM tasks WHERE until >= ? AND ${IS_ITEM} GROUP BY 1, 2`;
    return this.#rows(sql, since).map(({ result, isOwn, until, seqs }) => {
      const all = v.parse(v.array(v.number()), JSON.parse(String(seqs))).sort((a, b) => a - b);
      const chosen = until === STILL_OPEN ? all.slice(0, limit) : all.slice(-limit);
      const tasks = chosen.flatMap((seq) => this.#anyTasks("WHERE seq = ?", seq));
      return { result: v.parse(ItemResult, result), isOwn: isOwn === 1, count: all.length, tasks };
    });
  }

  /** What was handed on for a task at any depth, its reviews and its earlier tries, oldest first. */
  foldedInto({ id, foldedCostUsd }: TaskRecord): TaskRecord[] {
    if (foldedCostUsd === undefined) return [];
    return this.#anyTasks(`WHERE id IN (${FAMILY} SELECT id FROM family) AND id <> ? ORDER BY seq`, id, id);
  }

  /** Every repository that a task has been worked on in, with each branch that one has landed on. */
  landingBranches(): { repository: string; branch: string | undefined }[] {
    const sql = `SELECT DISTINCT body ->> 'repository' AS repository, body ->> '$.landed.branch' AS branch
      FROM tasks WHERE repository IS NOT NULL`;
    return this.#rows(sql).map(({ repository, branch }) => ({
      repository: String(repository),
      branch: typeof branch === "string" ? branch : undefined,
    }));
  }

  /** The tasks whose work is on a branch of their own, oldest first. */
  withBranch(): TaskRecord[] {
    return this.#tasks("WHERE body ->> 'branch' IS NOT NULL ORDER BY seq");
  }

  open(): TaskRecord[] {
    return this.#tasks("WHERE until = ? ORDER BY seq", STILL_OPEN);
  }

  get openCount(): number {
    return Number(this.#rows("SELECT count(*) AS count FROM tasks WHERE until = ?", STILL_OPEN)[0]?.count);
  }

  /** The person's own tasks that were open at `since` or later. `movedAt` is the last change that was more than a sending. */
  own(since: number): { counts: TaskTotals["counts"]; changedAt: number; movedAt: number } {
    const last = "max(body ->> 'changedAt')";
    const columns = `state, count(*) AS count, ${last} AS changed, ${last} FILTER (WHERE body ->> 'steps' > 1) AS moved`;
    const rows = this.#rows(
      `SELECT ${columns} FROM tasks WHERE until >= ? AND ${IS_ITEM} AND body ->> 'origin' = 'operator' GROUP BY +state`,
      since,
    );
    const counts = TaskState.options.map((state) => [
      state,
      Number(rows.find((row) => row.state === state)?.count ?? 0),
    ]);
    const latest = (column: string): number => Math.max(0, ...rows.map((row) => Number(row[column])));
    return { counts: Object.fromEntries(counts), changedAt: latest("changed"), movedAt: latest("moved") };
  }

  story(task: TaskRecord): TaskStory {
    return {
      task: taskOf(task),
      steps: this.#steps("WHERE task_id = ? ORDER BY seq", task.id),
      children: this.children(task.id).map(taskOf),
    };
  }

  children(id: string): TaskRecord[] {
    return this.#tasks("WHERE parent = ? ORDER BY seq", id);
  }

  /** Whether a task that this seat handed on for that one is still open. */
  hasOpenChild(id: string, seatId: string): boolean {
    const sql = "SELECT 1 FROM tasks WHERE parent = ? AND +until = ? AND body ->> '$.from.seatId' = ? LIMIT 1";
    return this.#rows(sql, id, STILL_OPEN, seatId).length > 0;
  }

  /** Oldest first. */
  needs(): Need[] {
    const dialogs = this.#rows("SELECT id, seat, seat_id, at, question FROM missed_dialogs").map(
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
    const tasks = needsOf(this.#tasks("WHERE needs_person = 1"));
    const messages = this.#parked(`WHERE ${UNDECIDED}`)
      .filter(({ principal }) => this.#project?.principals.includes(principal) ?? true)
      .map(needOfParked);
    const ownDialogs = dialogs.filter(({ seatId = "" }) => this.#project?.seatIds.has(seatId) ?? true);
    return [...tasks, ...messages, ...ownDialogs].sort((a, b) => compareText(a.at, b.at));
  }

  /** The steps of all tasks, in order. A reader that keeps its place misses none.  */
  stepsAfter(seq: number, limit = 500): TaskStep[] {
    return this.#steps("WHERE seq > ? ORDER BY seq LIMIT ?", seq, limit);
  }

  /** The start of the day that led up to the latest change of a task, which is the period of a report. */
  latestDay(now: number = Date.now()): number {
    const isOurs = "EXISTS (SELECT 1 FROM tasks WHERE id = task_id)";
    const sql = `SELECT at FROM steps WHERE seq <= ? AND ${isOurs} ORDER BY seq DESC LIMIT 1`;
    return Number(this.#rows(sql, this.lastStep)[0]?.at ?? now) - DAY_MS;
  }

  get lastStep(): number {
    return Number(this.#rows("SELECT seq FROM sqlite_sequence WHERE name = 'steps'")[0]?.seq ?? 0);
  }

  /** The tasks that a seat holds, and those that it has ended in a turn that is not over. Without a seat, those of all. */
  heldBy(seatId?: string): TaskRecord[] {
    return seatId
      ? this.#tasks("WHERE holder = ? ORDER BY seq", seatId)
      : this.#anyTasks("INDEXED BY tasks_by_holder WHERE holder IS NOT NULL ORDER BY seq");
  }

  /** The tasks that wait for a principal or an `@role` to begin them. */
  queuedFor(target: string): TaskRecord[] {
    return this.#tasks("WHERE waits_for = ? ORDER BY seq", target);
  }

  /** The open tasks that have been begun, and one from each queue, which stands for all that wait in it. */
  openSamples(): TaskRecord[] {
    const queued = this.#rows("SELECT id, waits_for, body ->> 'mesh' AS mesh FROM tasks WHERE waits_for IS NOT NULL");
    const samples = new Map(queued.map(({ id, waits_for: target, mesh }) => [JSON.stringify([target, mesh]), id]));
    return [
      ...this.#tasks("WHERE until = ? AND waits_for IS NULL AND body ->> '$.stage.name' <> 'blocked'", STILL_OPEN),
      ...samples.values().flatMap((id) => this.#tasks("WHERE id = ?", String(id))),
    ];
  }

  /** The meshes on which the operator waits for an outcome that may come from outside this home. */
  meshesAwaitedByOperator(): string[] {
    const sql =
      "SELECT DISTINCT body ->> 'mesh' AS mesh FROM tasks WHERE until = ? AND body ->> 'origin' = 'operator' AND (holder IS NULL OR body ->> 'decidedBy' = 'mesh')";
    return this.#rows(sql, STILL_OPEN).map(({ mesh }) => String(mesh));
  }

  /** Those of them that are not yet known to wait for a retired seat. */
  unstrandedFor(principal: string): TaskRecord[] {
    return this.#tasks("WHERE waits_for = ? AND +needs_person = 0", principal);
  }

  /** A request that a seat gave back after the broker had let go of it, so that only this store has it. */
  firstOrphanOf(target: string): TaskRecord | undefined {
    return this.#tasks("WHERE waits_for = ? AND is_delivered = 1 ORDER BY seq LIMIT 1", target)[0];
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
    return this.#tasks("WHERE asks = ? ORDER BY seq", principal);
  }

  owedBy(seatId: string): Owed[] {
    const owed = readOutbox(this.database, OWED_FORMAT, "sender = ? AND kind <> 'notification' ORDER BY seq", seatId);
    return owed.map(({ body }) => body);
  }

  #tasks(clauses: string, ...values: Value[]): TaskRecord[] {
    return this.#decoded(this.#rows(`${SELECT_TASKS} ${clauses}`, ...values));
  }

  /** Whichever project they are of. */
  #anyTasks(clauses: string, ...values: Value[]): TaskRecord[] {
    return this.#decoded(this.database.rows(`${SELECT_TASKS} ${clauses}`, ...values));
  }

  #decoded(rows: Record<string, unknown>[]): TaskRecord[] {
    return rows.map(({ id, body, folds, blocks, ...spent }) => {
      const folded = folds ? { foldedCostUsd: this.#foldedCost(String(id)) } : {};
      const task = decodeRecord(this.database.path, TASK_FORMAT, {
        ...JSON.parse(String(body)),
        blocks,
        ...costed(spentInRow(spent)),
        ...folded,
      });
      if (task.secrets) learnSecrets(task.secrets);
      return task;
    });
  }

  #foldedCost(id: string): number {
    const sql = `${FAMILY} SELECT total(${sumOf("task_id", "family.id")}) AS cost FROM family WHERE id <> ?`;
    return Number(this.database.rows(sql, id, id)[0]?.cost);
  }

  #parked(clauses: string, ...values: Value[]): ParkedMessage[] {
    return this.#rows(`SELECT * FROM parked_messages ${clauses}`, ...values).map((row) => ({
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
    return this.#rows(`SELECT ${STEP_COLUMNS} FROM steps ${clauses}`, ...values).map((row) =>
      v.parse(TaskStep, { ...row, at: iso(Number(row.at)) }),
    );
  }

  #rows(sql: string, ...values: Value[]): Record<string, unknown>[] {
    if (!this.#project) return this.database.rows(sql, ...values);
    const scoped = sql.replace(
      /^\s*(WITH(?: RECURSIVE)?)?/,
      (_, start?: string) => `${start ?? "WITH"} ${TASKS_OF_PROJECT}${start ? "," : ""} `,
    );
    return this.database.rows(scoped, ...this.#lists, ...values);
  }
}

function refuseDeleted(key: string, state: string): never {
  throw new Failure("no_such_task", `Task ${key} ended as ${state}, and has since been deleted.`);
}
