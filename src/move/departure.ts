// Gathers what seats that are at rest take with them.
import { randomUUID } from "node:crypto";
import { appendFileSync, copyFileSync, existsSync, mkdirSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { basename, dirname, join } from "node:path";
import { Readable } from "node:stream";
import { principalOf } from "../api/identity.ts";
import { describeMesh, type MeshChoice } from "../api/mesh-address.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import { type Owed, shortId, stateOf } from "../api/task.ts";
import { describe, type Warn } from "../base/errors.ts";
import { ifPresent, listFolder, PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";
import { writeRecord } from "../base/records.ts";
import { findCheckout, projectFolder } from "../config/checkout.ts";
import type { Home } from "../config/home.ts";
import { composeProfile } from "../config/profile.ts";
import { realPlace } from "../config/sandbox-choice.ts";
import { Spool } from "../mailbox/spool.ts";
import { readBacklog } from "../mesh/backlog.ts";
import type { Wire } from "../mesh/dial.ts";
import type { Message } from "../mesh/envelope.ts";
import { countUnread } from "../mesh/topology.ts";
import { readHome, SEAT_FORMAT, seatPaths } from "../seat/store.ts";
import { operatorIdentity, operatorTest } from "../store/operator.ts";
import { isForRole } from "../tasks/machine.ts";
import { readTasks } from "../tasks/queries.ts";
import type { Entries } from "./archive.ts";
import { bundleWorktrees } from "./bundles.ts";
import { asCarried, goesWith, isDoneBy, isSplit, type Movers } from "./carried-tasks.ts";
import { lineOf, type Manifest, TASKS } from "./manifest.ts";
import { attachedTo, commonFolder, withAttached } from "./places.ts";
import { stagedPaths } from "./plan.ts";
import { writeSpool } from "./spool-file.ts";
import { takeInWaitingMail } from "./waiting-mail.ts";

export interface Leaving {
  home: Home;
  userHome: string;
  records: readonly SeatRecord[];
  scratch: string;
  /** Gives nothing for an authenticated mesh, which lets nobody read another's mail. */
  wireOf: (mesh: MeshChoice) => Promise<Wire | undefined>;
  warn: Warn;
}

export interface Departure {
  manifest: Omit<Manifest, "files">;
  entries: Entries;
  /** By the id of each seat: how much mail the broker held for it, and the role requests that go with it. */
  seals: Map<string, { unread: number; requests: string[] }>;
}

export async function gather(leaving: Leaving): Promise<Departure> {
  const { home, records, scratch, userHome, warn } = leaving;
  const [entries, seals, at]: [Entries, Departure["seals"], number] = [new Map(), new Map(), Date.now()];
  for (const record of records) seals.set(record.id, { unread: await addSeat(leaving, record, entries), requests: [] });
  const owed = await addTasks(leaving, seals);
  entries.set(TASKS, join(scratch, TASKS));

  const worktrees = await bundleWorktrees(home, records, scratch);
  for (const { id, settings } of records) {
    const { bundle, leftOut = [] } = worktrees.get(id) ?? {};
    if (bundle) entries.set(bundle, join(scratch, bundle));
    if (leftOut.length > 0) warn(`The worktree of ${settings.spec.name} moves without ${leftOut.join(" and ")}.`);
  }
  const specs = records.map(({ settings }) => settings.spec);
  const files = [...new Set(specs.flatMap(attachedTo))].filter((path) => existsSync(path));
  for (const [index, path] of files.entries()) entries.set(`attached/${index}`, path);
  const teams = [...new Set(specs.flatMap(({ team }) => team ?? []))];
  const periods = teams.flatMap((team) => new Periods(home).of(team) ?? []);
  for (const { team } of periods.filter(({ limits }) => limits.budget))
    if (staying(leaving).some(({ settings }) => settings.spec.team === team))
      warn(`Some seats of ${team} stay here, so each host may now spend what is left of its budget.`);

  // One host may reach a folder through a symbolic link, and the other has only the folder.
  const real = specs.map((spec) => realPlace(projectFolder(spec)));
  const project = commonFolder([...real, ...teams.map((team) => dirname(realPlace(team)))]);
  const manifest = {
    id: randomUUID(),
    host: hostname(),
    at,
    project,
    checkout: findCheckout(project),
    userHome: realPlace(userHome),
    operator: principalOf(await operatorIdentity(home)),
    seats: records.map(({ id }) => ({ id, worktree: worktrees.get(id) })),
    attached: Object.fromEntries(files.map((path, index) => [inRealFolder(path), `attached/${index}`])),
    periods: periods.map((period) => ({ ...period, team: realPlace(period.team) })),
    owed,
  };
  return { manifest, entries, seals };
}

/** Gives how much mail the broker held for it. */
async function addSeat(leaving: Leaving, record: SeatRecord, entries: Entries): Promise<number> {
  const { home, scratch, wireOf, warn } = leaving;
  const { id, settings } = record;
  const [paths, copy] = [seatPaths(home, id), stagedPaths(home, scratch, id)];
  mkdirSync(copy.folder, PRIVATE_FOLDER);
  ifPresent(() => copyFileSync(paths.spool, copy.spool));
  const { inbox } = new Spool(copy.spool);
  const { name, mesh, cwd, team } = settings.spec;
  let unread = 0;
  try {
    const wire = await wireOf(mesh);
    // Counted first, so that what comes meanwhile is at worst both carried and reported.
    if (wire) unread = await countUnread(wire, settings.identity);
    if (wire) await takeInWaitingMail({ wire, settings, inbox, bodies: copy.bodies, isOperator: operatorTest(home) });
  } catch (error) {
    // The seat stays on a shared mesh, so it loses nothing there.
    if (mesh.kind === "local") throw error;
    warn(
      `The mail that waits for ${name} on ${describeMesh(mesh)} is not in the archive, and stays there for it. ${describe(error)}`,
    );
  }
  writeSpool(copy.spool, inbox.snapshot());
  const spec = { ...withAttached(settings.spec, inRealFolder), cwd: realPlace(cwd), team: team && realPlace(team) };
  writeRecord(copy.record, SEAT_FORMAT, { ...record, settings: { ...settings, spec, envId: undefined } });

  entries.set(`seats/${id}/seat.json`, copy.record).set(`seats/${id}/spool.jsonl`, copy.spool);
  for (const name of listFolder(paths.folder).filter((each) => /^session-[\w-]+\.jsonl(?:\.stopped)?$/.test(each)))
    entries.set(`seats/${id}/${name}`, join(paths.folder, name));
  for (const folder of [paths.bodies, copy.bodies])
    for (const name of listFolder(folder)) entries.set(`seats/${id}/bodies/${name}`, join(folder, name));
  return unread;
}

/** Writes the tasks' file, and gives what the seats still owe. */
async function addTasks(leaving: Leaving, seals: Departure["seals"]): Promise<Owed[]> {
  const { home, records, scratch, warn } = leaving;
  const isLocal = ({ settings }: SeatRecord): boolean => settings.spec.mesh.kind === "local";
  const meshOf = ({ settings }: SeatRecord): string => describeMesh(settings.spec.mesh);
  // A mesh's own name stands for any role. The last seats to leave one take the requests that nobody is there for.
  const keysOf = (record: SeatRecord): string[] => [`${meshOf(record)} ${roleOf(record)}`, meshOf(record)];
  const kept = new Set(staying(leaving).flatMap(keysOf));
  const takers = new Map(records.filter(isLocal).flatMap((record) => keysOf(record).map((key) => [key, record.id])));
  const takerOf = (mesh: string, role: string): string | undefined =>
    [`${mesh} ${role}`, mesh].map((key) => (kept.has(key) ? undefined : takers.get(key))).find(Boolean);
  const movers: Movers = {
    seatIds: new Set(records.map(({ id }) => id)),
    principals: new Set(records.map(({ settings }) => principalOf(settings.identity))),
    takesRole: (mesh, role) => takerOf(mesh, role) !== undefined,
  };
  const local = new Map(records.filter(isLocal).map((record) => [meshOf(record), record.settings.spec.mesh]));
  for (const mesh of local.values()) await storeBacklog(leaving, mesh, movers);

  const file = join(scratch, TASKS);
  writeFileSync(file, "", PRIVATE_FILE);
  const owed = readTasks(home, (store) => {
    for (const task of store.list().flatMap(({ id }) => store.get(id) ?? [])) {
      if (!goesWith(task, movers)) continue;
      const carried = asCarried(task, movers, local.has(task.mesh));
      appendFileSync(file, lineOf({ task: carried, steps: store.story(task).steps }));
      if (stateOf(task).state === "queued" && isForRole(task) && isDoneBy(task, movers))
        seals.get(takerOf(task.mesh, task.to.id) ?? "")?.requests.push(task.id);
      if (isSplit(task, movers) && local.has(task.mesh))
        warn(
          `Task ${shortId(task.id)} is from ${task.from.name} to ${task.to.name}, and only one of the two moves. Its answer cannot cross between two local meshes.`,
        );
    }
    return records.flatMap(({ id }) => store.owedBy(id));
  });
  return owed ?? [];
}

/** A request from a peer outside this home is in the broker alone, until a seat begins it. */
async function storeBacklog({ home, wireOf }: Leaving, choice: MeshChoice, movers: Movers): Promise<void> {
  const [wire, mesh] = [await wireOf(choice), describeMesh(choice)];
  const requests = wire ? ((await Readable.from(readBacklog(wire)).toArray()) as Message[]) : [];
  if (requests.length === 0) return;
  changeTasks(home.tasks, (store) => {
    for (const { id, from, route, text, contextId, task } of requests) {
      const role = route.kind === "anycast" ? `@${route.role}` : "";
      const [to, origin] = [{ id: role, name: role }, task ? "elsewhere" : "foreign"] as const;
      if (role && movers.takesRole(mesh, role))
        store.add({ id, mesh, from: { id: from.id, name: from.name }, origin, to, text, contextId });
    }
  });
}

function staying({ home, records }: Leaving): SeatRecord[] {
  const moving = new Set(records.map(({ id }) => id));
  return readHome(home, records).records.filter((each) => !moving.has(each.id) && !isRetired(each) && !each.exported);
}

function roleOf({ settings: { spec } }: SeatRecord): string {
  return `@${composeProfile(spec.name, [spec.overrides, spec.persona, spec.fallbacks]).role ?? ""}`;
}

/** The file keeps its own name, which is a persona's name too. */
function inRealFolder(path: string): string {
  return join(realPlace(dirname(path)), basename(path));
}
