import type { ConsumerInfo } from "@nats-io/jetstream";
import pLimit from "p-limit";
import { Failure } from "../api/errors.ts";
import type { Identity } from "../api/identity.ts";
import { describe } from "../base/errors.ts";
import { doubling, pause, within } from "../base/time.ts";
import type { Profile } from "../config/profile.ts";
import { explainRefusal, isDenial } from "./advice.ts";
import { ChannelFeed, type Listener } from "./channel-feed.ts";
import type { Connection } from "./connection.ts";
import { Backstop, RoleTakes, usesTakes } from "./delivery-daemon.ts";
import type { Wire } from "./dial.ts";
import { DurableReader, type ReaderOwner } from "./durable-reader.ts";
import type { Draft } from "./envelope.ts";
import type { AckKind, Lease } from "./lease.ts";
import { Heartbeat } from "./presence.ts";
import { type Author, publish } from "./publish.ts";
import { bindBackstop, bindInbox, bindRole, ensureSpace } from "./topology.ts";

// The inbox's cursor is stored with those of the channels, under a name that no channel can have.
const INBOX_CURSOR = "@inbox";

/** Binds a peer's inbox and remembers when it first had one, so that it misses no mail after the broker loses its store. */
async function bindOwnInbox(
  wire: Wire,
  identity: Identity,
  memory: Pick<Listener, "cursor" | "saveCursor"> & Pick<ReaderOwner, "finished" | "leases">,
): Promise<ConsumerInfo> {
  const saved = memory.cursor(INBOX_CURSOR);
  // An earlier version left no cursor, but its leases are as old as their consumer.
  const joined = (saved ?? memory.finished()[0] ?? memory.leases()[0])?.created;
  const info = await bindInbox(wire, identity, joined === undefined ? undefined : Date.parse(joined));
  if (!saved) memory.saveCursor(INBOX_CURSOR, { created: joined ?? info.created, seq: 0 });
  return info;
}

export type PeerListener = ReaderOwner &
  Listener & {
    channels: () => string[];
    /** For a peer whose inbox is not to last for ever. */
    bindInbox?: (wire: Wire) => Promise<ConsumerInfo>;
  };

const GOODBYE_MS = 700;
const JOIN_PATIENCE_MS = 20_000;
// A thousand seats come back on one wire at once, and would time each other's requests out.
const bootQueue = pLimit(32);

/** One identity on a mesh. It boots again on every new wire, and until it succeeds. */
export class Peer {
  readonly connection: Connection;
  readonly heartbeat: Heartbeat;
  readonly backstop: Backstop;
  readonly #author: Author;
  readonly #listener: PeerListener;
  readonly #backfillFloor: number | undefined;
  readonly #takes: RoleTakes;
  readonly #unwatch: () => void;
  #readers: DurableReader[] = [];
  #reading: Promise<unknown> = Promise.resolve();
  #feed: ChannelFeed | undefined;
  #wireLost = new AbortController();
  #bootProblem: Error | undefined;
  #bootOutcome = Promise.withResolvers<void>();
  #hasTried = false;

  constructor(connection: Connection, identity: Identity, profile: Profile, listener: PeerListener) {
    this.connection = connection;
    this.#author = { identity, name: profile.name, role: profile.role };
    this.#listener = listener;
    this.#backfillFloor = profile.backfillFloor;
    this.heartbeat = new Heartbeat(identity, profile);
    this.backstop = new Backstop(this.#author);
    this.#takes = new RoleTakes(this.#author);
    this.#unwatch = connection.watch((wire) => this.#switchTo(wire));
  }

  /** Why mail cannot flow. */
  get problem(): string | undefined {
    if (this.#feed) return this.heartbeat.problem;
    return (this.connection.problem ?? this.#bootProblem)?.message ?? "Connecting to the mesh.";
  }

  /** Its first attempt is under way, so nothing is wrong yet. */
  get isJoining(): boolean {
    return !this.#hasTried && !this.connection.problem;
  }

  /** What works less well than it should, while mail still flows. */
  get degradation(): string | undefined {
    return this.#takes.problem ?? this.backstop.problem;
  }

  get backlog(): number {
    return this.#readers[0]?.backlog ?? 0;
  }

  async refreshBacklog(): Promise<void> {
    if (!this.problem) await this.#readers[0]?.refreshBacklog();
  }

  /** Waits for the attempt under way, and throws its cause if it fails. */
  async joined(): Promise<void> {
    if (!this.#feed) await within(JOIN_PATIENCE_MS, this.#bootOutcome.promise);
    if (this.problem) throw this.#failure();
  }

  send(draft: Draft, id?: string): Promise<string> {
    return publish(this.connection, this.#author, draft, id);
  }

  async feed(): Promise<ChannelFeed> {
    await this.joined();
    if (!this.#feed) throw this.#failure();
    return this.#feed;
  }

  settle(lease: Lease, kind: AckKind): void {
    for (const reader of this.#readers) reader.settle(lease, kind);
  }

  /** Resolves once the broker has taken them all in. */
  async settleAll(acks: [Lease, AckKind][]): Promise<void> {
    await Promise.all(this.#readers.map((reader) => reader.settleAll(acks)));
  }

  roomChanged(): void {
    for (const reader of this.#readers) reader.roomChanged();
  }

  /** Stops pulling, lets `beforeLeaving` settle what is held, and says goodbye. A dead broker does not hold it up. */
  async close(beforeLeaving: () => Promise<void>): Promise<void> {
    this.#unwatch();
    this.#wireLost.abort();
    await within(GOODBYE_MS, this.#reading);
    await beforeLeaving();
    const goodbye = this.heartbeat
      .sayGoodbye()
      .catch((error) => this.#listener.warn(`Going offline failed: ${describe(error)}`));
    await within(GOODBYE_MS, goodbye);
    for (const reader of this.#readers) reader.release();
  }

  #failure(): Error {
    const cause = this.#feed ? undefined : (this.connection.problem ?? this.#bootProblem);
    return cause ?? new Failure("mesh_unreachable", this.problem ?? "The mesh is not connected.");
  }

  #switchTo(wire: Wire | undefined): void {
    this.#wireLost.abort();
    this.#wireLost = new AbortController();
    this.#feed = undefined;
    this.heartbeat.pause();
    if (wire) void this.#bootUntilJoined(wire, this.#wireLost.signal);
    else this.#reportBoot();
  }

  async #bootUntilJoined(wire: Wire, signal: AbortSignal): Promise<void> {
    const feed = new ChannelFeed(wire, this.#author, this.#listener, this.backstop, signal);
    const reading = new Map<DurableReader, Promise<void>>();
    for (const reader of this.#readers) reader.release();
    const readers = (this.#readers = this.#planReaders(wire));
    const start = async (reader: DurableReader): Promise<void> => {
      if (reading.has(reader)) return;
      await reader.bind(wire);
      reading.set(reader, reader.run(wire, signal));
      this.#reading = Promise.all(reading.values());
    };
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        await bootQueue(async () => {
          signal.throwIfAborted();
          // Queues come first, so that mail flows even while a cluster's presence bucket is out of reach.
          for (const reader of readers) await start(reader);
          await ensureSpace(wire);
          for (const channel of this.#listener.channels()) await feed.join(channel, this.#backfillFloor);
          signal.throwIfAborted();
          await this.heartbeat.start(wire);
        });
        if (signal.aborted) return;
        this.#feed = feed;
        this.#bootProblem = undefined;
        return this.#reportBoot();
      } catch (cause) {
        if (signal.aborted) return;
        this.#bootProblem = new Failure(
          isDenial(cause) ? "mesh_denied" : "mesh_unreachable",
          `Cannot join space ${wire.space.name}: ${explainRefusal(cause)}`,
          { cause },
        );
        this.#reportBoot();
        await pause(doubling(100, failures, 5000), signal);
      }
    }
  }

  #planReaders(current: Wire): DurableReader[] {
    const { identity, role } = this.#author;
    const bindInbox = this.#listener.bindInbox ?? ((wire: Wire) => bindOwnInbox(wire, identity, this.#listener));
    const readers = [new DurableReader({ source: "inbox", bind: bindInbox }, this.#listener)];
    if (current.authenticated)
      readers.push(
        new DurableReader({ source: "backstop", bind: (wire) => bindBackstop(wire, identity) }, this.#listener),
      );
    if (!role) return readers;
    const asksFirst = usesTakes(current, this.#author);
    const bind = async (wire: Wire): ReturnType<typeof bindRole> => {
      if (asksFirst) await this.#takes.readEpoch(wire);
      return bindRole(wire, role);
    };
    const admit = asksFirst ? this.#takes.admit.bind(this.#takes) : undefined;
    return [...readers, new DurableReader({ source: "role", bind, admit }, this.#listener)];
  }

  #reportBoot(): void {
    this.#hasTried = true;
    this.#bootOutcome.resolve();
    this.#bootOutcome = Promise.withResolvers();
  }
}
