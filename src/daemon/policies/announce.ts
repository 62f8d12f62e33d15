import type { SeatEvent } from "../../api/events.ts";
import { isRetired } from "../../api/seat-record.ts";
import { describe } from "../../base/errors.ts";
import { within } from "../../base/time.ts";
import type { HostBuckets, MeshHost } from "../../mesh/hosts/host.ts";
import { type MeshHosts, meshKey } from "../../mesh/hosts/hosts.ts";
import { releaseLease } from "../../mesh/hosts/leases.ts";
import { Receipts } from "../../mesh/hosts/receipts.ts";
import { Summaries, summaryOf } from "../../mesh/hosts/view.ts";
import type { Seat } from "../../seat/seat.ts";
import type { TaskStore } from "../../tasks/store.ts";
import { currentOf } from "../../tasks/view.ts";
import { logFailure } from "../log.ts";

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
// A turn changes a seat many times, so changes that come close together are published in one write.
const GATHER_MS = 250;
const LAST_WRITE_MS = 3000;

/** Publishes the state of this daemon's seats to the other hosts of each shared mesh. */
export class Announcer {
  readonly #hosts: MeshHosts;
  readonly #publishers = new Map<string, MeshPublisher>();

  constructor(hosts: MeshHosts, tasks: TaskStore, seats: () => Seat[]) {
    this.#hosts = hosts;
    hosts.listen((key, host) => {
      const leave = (): void => {
        this.#publishers.delete(key);
        hosts.drop(key).catch(logFailure);
      };
      this.#publishers.set(key, new MeshPublisher({ key, host, tasks, seats, leave }));
    });
  }

  hear(event: SeatEvent, seat: Seat): void {
    // A seat that is retired while it is stopped has joined no mesh under this daemon.
    if (event.type === "seat.state" && event.data.state === "retired")
      this.#hosts.of(seat.status().record.settings.spec.mesh);
    for (const publisher of this.#publishers.values()) publisher.hear(event, seat);
  }

  async close(): Promise<void> {
    await within(LAST_WRITE_MS, Promise.all([...this.#publishers.values()].map((publisher) => publisher.close())));
    await this.#hosts.close();
  }
}

interface PublisherParts {
  key: string;
  host: MeshHost;
  tasks: TaskStore;
  seats: () => Seat[];
  leave: () => void;
}

/** Publishes the seats of one mesh. */
class MeshPublisher {
  readonly #parts: PublisherParts;
  readonly #summaries: Summaries;
  readonly #receipts: Receipts;
  readonly #members = new Set<Seat>();
  readonly #changed = new Set<Seat>();
  #timer: NodeJS.Timeout | undefined;
  #writing: Promise<void> = Promise.resolve();
  #isWriting = false;
  #isClosed = false;

  constructor(parts: PublisherParts) {
    this.#parts = parts;
    this.#summaries = new Summaries(parts.host);
    this.#receipts = new Receipts((messageId) => this.#readersOf(messageId));
    for (const seat of parts.seats()) if (this.#isHere(seat)) this.#members.add(seat);
    parts.host.listen(() => this.#flush());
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

  /** This also runs at each heartbeat, which retries the writes that failed in an outage. */
  #flush(): void {
    const { host, seats, leave } = this.#parts;
    const { buckets } = host;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#isWriting || this.#isClosed) return;
    const isOver =
      host.isOffline || host.denial !== undefined || (this.#changed.size === 0 && !this.#summaries.areUnknown);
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
    if (!buckets) return;
    this.#receipts.serve(buckets.wire);
    this.#isWriting = true;
    this.#writing = this.#write(buckets)
      .catch((error: unknown) => host.problem ?? console.error(`The seats' summaries wait: ${describe(error)}`))
      .then(() => void (this.#isWriting = false));
  }

  async #write(buckets: HostBuckets): Promise<void> {
    if (this.#summaries.areUnknown) {
      await this.#summaries.load(
        buckets,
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
        const summary = isMember
          ? summaryOf(shown, currentOf(store?.heldBy(seat.id) ?? [], shown.inFlight), need)
          : undefined;
        // No event says that a seat has got through to the mesh again, or that a need has been dismissed.
        if (summary?.needsPerson && (need || !isAtRest)) this.#changed.add(seat);
        if (isAtRest && this.#isHere(seat)) await this.#releaseLeftover(buckets, seat);
        await this.#summaries.write(buckets, seat.id, summary);
        if (!isMember) this.#members.delete(seat);
      }),
    );
    for (const [index, seat] of seats.entries()) if (results[index]?.status === "rejected") this.#changed.add(seat);
    const failure = results.find((result) => result.status === "rejected");
    if (failure) throw failure.reason;
  }

  /** A seat releases its own lease as it stops. This is for one that could not, or that is retired later. */
  #releaseLeftover(buckets: HostBuckets, seat: Seat): Promise<void> {
    const { host, seats } = this.#parts;
    const { record } = seat.status();
    const { name } = record.settings.spec;
    // A launcher may have revived it in another process, and another seat of this home may have its creds now.
    const isSuperseded = (): boolean =>
      seats().some((other) => !other.status().isAtRest && other.status().record.settings.spec.name === name);
    return host.queue(() =>
      releaseLease(
        host,
        buckets,
        record.settings,
        isRetired(record) ? "retired" : "released",
        (lease) => lease.site === host.key && !isSuperseded(),
      ),
    );
  }

  async #readersOf(messageId: string): Promise<string[]> {
    const seats = [...this.#members];
    const haveRead = await Promise.all(seats.map((seat) => seat.send({ type: "hasRead", messageId })));
    return seats.flatMap((seat, index) => (haveRead[index] ? seat.status().record.settings.spec.name : []));
  }
}
