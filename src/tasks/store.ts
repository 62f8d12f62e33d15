import { statSync } from "node:fs";
import { isOpen, openQuestion, type Owed, stateOf, type TaskRecord, type TaskStep } from "../api/task.ts";
import { ring } from "../base/bell.ts";
import { inTransaction, prepared, withoutSync } from "../base/database.ts";
import { hasCode } from "../base/errors.ts";
import { masked } from "../base/masking.ts";
import { versionOf } from "../base/records.ts";
import { advance, created, type NewTask, type TaskEvent, type Transition } from "./machine.ts";
import { outlookOf } from "./outlook.ts";
import { fileIn, OWED_FORMAT, STILL_OPEN, TASK_FORMAT, TaskQueries } from "./queries.ts";

export const KEEP_ENDED_MS = 30 * 86_400_000;
const KEEP_TASKS = 20_000;
const MAX_STEP_CHARS = 4000;

/** Changes a home's tasks in one transaction. */
export function changeTasks<T>(folder: string, change: (store: TaskStore) => T): T {
  const store = new TaskStore(folder);
  try {
    return store.change(() => change(store));
  } finally {
    store.close();
  }
}

/** A home's tasks. Any number of processes change them at once, and a change survives a power cut once it has returned. */
export class TaskStore extends TaskQueries {
  readonly #folder: string;
  readonly #inode: number;
  readonly #now: () => number;

  constructor(folder: string, now: () => number = Date.now) {
    super(folder);
    this.#folder = folder;
    this.#inode = statSync(fileIn(folder)).ino;
    this.#now = now;
  }

  /** False once the file has been deleted. */
  get isCurrent(): boolean {
    return statSync(fileIn(this.#folder), { throwIfNoEntry: false })?.ino === this.#inode;
  }

  /** Makes all that `work` changes one transaction, with one sync. */
  change<T>(work: () => T): T {
    if (this.database.isTransaction) return work();
    const result = inTransaction(this.database, work);
    try {
      ring(this.#folder);
    } catch (error) {
      // The change stands, and those who listen also look without a ring.
      if (!hasCode(error, "ENOSPC", "EDQUOT", "EMFILE")) throw error;
    }
    return result;
  }

  /** The same with no sync, for what a power cut may take: it is done again, or only shown to a person. */
  changeLightly<T>(work: () => T): T {
    return withoutSync(this.database, () => this.change(work));
  }

  /** Returns the task of that id, which is the earlier one if there is one. */
  add(task: NewTask): TaskRecord {
    return this.get(task.id) ?? this.change(() => this.get(task.id) ?? this.#save(created(task, this.#now())));
  }

  /** Returns the task as the event has left it, or `undefined` if the event did not count. */
  apply(id: string, event: TaskEvent): TaskRecord | undefined {
    return this.change(() => {
      const task = this.get(id);
      const next = task && advance(task, event, this.#now());
      return next && this.#save(next, task);
    });
  }

  /** Stores a task as it is, for one that moves between homes. A `story` takes the place of the steps that it has here. */
  put(task: TaskRecord, story?: readonly TaskStep[]): void {
    this.change(() => {
      this.#save({ task, steps: [], owed: [] }, task);
      if (story) this.#run("DELETE FROM steps WHERE task_id = ?", task.id);
      const insert = "INSERT INTO steps (at, task_id, kind, state, seat, seat_id, text) VALUES (?, ?, ?, ?, ?, ?, ?)";
      for (const { at, kind, state, seat, seatId, text } of story ?? [])
        this.#run(insert, Date.parse(at), task.id, kind, state, seat ?? undefined, seatId ?? undefined, text);
    });
  }

  /** Takes back a task whose message could not be sent. */
  discard(id: string): void {
    this.#run("DELETE FROM tasks WHERE id = ? AND state = 'queued'", id);
  }

  owe(owed: Owed): void {
    const body = JSON.stringify({ version: versionOf(OWED_FORMAT), ...owed });
    this.#run("INSERT OR IGNORE INTO owed (id, seat_id, body) VALUES (?, ?, ?)", owed.id, owed.seatId, body);
  }

  settle({ id }: Pick<Owed, "id">): void {
    this.changeLightly(() => this.#run("DELETE FROM owed WHERE id = ?", id));
  }

  addMissedDialog(id: string, seatId: string, seat: string, question: string): void {
    this.#run(
      "INSERT OR IGNORE INTO missed_dialogs VALUES (?, ?, ?, ?, ?)",
      id,
      seatId,
      seat,
      this.#now(),
      masked(question),
    );
  }

  dismissDialog(id: string): void {
    this.#run("DELETE FROM missed_dialogs WHERE id = ?", id);
  }

  /** For a seat that is deleted. */
  forgetSeat(seatId: string): void {
    for (const table of ["owed", "missed_dialogs"]) this.#run(`DELETE FROM ${table} WHERE seat_id = ?`, seatId);
  }

  #save({ task, steps, owed }: Transition, before?: TaskRecord): TaskRecord {
    const columns = {
      id: task.id,
      state: stateOf(task).state,
      until: task.endedAt ?? STILL_OPEN,
      cost: task.costUsd,
      parent: task.parent,
      holder: isOpen(task) || task.unread.length > 0 || task.stage.name === "telling" ? task.holder?.seatId : undefined,
      waits_for: stateOf(task).state === "queued" && !task.holder ? task.to.id : undefined,
      is_delivered: Number(task.isDelivered),
      asks: openQuestion(task)?.of,
      needs_person: Number(outlookOf(task).kind === "needsPerson"),
      body: JSON.stringify({ version: versionOf(TASK_FORMAT), ...masked(task) }),
    };
    const names = Object.keys(columns);
    this.#run(
      `INSERT INTO tasks (${names.join()}) VALUES (${names.map(() => "?").join()})
       ON CONFLICT (id) DO UPDATE SET ${names
         .slice(1)
         .map((name) => `${name} = excluded.${name}`)
         .join()}`,
      ...Object.values(columns),
    );
    const holder = task.holder ?? before?.holder;
    for (const { kind, text } of masked(steps)) {
      this.#run(
        "INSERT INTO steps (at, task_id, kind, state, seat, seat_id, text) VALUES (?, ?, ?, ?, ?, ?, ?)",
        task.changedAt,
        task.id,
        kind,
        stateOf(kind === "ended" || isOpen(task) ? task : (before ?? task)).state,
        (holder ?? task.outsider)?.name,
        holder?.seatId,
        text.length > MAX_STEP_CHARS ? `${text.slice(0, MAX_STEP_CHARS).toWellFormed()}…` : text,
      );
    }
    for (const each of owed) this.owe(each);
    if (!before) this.#trim();
    return task;
  }

  #trim(): void {
    const isSpare = "needs_person = 0 AND holder IS NULL";
    this.#run(`DELETE FROM tasks WHERE until < ? AND ${isSpare}`, this.#now() - KEEP_ENDED_MS);
    this.#run(
      `DELETE FROM tasks WHERE seq <= (SELECT max(seq) FROM tasks) - ${KEEP_TASKS} AND +until < ${STILL_OPEN} AND ${isSpare}`,
    );
  }

  #run(sql: string, ...values: (string | number | undefined)[]): void {
    this.change(() => prepared(this.database, sql).run(...values.map((value) => value ?? null)));
  }
}
