import type { ConsumerInfo } from "@nats-io/jetstream";
import type { Msg, Subscription } from "@nats-io/nats-core";
import pLimit from "p-limit";
import { commandLine } from "../../api/command-line.ts";
import { Failure, problemOf } from "../../api/errors.ts";
import { type Identity, OPERATOR_NAME, principalOf } from "../../api/identity.ts";
import { describeMesh, type MeshChoice } from "../../api/mesh-address.ts";
import type { OperatorMessage } from "../../api/operator.ts";
import type { Owed } from "../../api/task-record.ts";
import { describe, hasCode, inBackground } from "../../base/errors.ts";
import { didYouMean } from "../../base/text.ts";
import { despitePauses, doubling, pause, timeLimit } from "../../base/time.ts";
import { explainRefusal, isDenial } from "../../mesh/advice.ts";
import type { Connection } from "../../mesh/connection.ts";
import type { Wire } from "../../mesh/dial.ts";
import { decodeMessage, type Draft, type Message } from "../../mesh/envelope.ts";
import { leaseOnName } from "../../mesh/hosts/leases.ts";
import { ACK_PAYLOADS, leaseOf, readHandle, reclaim } from "../../mesh/lease.ts";
import { Heartbeat, readRoster, resolvePeer, type RosterRow } from "../../mesh/presence.ts";
import { publish } from "../../mesh/publish.ts";
import { chatEnd, type Cursor, pull, readChat } from "../../mesh/pull.ts";
import { channelFilter, isPrincipal } from "../../mesh/subjects.ts";
import { bindOperatorInbox, ensureSpace } from "../../mesh/topology.ts";
import { asMaskedPost, writersIn } from "../../store/operator.ts";
import { isFinalRefusal, OutboxSender, readOutbox } from "../../store/outbox.ts";
import type { Store } from "../../store/store.ts";
import type { NewTask } from "../../tasks/machine/machine.ts";
import { OWED_FORMAT } from "../../tasks/queries.ts";
import type { TaskStore } from "../../tasks/store.ts";
import { routeTo } from "../../tasks/task-mail.ts";

export interface PeerOwner {
  store: Store;
  /** Stores a message that has come. It is acknowledged once that is on the disk. */
  receive: (key: string, message: OperatorMessage) => void;
  /** Hears of each new wire. */
  onWire: (wire: Wire) => Promise<void>;
  /** Runs in the transaction that gives up a message which the broker will never take. */
  onRefused: (owed: Owed) => void;
}

const ASK_DOCTOR = { lead: "See whether the broker is frozen or out of reach with:", command: "doctor" };

const PAGE = 256;
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;
const ANSWER_MS = 5000;
const COLLECT_MS = 15_000;
const LOOK_MS = 10;

/** The operator on one mesh. While it is open, it collects their mail and sends their rows of the outbox. */
export class OperatorPeer {
  readonly mesh: MeshChoice;
  readonly connection: Connection;
  readonly identity: Identity;
  readonly outbox: OutboxSender<Owed>;
  /** Why its mail cannot be collected. */
  problem: unknown;
  readonly #owner: PeerOwner;
  readonly #heartbeat: Heartbeat;
  readonly #closed = new AbortController();
  /** An agent's creds allow one consumer for history. */
  readonly #oneReader = pLimit(1);
  readonly #joins = new WeakMap<Wire, Promise<ConsumerInfo>>();
  #listeners = 0;
  #firstCollection: Promise<void> | undefined;

  constructor(mesh: MeshChoice, identity: Identity, connection: Connection, owner: PeerOwner) {
    const { store } = owner;
    this.mesh = mesh;
    this.identity = identity;
    this.connection = connection;
    this.#owner = owner;
    this.#heartbeat = new Heartbeat(identity, { name: OPERATOR_NAME, kind: "endpoint" });
    this.outbox = new OutboxSender(store, {
      next: () => readOutbox(store.database, OWED_FORMAT, "sender = ? ORDER BY seq LIMIT 1", operatorOn(mesh))[0],
      send: ({ body }) => publish(connection, { identity, name: OPERATOR_NAME }, draftOf(body), body.id),
      onRefused: ({ body }) => owner.onRefused(body),
      firstRetryMs: FIRST_RETRY_MS,
      longestRetryMs: LONGEST_RETRY_MS,
    });
    void this.#keepCollecting();
  }

  get isListening(): boolean {
    return this.#listeners > 0;
  }

  /** Resolves once the operator has an inbox here, which must exist before anyone can answer. */
  async joined(): Promise<Wire> {
    try {
      const wire = await this.connection.ready();
      await this.#join(wire);
      return wire;
    } catch (error) {
      throw asMeshFailure(error, `Cannot join space ${this.mesh.space}`);
    }
  }

  /** Resolves once all the mail that the broker has now is stored. */
  async collected(): Promise<void> {
    const wire = await this.joined();
    try {
      const info = (): Promise<ConsumerInfo> => despitePauses(() => bindOperatorInbox(wire, this.identity));
      for (const limit = timeLimit(COLLECT_MS); !limit.aborted; await pause(LOOK_MS)) {
        const { num_pending: waiting, num_ack_pending: unconfirmed } = await info();
        if (waiting + unconfirmed === 0) return;
      }
      throw this.problem ?? new Error("its mail is still coming in");
    } catch (error) {
      throw asMeshFailure(error, "The operator's mail cannot be read");
    }
  }

  /** Settles once the mail that came before this peer is stored, or cannot be. Later mail is stored as it comes. */
  firstCollected(): Promise<void> {
    return (this.#firstCollection ??= this.collected());
  }

  /** The principal that a name means here. */
  async resolve(target: string): Promise<string> {
    const wire = await this.joined();
    const known = resolvePeer(target, await this.roster(), writersIn(this.#owner.store.home, wire.space.name));
    if (known) return known.id;
    // A seat that is stopped on another host is on no roster, and mail waits for it.
    const lease = await despitePauses(() => leaseOnName(wire, target));
    if (lease && lease.state !== "retired") return lease.seat.id;
    if (isPrincipal(target)) return target;
    const hint =
      didYouMean(target, addressesOn(await this.roster())) ||
      ` See ${commandLine("status")}. A channel is written '#name', in quotes.`;
    throw new Failure("no_such_peer", `No seat or peer is named "${target}".${hint}`);
  }

  /** Stores a task with its message, which leaves once the outbox is woken. */
  sendTask(tasks: TaskStore, task: Omit<NewTask, "mesh" | "from" | "origin">): void {
    const from = { id: principalOf(this.identity), name: OPERATOR_NAME };
    tasks.send({ ...task, mesh: describeMesh(this.mesh), from, origin: "operator" }, operatorOn(this.mesh));
  }

  /** Resolves once the broker has a message that has just been put in the outbox. */
  async confirmed(id: string): Promise<void> {
    await this.outbox.sent(id).catch((cause: unknown) => {
      if (isFinalRefusal(cause) || hasCode(cause, "daemon_lost")) throw cause;
      const kept = `The message is kept (id ${id}), and goes out when the mesh is back, so do not send it again.`;
      throw new Failure("not_confirmed", `${kept} ${describe(cause)}`, { cause, fix: ASK_DOCTOR });
    });
  }

  async roster(): Promise<RosterRow[]> {
    return despitePauses(async () => readRoster(await this.connection.ready()));
  }

  /** Keeps the operator on the roster until `over` aborts, and hears what is posted to a channel meanwhile. */
  async listen(over: AbortSignal, channel?: { name: string; onPost: (post: OperatorMessage) => void }): Promise<void> {
    const first = await this.joined();
    if (over.aborted) return;
    let denial: Error | undefined;
    let subscription: Subscription | undefined;
    const unwatch = this.connection.watch((wire) => {
      if (!wire || !channel) return;
      subscription = wire.nc.subscribe(channelFilter(wire.space, channel.name), {
        callback: (error, raw) => {
          if (error) return void (denial = error);
          const message = decodeMessage(raw);
          if (typeof message !== "string") channel.onPost(toOperatorMessage(message, wire));
        },
      });
    });
    this.#listeners++;
    over.addEventListener("abort", () => {
      unwatch();
      subscription?.unsubscribe();
      if (--this.#listeners === 0) inBackground(this.#heartbeat.sayGoodbye(), "Going offline failed", console.error);
    });
    await Promise.all([this.#heartbeat.start(first), first.nc.flush()]);
    if (denial)
      throw new Failure("mesh_denied", `The operator may not read #${channel?.name}: ${explainRefusal(denial)}`, {
        cause: denial,
      });
  }

  /** A channel's posts from the broker's store, in order, and the place from which the next read goes on. */
  readChannel(channel: string, from?: Cursor): Promise<{ posts: OperatorMessage[]; cursor: Cursor }> {
    const read = async (): Promise<{ posts: OperatorMessage[]; cursor: Cursor }> => {
      const wire = await this.joined();
      const cursor = await chatEnd(wire);
      const after = from?.created === cursor.created && from.seq <= cursor.seq ? from.seq : 0;
      const posts: OperatorMessage[] = [];
      for await (const stored of readChat(wire, this.identity, channel, after, cursor.seq)) {
        const message = decodeMessage(stored);
        if (typeof message !== "string")
          posts.push(asMaskedPost(this.#owner.store.home, toOperatorMessage(message, wire)));
      }
      return { posts, cursor };
    };
    return this.#oneReader(() => despitePauses(read)).catch((error: unknown) => {
      throw asMeshFailure(error, "The operator may not read that channel");
    });
  }

  /** The connection is its owner's to close. */
  close(): void {
    this.#closed.abort();
    this.outbox.stop();
    this.#heartbeat.pause();
  }

  #join(wire: Wire): Promise<ConsumerInfo> {
    const bind = async (): Promise<ConsumerInfo> => {
      await despitePauses(() => ensureSpace(wire));
      const consumer = await despitePauses(() => bindOperatorInbox(wire, this.identity));
      await reclaim(wire, consumer, []);
      await this.#owner.onWire(wire);
      if (this.isListening) await this.#heartbeat.start(wire);
      this.outbox.wake();
      return consumer;
    };
    const joining = this.#joins.get(wire) ?? bind();
    this.#joins.set(wire, joining);
    joining.catch(() => this.#joins.delete(wire));
    return joining;
  }

  async #keepCollecting(): Promise<void> {
    const { signal } = this.#closed;
    for (let failures = 0; !signal.aborted;) {
      try {
        const wire = await this.connection.ready(LONGEST_RETRY_MS);
        const consumer = await this.#join(wire);
        this.problem = undefined;
        // The consumer may be gone, or some mail may not be stored, and joining again fixes both.
        await this.#take(wire, consumer).catch((error: unknown) => (this.#joins.delete(wire), Promise.reject(error)));
        if (wire.nc.isClosed()) await pause(LOOK_MS, signal);
        failures = 0;
      } catch (error) {
        this.problem = error;
        await pause(doubling(FIRST_RETRY_MS, failures++, LONGEST_RETRY_MS), signal);
      }
    }
  }

  async #take(wire: Wire, consumer: ConsumerInfo): Promise<void> {
    const { signal } = this.#closed;
    if (signal.aborted) return;
    const keep = async (raw: Msg): Promise<void> => {
      const [message, lease] = [decodeMessage(raw), leaseOf("inbox", consumer, raw)];
      const { storedAt, seq } = readHandle(lease);
      if (typeof message !== "string") {
        this.#owner.receive(message.id || `${storedAt}:${seq}`, toOperatorMessage(message, wire));
        await this.#owner.store.synced();
      }
      const ack = typeof message === "string" ? ACK_PAYLOADS.reject : ACK_PAYLOADS.done;
      await wire.nc.request(lease.handle, ack, { timeout: ANSWER_MS });
    };
    const keeping: Promise<unknown>[] = [];
    const failures: unknown[] = [];
    const { done, cancel } = pull(wire, consumer, { batch: PAGE, wait: true }, (raw) => {
      // Mail is stored in its order, so what follows a failure comes again too.
      if (signal.aborted || failures.length > 0) return;
      keeping.push(keep(raw).catch((error: unknown) => (failures.push(error), cancel())));
    });
    signal.addEventListener("abort", cancel);
    await done.finally(() => signal.removeEventListener("abort", cancel));
    await Promise.all(keeping);
    if (failures.length > 0) throw failures[0];
  }
}

/** Names the operator of one mesh, as the sender of the rows in the outbox. Other creds are another identity. */
export function operatorOn(mesh: MeshChoice): string {
  return `${OPERATOR_NAME} ${describeMesh(mesh)} ${(mesh.kind === "remote" && mesh.address.creds) || ""}`;
}

/** The names and the `@roles` of those who are there. */
export function addressesOn(roster: readonly RosterRow[]): string[] {
  const present = roster.filter(({ status }) => status !== "offline");
  return [...new Set(present.flatMap(({ card: { name, role } }) => (role ? [name, `@${role}`] : [name])))];
}

function draftOf({ to = "", text, replyTo, contextId, part }: Owed): Draft {
  if (!to.startsWith("#")) return { route: routeTo(to), text, replyTo, contextId, task: part };
  const mentions = [...text.matchAll(/(?<![\w@.])@([\p{L}\p{N}_-]+)/gu)].flatMap((match) => match[1] ?? []);
  return { route: { kind: "channel", channel: to.slice(1) }, text, mentions };
}

function toOperatorMessage(
  { id, from, text, replyTo, contextId, task, ts }: Message,
  { space }: Wire,
): OperatorMessage {
  const at = new Date(ts).toJSON() ?? new Date().toJSON();
  return { id, at, space: space.name, from, text, replyTo, contextId, task };
}

/** The NATS client's own errors, such as its timeouts, have no code of ours. */
function asMeshFailure(cause: unknown, whenDenied: string): unknown {
  if (isDenial(cause)) return new Failure("mesh_denied", `${whenDenied}: ${explainRefusal(cause)}`, { cause });
  if (problemOf(cause).code !== "internal") return cause;
  return new Failure("mesh_unreachable", `The broker did not do as it was asked: ${describe(cause)}.`, {
    cause,
    fix: ASK_DOCTOR,
  });
}
