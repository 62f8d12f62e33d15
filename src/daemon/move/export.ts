// Brings seats to rest, and gathers what they take with them. Reading takes nothing away, so a failed move loses nothing.
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { hostname } from "node:os";
import { basename, dirname, join, sep } from "node:path";
import { JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import type { DaemonApi } from "../../api/calls.ts";
import { Failure } from "../../api/errors.ts";
import { covers } from "../../api/grammar.ts";
import { principalOf } from "../../api/identity.ts";
import { describeMesh, type MeshChoice } from "../../api/mesh-address.ts";
import { isRetired, type SeatRecord, type Settings } from "../../api/seat-record.ts";
import type { SeatStatus } from "../../api/status.ts";
import { isOpen, openQuestion, shortId, type Stage, stateOf, type TaskRecord } from "../../api/task.ts";
import { hasBudget, withShares } from "../../api/team-limits.ts";
import { describe, type Warn } from "../../base/errors.ts";
import { listFolder } from "../../base/files.ts";
import { encodeRecord } from "../../base/records.ts";
import { findCheckout, projectFolder } from "../../config/checkout.ts";
import type { Home } from "../../config/home.ts";
import { profileOf } from "../../config/profile.ts";
import { realPlace } from "../../config/sandbox-choice.ts";
import { MAX_BODY_CHARS } from "../../mail/batch.ts";
import { Bodies } from "../../mail/bodies.ts";
import type { Inbox } from "../../mail/inbox.ts";
import { admit } from "../../mail/intake.ts";
import { Spool } from "../../mail/spool.ts";
import type { Wire } from "../../mesh/dial.ts";
import { decodeMessage, type Message } from "../../mesh/envelope.ts";
import { chatEnd, readChat } from "../../mesh/pull.ts";
import { mayReplay, readRegistry, settingsOf } from "../../mesh/registry.ts";
import { unlessMissing } from "../../mesh/streams.ts";
import { consumerName, streamName } from "../../mesh/subjects.ts";
import { countUnread, readBacklog } from "../../mesh/topology.ts";
import { readHome, SEAT_FORMAT, seatPaths } from "../../seat/store.ts";
import { hasVisitor, sessionInUse } from "../../seat/visit.ts";
import { operatorIdentity, operatorTest } from "../../store/operator.ts";
import { isForRole } from "../../tasks/machine/machine.ts";
import type { Operator } from "../operator/operator.ts";
import type { Supervisor } from "../supervisor.ts";
import {
  attachedTo,
  type CarriedTask,
  encodeMail,
  encodeTasks,
  type Entries,
  isInside,
  localMeshesOf,
  type Manifest,
  packArchive,
  TASKS,
  withAttached,
} from "./archive.ts";
import { bundleWorktrees } from "./worktrees.ts";

type Request = Parameters<DaemonApi["export"]>[0];

interface Leaving {
  supervisor: Supervisor;
  records: readonly SeatRecord[];
  /** The other seats that may still work in this home. */
  staying: readonly SeatRecord[];
  /** Gives nothing for an authenticated mesh, which lets nobody read another's mail. */
  wireOf: (mesh: MeshChoice) => Promise<Wire | undefined>;
  /** A folder for the files that exist only for the archive. */
  scratch: string;
  entries: Entries;
  warn: Warn;
}

interface Movers {
  seatIds: ReadonlySet<string>;
  principals: ReadonlySet<string>;
  /** Whether the requests that wait for this `@role` on this mesh move too. */
  takesRole: (mesh: string, role: string) => boolean;
}

const SESSION_FILE = /^session-[\w-]+\.jsonl(?:\.stopped)?$/;

/** Pauses the seats and marks them as exported. The archive's bytes are made as they are read. */
export async function exportSeats(
  supervisor: Supervisor,
  operator: Operator,
  { ids, now, path, userHome }: Request,
  scratch: string,
  hungUp: AbortSignal,
): Promise<{ seats: SeatStatus[]; warnings: string[]; bytes: AsyncGenerator<Buffer> }> {
  const { home } = supervisor;
  const seats = ids.map((id) => supervisor.require(id));
  const current = (): SeatRecord[] => seats.map((seat) => seat.status().record);
  for (const record of current()) refuseUnmovable(home, record);
  const joins = new Map<string, ReturnType<Operator["join"]>>();
  const wireOf: Leaving["wireOf"] = async (mesh) => {
    if (mesh.kind === "remote" && mesh.address.creds) return undefined;
    const joining = joins.get(describeMesh(mesh)) ?? operator.join({ mesh, path });
    joins.set(describeMesh(mesh), joining);
    return (await joining).joined();
  };
  // A broker that cannot start must fail the export before any seat is paused.
  for (const mesh of localMeshesOf(current()).values()) await wireOf(mesh);
  joins.clear();
  await Promise.all(seats.map((seat) => seat.send({ type: "handOut", when: now ? "now" : "afterTurn" })));
  if (hungUp.aborted) throw new Failure("interrupted", "The export was interrupted.");

  const [records, at, entries, warnings]: [SeatRecord[], number, Entries, string[]] = [
    current(),
    Date.now(),
    new Map(),
    [],
  ];
  const staying = readHome(home).records.filter((each) => !ids.includes(each.id) && !isRetired(each) && !each.exported);
  const leaving = {
    supervisor,
    records,
    staying,
    wireOf,
    scratch,
    entries,
    warn: (text: string) => void warnings.push(text),
  };
  const unread = new Map<string, number>();
  for (const record of records) unread.set(record.id, await addSeat(leaving, record));
  const { requests, work } = await addTasks(leaving);
  const manifest = {
    ...(await addProject(leaving, work)),
    id: randomUUID(),
    host: hostname(),
    at,
    userHome: realPlace(userHome),
  };
  await Promise.all(
    records.map(({ id, exported }) =>
      supervisor.require(id).send({
        type: "sealExport",
        mark: exported?.at ?? 0,
        at,
        unread: unread.get(id) ?? 0,
        requests: requests.get(id) ?? [],
      }),
    ),
  );
  const bytes = whileExported(current, packArchive(manifest, entries));
  return { seats: seats.map((seat) => seat.status().shown), warnings, bytes };
}

function refuseUnmovable(home: Home, record: SeatRecord): void {
  const { name, launcher } = record.settings.spec;
  if (record.foreground || launcher)
    throw new Failure(
      "unsupported",
      `${name} belongs to the process that started it in the foreground, so it cannot move.`,
    );
  if (isRetired(record)) throw new Failure("not_running", `${name} is retired, so it is not exported.`);
  if (hasVisitor(seatPaths(home, record.id))) throw sessionInUse(name);
}

/** Holds the last bytes back, so that a seat that was resumed meanwhile leaves no whole archive. */
async function* whileExported(current: () => SeatRecord[], bytes: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let last: Buffer | undefined;
  for await (const chunk of bytes) {
    if (last) yield last;
    last = chunk;
  }
  const resumed = current().find(({ exported }) => !exported);
  if (resumed) throw new Failure("superseded", `${resumed.settings.spec.name} was resumed while it was exported.`);
  if (last) yield last;
}

/** Gives how much mail the broker held for it. */
async function addSeat({ supervisor, scratch, entries, wireOf, warn }: Leaving, record: SeatRecord): Promise<number> {
  const { home, store } = supervisor;
  const { id, settings } = record;
  const { name, mesh, cwd, team } = settings.spec;
  const [paths, newBodies, { inbox }] = [seatPaths(home, id), join(scratch, id), new Spool(store, id)];
  let unread = 0;
  try {
    const wire = await wireOf(mesh);
    // Counted first, so that what comes meanwhile is at worst both carried and reported.
    if (wire) unread = await countUnread(wire, settings.identity);
    if (wire) await addWaitingMail(home, wire, settings, inbox, new Bodies(newBodies, inbox));
  } catch (error) {
    // The seat stays on a shared mesh, so it loses nothing there.
    if (mesh.kind === "local") throw error;
    warn(
      `The mail that waits for ${name} on ${describeMesh(mesh)} is not in the archive, and stays there for it. ${describe(error)}`,
    );
  }
  const spec = { ...withAttached(settings.spec, inRealFolder), cwd: realPlace(cwd), team: team && realPlace(team) };
  const carried = encodeRecord(SEAT_FORMAT, { ...record, settings: { ...settings, spec, envId: undefined } });
  entries.set(`seats/${id}/seat.json`, Buffer.from(carried)).set(`seats/${id}/spool.jsonl`, encodeMail(inbox));
  for (const file of listFolder(paths.folder))
    if (SESSION_FILE.test(file)) entries.set(`seats/${id}/${file}`, join(paths.folder, file));
  for (const folder of [paths.bodies, newBodies])
    for (const file of listFolder(folder)) entries.set(`seats/${id}/bodies/${file}`, join(folder, file));
  return unread;
}

/** Puts what the broker holds into a copy of the inbox as the seat itself would, which also drops what it has already. */
async function addWaitingMail(
  home: Home,
  wire: Wire,
  { spec, identity }: Settings,
  inbox: Inbox,
  bodies: Bodies,
): Promise<void> {
  const [profile, isOperator, isLocal] = [profileOf(spec), operatorTest(home), spec.mesh.kind === "local"];
  const recipient = { principal: principalOf(identity), profile, inbox, inFlight: new Set<string>() };
  const takeIn = (message: Message): void => {
    const fromOperator = isOperator(message.from.id) || undefined;
    for (const change of admit({ message, historical: false, fromOperator, now: Date.now() }, recipient)) {
      const isLong = change.type === "hold" && change.mail.text.length > MAX_BODY_CHARS;
      inbox.apply(isLong ? { ...change, mail: bodies.moveOut(change.mail) } : change);
    }
  };
  // A message with no id cannot be told from its own copy.
  for await (const { message, wasDelivered } of unacknowledged(wire, identity))
    if (message.id !== "" || (isLocal && !wasDelivered)) takeIn(message);
  if (!isLocal) return;
  const { joined, left } = inbox.preferences;
  const [registry, end] = await Promise.all([readRegistry(wire), chatEnd(wire)]);
  for (const channel of new Set([...profile.subscribe, ...joined])) {
    const cursor = inbox.cursors.get(channel);
    if (!cursor || left.includes(channel) || !covers(profile.allowSubscribe, channel)) continue;
    const after = cursor.created === end.created ? cursor.seq : 0;
    for await (const stored of readChat(wire, identity, channel, after, end.seq)) {
      const post = decodeMessage(stored);
      if (typeof post === "string" || post.route.kind !== "channel") continue;
      if (mayReplay(settingsOf(registry, post.route.channel), Date.now() - stored.time.getTime())) takeIn(post);
    }
  }
}

async function* unacknowledged(
  { jsm, space }: Wire,
  identity: Settings["identity"],
): AsyncGenerator<{ message: Message; wasDelivered: boolean }> {
  const stream = streamName(space, "DM");
  const consumer = await unlessMissing(jsm.consumers.info(stream, consumerName("dm", identity)));
  const delivered = consumer?.delivered.stream_seq ?? 0;
  const floor = consumer?.num_ack_pending ? consumer.ack_floor.stream_seq : delivered;
  for (let seq = Math.max(floor + 1, consumer?.config.opt_start_seq ?? 0); ;) {
    const query = { seq, next_by_subj: `${space.prefix}.inst.${principalOf(identity)}.>` };
    const stored = await unlessMissing(jsm.streams.getMessage(stream, query)).catch((error: unknown) =>
      error instanceof JetStreamApiError && error.code === JetStreamApiCodes.NoMessageFound
        ? undefined
        : Promise.reject(error),
    );
    if (!stored) return;
    const message = decodeMessage({ subject: stored.subject, data: stored.data, headers: stored.header });
    if (typeof message !== "string") yield { message, wasDelivered: stored.seq <= delivered };
    seq = stored.seq + 1;
  }
}

/** Gives the role requests and the tasks whose work in git each seat takes along, by its id. */
async function addTasks({
  supervisor,
  records,
  staying,
  entries,
  wireOf,
  warn,
}: Leaving): Promise<{ requests: Map<string, string[]>; work: Map<string, TaskRecord[]> }> {
  const [tasks, local] = [supervisor.tasks, localMeshesOf(records)];
  // A mesh's own name stands for any role. The last seats to leave one take the requests that nobody is there for.
  const keysOf = ({ settings: { spec } }: SeatRecord): string[] =>
    spec.mesh.kind === "local"
      ? [`${describeMesh(spec.mesh)} @${profileOf(spec).role ?? ""}`, describeMesh(spec.mesh)]
      : [];
  const takers = new Map(records.flatMap((record) => keysOf(record).map((key) => [key, record.id])));
  for (const key of staying.flatMap(keysOf)) takers.delete(key);
  const takerOf = (mesh: string, role: string): string | undefined => takers.get(`${mesh} ${role}`) ?? takers.get(mesh);
  const movers: Movers = {
    seatIds: new Set(records.map(({ id }) => id)),
    principals: new Set(records.map(({ settings }) => principalOf(settings.identity))),
    takesRole: (mesh, role) => takerOf(mesh, role) !== undefined,
  };
  // A request from a peer outside this home is in the broker alone, until a seat begins it.
  for (const [mesh, choice] of local) {
    const wire = await wireOf(choice);
    for await (const { id, from, route, text, contextId, task } of wire ? readBacklog(wire) : []) {
      const role = route.kind === "anycast" ? `@${route.role}` : "";
      const [to, origin] = [{ id: role, name: role }, task ? "elsewhere" : "foreign"] as const;
      if (role && movers.takesRole(mesh, role))
        tasks.add({ id, mesh, from: { id: from.id, name: from.name }, origin, to, text, contextId });
    }
  }
  const [carried, requests]: [CarriedTask[], Map<string, string[]>] = [[], new Map(records.map(({ id }) => [id, []]))];
  const work = new Map<string, TaskRecord[]>(records.map(({ id }) => [id, []]));
  const byPrincipal = new Map(records.map(({ id, settings }) => [principalOf(settings.identity), id]));
  // Ended tasks go too, or a seat that moves back would find open what it has finished.
  for (const task of tasks.ofSeatsOrNone(movers.seatIds)) {
    const [holderMoves, senderMoves] = [isDoneBy(task, movers), movers.seatIds.has(task.from.seatId ?? "")];
    if (!holderMoves && !senderMoves) continue;
    carried.push({
      task: asCarried(task, movers, local.has(task.mesh)),
      steps: tasks.story(task).steps,
      messages: tasks.messagesOf(task),
    });
    if (holderMoves)
      work.get(task.holder?.seatId ?? byPrincipal.get(task.to.id) ?? takerOf(task.mesh, task.to.id) ?? "")?.push(task);
    if (holderMoves && stateOf(task).state === "queued" && task.stage.name !== "blocked" && isForRole(task))
      requests.get(takerOf(task.mesh, task.to.id) ?? "")?.push(task.id);
    if (isOpen(task) && task.from.seatId && holderMoves !== senderMoves && local.has(task.mesh))
      warn(
        `Task ${shortId(task.id)} is from ${task.from.name} to ${task.to.name}, and only one of the two moves. Its answer cannot cross between two local meshes.`,
      );
  }
  entries.set(TASKS, encodeTasks(carried));
  return { requests, work };
}

function isDoneBy(task: TaskRecord, { seatIds, principals, takesRole }: Movers): boolean {
  if (task.holder) return seatIds.has(task.holder.seatId);
  return isForRole(task) ? takesRole(task.mesh, task.to.id) : principals.has(task.to.id);
}

/** The task as it is seen from another home, where the seats that stay are outsiders. */
function asCarried(task: TaskRecord, movers: Movers, isLocal: boolean): TaskRecord {
  const { holder, from } = task;
  const stays = (seatId?: string): boolean => seatId !== undefined && !movers.seatIds.has(seatId);
  // The broker does not move, so a request that waits is offered from the store.
  const waits = isLocal && stateOf(task).state === "queued" && isForRole(task) && isDoneBy(task, movers);
  return {
    ...task,
    ...(stays(from.seatId) ? { from: { id: from.id, name: from.name }, origin: "elsewhere" } : {}),
    ...(holder && stays(holder.seatId)
      ? { holder: undefined, outsider: { id: holder.id, name: holder.name }, unread: [], stage: seenFromOutside(task) }
      : {}),
    ...(task.stage.name === "reserved" ? { stage: { name: "queued" }, holder: undefined, outsider: undefined } : {}),
    isDelivered: task.isDelivered || waits,
  };
}

/** Another home learns no more of a holder's stage than its messages say. */
function seenFromOutside(task: TaskRecord): Stage {
  const question = openQuestion(task);
  if ("outcome" in task.stage) return { name: "ended", outcome: task.stage.outcome };
  return question ? { name: "asking", question } : { name: "working" };
}

/** Adds the worktrees and the files that the settings name, and gives what the manifest says of the seats' project. */
async function addProject(
  { supervisor, records, staying, scratch, entries, warn }: Leaving,
  work: ReadonlyMap<string, TaskRecord[]>,
): Promise<Omit<Manifest, "id" | "host" | "at" | "userHome" | "files">> {
  const { home, store, spending, tasks } = supervisor;
  const owed = records.flatMap(({ id }) => tasks.owedBy(id));
  const worktrees = await bundleWorktrees(home, records, work, scratch, entries);
  for (const { id, settings } of records) {
    const { leftOut = [] } = worktrees.get(id) ?? {};
    if (leftOut.length > 0) warn(`The worktree of ${settings.spec.name} moves without ${leftOut.join(" and ")}.`);
  }
  const specs = records.map(({ settings }) => settings.spec);
  const files = [...new Set(specs.flatMap(attachedTo))].filter((path) => existsSync(path));
  for (const [index, path] of files.entries()) entries.set(`attached/${index}`, path);
  const teams = [...new Set(specs.flatMap(({ team }) => team ?? []))];
  const periods = teams.flatMap((team) => {
    let period = spending.periodOf(team);
    const idsIn = (seats: readonly SeatRecord[]): string[] =>
      seats.flatMap(({ id, settings }) => (settings.spec.team === team ? id : []));
    if (period && hasBudget(period.limits) && idsIn(staying).length > 0) {
      period = withShares(period, idsIn([...records, ...staying]));
      spending.setPeriod(period);
    }
    return period
      ? { ...period, team: realPlace(team), counted: spending.seatTotals(period, idsIn([...records, ...staying])) }
      : [];
  });
  // One host may reach a folder through a symbolic link, and the other has only the folder.
  const folders = [
    ...specs.map((spec) => realPlace(projectFolder(spec))),
    ...teams.map((team) => dirname(realPlace(team))),
  ];
  const project = commonFolder(folders);
  return {
    project,
    checkout: findCheckout(project),
    operator: principalOf(operatorIdentity(store)),
    seats: records.map(({ id }) => ({ id, worktree: worktrees.get(id) })),
    attached: Object.fromEntries(files.map((path, index) => [inRealFolder(path), `attached/${index}`])),
    periods,
    owed,
  };
}

function commonFolder([first = sep, ...rest]: readonly string[]): string {
  return rest.every((each) => isInside(each, first)) ? first : commonFolder([dirname(first), ...rest]);
}

/** The file keeps its own name, which is a persona's name too. */
function inRealFolder(path: string): string {
  return join(realPlace(dirname(path)), basename(path));
}
