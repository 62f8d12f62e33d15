import { commandLine } from "../api/command-line.ts";
import { Failure, problemOf } from "../api/errors.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import type { Settings } from "../api/seat-record.ts";
import { rings } from "../base/bell.ts";
import { didYouMean } from "../base/near-words.ts";
import { despitePauses, pause, within } from "../base/time.ts";
import { identityFromCreds, readCreds } from "../config/creds.ts";
import { describe, type Warn } from "../base/errors.ts";
import { Channel, checked, covers, Role } from "../api/grammar.ts";
import type { Home } from "../config/home.ts";
import { OPERATOR_NAME, principalOf } from "../api/identity.ts";
import { operatorIdentity, rememberOperator } from "../config/operator-identity.ts";
import { elsewhere, leaseOnName } from "../hosts/leases.ts";
import { placeOf } from "../hosts/place.ts";
import { mayAskHosts, readersOnMesh } from "../hosts/receipts.ts";
import { OperatorInbox } from "../journal/operator-inbox.ts";
import { explainRefusal, isDenial, OPERATOR_RIGHTS } from "../mesh/advice.ts";
import { Connection } from "../mesh/connection.ts";
import { decodeMessage, type Draft } from "../mesh/envelope.ts";
import { Heartbeat } from "../mesh/presence.ts";
import { type Author, publish } from "../mesh/publish.ts";
import { readRoster, resolvePeer } from "../mesh/roster.ts";
import { channelFilter, isPrincipal, type Route } from "../mesh/subjects.ts";
import { bindOperatorInbox, ensureSpace } from "../mesh/topology.ts";
import type { ChannelReader } from "./channel-reader.ts";
import { awaitMail, collectMail, toOperatorMessage } from "./operator-mail.ts";

const RETRY_MS = 250;
const LAST_ACK_MS = 1000;

/** The person at the CLI, as a peer on one mesh. */
export class Operator {
  readonly #home: Home;
  readonly #connection: Connection;
  readonly #author: Author;
  readonly #heartbeat: Heartbeat;
  readonly #inbox: OperatorInbox;
  /** Answers that were posted to a channel, by what they answer. */
  readonly #channelReplies = new Map<string, OperatorMessage>();
  #onChannelReply: (() => void) | undefined;

  private constructor(home: Home, connection: Connection, author: Author) {
    this.#home = home;
    this.#connection = connection;
    this.#author = author;
    this.#inbox = new OperatorInbox(home.operator);
    this.#heartbeat = new Heartbeat(author.identity, { name: OPERATOR_NAME, kind: "endpoint" });
  }

  static async join(home: Home, address: () => Promise<MeshAddress>): Promise<Operator> {
    const { creds, space } = await address();
    const identity = creds ? identityFromCreds(readCreds(creds), {}) : await operatorIdentity(home);
    if (creds) rememberOperator(home, identity);
    const connection = new Connection(address, { ...OPERATOR_RIGHTS, actor: identity.actor });
    try {
      const wire = await connection.ready();
      await despitePauses(() => ensureSpace(wire));
      // The inbox has to exist before anyone can answer.
      await despitePauses(() => bindOperatorInbox(wire, identity));
      return new Operator(home, connection, { identity, name: OPERATOR_NAME });
    } catch (error) {
      await connection.close();
      if (isDenial(error)) throw new Failure("mesh_denied", `Cannot join space ${space}: ${explainRefusal(error)}`);
      throw asMeshFailure(error);
    }
  }

  async resolve(target: string): Promise<Route> {
    if (target.startsWith("#")) return { kind: "channel", channel: checked(Channel, target, "channel") };
    if (target.startsWith("@")) return { kind: "anycast", role: checked(Role, target.slice(1), "role") };
    const wire = await this.#connection.ready();
    const writers = this.#inbox.writers(wire.space.name);
    const to =
      resolvePeer(target, await despitePauses(() => readRoster(wire)), writers)?.id ??
      // A seat that is stopped on another host is on no roster, and mail waits for it.
      (
        await despitePauses(() => leaseOnName(wire, target)).then((lease) =>
          lease?.state === "retired" ? undefined : lease,
        )
      )?.seat.id ??
      (isPrincipal(target) ? target : undefined);
    if (to) return { kind: "dm", to };
    const hint =
      didYouMean(target, await this.addresses()) ||
      ` See ${commandLine("status")}. A channel is written '#name', in quotes.`;
    throw new Failure("no_such_peer", `No seat or peer is named "${target}".${hint}`);
  }

  /** The names and the `@roles` on the roster. */
  async addresses(): Promise<string[]> {
    const roster = await despitePauses(async () => readRoster(await this.#connection.ready()));
    const present = roster.filter(({ status }) => status !== "offline");
    return [...new Set(present.flatMap(({ card: { name, role } }) => (role ? [name, `@${role}`] : [name])))];
  }

  /** Whether a seat of this home has moved, or is a copy of one that runs on another host. */
  async runsElsewhere(settings: Settings): Promise<boolean> {
    const wire = await this.#connection.ready();
    return (await despitePauses(() => elsewhere(wire, settings, placeOf(this.#home)))) !== undefined;
  }

  async mayAskOtherHosts(): Promise<boolean> {
    return mayAskHosts(await this.#connection.ready());
  }

  readersElsewhere(messageId: string, signal: AbortSignal): Promise<string[]> {
    return readersOnMesh(this.#connection, messageId, signal);
  }

  async isRoleHeld(role: string): Promise<boolean> {
    const roster = await despitePauses(async () => readRoster(await this.#connection.ready()));
    return roster.some(({ card, status }) => card.role === role && status !== "offline");
  }

  /** A peer that does not say which channels it has joined may have joined this one. */
  async mayBeHeard(channel: string): Promise<boolean> {
    const roster = await despitePauses(async () => readRoster(await this.#connection.ready()));
    return roster.some(
      ({ card, status, channels = [">"], channelModes }) =>
        status !== "offline" &&
        card.name !== OPERATOR_NAME &&
        covers(channels, channel) &&
        channelModes?.[channel] !== "muted",
    );
  }

  readPosts(reader: ChannelReader): Promise<OperatorMessage[]> {
    return despitePauses(() => reader.read(this.#connection, this.#author.identity)).catch((error: unknown) => {
      if (isDenial(error))
        throw new Failure("mesh_denied", `The operator may not read that channel: ${explainRefusal(error)}`);
      throw asMeshFailure(error);
    });
  }

  followPosts(reader: ChannelReader, signal: AbortSignal): AsyncGenerator<OperatorMessage> {
    return reader.follow(this.#connection, this.#author.identity, signal);
  }

  /** Keeps moving mail into the stored inbox until `signal` aborts, with the operator on the roster meanwhile. */
  async followMail(signal: AbortSignal): Promise<void> {
    await this.#heartbeat.start(await this.#connection.ready());
    while (!signal.aborted) {
      const wire = await this.#connection.ready();
      await awaitMail(this.#inbox, wire, await collectMail(this.#inbox, wire, this.#author.identity), signal);
    }
  }

  /** For a message that this command shows, so that `inbox --unread` does not. */
  markRead(id: string): void {
    this.#inbox.markRead(id);
  }

  async maxPayload(): Promise<number> {
    return (await this.#connection.ready()).nc.info?.max_payload ?? Infinity;
  }

  get principal(): string {
    return principalOf(this.#author.identity);
  }

  send(draft: Draft, id?: string): Promise<string> {
    return publish(this.#connection, this.#author, draft, id);
  }

  /** Call before sending. It puts the operator on the roster, and hears answers that are posted to the channel. */
  async listen(route: Route): Promise<void> {
    const first = await this.#connection.ready();
    await this.#heartbeat.start(first);
    if (route.kind !== "channel") return;
    let denial: Error | undefined;
    this.#connection.watch((wire) => {
      wire?.nc.subscribe(channelFilter(wire.space, route.channel), {
        callback: (error, raw) => {
          if (error) return void (denial = error);
          const message = decodeMessage(raw);
          if (typeof message === "string" || !message.replyTo || this.#channelReplies.has(message.replyTo)) return;
          this.#channelReplies.set(message.replyTo, toOperatorMessage(message, wire));
          this.#onChannelReply?.();
        },
      });
    });
    await first.nc.flush();
    if (denial) {
      throw new Failure(
        "mesh_denied",
        `Nothing was sent: the operator may not read #${route.channel}, and so would miss the answer. Leave out --reply.`,
        { cause: denial },
      );
    }
  }

  /** Outlasts a broker outage, and gives up only when `signal` aborts. */
  async replyTo(id: string, signal: AbortSignal): Promise<OperatorMessage | undefined> {
    const answered = new AbortController();
    const over = AbortSignal.any([signal, answered.signal]);
    const find = (): OperatorMessage | undefined => this.#inbox.firstReplyTo(id) ?? this.#channelReplies.get(id);
    const look = (): unknown => find() && answered.abort();
    this.#onChannelReply = look;
    let failure: unknown;
    const collecting = this.keepCollecting(over, (error) => (failure = error));
    // Another command may be the one that takes the answer from the broker.
    for await (const _ of rings(this.#home.operator, over)) look();
    await within(LAST_ACK_MS, collecting);
    const reply = find();
    if (reply || !failure) return reply;
    throw new Failure("mesh_unreachable", `The message was stored, but no answer can be read: ${describe(failure)}`);
  }

  /** The answer, if the broker has it by now. */
  async storedReplyTo(id: string): Promise<OperatorMessage | undefined> {
    if (this.#connection.wire) await this.collectMail();
    return this.#inbox.firstReplyTo(id);
  }

  async collectMail(): Promise<void> {
    await despitePauses(async () =>
      collectMail(this.#inbox, await this.#connection.ready(), this.#author.identity),
    ).catch((error: unknown) => Promise.reject(asMeshFailure(error)));
  }

  /** A failed goodbye only warns: a command that had stored its message and then failed would be run again. */
  async leave(warn: Warn): Promise<void> {
    if (this.#connection.wire)
      await this.#heartbeat.sayGoodbye().catch((error: unknown) => warn(`Going offline failed: ${describe(error)}`));
    await this.#connection.close();
    this.#inbox.close();
  }

  /** `onOutcome` hears of each failure, and of each success as none. */
  async keepCollecting(signal: AbortSignal, onOutcome: (failure: unknown) => void): Promise<void> {
    while (!signal.aborted) {
      try {
        const wire = await this.#connection.ready(RETRY_MS);
        const consumer = await collectMail(this.#inbox, wire, this.#author.identity);
        onOutcome(undefined);
        if (!signal.aborted) await awaitMail(this.#inbox, wire, consumer, signal);
      } catch (error) {
        onOutcome(error);
        await pause(RETRY_MS, signal);
      }
    }
  }
}

/** The NATS client's own errors, such as its timeouts, have no code of ours. */
function asMeshFailure(cause: unknown): unknown {
  if (problemOf(cause).code !== "internal") return cause;
  return new Failure("mesh_unreachable", `The broker did not do as it was asked: ${describe(cause)}.`, { cause });
}
