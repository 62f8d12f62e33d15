// The archive is a gzipped tar. Both ways it is streamed, since one session may be hundreds of megabytes.
import { createReadStream, createWriteStream, mkdirSync, readFileSync, statSync } from "node:fs";
import { dirname, isAbsolute, join, relative, sep } from "node:path";
import { Readable } from "node:stream";
import { finished, pipeline } from "node:stream/promises";
import { constants, createGunzip, createGzip } from "node:zlib";
import { extract, type Header, pack } from "tar-stream";
import * as v from "valibot";
import { Failure } from "../../api/errors.ts";
import { describeMesh, type MeshAddress, type MeshChoice } from "../../api/mesh-address.ts";
import { MIGRATIONS } from "../../api/migrations.ts";
import type { SeatRecord } from "../../api/seat-record.ts";
import type { SeatSpec } from "../../api/seat-spec.ts";
import { NOTHING, Spent } from "../../api/spent.ts";
import { Owed, type TaskRecord } from "../../api/task-record.ts";
import { TaskStep } from "../../api/task.ts";
import { Period } from "../../api/team-limits.ts";
import { describe, hasCode, type Warn } from "../../base/errors.ts";
import { PRIVATE_FILE, PRIVATE_FOLDER } from "../../base/files.ts";
import { decodeRecord, type Format, parseRecord, versionOf } from "../../base/records.ts";
import { BranchRef, ObjectId, Snapshot } from "../../git/snapshot.ts";
import { Edits } from "../../git/work.ts";
import type { Inbox } from "../../mail/inbox.ts";
import type { Wire } from "../../mesh/dial.ts";
import { TASK_FORMAT } from "../../tasks/rows.ts";
import type { Supervisor } from "../supervisor.ts";

/** By their names in the archive. A string is the path of a file. */
export type Entries = Map<string, string | Buffer>;

const MANIFEST = "manifest.json";
export const LFS_FOLDER = "git/lfs";
export const TASKS = "tasks.jsonl";
const MAX_MANIFEST_BYTES = 64 * 1024 * 1024;
const CHUNK_BYTES = 256 * 1024;
const AGAIN = "Export the seats again.";
const MESH_FILES = ["creds", "ca", "extraCa", "cert", "key"];

// These schemas check all that becomes a path or an argument of git.
export const Word = v.pipe(v.string(), v.regex(/^\w[\w-]{0,99}$/));
const Folder = v.pipe(v.string(), v.check(isAbsolute));

const WorkBranch = v.pipe(v.string(), v.regex(/^cotal-(?:task|seat|scratch)\/\S+$/));

/** The branches of work, and what cotal-pi has noted of them and of the landing branch, each with its commit. */
export const WorkRefs = v.optional(
  v.record(v.pipe(v.string(), v.regex(/^refs\/(?:heads\/cotal-(?:task|seat|scratch)|cotal-pi)\/\S+$/)), ObjectId),
  () => ({}),
);

export const CarriedWorktree = v.object({
  snapshot: Snapshot,
  refs: WorkRefs,
  /** The edits in the folder, if they are an unfinished merge. */
  merge: v.optional(Edits),
  /** The branch of work in the folder. */
  holds: v.optional(
    v.variant("stage", [
      v.object({
        stage: v.literal("open"),
        branch: WorkBranch,
        saved: v.optional(v.object({ state: v.string(), commit: v.union([ObjectId, v.literal("")]) })),
        droppedAt: v.optional(ObjectId),
      }),
      v.object({ stage: v.literal("empty") }),
    ]),
  ),
  /** The name of the bundle in the archive, and the commit in it from which the snapshot can be reached. */
  bundle: v.pipe(v.string(), v.regex(/^git\/\d+\.bundle$/)),
  anchor: ObjectId,
  /** The ids of the Git LFS files in the archive that its commits point to. */
  lfs: v.optional(v.array(v.pipe(v.string(), v.regex(/^[\da-f]{64}$/))), () => []),
  base: v.optional(BranchRef),
  start: ObjectId,
  leftOut: v.array(v.string()),
});
export type CarriedWorktree = v.InferOutput<typeof CarriedWorktree>;

const DollarsOnly = v.pipe(
  v.number(),
  v.transform((usd): Spent => ({ ...NOTHING, usd })),
);

const Manifest = v.object({
  id: Word,
  host: v.string(),
  at: v.number(),
  /** The deepest folder that holds the seats' folders and team files, and the top of the checkout that it is in. */
  project: Folder,
  checkout: v.optional(Folder),
  userHome: Folder,
  /** The principal of the person who exported it. */
  operator: v.string(),
  seats: v.pipe(v.array(v.object({ id: Word, worktree: v.optional(CarriedWorktree) })), v.nonEmpty()),
  /** The files that the seats' settings name: for each path that one had, its name in the archive. */
  attached: v.record(Folder, v.pipe(v.string(), v.regex(/^attached\/\d+$/))),
  /** `counted` has what each seat of the team had spent in its whole life, by its id. */
  periods: v.array(v.object({ ...Period.entries, counted: v.record(Word, v.union([Spent, DollarsOnly])) })),
  owed: v.array(Owed),
  /** Every other entry of the archive, with its size. */
  files: v.record(v.string(), v.number()),
});
export type Manifest = v.InferOutput<typeof Manifest>;

/** Its version is that of the whole archive. A new format of an owed note or a period needs a step here too. */
const MANIFEST_FORMAT: Format<Manifest> = { schema: Manifest, migrations: [] };

export interface CarriedTask {
  task: TaskRecord;
  steps: TaskStep[];
  /** The ids of the messages whose replies go to its session. */
  messages: string[];
}

/** The archive's bytes. They end only if all has been read, so that a failure never leaves an archive that looks whole. */
export async function* packArchive(manifest: Omit<Manifest, "files">, entries: Entries): AsyncGenerator<Buffer> {
  const sizeOf = (content: string | Buffer): number =>
    typeof content === "string" ? statSync(content).size : content.length;
  const files = Object.fromEntries([...entries].map(([name, content]) => [name, sizeOf(content)]));
  const first = Buffer.from(
    `${JSON.stringify({ version: versionOf(MANIFEST_FORMAT), ...manifest, files }, null, 2)}\n`,
  );
  const [tar, gzip] = [pack(), createGzip({ level: constants.Z_BEST_SPEED, chunkSize: CHUNK_BYTES })];
  const fill = async (): Promise<void> => {
    for (const [name, content] of [[MANIFEST, first] as const, ...entries]) {
      const source = typeof content === "string" ? createReadStream(content) : Readable.from([content]);
      await pipeline(source, asSink(tar.entry({ name, size: files[name] ?? first.length, ...PRIVATE_FILE })));
    }
    tar.finalize();
  };
  Promise.all([fill(), pipeline(asSource(tar), gzip)]).catch((error: Error) => gzip.destroy(error));
  yield* gzip;
}

/** Writes the archive's files into an empty folder, and nothing outside it. Returns once all are known to be whole. */
export async function unpackArchive(source: AsyncIterable<Uint8Array>, folder: string): Promise<Manifest> {
  const tar = extract();
  const sizes = new Map<string, number>();
  let manifest: Manifest | undefined;
  let refusal: unknown;
  const take = async (header: Header, content: AsyncIterable<Uint8Array>): Promise<void> => {
    const name = checkedName(header);
    if (name === undefined) return finished(Readable.from(content).resume());
    if (sizes.has(name)) throw badArchive(`The archive holds ${JSON.stringify(name)} twice. ${AGAIN}`);
    if (name === MANIFEST && header.size > MAX_MANIFEST_BYTES) throw badArchive(`Its ${MANIFEST} is over 64 MB.`);
    sizes.set(name, header.size);
    const path = join(folder, name);
    mkdirSync(dirname(path), PRIVATE_FOLDER);
    await pipeline(content, createWriteStream(path, { ...PRIVATE_FILE, flags: "wx", flush: true }));
    if (name === MANIFEST)
      manifest = fromArchive(name, () =>
        parseRecord(name, MANIFEST_FORMAT, new TextDecoder().decode(readFileSync(path))),
      );
  };
  tar.on("entry", (header, content, next) => {
    // The same error ends the whole pipeline, which reports it.
    content.on("error", () => undefined);
    take(header, asSource(content)).then(
      () => next(),
      (error: Error) => {
        if (error instanceof Failure || "syscall" in error) refusal ??= error;
        tar.destroy(error);
      },
    );
  });
  const gunzip = createGunzip();
  await pipeline(source, gunzip, asSink(tar)).catch((error: unknown) => {
    throw explained(refusal ?? error, gunzip.bytesWritten, sizes.size > 0);
  });
  if (!manifest) throw badArchive(`The archive has no ${MANIFEST}, so cotal-pi export did not make it.`);
  const lacking = Object.entries(manifest.files).find(([name, size]) => sizes.get(name) !== size);
  if (lacking) throw badArchive(`The archive's ${JSON.stringify(lacking[0])} is missing or has changed. ${AGAIN}`);
  return manifest;
}

export function encodeTasks(tasks: readonly CarriedTask[]): Buffer {
  return jsonLines(tasks.map(({ task, ...rest }) => ({ task: { ...task, version: versionOf(TASK_FORMAT) }, ...rest })));
}

/** The tasks of the first archives had no version. Parked messages stood among them, which their seats' mail has too. */
export function decodeTasks(text: string): CarriedTask[] {
  const Line = v.object({
    task: v.looseObject({}),
    steps: v.array(TaskStep),
    messages: v.optional(v.array(v.string()), () => []),
  });
  const lines = text.split("\n").flatMap((line) => (line ? v.parse(Line, JSON.parse(line)) : []));
  return lines
    .filter(({ task }) => !task.isMessage)
    .map(({ task, ...rest }) => ({ task: decodeRecord(TASKS, TASK_FORMAT, { version: 1, ...task }), ...rest }));
}

export function encodeMail(inbox: Inbox): Buffer {
  return jsonLines([{ version: MIGRATIONS.spool.length + 1 }, ...inbox.snapshot()]);
}

/** The files that a seat cannot do without, and that no repository need hold. */
export function attachedTo({ persona, mesh }: SeatSpec): string[] {
  return [
    ...(persona ? [persona.path] : []),
    ...(mesh.kind === "remote" ? meshFiles(mesh.address) : []).map(([, path]) => path),
  ];
}

export function withAttached(spec: SeatSpec, place: (path: string) => string): SeatSpec {
  const { persona, mesh } = spec;
  const placedIn = (address: MeshAddress): MeshAddress => ({
    ...address,
    ...Object.fromEntries(meshFiles(address).map(([key, path]) => [key, place(path)])),
  });
  return {
    ...spec,
    persona: persona && { ...persona, path: place(persona.path) },
    mesh: mesh.kind === "remote" ? { ...mesh, address: placedIn(mesh.address) } : mesh,
  };
}

/** By their names. */
export function localMeshesOf(records: readonly SeatRecord[]): Map<string, MeshChoice> {
  const meshes = records.map(({ settings }) => settings.spec.mesh).filter(({ kind }) => kind === "local");
  return new Map(meshes.map((mesh) => [describeMesh(mesh), mesh]));
}

export function isInside(path: string, folder: string): boolean {
  return relative(folder, path).split(sep)[0] !== "..";
}

export function badArchive(what: string, cause?: unknown): Failure {
  return new Failure("bad_archive", `Nothing was imported. ${what}`, { cause });
}

/** Reads a part of the archive, and words a fault in it as the archive's. */
export function fromArchive<T>(name: string, read: () => T): T {
  try {
    return read();
  } catch (cause) {
    if (hasCode(cause, "newer_format"))
      throw new Failure("newer_format", "Nothing was imported. A newer cotal-pi made the archive. Upgrade this one.");
    const isDamage = hasCode(cause, "damaged_record", "ENOENT") || cause instanceof SyntaxError || v.isValiError(cause);
    throw isDamage ? badArchive(`The archive's ${name} is missing or damaged. Export the seats again.`, cause) : cause;
  }
}

function jsonLines(values: readonly object[]): Buffer {
  return Buffer.concat(values.map((value) => Buffer.from(`${JSON.stringify(value)}\n`)));
}

function meshFiles(address: MeshAddress): [key: string, path: string][] {
  return Object.entries(address).flatMap(([key, path]) =>
    MESH_FILES.includes(key) && typeof path === "string" ? [[key, path]] : [],
  );
}

/** Gives nothing for a folder, which `tar` adds when a person packs the files again. */
function checkedName({ name, type }: Header): string | undefined {
  const parts = name.split("/").filter((part) => part !== "" && part !== ".");
  if (name.startsWith("/") || parts.includes("..") || /[\\\0]/.test(name))
    throw badArchive(`The archive has a path that leaves its folder: ${JSON.stringify(name)}`);
  if (type === "directory") return undefined;
  if (type !== "file" || parts.length === 0)
    throw badArchive(`The archive's ${JSON.stringify(name)} is no plain file, so cotal-pi export did not make it.`);
  return parts.join("/");
}

function explained(error: unknown, bytesRead: number, hasBegun: boolean): unknown {
  if (hasCode(error, "EEXIST", "ENOTDIR", "ENAMETOOLONG"))
    return badArchive("The archive has names that cotal-pi export does not write.", error);
  if (error instanceof Failure || (error instanceof Error && "syscall" in error)) return error;
  if (hasCode(error, "Z_BUF_ERROR"))
    return badArchive(
      bytesRead === 0 ? "The input is empty. See whether export failed." : `The archive is cut short. ${AGAIN}`,
      error,
    );
  return hasBegun
    ? badArchive(`The archive is damaged (${describe(error)}). ${AGAIN}`, error)
    : badArchive(
        "The input is not the gzipped tar that cotal-pi export writes, or something has changed it on its way.",
        error,
      );
}

// The streams of tar-stream work as Node's do, but have types of their own.
function asSink(stream: object): NodeJS.WritableStream {
  return stream as NodeJS.WritableStream;
}

function asSource(stream: object): AsyncIterable<Uint8Array> {
  return stream as AsyncIterable<Uint8Array>;
}

/** An export that is under way. */
export interface Leaving {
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
