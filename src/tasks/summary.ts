// What a period's tasks come to, for the report, `wait` and notifications.
import * as v from "valibot";
import { type ItemCounts, ItemResult } from "../api/report.ts";
import { AMOUNTS, costed, sum } from "../api/spent.ts";
import { TaskRecord } from "../api/task-record.ts";
import { TaskState, type TaskTotals } from "../api/task.ts";
import { spentInRow, sumOf } from "../store/spending.ts";
import type { TaskQueries } from "./queries.ts";
import { STILL_OPEN, type TaskRows } from "./rows.ts";

export const DAY_MS = 86_400_000;
const ALL_SPENT = AMOUNTS.map((name) => `total(${sumOf("task_id", "tasks.id", name)}) AS ${name}`).join();
/** A task that only handed its work on has landed if some of that work has. */
const HAS_LANDED = `EXISTS (WITH RECURSIVE family (id, landed) AS (
  SELECT tasks.id, tasks.body ->> 'landed'
  UNION SELECT child.id, child.body ->> 'landed' FROM family CROSS JOIN tasks AS child ON child.parent = family.id
    WHERE child.body ->> 'isRejected' IS NOT 1)
  SELECT 1 FROM family WHERE landed IS NOT NULL)`;
const RESULT = `CASE
  WHEN body ->> '$.stage.name' = 'blocked' THEN 'blocked'
  WHEN state <> 'done' THEN state
  WHEN body ->> '$.revert.name' = 'wanted' THEN 'reverting'
  WHEN body ->> 'isRejected' THEN 'rejected'
  WHEN ${HAS_LANDED} THEN 'landed'
  WHEN json_type(body, '$.landed') = 'null' THEN 'noChange'
  ELSE 'done' END`;
// Its latest retry stands for a task. What was handed on for it and its reviews are only steps on its way.
const IS_ITEM = "+parent IS NULL AND body ->> 'retriedAs' IS NULL";

export function totalsOf(stored: TaskRows, since = 0): TaskTotals {
  const sql = `SELECT count(*) AS count, ${ALL_SPENT} FROM tasks WHERE state = ? AND until >= ?`;
  const rows = TaskState.options.map((state) => [state, stored.rows(sql, state, since)[0]] as const);
  return {
    counts: Object.fromEntries(rows.map(([state, row]) => [state, Number(row?.count)])) as TaskTotals["counts"],
    ...costed(sum(rows.map(([, row]) => spentInRow(row)))),
  };
}

/** The tasks that fold into no other, by result and sender. Each group has at most `limit`: the next open ones, or the latest. */
export function itemGroups(
  stored: TaskRows,
  since: number,
  limit: number,
): { result: ItemResult; isOwn: boolean; count: number; tasks: TaskRecord[] }[] {
  const sql = `SELECT ${RESULT} AS result, body ->> 'origin' = 'operator' AS isOwn, max(until) AS until, json_group_array(seq) AS seqs
    FROM tasks WHERE until >= ? AND ${IS_ITEM} GROUP BY 1, 2`;
  return stored.rows(sql, since).map(({ result, isOwn, until, seqs }) => {
    const all = v.parse(v.array(v.number()), JSON.parse(String(seqs))).sort((a, b) => a - b);
    const tasks = stored.numbered(until === STILL_OPEN ? all.slice(0, limit) : all.slice(-limit));
    return { result: v.parse(ItemResult, result), isOwn: isOwn === 1, count: all.length, tasks };
  });
}

/** The person's own tasks that were open at `since` or later. `movedAt` is the last change that was more than a sending. */
export function ownTasks(
  stored: TaskRows,
  since: number,
): { counts: TaskTotals["counts"]; ownCounts: ItemCounts; changedAt: number; movedAt: number } {
  const last = "max(body ->> 'changedAt')";
  const columns = `state, ${RESULT} AS result, count(*) AS count, ${last} AS changed, ${last} FILTER (WHERE body ->> 'steps' > 1) AS moved`;
  const rows = stored.rows(
    `SELECT ${columns} FROM tasks WHERE until >= ? AND ${IS_ITEM} AND body ->> 'origin' = 'operator' GROUP BY +state, result`,
    since,
  );
  const counts = TaskState.options.map((state) => [
    state,
    rows.reduce((all, row) => all + (row.state === state ? Number(row.count) : 0), 0),
  ]);
  const ownCounts = Object.fromEntries(rows.map(({ result, count }) => [v.parse(ItemResult, result), Number(count)]));
  const latest = (column: string): number => Math.max(0, ...rows.map((row) => Number(row[column])));
  return { counts: Object.fromEntries(counts), ownCounts, changedAt: latest("changed"), movedAt: latest("moved") };
}

/** The start of the day that led up to the latest change of a task, which is the period of a report. */
export function latestDay(stored: TaskQueries, now: number = Date.now()): number {
  const isOurs = "EXISTS (SELECT 1 FROM tasks WHERE id = task_id)";
  const sql = `SELECT at FROM steps WHERE seq <= ? AND ${isOurs} ORDER BY seq DESC LIMIT 1`;
  return Number(stored.rows(sql, stored.lastStep)[0]?.at ?? now) - DAY_MS;
}

/** How many of the operator's unread messages are the last word on a task of the period, or a question that is open. */
export function countUnreadAnswers(stored: TaskRows, since: number): number {
  const sql = `SELECT count(*) AS count FROM tasks CROSS JOIN messages
    ON key = iif(until = ${STILL_OPEN}, tasks.body ->> '$.stage.question.id', tasks.body ->> 'lastMessageId')
    WHERE until >= ? AND is_read = 0`;
  return Number(stored.rows(sql, since)[0]?.count);
}

/** Every repository that a task has been worked on in, with each branch that one has landed on. */
export function landingBranches(stored: TaskRows): { repository: string; branch: string | undefined }[] {
  const sql = `SELECT DISTINCT body ->> 'repository' AS repository, body ->> '$.landed.branch' AS branch
    FROM tasks WHERE repository IS NOT NULL`;
  return stored.rows(sql).map(({ repository, branch }) => ({
    repository: String(repository),
    branch: typeof branch === "string" ? branch : undefined,
  }));
}

/** The tasks whose work is on a branch of their own, oldest first. */
export function tasksWithBranch(stored: TaskRows): TaskRecord[] {
  return stored.tasks("WHERE body ->> 'branch' IS NOT NULL ORDER BY seq");
}
