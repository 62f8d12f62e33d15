import { MIGRATIONS } from "../api/migrations.ts";
import { costed } from "../api/spent.ts";
import { TaskRecord } from "../api/task-record.ts";
import type { Database, Value } from "../base/database.ts";
import { learnSecrets } from "../base/masking.ts";
import { decodeRecord } from "../base/records.ts";
import { spentInRow, sumOf, sumsOf } from "../store/spending.ts";

/** The part of a home that a command in a team's folder means. */
export interface Project {
  /** That of its team file. */
  folder: string;
  /** The project whose keys a command finds, in the folder that this was asked from. */
  keysFrom?: string;
  seatIds: ReadonlySet<string>;
  principals: string[];
  meshes: string[];
  /** What the `project` of a task is that was sent from one of its folders, and from those of other teams. */
  folders: string[];
  otherFolders: string[];
}

export const TASK_FORMAT = { schema: TaskRecord, migrations: MIGRATIONS.task };
/** The `until` of an open task, so that one index finds all that was open at or after any time. */
export const STILL_OPEN = Number.MAX_SAFE_INTEGER;
const SPENT = sumsOf("task_id", "tasks.id");
const BLOCKS = "(SELECT count(*) FROM blockers WHERE blocker = tasks.id)";
const FOLDS = "body ->> 'retryOf' IS NOT NULL OR EXISTS (SELECT 1 FROM tasks AS child WHERE child.parent = tasks.id)";
/** The ids of a task and of all that folds into it: what was handed on for it, its reviews and its earlier tries. */
const FAMILY = `WITH RECURSIVE family (id) AS (
  VALUES (?)
  UNION SELECT tasks.id FROM family CROSS JOIN tasks ON parent = family.id
  UNION SELECT body ->> 'retryOf' FROM family CROSS JOIN tasks USING (id))`;
const SELECT_TASKS = `SELECT id, body, ${SPENT}, ${BLOCKS} AS blocks, ${FOLDS} AS folds FROM tasks`;
const LIST = "(SELECT value FROM json_each(?))";
// A project's tasks were sent from its folders, are from or for its seats, or wait for a role on its mesh and are no
// other team's. In a query, this takes the place of the table.
const TASKS_OF_PROJECT = `tasks AS NOT MATERIALIZED (
  SELECT * FROM main.tasks WHERE body ->> 'project' IN ${LIST} OR body ->> '$.holder.seatId' IN ${LIST}
    OR body ->> '$.from.id' IN ${LIST} OR body ->> '$.to.id' IN ${LIST}
    OR (body ->> 'holder' IS NULL AND body ->> '$.to.id' LIKE '@%' AND body ->> 'mesh' IN ${LIST}
      AND coalesce(body ->> 'project', '') NOT IN ${LIST}))`;

/** Turns rows of the database into tasks. With a project, lists and counts have only its tasks, and an id still finds any task. */
export class TaskRows {
  readonly database: Database;
  readonly project: Project | undefined;
  /** The values of `TASKS_OF_PROJECT`. */
  readonly #lists: string[] = [];

  constructor(database: Database, project?: Project) {
    this.database = database;
    this.project = project;
    if (!project) return;
    const { folders, seatIds, principals, meshes, otherFolders } = project;
    const lists = [folders, [...seatIds], principals, principals, meshes, otherFolders];
    this.#lists = lists.map((list) => JSON.stringify(list));
  }

  /** In a project, the table `tasks` has only that project's rows. */
  rows(sql: string, ...values: Value[]): Record<string, unknown>[] {
    if (!this.project) return this.database.rows(sql, ...values);
    const scoped = sql.replace(
      /^\s*(WITH(?: RECURSIVE)?)?/,
      (_, start?: string) => `${start ?? "WITH"} ${TASKS_OF_PROJECT}${start ? "," : ""} `,
    );
    return this.database.rows(scoped, ...this.#lists, ...values);
  }

  tasks(clauses: string, ...values: Value[]): TaskRecord[] {
    return this.#decoded(this.rows(`${SELECT_TASKS} ${clauses}`, ...values));
  }

  /** Whichever project they are of. */
  anyTasks(clauses: string, ...values: Value[]): TaskRecord[] {
    return this.#decoded(this.database.rows(`${SELECT_TASKS} ${clauses}`, ...values));
  }

  /** The tasks that are still stored under these numbers, in the same order. */
  numbered(seqs: readonly number[]): TaskRecord[] {
    return seqs.flatMap((seq) => this.anyTasks("WHERE seq = ?", seq));
  }

  /** What was handed on for a task at any depth, its reviews and its earlier tries, oldest first. */
  foldedInto({ id, foldedCostUsd }: TaskRecord): TaskRecord[] {
    if (foldedCostUsd === undefined) return [];
    return this.anyTasks(`WHERE id IN (${FAMILY} SELECT id FROM family) AND id <> ? ORDER BY seq`, id, id);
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
}
