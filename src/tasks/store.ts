import { plainKey } from "../api/backlog.ts";
import { spentBy } from "../api/spent.ts";
import { isReverting, isReview, openQuestion, type Owed, stateOf, type TaskRecord } from "../api/task-record.ts";
import { isOpen, type ParkedMessage, type StepKind, type TaskStep } from "../api/task.ts";
import { describe } from "../base/errors.ts";
import { learnSecrets, masked, secretsAmong } from "../base/masking.ts";
import { versionOf } from "../base/records.ts";
import { addToOutbox, removeFromOutbox } from "../store/outbox.ts";
import { setTotal } from "../store/spending.ts";
import { Store } from "../store/store.ts";
import type { BlockerEvent } from "./dependencies.ts";
import { advance, created, type NewTask, type TaskEvent } from "./machine/machine.ts";
import type { Transition } from "./machine/transitions.ts";
import { outlookOf } from "./outlook.ts";
import { ITS_REVERT, OWED_FORMAT, TaskQueries, UNDECIDED } from "./queries.ts";
import { STILL_OPEN, TASK_FORMAT } from "./rows.ts";

export const KEEP_ENDED_MS = 30 * 86_400_000;
const KEEP_TASKS = 20_000;
const MAX_STEP_CHARS = 4000;

type StepListener = (step: TaskStep, task: TaskRecord) => void;

/** A home's tasks, as the daemon changes them. It tells its listeners of each step. */
export class TaskStore extends TaskQueries {
  readonly store: Store;
  readonly #now: () => number;
  readonly #listeners = new Set<StepListener>();
  readonly #parkedListeners = new Set<(principal: string) => void>();
  /** The `seq` of the last step that the listeners have been given. */
  #lastAnnounced: number;
  #isAnnouncing = false;
  #held = { writes: -1, bySeat: new Map<string | undefined, TaskRecord[]>() };
  #due: NodeJS.Immediate | undefined;

  constructor(store: Store, now: () => number = Date.now) {
    super(store.database);
    this.store = store;
    this.#now = now;
    this.#lastAnnounced = this.lastStep;
  }

  /** A seat asks this many times between two changes, and only the daemon makes any. */
  override heldBy(seatId?: string): TaskRecord[] {
    const { writes } = this.database;
    if (writes !== this.#held.writes) this.#held = { writes, bySeat: new Map() };
    const held = this.#held.bySeat.get(seatId) ?? super.heldBy(seatId);
    this.#held.bySeat.set(seatId, held);
    return [...held];
  }

  /** Returns how to stop listening. */
  listen(listener: StepListener): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Hears when a seat has parked a message or a person has decided on one, which is no step of any task. */
  onParked(listener: (principal: string) => void): () => void {
    this.#parkedListeners.add(listener);
    return () => this.#parkedListeners.delete(listener);
  }

  /** Gives new steps to the listeners. That soon happens by itself, but a seat calls it at once to keep its events in order. */
  announceSteps(): void {
    if (this.#isAnnouncing || !this.#due) return;
    this.#isAnnouncing = true;
    try {
      for (let steps; (steps = this.stepsAfter(this.#lastAnnounced)).length > 0;)
        for (const step of steps) {
          const task = this.get(step.taskId);
          this.#lastAnnounced = step.seq;
          if (task) for (const listener of this.#listeners) listener(step, task);
        }
    } catch (error) {
      console.error(`Tasks cannot be followed: ${describe(error)}`);
    } finally {
      this.#isAnnouncing = false;
      this.close();
    }
  }

  /** Cancels the pending call of `announceSteps`. */
  close(): void {
    clearImmediate(this.#due);
    this.#due = undefined;
  }

  /** Makes all that `work` changes one transaction. */
  change<T>(work: () => T): T {
    return this.store.change(work);
  }

  /** Returns the task of that id, which is the earlier one if there is one. */
  add(task: NewTask): TaskRecord {
    return this.get(task.id) ?? this.change(() => this.get(task.id) ?? this.#save(created(task, this.#now())));
  }

  /**
   * Stores a new task with its message, so that neither can be there without the other. The message of one that comes
   * `after` others is owed once they are done. They may be tasks that the same transaction has yet to store.
   */
  send(task: NewTask, sender: string): void {
    this.change(() => {
      if (this.get(task.id)) return;
      const after = [...new Set(task.after?.map((id) => this.#latestRetryOf(id)))];
      const waitsFor = after.filter((id) => !isDone(this.get(id)));
      const stage = waitsFor.length > 0 ? ({ name: "blocked", waitsFor, sender } as const) : undefined;
      const saved = this.#save(created({ ...task, after: after.length > 0 ? after : undefined }, this.#now(), stage));
      if (!stage) this.oweRequest(saved, sender);
    });
  }

  oweRequest(task: TaskRecord, sender: string): void {
    const { id, to } = task;
    this.owe({
      id,
      kind: "message",
      seatId: sender,
      taskId: id,
      to: to.id,
      text: this.requestOf(task),
      part: { expectReply: true, reviewOf: task.reviewOf },
    });
  }

  /** Tells the tasks that wait for another what has become of it. */
  applyToBlocked(event: BlockerEvent): void {
    for (const id of this.blockedBy(event.id)) this.apply(id, event);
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
      learnSecrets(task.secrets ?? []);
      this.#save({ task, steps: [], owed: [] }, task);
      setTotal(this.database, "task_id", task.id, spentBy(task));
      if (story) this.#run("DELETE FROM steps WHERE task_id = ?", task.id);
      const insert = "INSERT INTO steps (at, task_id, kind, state, seat, seat_id, text) VALUES (?, ?, ?, ?, ?, ?, ?)";
      for (const { at, kind, state, seat, seatId, text } of story ?? [])
        this.#run(insert, Date.parse(at), task.id, kind, state, seat ?? undefined, seatId ?? undefined, text);
    });
  }

  /** Deletes a task whose message the broker has refused. One with a key or dependencies fails instead, so that a person sees it. */
  discard(id: string): void {
    const { key, after, blocks } = this.get(id) ?? {};
    if (key || after || blocks)
      this.apply(id, { type: "stopped", state: "failed", reason: "The broker refused its message." });
    else this.#run("DELETE FROM tasks WHERE id = ? AND state = 'queued'", id);
  }

  owe(owed: Owed): void {
    addToOutbox(this.store, owed.kind, owed.seatId, OWED_FORMAT, owed);
  }

  removeOwed({ id }: Pick<Owed, "id">): void {
    removeFromOutbox(this.store, id);
  }

  /** Has replies to these messages go to a task's session. */
  noteMessages(taskId: string, seatId: string, messageIds: readonly string[]): void {
    const insert = "INSERT OR IGNORE INTO task_messages SELECT ?, ?, id FROM tasks WHERE id = ?";
    this.store.changeSoon(() => messageIds.forEach((id) => this.database.run(insert, seatId, id, taskId)));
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

  addParked({ id, principal, seat, mesh, at, reason }: ParkedMessage): void {
    const insert =
      "INSERT OR IGNORE INTO parked_messages (id, principal, seat, mesh, at, reason) VALUES (?, ?, ?, ?, ?, ?)";
    this.#run(insert, id, principal, seat, mesh, at, masked(reason));
    for (const listener of this.#parkedListeners) listener(principal);
  }

  /** Notes a person's decision for the seat, unless there is one already. Without `retriedAs` the message is dismissed. */
  decideOnParked(id: string, retriedAs?: string): ParkedMessage | undefined {
    const update = `UPDATE parked_messages SET is_dismissed = ?, retried_as = ? WHERE id = ? AND ${UNDECIDED}`;
    this.#run(update, Number(retriedAs === undefined), retriedAs, id);
    const message = this.parkedMessage(id);
    if (message) for (const listener of this.#parkedListeners) listener(message.principal);
    return message;
  }

  forgetParked(id: string): void {
    this.#run("DELETE FROM parked_messages WHERE id = ?", id);
  }

  /** For a seat that is deleted. */
  forgetSeat(seatId: string): void {
    this.#run("DELETE FROM outbox WHERE sender = ?", seatId);
    this.#run("DELETE FROM missed_dialogs WHERE seat_id = ?", seatId);
  }

  #save({ task, steps, owed }: Transition, before?: TaskRecord): TaskRecord {
    const columns = {
      id: task.id,
      state: stateOf(task).state,
      until: task.endedAt ?? STILL_OPEN,

      parent: task.parent,
      holder: isOpen(task) || task.unread.length > 0 || task.stage.name === "telling" ? task.holder?.seatId : undefined,
      waits_for: queueOf(task),
      is_delivered: Number(task.isDelivered),
      asks: openQuestion(task)?.of,
      needs_person: needsPerson(task),
      body: JSON.stringify({
        version: versionOf(TASK_FORMAT),
        ...storedForm(task),
        costUsd: undefined,
        tokens: undefined,
        estimatedTokens: undefined,
        blocks: undefined,
        foldedCostUsd: undefined,
      }),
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
    this.#due ??= setImmediate(() => this.announceSteps());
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
        stepText(kind, text),
      );
    }
    // The seat that has the task now tells its outcome, so the one that has lost it must not.
    if (before?.holder && steps.some(({ kind }) => kind === "lost"))
      for (const each of this.owedBy(before.holder.seatId))
        if (each.kind === "message" && each.taskId === task.id && each.id !== task.id) this.removeOwed(each);
    for (const each of owed) this.owe(each);
    if (task.sessionKey && task.holder && owed.length > 0)
      this.noteMessages(
        task.id,
        task.holder.seatId,
        owed.map(({ id }) => id),
      );
    if (!before) this.#trim();
    return this.#updateLinks(task, before);
  }

  /** Keeps the tables of keys and blockers in step with a task, and passes its end on to those that wait for it. */
  #updateLinks(task: TaskRecord, before: TaskRecord | undefined): TaskRecord {
    const { id, key, project, stage, retriedAs } = task;
    if (key && project && !retriedAs)
      this.#run(
        "INSERT OR REPLACE INTO task_keys VALUES (?, ?, ?, ?)",
        project,
        plainKey(key),
        id,
        stateOf(task).state,
      );
    if (isReview(task) && task.parent && !isOpen(task)) this.apply(task.parent, { type: "reviewed", review: task });
    if (task.after) this.#setBlockers(id, stage.name === "blocked" ? stage.waitsFor : []);
    if (before?.stage.name === "blocked" && stage.name === "queued" && !task.isDelivered)
      this.oweRequest(task, before.stage.sender);
    if (isDone(task)) this.applyToBlocked({ type: "blockerDone", id });
    else if (retriedAs) this.applyToBlocked({ type: "blockerRetried", id, as: retriedAs });
    else return task;
    return { ...task, blocks: 0 };
  }

  /** A blocker that has ended needs a person for just as long as some task waits for it. */
  #setBlockers(id: string, blockers: readonly string[]): void {
    const old = new Set(
      this.database.rows("SELECT blocker FROM blockers WHERE task_id = ?", id).map(({ blocker }) => String(blocker)),
    );
    const wanted = new Set(blockers);
    const gone = old.values().filter((blocker) => !wanted.has(blocker));
    for (const blocker of [...gone, ...blockers.filter((each) => !old.has(each))]) {
      const change = old.has(blocker)
        ? "DELETE FROM blockers WHERE blocker = ? AND task_id = ?"
        : "INSERT INTO blockers VALUES (?, ?)";
      this.#run(change, blocker, id);
      const task = this.get(blocker);
      if (task) this.#run("UPDATE tasks SET needs_person = ? WHERE id = ?", needsPerson(task), blocker);
    }
  }

  #latestRetryOf(id: string): string {
    const { retriedAs } = this.get(id) ?? {};
    return retriedAs && this.get(retriedAs) ? this.#latestRetryOf(retriedAs) : id;
  }

  #trim(): void {
    const isSpare = "needs_person = 0 AND holder IS NULL AND +waits_for IS NULL";
    this.#run(`DELETE FROM tasks WHERE until < ? AND ${isSpare}`, this.#now() - KEEP_ENDED_MS);
    this.#run(
      `DELETE FROM tasks WHERE seq <= (SELECT max(seq) FROM tasks) - ${KEEP_TASKS} AND +until < ${STILL_OPEN} AND ${isSpare}`,
    );
  }

  #run(sql: string, ...values: (string | number | undefined)[]): void {
    this.store.run(sql, ...values);
  }
}

/**
 * Masks the secrets in all but the text, the answer and the stage, which agents need whole. The secrets in those are listed, so that
 * whoever shows the task can mask them even after `retire` has erased the variables that they came from.
 */
function storedForm(task: TaskRecord): TaskRecord {
  const work = { text: task.text, answer: task.answer, stage: task.stage };
  const secrets = secretsAmong(work);
  return { ...masked(task), ...work, secrets: secrets.length > 0 ? secrets : undefined };
}

/** A check's output is an excerpt already, and its end says what failed. */
function stepText(kind: StepKind, text: string): string {
  const isWhole = kind === "checkFailed" || text.length <= MAX_STEP_CHARS;
  return isWhole ? text : `${text.slice(0, MAX_STEP_CHARS).toWellFormed()}…`;
}

function isDone(task: TaskRecord | undefined): boolean {
  return task !== undefined && stateOf(task).state === "done" && !task.isRejected && !task.revert;
}

function needsPerson(task: TaskRecord): number {
  return Number(outlookOf(task).kind === "needsPerson");
}

/** The queue that a task waits in: that of a principal or a role, or the one of reverts. */
function queueOf(task: TaskRecord): string | undefined {
  if (isReverting(task)) return ITS_REVERT;
  const isFree = stateOf(task).state === "queued" && !task.holder && task.stage.name !== "blocked";
  return isFree ? task.to.id : undefined;
}
