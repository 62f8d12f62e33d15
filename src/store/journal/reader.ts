import type { JournalEvent } from "../../api/events.ts";
import { JournalStore, PAGE, type Query } from "./store.ts";
import type { JournalPlace } from "./writer.ts";

/** Reads the journal onwards from a place in it. Where events were trimmed before it got to them, it yields a gap. */
export class JournalReader {
  readonly #place: JournalPlace;
  #query: Query;
  #store: JournalStore | undefined;
  #hasPlace: boolean;

  /** With `hasPlace`, events after `query.after` that were trimmed show as a gap. Without, only those trimmed from now on do. */
  constructor(place: JournalPlace, query: Query, hasPlace: boolean) {
    this.#place = place;
    this.#query = { ...query };
    this.#hasPlace = hasPlace;
    this.#store = JournalStore.forReading(place);
  }

  /** The sequence number of the last event so far. */
  static end(place: JournalPlace): number {
    const reader = new JournalReader(place, { after: 0 }, false);
    const last = reader.#store?.lastSeq ?? 0;
    reader.close();
    return last;
  }

  /** All that has been written since the last read. */
  *read(): Generator<JournalEvent> {
    if (this.#store?.isCurrent === false || this.#query.after > (this.#store?.lastSeq ?? 0)) {
      this.close();
      this.#query.after = 0;
      yield gap(0, "", "");
    }
    this.#store ??= JournalStore.forReading(this.#place);
    for (let page = this.#nextPage(); page.length > 0; page = this.#nextPage()) yield* page;
  }

  /** What is there now, the latest first. */
  *readBackwards(): Generator<JournalEvent> {
    for (let before = Number.MAX_SAFE_INTEGER; before > 0;) {
      const page = this.#store?.pageBefore(before, this.#query) ?? [];
      yield* page;
      before = page.at(-1)?.seq ?? 0;
    }
  }

  /** What is there now, by time and in pages. No snapshot stays open between them, which would hold the writer up. */
  *readByTime(): Generator<JournalEvent[]> {
    const seqs = this.#store?.seqsByTime(this.#query) ?? [];
    for (let at = 0, hadGap = false; at < seqs.length; at += PAGE) {
      const wanted = seqs.slice(at, at + PAGE);
      const page = this.#store?.numbered(wanted) ?? [];
      const hasGap = page.length < wanted.length;
      yield hasGap && !hadGap ? [gap(0, "", ""), ...page] : page;
      hadGap = hasGap;
    }
  }

  /** What is there now of one task. It reads only the turns that were about that task. */
  readTask(taskId: string): JournalEvent[] {
    const [store, found] = [this.#store, new Map<number, JournalEvent>()];
    for (const first of store?.naming(taskId) ?? []) {
      const { seq, seatId } = first;
      if (found.has(seq) || seatId !== (this.#query.seatId ?? seatId)) continue;
      const belongs = belongsToTask(taskId);
      if (belongs(first)) found.set(seq, first);
      if (first.type !== "task.focus") continue;
      for (const event of store?.ofSeatAfter(seatId, seq) ?? []) {
        if (belongs(event)) found.set(event.seq, event);
        // Another task's step does not end the turn.
        else if (event.type !== "task.changed") break;
      }
    }
    return [...found.values()];
  }

  /** Skips what came before the first event of a task. */
  skipToTask(taskId: string): void {
    const last = this.#store?.lastSeq ?? 0;
    const [first] = this.#store?.naming(taskId) ?? [];
    this.#query.after = first ? first.seq - 1 : last;
  }

  /** Reads at each of the `changes`, and once more when they end. */
  async *follow(changes: AsyncIterable<void>): AsyncGenerator<JournalEvent> {
    try {
      for await (const _ of changes) yield* this.read();
      yield* this.read();
    } finally {
      this.close();
    }
  }

  close(): void {
    this.#store?.close();
    this.#store = undefined;
  }

  #nextPage(): JournalEvent[] {
    const store = this.#store;
    if (!store) return [];
    const { after } = this.#query;
    // One snapshot, so that a trim is either wholly before this page or wholly after it.
    store.database.exec("BEGIN");
    try {
      const events = store.page(this.#query);
      const through = events.at(-1)?.seq ?? store.lastSeq;
      const trims = this.#hasPlace ? store.trimmedAfter(this.#query) : [];
      const gaps = trims.flatMap((trim) => (trim.through <= through ? gap(trim.through, trim.seat, trim.seatId) : []));
      this.#query.after = Math.max(after, through);
      this.#hasPlace ||= events.length === 0;
      return [...gaps, ...events].sort((a, b) => a.seq - b.seq);
    } finally {
      store.database.exec("COMMIT");
    }
  }
}

function gap(seq: number, seat: string, seatId: string): JournalEvent {
  return { seq, at: new Date().toISOString(), seat, seatId, type: "journal.gap", data: {} };
}

/** Tells which events belong to a task: its own steps, and what a seat did in a turn about it. It must see them in order. */
export function belongsToTask(taskId: string): (event: JournalEvent) => boolean {
  const atWork = new Set<string>();
  return ({ type, data, seatId }) => {
    if (type === "task.changed") return data.id === taskId;
    if (type === "mail.shown" && data.id === taskId) return true;
    if (type === "pi.started" && data.taskId === taskId && data.changedSession) return true;
    if (type === "task.focus" && data.ids.includes(taskId)) atWork.add(seatId);
    // A daemon that was killed may not have written that the turn was over.
    else if (type === "task.focus" || (type === "seat.state" && data.state === "asleep")) atWork.delete(seatId);
    return atWork.has(seatId);
  };
}
