import type { MeshAddress } from "../api/mesh-address.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import { identityFromCreds, readCreds } from "../config/creds.ts";
import { describe, type Warn } from "../base/errors.ts";
import { Channel, checked, Role } from "../api/grammar.ts";
import type { Home } from "../config/home.ts";
import { OPERATOR_NAME } from "../api/identity.ts";
import { pause } from "../base/time.ts";
import { explainRefusal, isDenial, OPERATOR_RIGHTS } from "../mesh/advice.ts";
import { Connection } from "../mesh/connection.ts";
import type { Wire } from "../mesh/dial.ts";
import { decodeMessage, type Draft } from "../mesh/envelope.ts";
import { Heartbeat } from "../mesh/presence.ts";
import { type Author, publish } from "../mesh/publish.ts";
import { readRoster, resolvePeer } from "../mesh/roster.ts";
import { channelFilter, isPrincipal, type Route } from "../mesh/subjects.ts";
import { bindInbox, ensureSpace } from "../mesh/topology.ts";
import { drainOperatorInbox, operatorIdentity, readOperatorInbox, toOperatorMessage } from "./operator-inbox.ts";

const REPLY_POLL_MS = 50;

/** The person at the CLI, as a peer on one mesh. */
export class Operator {
  readonly #home: Home;
  readonly #connection: Connection;
  readonly #author: Author;
  readonly #heartbeat: Heartbeat;
  readonly #channelPosts: OperatorMessage[] = [];

  private constructor(home: Home, connection: Connection, author: Author) {
    this.#home = home;
    this.#connection = connection;
    this.#author = author;
    this.#heartbeat = new Heartbeat(author.identity, { name: OPERATOR_NAME, kind: "endpoint" });
  }

  static async join(home: Home, address: () => Promise<MeshAddress>): Promise<Operator> {
    const { creds, space } = await address();
    const identity = creds ? identityFromCreds(readCreds(creds), {}) : await operatorIdentity(home);
    const connection = new Connection(address, { ...OPERATOR_RIGHTS, actor: identity.actor });
    try {
      const wire = await connection.ready();
      await ensureSpace(wire);
      // The inbox has to exist before anyone can answer.
      await bindInbox(wire, identity);
      return new Operator(home, connection, { identity, name: OPERATOR_NAME });
    } catch (error) {
      await connection.close();
      throw isDenial(error) ? new Error(`Cannot join space ${space}: ${explainRefusal(error)}`) : error;
    }
  }

  async resolve(target: string): Promise<Route> {
    if (target.startsWith("#")) return { kind: "channel", channel: checked(Channel, target, "channel") };
    if (target.startsWith("@")) return { kind: "anycast", role: checked(Role, target.slice(1), "role") };
    const wire = await this.#connection.ready();
    const writers = readOperatorInbox(this.#home).flatMap(({ space, from }) => (space === wire.space.name ? from : []));
    const to = resolvePeer(target, await readRoster(wire), writers)?.id ?? (isPrincipal(target) ? target : undefined);
    if (!to)
      throw new Error(
        `No seat or peer is named "${target}". See cotal-pi status. A channel is written '#name', in quotes.`,
      );
    return { kind: "dm", to };
  }

  async isRoleHeld(role: string): Promise<boolean> {
    const roster = await readRoster(await this.#connection.ready());
    return roster.some(({ card, status }) => card.role === role && status !== "offline");
  }

  send(draft: Draft): Promise<string> {
    return publish(this.#connection, this.#author, draft);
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
          if (typeof message !== "string") this.#channelPosts.push(toOperatorMessage(message, wire));
        },
      });
    });
    await first.nc.flush();
    if (denial) {
      throw new Error(
        `Nothing was sent: the operator may not read #${route.channel}, and so would miss the answer. Leave out --reply.`,
        { cause: denial },
      );
    }
  }

  /** Outlasts a broker outage, and gives up only when `signal` aborts. */
  async replyTo(id: string, signal: AbortSignal): Promise<OperatorMessage | undefined> {
    let failure: unknown;
    for (; !signal.aborted; await pause(REPLY_POLL_MS, signal)) {
      const { wire } = this.#connection;
      failure = wire ? await this.#drain(wire).catch((error: unknown) => error) : this.#connection.problem;
      const reply = [...readOperatorInbox(this.#home), ...this.#channelPosts].find(({ replyTo }) => replyTo === id);
      if (reply) return reply;
    }
    if (failure) throw new Error(`The message was stored, but no answer can be read: ${describe(failure)}`);
    return undefined;
  }

  async collectMail(): Promise<void> {
    await this.#drain(await this.#connection.ready());
  }

  /** A failed goodbye only warns: a command that had stored its message and then failed would be run again. */
  async leave(warn: Warn): Promise<void> {
    if (this.#connection.wire)
      await this.#heartbeat.sayGoodbye().catch((error: unknown) => warn(`Going offline failed: ${describe(error)}`));
    await this.#connection.close();
  }

  #drain(wire: Wire): Promise<void> {
    return drainOperatorInbox(this.#home, wire, this.#author.identity);
  }
}
