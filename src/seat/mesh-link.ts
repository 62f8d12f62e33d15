import { OPERATOR_NAME, principalOf } from "../api/identity.ts";
import { describeMesh, type MeshChoice } from "../api/mesh-address.ts";
import { isRetired, type Queue, type Settings } from "../api/seat-record.ts";
import type { SetAsideMail } from "../api/set-aside.ts";
import { describe, type Warn } from "../base/errors.ts";
import { isSame } from "../base/records.ts";
import { within } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { profileOf } from "../config/profile.ts";
import { meshToolsOf } from "../config/tool-choice.ts";
import type { Inbox } from "../mail/inbox.ts";
import type { Mail, SetAside } from "../mail/mail.ts";
import { Mailbox } from "../mail/mailbox.ts";
import { changeFor, type Decision, select, type Selection, summaryOf } from "../mail/set-aside.ts";
import { Spool } from "../mail/spool.ts";
import { Connection } from "../mesh/connection.ts";
import type { Wire } from "../mesh/dial.ts";
import type { Sender } from "../mesh/envelope.ts";
import { isLocalMeshShared } from "../mesh/hosts/hosts.ts";
import { elsewhere, leaseOnName } from "../mesh/hosts/leases.ts";
import { placeOf } from "../mesh/hosts/records.ts";
import { bindOperatorInbox, countUnread, deleteInbox } from "../mesh/topology.ts";
import { operatorIdentity, operatorTest } from "../store/operator.ts";
import type { Store } from "../store/store.ts";
import { hasLeftMesh } from "./exported.ts";
import { learnSeatSecrets } from "./secrets.ts";
import { seatNamedOn, type SeatPaths, seatPaths } from "./store.ts";

/** A seat that is paused, stopped or between two hosts is on no roster, and mail waits for it all the same. */
async function absentSeat(home: Home, mesh: MeshChoice, wire: Wire, name: string): Promise<Sender | undefined> {
  const lease = await leaseOnName(wire, name);
  if (lease?.state === "held") return lease.seat;
  const seat = seatNamedOn(home, name, describeMesh(mesh));
  if (seat && hasLeftMesh(seat)) return undefined;
  // Of a seat that has moved, only its lease can tell whether it has retired since.
  if (seat && !isRetired(seat) && !(seat.exported && lease?.state === "retired"))
    return { id: principalOf(seat.settings.identity), name: seat.settings.spec.name };
  return lease?.state === "released" ? lease.seat : undefined;
}

export interface MeshAccess {
  home: Home;
  store: Store;
  /** The connection that all seats in one space of the local mesh share. */
  localConnection: (space: string) => Connection;
}

interface MeshListener {
  warn: Warn;
  /** Throws while the seat may not read its mail. */
  requireLease: () => Promise<void>;
  onWakingMail: () => void;
  onBatch: (mails: Mail[]) => void;
  onOpen: (mailbox: Mailbox) => void;
  /** The mailbox closes at once, and the link only when this has resolved. */
  onClose: () => Promise<void>;
  onSetAside: (entry: SetAside) => void;
  maxRepeats: () => number;
}

const CONNECT_PATIENCE_MS = 2000;
const COUNT_PATIENCE_MS = 300;

/** A seat's place on its mesh. It is open while the seat is active, whether or not a Pi is running. */
export class MeshLink {
  readonly #access: MeshAccess;
  readonly #seatId: string;
  readonly #paths: SeatPaths;
  readonly #listener: MeshListener;
  #open: { mailbox: Mailbox; store: Spool; settings: Settings } | undefined;
  #lastQueue: Queue;
  #closing: Promise<void> = Promise.resolve();

  constructor(access: MeshAccess, seatId: string, lastQueue: Queue, listener: MeshListener) {
    this.#access = access;
    this.#seatId = seatId;
    this.#paths = seatPaths(access.home, seatId);
    this.#lastQueue = lastQueue;
    this.#listener = listener;
  }

  get mailbox(): Mailbox | undefined {
    return this.#open?.mailbox;
  }

  get queue(): Queue {
    return this.mailbox ? queueOf(this.mailbox.inbox, this.mailbox.peer.backlog) : this.#lastQueue;
  }

  /** Releases or dismisses mail that was set aside, also while the seat is off its mesh. Gives what it found. */
  async decide(decision: Decision, which: Selection): Promise<SetAsideMail[]> {
    for (let closing; closing !== this.#closing; await closing) closing = this.#closing;
    const store = this.#open?.store ?? new Spool(this.#access.store, this.#seatId);
    const entries = select(store.inbox, which);
    if (entries.length === 0) return [];
    store.record(entries.map((entry) => changeFor(decision, entry)));
    if (!this.#open) this.#lastQueue = queueOf(store.inbox, 0);
    await store.sync();
    this.mailbox?.offer();
    return entries.map(summaryOf);
  }

  /** Asks the broker what it holds for the seat. Unless `mayDial`, it does so only where that needs no new connection. */
  async refreshQueue(settings: Settings, mayDial: boolean): Promise<void> {
    const { mesh } = settings.spec;
    const count = async (wire: Wire | undefined): Promise<void> => {
      const unread = wire ? await countUnread(wire, settings.identity) : 0;
      this.#lastQueue = { ...this.#lastQueue, queued: Math.max(this.#lastQueue.queued, unread) };
    };
    const ask = async (): Promise<void> => {
      if (this.mailbox) await within(COUNT_PATIENCE_MS, this.mailbox.peer.refreshBacklog());
      else if (mayDial) await this.#withConnection(settings, count);
      else if (mesh.kind === "local")
        await within(COUNT_PATIENCE_MS, count(this.#access.localConnection(mesh.space).wire));
    };
    await ask().catch((error: unknown) => this.#listener.warn(`Cannot count its mail: ${describe(error)}`));
  }

  /** Joins anew if the seat's mesh, role or channels have changed. `wanted` is asked after the wait for that. */
  async open(settings: Settings, wanted: AbortSignal): Promise<Mailbox> {
    const place = ({ spec, identity }: Settings): unknown => [profileOf(spec), spec.mesh, identity];
    if (this.#open && !isSame(place(this.#open.settings), place(settings))) void this.close();
    await this.#closing;
    wanted.throwIfAborted();
    const store = this.#open?.store ?? new Spool(this.#access.store, this.#seatId);
    if (!this.#open) learnSeatSecrets(this.#access.home, this.#paths, settings);
    this.#open ??= {
      settings,
      store,
      mailbox: new Mailbox({
        store,
        connection: this.#connect(settings, this.#listener.requireLease),
        identity: settings.identity,
        profile: profileOf(settings.spec),
        bodyFolder: this.#paths.bodies,
        isOperator: operatorTest(this.#access.home),
        findAbsent: (wire, name) => absentSeat(this.#access.home, settings.spec.mesh, wire, name),
        ...this.#listener,
      }),
    };
    this.#open.mailbox.tools = meshToolsOf(settings.spec);
    this.#listener.onOpen(this.#open.mailbox);
    return this.#open.mailbox;
  }

  /** Lets the seat write to the operator before the operator has ever written to it. */
  async introduceOperator({ peer }: Mailbox): Promise<void> {
    await peer.joined();
    const wire = await peer.connection.ready();
    if (wire.authenticated) return;
    const operator = operatorIdentity(this.#access.store);
    await bindOperatorInbox(wire, operator);
    this.mailbox?.record({ type: "contact", contact: { id: principalOf(operator), name: OPERATOR_NAME } });
  }

  close(): Promise<void> {
    if (!this.#open) return this.#closing;
    const { mailbox, settings } = this.#open;
    const told = this.#listener.onClose();
    this.#lastQueue = this.queue;
    this.#open = undefined;
    return (this.#closing = Promise.all([told, mailbox.close()])
      .then(() => disconnect(settings, mailbox.peer.connection))
      .catch((error: unknown) => this.#listener.warn(`Leaving the mesh failed: ${describe(error)}`)));
  }

  /** Our DM consumers never expire, so one that is no longer wanted has to be deleted. */
  async deleteInbox(settings: Settings): Promise<void> {
    if (!settings.ownsInbox) return;
    const work = async (wire: Wire): Promise<void> => {
      // A seat that has moved, or of which this is a copy, still needs it.
      const isShared = settings.spec.mesh.kind === "remote" || isLocalMeshShared(this.#access.home, wire.space.name);
      if (!isShared || !(await elsewhere(wire, settings, placeOf(this.#access.home))))
        await deleteInbox(wire, settings.identity);
    };
    await this.#withConnection(settings, work).catch((error: unknown) =>
      console.error(
        `The DM consumer of ${settings.spec.name} could not be deleted from the broker: ${describe(error)}`,
      ),
    );
  }

  async #withConnection(settings: Settings, work: (wire: Wire) => Promise<void>): Promise<void> {
    const connection = this.#connect(settings);
    try {
      await within(CONNECT_PATIENCE_MS, connection.ready().then(work));
    } finally {
      await disconnect(settings, connection);
    }
  }

  #connect({ spec, identity }: Settings, beforeDialling?: () => Promise<void>): Connection {
    const { mesh } = spec;
    return mesh.kind === "local"
      ? this.#access.localConnection(mesh.space)
      : new Connection(async () => (await beforeDialling?.(), mesh.address), {
          ...profileOf(spec),
          actor: identity.actor,
        });
  }
}

function queueOf(inbox: Inbox, backlog: number): Queue {
  const waiting = inbox.where(({ lane }) => lane !== "quiet");
  const setAside = inbox.setAside.size > 0 ? [...inbox.setAside.values()].map(summaryOf) : undefined;
  return { queued: waiting.length + backlog, oldestQueuedAt: waiting[0]?.receivedAt, setAside };
}

async function disconnect({ spec }: Settings, connection: Connection): Promise<void> {
  if (spec.mesh.kind === "remote") await connection.close();
}
