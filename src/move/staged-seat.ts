import {
  copyFileSync,
  createReadStream,
  createWriteStream,
  existsSync,
  mkdirSync,
  readFileSync,
  renameSync,
  rmSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import * as v from "valibot";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import type { SeatRecord, Wish } from "../api/seat-record.ts";
import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import { describe, type Warn } from "../base/errors.ts";
import { ifPresent, isFolder, listFolder, PRIVATE_FILE, PRIVATE_FOLDER, syncFile } from "../base/files.ts";
import { decodeRecord, writeRecord } from "../base/records.ts";
import { chooseWorktree, placed, projectFolder } from "../config/checkout.ts";
import type { Home } from "../config/home.ts";
import { realPlace } from "../config/sandbox-choice.ts";
import { captureEnv, resolveExtraEnv } from "../config/seat-env.ts";
import { declaredEnv } from "../config/team.ts";
import { Inbox } from "../mailbox/inbox.ts";
import { Spool } from "../mailbox/spool.ts";
import { summaryOf } from "../mailbox/set-aside.ts";
import { storeEnv } from "../seat/env-store.ts";
import { idPrefix, SEAT_FORMAT, seatPaths } from "../seat/store.ts";
import { taskIdOf } from "../tasks/task-mail.ts";
import { badArchive, fromArchive, type Manifest, Word } from "./manifest.ts";
import { relocate, type Relocation, withAttached } from "./places.ts";
import { stagedPaths } from "./plan.ts";
import { movedInbox, type NewPlace, writeSpool } from "./spool-file.ts";

export interface Importer {
  home: Home;
  env: NodeJS.ProcessEnv;
  warn: Warn;
}

export interface Arriving extends Importer {
  folder: string;
  manifest: Manifest;
  relocation: Relocation;
  operator: NewPlace["operator"];
}

const CARRIED = /^(?:seat\.json|spool\.jsonl|bodies|session-[\w-]+\.jsonl(?:\.stopped)?)$/;
const Header = v.pipe(v.string(), v.parseJson(), v.looseObject({ type: v.literal("session") }));
const MAX_HEADER_BYTES = 16 * 1024;

export async function stageSeat(
  arriving: Arriving,
  id: string,
): Promise<{ record: SeatRecord; oldCwd: string; mailFromOperator: string[] }> {
  const { home, folder, relocation, operator } = arriving;
  const paths = stagedPaths(home, folder, id);
  const old = fromArchive(`record of ${id}`, () => {
    const record = decodeRecord(paths.record, SEAT_FORMAT, JSON.parse(readFileSync(paths.record, "utf8")));
    v.parse(Word, record.settings.sessionId);
    return record;
  });
  const { name, mesh, team } = old.settings.spec;
  if (!old.exported || !id.startsWith(idPrefix(name))) throw badArchive(`The archive's ${id} is no exported seat.`);
  for (const other of listFolder(paths.folder).filter((each) => !CARRIED.test(each)))
    rmSync(join(paths.folder, other), { recursive: true });
  const spec = await specHere(arriving, old.settings.spec, id);
  await moveSession(paths.session(old.settings.sessionId), spec.cwd);

  const place = { isLocal: mesh.kind === "local", bodies: seatPaths(home, id).bodies, operator };
  const changes = movedInbox(fromArchive(`mail of ${id}`, () => new Spool(paths.spool)).inbox.snapshot(), place);
  writeSpool(paths.spool, changes);
  const inbox = new Inbox();
  for (const change of changes) inbox.apply(change);
  const waiting = inbox.where(({ lane }) => lane !== "quiet");

  const generation = old.wish.generation + 1;
  const { was } = old.exported;
  const fix = was.fix && {
    ...was.fix,
    args: was.fix.args?.map((arg) => (arg === team ? relocate(team, relocation) : arg)),
  };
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
  writeRecord(paths.record, SEAT_FORMAT, record);
  const mailFromOperator = inbox.where(({ from }) => from.id === operator.to).map(taskIdOf);
  return { record, oldCwd: old.settings.spec.cwd, mailFromOperator };
}

async function specHere(arriving: Arriving, old: SeatSpec, id: string): Promise<SeatSpec> {
  const { home, folder, manifest, relocation, env, warn } = arriving;
  const here = (path: string): string => relocate(path, relocation);
  const cwd = here(projectFolder(old));
  if (!isFolder(cwd))
    throw new Failure(
      "folder_missing",
      `Nothing was imported. ${old.name} worked in ${projectFolder(old)}, and there is no folder ${cwd} here. Create it, or give --cwd the folder that stands for ${manifest.project}.`,
    );
  const copies: string[] = [];
  // This host's own file is used if it says the same, so that it can be edited or renewed in place.
  const attach = (path: string): string => {
    const name = manifest.attached[path];
    const content = name && fromArchive(name, () => readFileSync(join(folder, name)));
    if (!name || !content || ifPresent(() => readFileSync(here(path)))?.equals(content)) return here(path);
    const copy = join(name, basename(path));
    const staged = join(stagedPaths(home, folder, id).folder, copy);
    mkdirSync(dirname(staged), PRIVATE_FOLDER);
    copyFileSync(join(folder, name), staged);
    copies.push(staged);
    if (existsSync(here(path)))
      warn(`${here(path)} differs from the file that ${old.name} had, so it uses a copy of its own.`);
    return join(seatPaths(home, id).folder, copy);
  };
  const { sandbox, worktree, team } = old;
  const spec = placed({
    ...withAttached(old, attach),
    cwd,
    team: team && realPlace(here(team)),
    worktree:
      worktree && chooseWorktree({ worktree: true, setup: worktree.setup }, cwd, { ...env, COTAL_PI_HOME: home.root }),
    sandbox: sandbox && {
      ...sandbox,
      writable: sandbox.writable.map((path) => realPlace(here(path))),
      personas: sandbox.personas?.map(here),
      creds: sandbox.creds?.map(here),
    },
  });
  for (const copy of copies) await syncFile(copy);
  return spec;
}

/** The variables that it was given by name come from its team file, or else from the importing shell. */
function envHere({ env, warn }: Arriving, spec: SeatSpec): SeatEnv {
  const { name, team, envNames } = spec;
  let declared: string[] = [];
  try {
    if (team && envNames.length > 0 && existsSync(team)) declared = declaredEnv(team, name);
  } catch (error) {
    warn(`The variables of ${name} cannot be taken from its team file: ${describe(error)}`);
  }
  const given = [...envNames, ...declared].filter((entry) => entry.includes("=") || env[entry] !== undefined);
  const named = resolveExtraEnv(given, env);
  const missing = envNames.filter((variable) => named[variable] === undefined);
  const fix = commandLine(
    "restart",
    [name],
    missing.flatMap((variable) => ["--env", variable]),
  );
  if (missing.length > 0) warn(`${name} runs without ${missing.join(", ")}. Set that in this shell, and run: ${fix}`);
  return captureEnv(env, named, projectFolder(spec));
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
