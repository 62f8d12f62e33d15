import type { SeatSpec } from "../api/seat-spec.ts";
import { describe, type Warn } from "../base/errors.ts";
import type { Home } from "../config/home.ts";
import { OPERATOR_NAME, principalOf } from "../api/identity.ts";
import { composeProfile, type Profile } from "../config/profile.ts";
import { within } from "../base/time.ts";
import type { Mail } from "../mailbox/mail.ts";
import { Mailbox } from "../mailbox/mailbox.ts";
import { operatorIdentity } from "../local/operator-inbox.ts";
import { Spool } from "../mailbox/spool.ts";
import { Connection } from "../mesh/connection.ts";
import { bindInbox, countUnread, deleteInbox } from "../mesh/topology.ts";
import type { Queue, SeatRecord } from "./record.ts";
import { seatPaths } from "./store.ts";

export interface MeshAccess {
  home: Home;
  /** The connection that all seats in one space of the local mesh share. */
  localConnection: (space: string) => Connection;
}

interface MeshListener {
  warn: Warn;
  onWakingMail: () => void;
  onBatch: (mails: Mail[]) => void;
}

const DELETE_PATIENCE_MS = 2000;
const QUEUE_PATIENCE_MS = 300;

/** A seat's place on its mesh. It is open while the seat is active, whether or not a Pi is running. */
export class MeshLink {
  mailbox: Mailbox | undefined;
  readonly #access: MeshAccess;
  readonly #record: SeatRecord;
  readonly #listener: MeshListener;
  #closing: Promise<void> = Promise.resolve();

  constructor(access: MeshAccess, record: SeatRecord, listener: MeshListener) {
    this.#access = access;
    this.#record = record;
    this.#listener = listener;
  }

  get queue(): Queue {
    if (!this.mailbox) return this.#record.queue;
    const waiting = this.mailbox.inbox.where(({ lane }) => lane !== "quiet");
    return { queued: waiting.length + this.mailbox.peer.backlog, oldestQueuedAt: waiting[0]?.receivedAt };
  }

  /** Asks the broker what it holds for the seat, where that needs no new connection. */
  async refreshQueue(): Promise<void> {
    const {
      spec: { mesh },
      identity,
      wanted,
      queue,
    } = this.#record;
    const ask = async (): Promise<void> => {
      if (this.mailbox || mesh.kind !== "local" || wanted !== "stopped") return this.mailbox?.peer.refreshBacklog();
      const { wire } = this.#access.localConnection(mesh.space);
      if (wire) queue.queued = Math.max(queue.queued, await countUnread(wire, identity));
    };
    await within(
      QUEUE_PATIENCE_MS,
      ask().catch((error: unknown) => this.#listener.warn(`Cannot count its mail: ${describe(error)}`)),
    );
  }

  hasCommitted(id: string): boolean {
    return this.mailbox?.inbox.finished.get(id) === true;
  }

  /** Joins anew if the seat's role or channels have changed. `wanted` is asked after the wait for that. */
  async open(wanted: AbortSignal): Promise<Mailbox> {
    const profile = profileOf(this.#record.spec);
    if (this.mailbox && JSON.stringify(this.mailbox.profile) !== JSON.stringify(profile)) void this.close();
    await this.#closing;
    wanted.throwIfAborted();
    const { spool, bodies } = seatPaths(this.#access.home, this.#record);
    const { identity } = this.#record;
    return (this.mailbox ??= new Mailbox({
      store: new Spool(spool),
      connection: this.#connect(),
      identity,
      profile,
      bodyFolder: bodies,
      ...this.#listener,
    }));
  }

  /** Lets the seat write to the operator before the operator has ever written to it. */
  async introduceOperator({ peer }: Mailbox): Promise<void> {
    await peer.joined();
    const wire = await peer.connection.ready();
    if (wire.authenticated) return;
    const operator = await operatorIdentity(this.#access.home);
    await bindInbox(wire, operator);
    this.mailbox?.record({ type: "contact", contact: { id: principalOf(operator), name: OPERATOR_NAME } });
  }

  close(): Promise<void> {
    const { mailbox } = this;
    if (!mailbox) return this.#closing;
    this.#record.queue = this.queue;
    this.mailbox = undefined;
    return (this.#closing = mailbox.close().then(() => this.#disconnect(mailbox.peer.connection)));
  }

  /** Our DM consumers never expire, so one that is no longer wanted has to be deleted. */
  async deleteInbox(): Promise<void> {
    if (!this.#record.ownsInbox) return;
    const connection = this.#connect();
    try {
      await within(
        DELETE_PATIENCE_MS,
        connection.ready().then((wire) => deleteInbox(wire, this.#record.identity)),
      );
    } catch (error) {
      this.#listener.warn(`Its DM consumer could not be deleted from the broker: ${describe(error)}`);
    }
    await this.#disconnect(connection);
  }

  #connect(): Connection {
    const { spec, identity } = this.#record;
    const { mesh } = spec;
    return mesh.kind === "local"
      ? this.#access.localConnection(mesh.space)
      : new Connection(() => mesh.address, { ...profileOf(spec), actor: identity.actor });
  }

  async #disconnect(connection: Connection): Promise<void> {
    if (this.#record.spec.mesh.kind === "remote") await connection.close();
  }
}

export function profileOf({ name, overrides, persona, fallbacks }: SeatSpec): Profile {
  return composeProfile(name, [overrides, persona, fallbacks]);
}
