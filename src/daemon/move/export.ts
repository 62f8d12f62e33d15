// Stops seats, and gathers what they take with them. It only copies, so a failed move loses nothing.
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { hostname } from "node:os";
import { basename, dirname, join, sep } from "node:path";
import type { DaemonApi } from "../../api/calls.ts";
import { Failure } from "../../api/errors.ts";
import { principalOf } from "../../api/identity.ts";
import { describeMesh } from "../../api/mesh-address.ts";
import { isRetired, type SeatRecord } from "../../api/seat-record.ts";
import type { SeatStatus } from "../../api/status.ts";
import type { TaskRecord } from "../../api/task-record.ts";
import { hasBudget, withShares } from "../../api/team-limits.ts";
import { describe } from "../../base/errors.ts";
import { listFolder, realPlace } from "../../base/files.ts";
import { encodeRecord } from "../../base/records.ts";
import { findCheckout, projectFolder } from "../../config/checkout.ts";
import type { Home } from "../../config/home.ts";
import { Bodies } from "../../mail/bodies.ts";
import { Spool } from "../../mail/spool.ts";
import { countUnread } from "../../mesh/topology.ts";
import { readHome, SEAT_FORMAT, seatPaths } from "../../seat/store.ts";
import { hasVisitor, sessionInUse } from "../../seat/visit.ts";
import { operatorIdentity } from "../../store/operator.ts";
import type { Operator } from "../operator/operator.ts";
import type { Supervisor } from "../supervisor.ts";
import {
  attachedTo,
  encodeMail,
  type Entries,
  isInside,
  type Leaving,
  localMeshesOf,
  type Manifest,
  packArchive,
  withAttached,
} from "./archive.ts";
import { addWaitingMail } from "./export-mail.ts";
import { addTasks } from "./export-tasks.ts";
import { bundleWorktrees } from "./worktrees.ts";

type Request = Parameters<DaemonApi["export"]>[0];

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
