import type { OnMesh } from "../../api/calls.ts";
import { Failure } from "../../api/errors.ts";
import { describeMesh, type MeshChoice } from "../../api/mesh-address.ts";
import type { OperatorMessage } from "../../api/operator.ts";
import type { SeatStatus } from "../../api/status.ts";
import { hasClaim, type TaskRecord } from "../../api/task-record.ts";
import { describe } from "../../base/errors.ts";
import { runningTime, within } from "../../base/time.ts";
import { identityFromCreds, OPERATOR_RIGHTS, readCreds } from "../../config/creds.ts";
import { Connection } from "../../mesh/connection.ts";
import type { Wire } from "../../mesh/dial.ts";
import { isLocalMeshShared, meshKey } from "../../mesh/hosts/hosts.ts";
import { type StreamKind, streamName } from "../../mesh/subjects.ts";
import { deleteRequests, readBacklog } from "../../mesh/topology.ts";
import type { Seat } from "../../seat/seat.ts";
import {
  addOperatorMessage,
  MESH_FORMAT,
  operatorIdentity,
  operatorMeshes,
  rememberOperator,
} from "../../store/operator.ts";
import { readSingle, writeSingle } from "../../store/store.ts";
import { isForRole } from "../../tasks/machine/machine.ts";
import { outlookOf } from "../../tasks/outlook.ts";
import { eventOfReply } from "../../tasks/task-mail.ts";
import type { LocalBroker } from "../broker/local-broker.ts";
import { logFailure } from "../log.ts";
import type { Supervisor } from "../supervisor.ts";
import { operatorOn, OperatorPeer } from "./peer.ts";

const LOOK_MS = 5000;
const COLLECT_MS = 300;
const WITHDRAW_MS = 2000;
const FIRST_COLLECT_MS = 2000;
// How long an unused connection stays open, so that the next command need not dial again.
const UNUSED_MS = 30_000;

/** The person at the CLI, as a peer on each mesh that this home uses. */
export class Operator {
  readonly #supervisor: Supervisor;
  readonly #broker: LocalBroker;
  readonly #onMail: () => void;
  readonly #peers = new Map<string, { peer: OperatorPeer; usedAt: number }>();
  readonly #ticker: NodeJS.Timeout;
  /** The tasks that waited for a seat with nothing to do, at the last look. */
  #maybeLost = new Set<string>();
  #isClosed = false;

  constructor(supervisor: Supervisor, broker: LocalBroker, onMail: () => void) {
    this.#supervisor = supervisor;
    this.#broker = broker;
    this.#onMail = onMail;
    this.#ticker = setInterval(() => this.#look(), LOOK_MS).unref();
    supervisor.listen(({ type, data }, seat) => {
      if (type === "seat.state" && (data.state === "idle" || data.state === "asleep" || data.state === "working"))
        this.#joinMeshOf(seat);
    });
    supervisor.tasks.listen(({ kind }, { origin, mesh }) => {
      if (kind !== "unblocked" || origin !== "operator") return;
      // On a mesh that is not open, the next look finds the message.
      for (const { peer } of this.#peers.values()) if (describeMesh(peer.mesh) === mesh) peer.outbox.wake();
    });
    this.#look();
  }

  /** Whether a message is on its way, so that the daemon should stay. */
  get isSending(): boolean {
    return this.#peers.values().some(({ peer }) => peer.outbox.isEager);
  }

  /** The operator on a mesh, ready to be answered there. A local broker is found on `searchPath`. */
  async join({ mesh, path }: OnMesh): Promise<OperatorPeer> {
    if (mesh.kind === "local") await this.#broker.describe(mesh.space, path);
    const isKnown = this.#peers.has(meshKey(mesh));
    const peer = this.#open(mesh);
    try {
      const wire = await peer.joined();
      if (!readSingle(this.#supervisor.home, operatorOn(mesh), MESH_FORMAT)) await this.#rememberMesh(mesh, wire);
      return peer;
    } catch (error) {
      // A mistyped address is not worth dialling again.
      if (!isKnown) await this.#close(meshKey(mesh));
      throw error;
    }
  }

  /** Gives the answers that have come, also while no daemon ran, a moment to be stored. */
  async catchUp(): Promise<void> {
    const awaited = new Set(this.#supervisor.tasks.meshesAwaitedByOperator());
    const collect = ({ peer }: { peer: OperatorPeer }): Promise<unknown> | undefined => {
      if (peer.mesh.kind === "local") return peer.connection.wire && within(COLLECT_MS, peer.collected());
      return awaited.has(describeMesh(peer.mesh)) ? within(FIRST_COLLECT_MS, peer.firstCollected()) : undefined;
    };
    // A broker that does not answer has a report of its own.
    await Promise.allSettled([...this.#peers.values()].flatMap((each) => collect(each) ?? []));
  }

  /** Takes cancelled requests out of their roles' queues, where a peer outside this home would still find them. */
  async withdrawRequests(tasks: readonly TaskRecord[]): Promise<void> {
    const waiting = tasks.filter((task) => isForRole(task) && task.begunAt === undefined);
    const withdraw = async (mesh: MeshChoice): Promise<void> => {
      const ids = new Set(waiting.flatMap((task) => (task.mesh === describeMesh(mesh) ? task.id : [])));
      if (ids.size > 0) await deleteRequests(await this.#open(mesh).joined(), ids);
    };
    // The tasks are cancelled whatever a broker says.
    const all = operatorMeshes(this.#supervisor.home).map(({ mesh }) => withdraw(mesh).catch(logFailure));
    await within(WITHDRAW_MS, Promise.all(all));
  }

  /** A remote mesh's address may hold a token, so it is kept only while the home has a seat, a message or a task there. */
  forgetUnusedMeshes(): void {
    const { store, tasks } = this.#supervisor;
    const remote = operatorMeshes(store.home).filter(({ mesh }) => mesh.kind === "remote");
    if (remote.length === 0) return;
    const ofSeats = this.#supervisor.seats().map((seat) => describeMesh(seat.status().record.settings.spec.mesh));
    const used = new Set([...ofSeats, ...tasks.meshesAwaitedByOperator()]);
    const forget = "DELETE FROM singles WHERE key = ? AND NOT EXISTS (SELECT 1 FROM outbox WHERE sender = key)";
    for (const { sender, mesh } of remote)
      if (!used.has(describeMesh(mesh))) store.changeSoon(() => store.database.run(forget, sender));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearInterval(this.#ticker);
    await Promise.all([...this.#peers.keys()].map((key) => this.#close(key)));
  }

  /** A seat's creds are its own, so on such a mesh the operator joins only with those that a command has given. */
  #joinMeshOf(seat: Seat): void {
    const { mesh } = seat.status().record.settings.spec;
    if (!this.#isClosed && (mesh.kind === "local" || !(mesh.address.creds ?? mesh.address.needsCreds)))
      this.#open(mesh);
  }

  #open(mesh: MeshChoice): OperatorPeer {
    if (this.#isClosed) throw new Failure("daemon_lost", "The daemon is going down. Try again.");
    const peer = this.#peers.get(meshKey(mesh))?.peer ?? this.#newPeer(mesh);
    this.#peers.set(meshKey(mesh), { peer, usedAt: runningTime() });
    return peer;
  }

  #newPeer(mesh: MeshChoice): OperatorPeer {
    const { store, tasks } = this.#supervisor;
    const creds = mesh.kind === "remote" && mesh.address.creds;
    const identity = creds ? identityFromCreds(readCreds(creds), {}) : operatorIdentity(store);
    if (creds) rememberOperator(store, identity);
    const connection =
      mesh.kind === "local"
        ? this.#broker.connection(mesh.space)
        : new Connection(() => mesh.address, { ...OPERATOR_RIGHTS, actor: identity.actor });
    return new OperatorPeer(mesh, identity, connection, {
      store,
      receive: (key, message) => this.#receive(key, message),
      onWire: (wire) => this.#rememberMesh(mesh, wire),
      onRefused: ({ id, taskId }) => id === taskId && tasks.discard(id),
    });
  }

  async #close(key: string): Promise<void> {
    const { peer } = this.#peers.get(key) ?? {};
    this.#peers.delete(key);
    peer?.close();
    if (peer?.mesh.kind === "remote") await peer.connection.close();
  }

  /** Stores a message to the operator. If it replies to a task that is held outside this home, it updates that task too. */
  #receive(key: string, message: OperatorMessage): void {
    const { store, tasks } = this.#supervisor;
    store.change(() => {
      const task = addOperatorMessage(store.database, key, message) && tasks.get(message.replyTo ?? "");
      if (task && task.origin === "operator" && (!task.holder || hasClaim(task)))
        tasks.apply(task.id, eventOfReply(message));
    });
    this.#onMail();
  }

  /** Stores the mesh for the next daemon. If the broker's streams have been replaced, the waiting tasks are sent again. */
  async #rememberMesh(mesh: MeshChoice, wire: Wire): Promise<void> {
    const { store } = this.#supervisor;
    const createdAt = async (kind: StreamKind): Promise<string> =>
      (await wire.jsm.streams.info(streamName(wire.space, kind))).created;
    const streams = wire.authenticated ? undefined : (await Promise.all([createdAt("DM"), createdAt("TASK")])).join();
    const known = readSingle(store.home, operatorOn(mesh), MESH_FORMAT);
    if (this.#isClosed || (known && known.streams === streams && meshKey(known.mesh) === meshKey(mesh))) return;
    store.change(() => {
      writeSingle(store.database, operatorOn(mesh), MESH_FORMAT, { mesh, streams });
      if (known?.streams && known.streams !== streams) this.#sendAgain(mesh, this.#supervisor.tasks.open());
    });
  }

  /** A task keeps its id, so a seat that has had it already drops the copy. */
  #sendAgain(mesh: MeshChoice, tasks: readonly TaskRecord[]): void {
    const supervisor = this.#supervisor;
    const isWaiting = ({ stage, isDelivered }: TaskRecord): boolean => stage.name === "queued" && !isDelivered;
    supervisor.store.change(() => {
      for (const task of tasks.filter((each) => isWaiting(each) && each.mesh === describeMesh(mesh))) {
        const sender = task.origin === "operator" ? operatorOn(mesh) : task.from.seatId;
        if (sender) supervisor.tasks.oweRequest(task, sender);
      }
    });
    for (const { peer } of this.#peers.values()) peer.outbox.wake();
    for (const id of new Set(tasks.flatMap(({ from }) => from.seatId ?? [])))
      supervisor.find(id)?.send({ type: "sendOwed" }).catch(logFailure);
  }

  #look(): void {
    try {
      const { store, tasks } = this.#supervisor;
      for (const seat of this.#supervisor.seats()) if (!seat.status().isAtRest) this.#joinMeshOf(seat);
      const owing = new Set(store.database.rows("SELECT DISTINCT sender FROM outbox").map(({ sender }) => sender));
      const awaited = new Set(tasks.meshesAwaitedByOperator());
      for (const { sender, mesh } of operatorMeshes(store.home)) {
        // A local broker that is not running has no answers coming, and is started only to send.
        const mayBeAnswered =
          awaited.has(describeMesh(mesh)) && (mesh.kind === "remote" || this.#broker.wires.length > 0);
        if (owing.has(sender) || mayBeAnswered) this.#open(mesh).outbox.wake();
      }
      for (const [key, { peer, usedAt }] of this.#peers)
        if (!peer.isListening && runningTime() - usedAt > UNUSED_MS) this.#close(key).catch(logFailure);
      this.#findLostTasks().catch(logFailure);
    } catch (error) {
      console.error(`The operator's meshes cannot be looked at for now: ${describe(error)}`);
    }
  }

  /** Sends a task again that has waited for two looks while its seat had no mail, since the broker must have lost it. */
  async #findLostTasks(): Promise<void> {
    const { tasks, home } = this.#supervisor;
    const earlier = this.#maybeLost;
    this.#maybeLost = new Set();
    const awaited = tasks.openSamples().filter(({ stage }) => stage.name === "queued");
    if (awaited.length === 0) return;
    const seats = this.#supervisor.seats().map((seat) => seat.status().shown);
    for (const task of awaited) {
      const { to, mesh } = task;
      const target = to.id;
      const peer = this.#peers.values().find((each) => describeMesh(each.peer.mesh) === mesh)?.peer;
      const outlook = outlookOf(task, seats);
      const able = outlook.kind === "due" ? outlook.seats : [];
      const isFree = ({ state, connected, queued }: SeatStatus): boolean =>
        (state === "idle" || state === "asleep") && connected && queued === 0;
      if (!peer || !able.some(isFree)) continue;
      const waiting = tasks.idsQueuedFor(target);
      const lost = waiting.filter((id) => earlier.has(id));
      for (const id of waiting) this.#maybeLost.add(id);
      // A request that the broker has let go may be with another holder of the role, who has not answered yet.
      const isOursAlone = async (): Promise<boolean> =>
        peer.mesh.kind === "local" &&
        !isLocalMeshShared(home, peer.mesh.space) &&
        (await peer.roster()).every(
          ({ card, status }) =>
            `@${card.role}` !== target || status === "offline" || able.some(({ principal }) => principal === card.id),
        ) &&
        (await readBacklog(await peer.joined()).next()).done === true;
      if (lost.length > 0 && (!target.startsWith("@") || (await isOursAlone())) && !this.#isClosed)
        this.#sendAgain(
          peer.mesh,
          lost.flatMap((id) => tasks.get(id) ?? []),
        );
    }
  }
}
