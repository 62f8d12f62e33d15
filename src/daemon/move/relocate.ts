// Turns an unpacked archive into seats, mail and tasks of this host. It changes nothing outside the archive's folder.
import { createReadStream, createWriteStream, existsSync, readFileSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { basename, join, relative } from "node:path";
import { pipeline } from "node:stream/promises";
import * as v from "valibot";
import { commandLine } from "../../api/command-line.ts";
import { Failure } from "../../api/errors.ts";
import { principalOf } from "../../api/identity.ts";
import type { SeatRecord, Wish } from "../../api/seat-record.ts";
import type { SeatEnv, SeatSpec } from "../../api/seat-spec.ts";
import { openQuestion, type Owed, type Stage, type TaskRecord } from "../../api/task-record.ts";
import { isOpen } from "../../api/task.ts";
import type { Warn } from "../../base/errors.ts";
import { ifPresent, isFolder, listFolder, PRIVATE_FILE, realPlace, replaceFile } from "../../base/files.ts";
import { parseJsonLines, parseRecord } from "../../base/records.ts";
import { chooseWorktree, findCheckout, placed, projectFolder, repositoryOf } from "../../config/checkout.ts";
import type { Home } from "../../config/home.ts";
import { captureSeatEnv } from "../../config/seat-env.ts";
import { namedVariables } from "../../config/team.ts";
import { type Change, Inbox } from "../../mail/inbox.ts";
import type { Mail } from "../../mail/mail.ts";
import { summaryOf } from "../../mail/set-aside.ts";
import { inboxOf } from "../../mail/spool.ts";
import { storeEnv } from "../../seat/env-store.ts";
import { idPrefix, SEAT_FORMAT, seatPaths, type SeatPaths } from "../../seat/store.ts";
import { isForRole } from "../../tasks/machine/machine.ts";
import { taskIdOf } from "../../tasks/task-mail.ts";
import {
  badArchive,
  type CarriedTask,
  decodeTasks,
  fromArchive,
  isInside,
  localMeshesOf,
  type Manifest,
  TASKS,
  withAttached,
  Word,
} from "./archive.ts";

export interface Importer {
  home: Home;
  /** Where the archive has been unpacked. */
  folder: string;
  manifest: Manifest;
  /** The caller's environment, and where they say that the project is. */
  env: SeatEnv;
  cwd?: string;
  /** The principal of this home's operator. */
  operator: string;
  warn: Warn;
}

/** All that an import stores. */
export interface Arrival {
  seats: { record: SeatRecord; inbox: Inbox }[];
  tasks: CarriedTask[];
  /** The ids of the open tasks whose answers can no longer reach the seats that sent them. */
  cutOff: string[];
  owed: Owed[];
  periods: Manifest["periods"];
}

interface Arriving extends Importer {
  /** Where a path of the old host is here. */
  here: (path: string) => string;
  /** Gives this home's operator for the old one, and any other principal as it is. */
  swap: (principal: string) => string;
}

/** A folder as it was, and where it is now. */
type Move = readonly [from: string, to: string];

const CARRIED = /^(?:bodies|session-[\w-]+\.jsonl(?:\.stopped)?)$/;
const Header = v.pipe(v.string(), v.parseJson(), v.looseObject({ type: v.literal("session") }));
const MAX_HEADER_BYTES = 16 * 1024;
const NOTE_PREFIX = "moved-";

export async function relocateArchive(importer: Importer): Promise<Arrival> {
  const { folder, manifest, env, cwd, operator, warn } = importer;
  const homes = [manifest.userHome, realPlace(env.HOME || homedir())] as const;
  const moves = [projectPlace(manifest, homes, cwd), homes];
  const here = (path: string): string => relocate(path, moves);
  const swap = (id: string): string => (id === manifest.operator ? operator : id);
  const seats = [];
  for (const { id } of manifest.seats) seats.push(await seatHere({ ...importer, here, swap }, id));
  const records = seats.map(({ record }) => record);
  for (const team of new Set(records.flatMap(({ settings }) => settings.spec.team ?? [])))
    if (!existsSync(team)) warn(`The team file is not at ${team}. Copy it there before you run ${commandLine("up")}.`);

  const local = localMeshesOf(records);
  const fromHere = new Set(seats.flatMap(({ inbox }) => inbox.where(({ from }) => from.id === operator).map(taskIdOf)));
  // A request that a shared broker still has to deliver keeps the sender that is written on it.
  const isOursNow = (task: TaskRecord): boolean =>
    local.has(task.mesh) ||
    task.isDelivered ||
    !isOpen(task) ||
    task.from.id !== manifest.operator ||
    fromHere.has(task.id);
  const repositories = new Map<string | undefined, string | undefined>(
    records.map(({ id, settings: { spec } }) => [id, spec.worktree && repositoryOf(spec.worktree.checkout)]),
  );
  const tasks = fromArchive(TASKS, () => decodeTasks(readFileSync(join(folder, TASKS), "utf8"))).map(
    ({ task, ...rest }) => ({
      task: {
        ...(isOursNow(task) ? withOperator(task, swap) : task),
        project: task.project && realPlace(here(task.project)),
        repository: task.repository && (repositories.get(task.holder?.seatId) ?? here(task.repository)),
      },
      ...rest,
    }),
  );
  const principals = new Set(records.map(({ settings }) => principalOf(settings.identity)));
  const isCutOff = (task: TaskRecord): boolean =>
    isOpen(task) &&
    local.has(task.mesh) &&
    !task.holder &&
    (task.outsider !== undefined || (isForRole(task) ? !task.isDelivered : !principals.has(task.to.id)));
  const cutOff = tasks.flatMap(({ task }) => (isCutOff(task) ? task.id : []));
  const owed = manifest.owed
    .filter(({ id, kind }) => !id.startsWith(NOTE_PREFIX) && !(kind === "message" && cutOff.includes(id)))
    .map((each) => ({ ...each, to: each.to && swap(each.to) }));
  const periods = manifest.periods.map((period) => ({ ...period, team: here(period.team) }));
  // Each session that will go on needs the note of its own.
  const inSessions = tasks.map(({ task }) => task).filter((task) => isOpen(task) && task.sessionKey !== undefined);
  const notes = seats.flatMap(({ note }) => [
    note,
    ...inSessions
      .filter(({ holder }) => holder?.seatId === note.seatId)
      .map(({ id }) => ({ ...note, id: `${note.id}-${id}`, taskId: id })),
  ]);
  return { seats, tasks, cutOff, owed: [...owed, ...notes], periods };
}

/** A seat's files until they take their place in the home. */
export function unpackedPaths(home: Home, folder: string, id: string): SeatPaths {
  return seatPaths({ ...home, seats: join(folder, "seats") }, id);
}

async function seatHere(arriving: Arriving, id: string): Promise<{ record: SeatRecord; inbox: Inbox; note: Owed }> {
  const { home, folder, here } = arriving;
  const paths = unpackedPaths(home, folder, id);
  const textOf = (name: string): string => readFileSync(join(paths.folder, name), "utf8");
  const old = fromArchive(`record of ${id}`, () => {
    const record = parseRecord(id, SEAT_FORMAT, textOf("seat.json"));
    v.parse(Word, record.settings.sessionId);
    return record;
  });
  const { name, mesh, team, cwd } = old.settings.spec;
  if (!old.exported || !id.startsWith(idPrefix(name))) throw badArchive(`The archive's ${id} is no exported seat.`);
  const mail = fromArchive(`mail of ${id}`, () => inboxOf(id, parseJsonLines(textOf("spool.jsonl")).entries));
  const inbox = inboxHere(arriving, id, mail, mesh.kind === "local");
  for (const other of listFolder(paths.folder).filter((each) => !CARRIED.test(each)))
    rmSync(join(paths.folder, other), { recursive: true });
  const spec = specHere(arriving, old.settings.spec, id);
  for (const file of listFolder(paths.folder).filter((each) => each.endsWith(".jsonl")))
    await moveSession(join(paths.folder, file), spec.cwd);

  const waiting = inbox.where(({ lane }) => lane !== "quiet");
  const generation = old.wish.generation + 1;
  const { was } = old.exported;
  const fix = was.fix && { ...was.fix, args: was.fix.args?.map((arg) => (arg === team ? here(team) : arg)) };
  const wish: Wish =
    was.goal === "run" || was.by === "visit"
      ? { generation, goal: "run", when: "now", by: "person" }
      : { ...was, generation, fix, settings: undefined };
  const record: SeatRecord = {
    ...old,
    id,
    wish,
    met: wish.goal === "run" ? generation - 1 : generation,
    settings: { ...old.settings, spec, envId: storeEnv(paths.env, envHere(arriving, spec)) },
    provisional: false,
    foreground: false,
    queue: {
      queued: waiting.length,
      oldestQueuedAt: waiting[0]?.receivedAt,
      setAside: [...inbox.setAside.values()].map(summaryOf),
    },
    exported: undefined,
    moves: (old.moves ?? 0) + 1,
  };
  return { record, inbox, note: noteOfMove(record, cwd, arriving) };
}

function specHere(arriving: Arriving, old: SeatSpec, id: string): SeatSpec {
  const { home, folder, manifest, here, env, warn } = arriving;
  const cwd = here(projectFolder(old));
  if (!isFolder(cwd))
    throw new Failure(
      "folder_missing",
      `Nothing was imported. ${old.name} worked in ${projectFolder(old)}, and there is no folder ${cwd} here. Create it, or give --cwd the folder that stands for ${manifest.project}.`,
    );
  // This host's own file is used if it says the same, so that it can be edited or renewed in place.
  const attach = (path: string): string => {
    const name = manifest.attached[path];
    const content = name && fromArchive(name, () => readFileSync(join(folder, name)));
    if (!name || !content || ifPresent(() => readFileSync(here(path)))?.equals(content)) return here(path);
    const copy = join(name, basename(path));
    replaceFile(join(unpackedPaths(home, folder, id).folder, copy), content);
    if (existsSync(here(path)))
      warn(`${here(path)} differs from the file that ${old.name} had, so it uses a copy of its own.`);
    return join(seatPaths(home, id).folder, copy);
  };
  const { sandbox, worktree, team } = old;
  const place = worktree && chooseWorktree({ worktree: true }, cwd, { ...env, COTAL_PI_HOME: home.root });
  return placed({
    ...withAttached(old, attach),
    cwd,
    team: team && realPlace(here(team)),
    worktree: worktree &&
      place && { ...worktree, checkout: place.checkout, subfolder: place.subfolder, parent: place.parent },
    sandbox: sandbox && {
      ...sandbox,
      writable: sandbox.writable.map((path) => realPlace(here(path))),
      personas: sandbox.personas?.map(here),
      creds: sandbox.creds?.map(here),
    },
  });
}

/** The variables that it was given by name come from its team file, or else from the importing shell. */
function envHere({ env, warn }: Arriving, spec: SeatSpec): SeatEnv {
  const { name, team, envNames } = spec;
  const named = namedVariables(spec, team && existsSync(team) ? team : undefined, env, warn);
  const missing = envNames.filter((variable) => named[variable] === undefined);
  const fix = commandLine(
    "restart",
    [name],
    missing.flatMap((variable) => ["--env", variable]),
  );
  if (missing.length > 0) warn(`${name} runs without ${missing.join(", ")}. Set that in this shell, and run: ${fix}`);
  return captureSeatEnv(env, named, projectFolder(spec), spec);
}

/** Pi works in the folder that its session's header names. A session with no header is left for the start to report. */
async function moveSession(path: string, cwd: string): Promise<void> {
  if (!existsSync(path)) return;
  const start = Buffer.concat(await createReadStream(path, { end: MAX_HEADER_BYTES }).toArray());
  const end = start.includes("\n") ? start.indexOf("\n") : start.length;
  const header = v.safeParse(Header, new TextDecoder().decode(start.subarray(0, end)));
  if (!header.success || header.output.cwd === cwd) return;
  const moved = createWriteStream(`${path}.new`, { ...PRIVATE_FILE, flush: true });
  moved.write(JSON.stringify({ ...header.output, cwd }));
  await pipeline(createReadStream(path, { start: end }), moved);
  renameSync(`${path}.new`, path);
}

/** A local broker does not move, so no lease or place in its streams holds here. */
function inboxHere({ home, swap }: Arriving, id: string, old: Inbox, isLocal: boolean): Inbox {
  const body = (file?: string): string | undefined => file && join(seatPaths(home, id).bodies, basename(file));
  const moved = (mail: Mail): Mail => ({
    ...mail,
    // Any seat may be given another copy of such a request, and knows it by its sender.
    from: !isLocal && mail.lease?.source === "role" ? mail.from : { ...mail.from, id: swap(mail.from.id) },
    lease: isLocal ? undefined : mail.lease,
    file: body(mail.file),
  });
  const changeHere = (change: Change): Change => {
    if (change.type === "hold") return { ...change, mail: moved(change.mail) };
    if (change.type === "setAside")
      return { ...change, entry: { ...change.entry, mail: moved(change.entry.mail), file: body(change.entry.file) } };
    if (change.type === "contact") return { ...change, contact: { ...change.contact, id: swap(change.contact.id) } };
    return change.type === "finish" && isLocal ? { ...change, leases: undefined } : change;
  };
  const inbox = new Inbox();
  for (const change of old.snapshot()) if (change.type !== "cursor" || !isLocal) inbox.apply(changeHere(change));
  // Its inbox is older than any stream, so it gets the mail that comes before its first start here.
  const cursor = { created: new Date(0).toISOString(), seq: 0 };
  if (isLocal) inbox.apply({ type: "cursor", channel: "@inbox", cursor });
  return inbox;
}

/** Makes the operator of the new home the sender, and the one who is asked. */
function withOperator(task: TaskRecord, swap: Arriving["swap"]): TaskRecord {
  const { stage } = task;
  const question = openQuestion(task);
  const asking = <S extends Stage>(now: S): S =>
    question ? { ...now, question: { ...question, of: swap(question.of) } } : now;
  return {
    ...task,
    from: { ...task.from, id: swap(task.from.id) },
    to: { ...task.to, id: swap(task.to.id) },
    stage: stage.name === "stranded" ? { ...stage, before: asking(stage.before) } : asking(stage),
  };
}

/** It waits until the model next works, so a move starts no turn. */
function noteOfMove({ id, settings: { spec } }: SeatRecord, oldCwd: string, { manifest, home }: Arriving): Owed {
  const worktree = manifest.seats.find((seat) => seat.id === id)?.worktree;
  const text = [
    "You have been moved to another machine.",
    spec.cwd === oldCwd ? "" : `Your working directory is now ${spec.cwd}, and no longer ${oldCwd}.`,
    worktree
      ? "Your commits and uncommitted changes came with you, but not the files that git ignores."
      : "Its files are this machine's own, so check that your earlier changes are there.",
    worktree?.leftOut.length ? `Also left behind: ${worktree.leftOut.join(" and ")}.` : "",
    "Processes that you started did not move.",
    Object.keys(manifest.files).some((name) => name.startsWith(`seats/${id}/bodies/`))
      ? `The files of long messages are now in ${join(home.seats, id, "bodies")}.`
      : "",
  ];
  return { id: `${NOTE_PREFIX}${id}`, kind: "aside", seatId: id, taskId: "", text: text.filter(Boolean).join(" ") };
}

/** A person may name the project's own folder, or the top of the checkout that it is in. */
function projectPlace({ project, checkout }: Manifest, homes: Move, cwd?: string): Move {
  const given = cwd ?? [project, relocate(project, [homes])].find(isFolder);
  if (given === undefined || !isFolder(given))
    throw new Failure(
      "folder_missing",
      `Nothing was imported. There is no folder ${given ?? project} here. Put the project on this host, and say where it is with --cwd.`,
    );
  const [folder, top] = [realPlace(given), findCheckout(given)];
  const inner = checkout && top && isInside(project, checkout) ? join(top, relative(checkout, project)) : undefined;
  if (checkout && top && inner && (folder === inner || (folder === top && isFolder(inner)))) return [checkout, top];
  return [project, folder];
}

/** The first folder that holds the path decides. */
function relocate(path: string, moves: readonly Move[]): string {
  const [from, to] = moves.find(([folder]) => isInside(path, folder)) ?? [path, path];
  return join(to, relative(from, path));
}
