// What an archive says of itself. All that becomes a path or an argument of git is checked here.
import { isAbsolute } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { Owed, type TaskRecord, TaskStep } from "../api/task.ts";
import { Period } from "../api/team-limits.ts";
import { hasCode } from "../base/errors.ts";
import { decodeRecord, type Format, versionOf } from "../base/records.ts";
import { TASK_FORMAT } from "../tasks/queries.ts";
import { BranchRef, ObjectId, Snapshot } from "../worktree/snapshot.ts";

export const MANIFEST = "manifest.json";
export const TASKS = "tasks.jsonl";

export const Word = v.pipe(v.string(), v.regex(/^\w[\w-]{0,99}$/));
const Folder = v.pipe(v.string(), v.check(isAbsolute));

export const CarriedWorktree = v.object({
  snapshot: Snapshot,
  /** The name of the bundle in the archive, and the commit in it from which the snapshot can be reached. */
  bundle: v.pipe(v.string(), v.regex(/^git\/\d+\.bundle$/)),
  anchor: ObjectId,
  base: v.optional(BranchRef),
  start: ObjectId,
  leftOut: v.array(v.string()),
});
export type CarriedWorktree = v.InferOutput<typeof CarriedWorktree>;

export const Manifest = v.object({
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
  periods: v.array(Period),
  owed: v.array(Owed),
  /** Every other entry of the archive, with its size. */
  files: v.record(v.string(), v.number()),
});
export type Manifest = v.InferOutput<typeof Manifest>;

export interface CarriedTask {
  task: TaskRecord;
  steps: TaskStep[];
}

export function lineOf({ task, steps }: CarriedTask): string {
  return `${JSON.stringify({ task: { ...task, version: versionOf(TASK_FORMAT) }, steps })}\n`;
}

/** The tasks of the first archives had no version. */
export function carriedTaskIn(line: string): CarriedTask {
  const { task, steps } = v.parse(v.object({ task: v.looseObject({}), steps: v.array(TaskStep) }), JSON.parse(line));
  return { task: decodeRecord(TASKS, TASK_FORMAT, { version: 1, ...task }), steps };
}

/** Its version is that of the whole archive. A new format of an owed note or a period needs a step here too. */
export const MANIFEST_FORMAT: Format<Manifest> = { schema: Manifest, migrations: [] };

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

export function decodeManifest(bytes: Uint8Array): Manifest {
  return fromArchive(MANIFEST, () =>
    decodeRecord(MANIFEST, MANIFEST_FORMAT, JSON.parse(new TextDecoder().decode(bytes))),
  );
}
