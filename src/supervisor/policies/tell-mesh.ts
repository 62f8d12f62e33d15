import type { SeatEvent } from "../../api/events.ts";
import { isRetired } from "../../api/seat-record.ts";
import { describe } from "../../base/errors.ts";
import { within } from "../../base/time.ts";
import { releaseLease } from "../../hosts/leases.ts";
import { Receipts } from "../../hosts/receipts.ts";
import type { Shelves, Site } from "../../hosts/site.ts";
import { meshKey, type Sites } from "../../hosts/sites.ts";
import { Summaries, summaryOf } from "../../hosts/summaries.ts";
import type { Seat } from "../../seat/seat.ts";
import type { TaskStore } from "../../tasks/store.ts";
import { logFailure } from "./policy.ts";

const NEWS: SeatEvent["type"][] = [
  "seat.state",
  "seat.settings",
  "cost.spent",
  "task.changed",
  "task.focus",
  "mail.setAside",
  "mail.decided",
  "dialog.closed",
];
// A turn changes a seat many times, and one write does for all that come together.
const GATHER_MS = 250;
const LAST_WORDS_MS = 3000;

/** Keeps the other hosts of each shared mesh told of this supervisor's seats. */
export class MeshTeller {
  readonly #sites: Sites;
  readonly #boards = new Map<string, Board>();

  constructor(sites: Sites, tasks: TaskStore, seats: () => Seat[]) {
    this.#sites = sites;
    sites.listen((key, site) => {
      const leave = (): void => {
        this.#boards.delete(key);
        sites.drop(key).catch(logFailure);
      };
      this.#boards.set(key, new Board({ key, site, tasks, seats, leave }));
    });
  }

  hear(event: SeatEvent, seat: Seat): void {
    // A seat that is retired while it is stopped has joined no mesh under this supervisor.
    if (event.type === "seat.state" && event.data.state === "retired")
      this.#sites.of(seat.status().record.settings.spec.mesh);
    for (const board of this.#boards.values()) board.hear(event, seat);
  }

  async close(): Promise<void> {
    await within(LAST_WORDS_MS, Promise.all([...this.#boards.values()].map((board) => board.close())));
    await this.#sites.close();
  }
}

interface BoardParts {
  key: string;
  site: Site;
  tasks: TaskStore;
  seats: () => Seat[];
  leave: () => void;
}

/** What one mesh is told. */
class Board {
  readonly #parts: BoardParts;
  readonly #summaries: Summaries;
  readonly #receipts: Receipts;
  readonly #members = new Set<Seat>();
  readonly #changed = new Set<Seat>();
  #timer: NodeJS.Timeout | undefined;
  #writing: Promise<void> = Promise.resolve();
  #isWriting = false;
  #isClosed = false;

  constructor(parts: BoardParts) {
    this.#parts = parts;
    this.#summaries = new Summaries(parts.site);
    this.#receipts = new Receipts((messageId) => this.#readersOf(messageId));
    for (const seat of parts.seats()) if (this.#isHere(seat)) this.#members.add(seat);
    parts.site.listen(() => this.#flush());
  }

  hear({ type, data }: SeatEvent, seat: Seat): void {
    if (type === "mail.read" && this.#members.has(seat))
      this.#receipts.read(data.ids, seat.status().record.settings.spec.name);
    if (!NEWS.includes(type) || !(this.#members.has(seat) || this.#isHere(seat))) return;
    this.#members.add(seat);
    this.#changed.add(seat);
    this.#timer ??= setTimeout(() => this.#flush(), GATHER_MS).unref();
  }

  async close(): Promise<void> {
    await this.#writing;
    this.#flush();
    this.#isClosed = true;
    await this.#writing;
  }

  #isHere(seat: Seat): boolean {
    return meshKey(seat.status().record.settings.spec.mesh) === this.#parts.key;
  }

  /** Each beat calls it too, which tries again what an outage has left over. */
  #flush(): void {
    const { site, seats, leave } = this.#parts;
    const { shelves } = site;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#isWriting || this.#isClosed) return;
    const isOver =
      site.isOffline || site.denial !== undefined || (this.#changed.size === 0 && !this.#summaries.areUnknown);
    const isUsed = (seat: Seat): boolean => {
      const { record, isAtRest, isGone } = seat.status();
      const isOnIt = [record.settings, record.wish.settings].some(
        (each) => each && meshKey(each.spec.mesh) === this.#parts.key,
      );
      return isOnIt && !isGone && !(isAtRest && isRetired(record) && record.wish.by !== "seat");
    };
    if (isOver && !seats().some(isUsed)) {
      this.#isClosed = true;
      return leave();
    }
    if (!shelves) return;
    this.#receipts.serve(shelves.wire);
    this.#isWriting = true;
    this.#writing = this.#write(shelves)
      .catch((error: unknown) => site.problem ?? console.error(`The seats' summaries wait: ${describe(error)}`))
      .then(() => void (this.#isWriting = false));
  }

  async #write(shelves: Shelves): Promise<void> {
    if (this.#summaries.areUnknown) {
      await this.#summaries.load(
        shelves,
        [...this.#members].map(({ id }) => id),
      );
      for (const seat of this.#members) this.#changed.add(seat);
    }
    const seats = [...this.#changed];
    if (seats.length === 0) return;
    const store = this.#parts.tasks;
    const needs = new Map(store?.needs().map((need) => [need.seatId ?? need.seat, need]));
    this.#changed.clear();
    const results = await Promise.allSettled(
      seats.map(async (seat) => {
        const { shown, isGone, isAtRest } = seat.status();
        const isMember = !isGone && this.#isHere(seat);
        const need = needs.get(seat.id) ?? needs.get(shown.name);
        const summary = isMember ? summaryOf(shown, store?.heldBy(seat.id) ?? [], need) : undefined;
        // No event says that a seat has got through to the mesh again, or that a need has been dismissed.
        if (summary?.needsPerson && (need || !isAtRest)) this.#changed.add(seat);
        if (isAtRest && this.#isHere(seat)) await this.#releaseLeftover(shelves, seat);
        await this.#summaries.write(shelves, seat.id, summary);
        if (!isMember) this.#members.delete(seat);
      }),
    );
    for (const [index, seat] of seats.entries()) if (results[index]?.status === "rejected") this.#changed.add(seat);
    const failure = results.find((result) => result.status === "rejected");
    if (failure) throw failure.reason;
  }

  /** A seat releases its own lease as it stops. This is for one that could not, or that is retired later. */
  #releaseLeftover(shelves: Shelves, seat: Seat): Promise<void> {
    const { site, seats } = this.#parts;
    const { record } = seat.status();
    const { name } = record.settings.spec;
    // A launcher may have revived it in another process, and another seat of this home may have its creds now.
    const isSuperseded = (): boolean =>
      seats().some((other) => !other.status().isAtRest && other.status().record.settings.spec.name === name);
    return site.queue(() =>
      releaseLease(
        site,
        shelves,
        record.settings,
        isRetired(record) ? "retired" : "released",
        (lease) => lease.site === site.key && !isSuperseded(),
      ),
    );
  }

  async #readersOf(messageId: string): Promise<string[]> {
    const seats = [...this.#members];
    const haveRead = await Promise.all(seats.map((seat) => seat.send({ type: "hasRead", messageId })));
    return seats.flatMap((seat, index) => (haveRead[index] ? seat.status().record.settings.spec.name : []));
  }
}
