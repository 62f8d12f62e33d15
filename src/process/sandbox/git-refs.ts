// Fills a command's copy of the repository with the person's refs, and with the agent's stash in the place of theirs.
import { createHash } from "node:crypto";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { ifPresent } from "../../base/files.ts";
import {
  type Copy,
  git,
  hasReftable,
  OF_CHECKOUT,
  readRefs,
  type Refs,
  STASH,
  STASHES,
  stepsIn,
} from "./git-changes.ts";
import { isUnlinked, pathsIn } from "./git-places.ts";

/** A file's time is coarse, so a second change within this span may leave it as it was. */
const SETTLED_MS = 2000;

/** Each repository's refs as they were last read. Git changes none without changing one of the paths. */
const lastRead = new Map<string, { refs: Refs; paths: string[]; stamp: string }>();

/** Gives the refs that the command finds. `own` are the branches that it may change. */
export async function copyRefs(copy: Copy, own: readonly string[]): Promise<Refs> {
  for (const name of ["refs", "logs"]) fs.mkdirSync(join(copy.folder, "copy", name));
  for (const ref of ["HEAD", ...own]) copyFile(copy, join("logs", ref));
  const refs = await (hasReftable(copy) ? copyTables(copy) : writeRefs(copy, own));
  if (!Object.keys(refs).some((ref) => ref.startsWith(`${STASHES}${copy.name}/`))) return refs;
  const listed = await git(copy, "copy", ["for-each-ref", "--format=%(objectname) %(subject)", STASHES + copy.name]);
  const entries = stepsIn(listed);
  for (const { commit, message } of entries)
    await git(copy, "copy", ["update-ref", "--create-reflog", "-m", message, STASH, commit]);
  return { ...refs, ...Object.fromEntries(entries.map(({ commit }) => [STASH, commit])) };
}

/** Spares git's work after the many commands that change no ref. */
export function stampOfRefs({ folder }: Copy): string {
  const inside = join(folder, "copy");
  const files = ["refs", "reftable", "logs"].flatMap((name) => pathsIn(join(inside, name), "files"));
  return stampOf([join(inside, "packed-refs"), ...files]);
}

/** Nearly all go into one file, so that thousands cost little. In the person's checkout git cannot replace that file. */
async function writeRefs(copy: Copy, own: readonly string[]): Promise<Refs> {
  const refs = await personsRefs(copy);
  const packed: string[] = [];
  const isOwn = new Set(own);
  for (const [ref, value] of Object.entries(refs))
    if (isOwn.has(ref) || OF_CHECKOUT.test(ref) || value.startsWith("ref:"))
      fs.writeFileSync(placeOf(copy, ref), `${value}\n`);
    else packed.push(`${value} ${ref}\n`);
  fs.writeFileSync(placeOf(copy, "packed-refs"), packed.join(""));
  return refs;
}

async function personsRefs(copy: Copy): Promise<Refs> {
  const known = lastRead.get(copy.common);
  if (known && stampOf(known.paths) === known.stamp) return known.refs;
  const [settled, top] = [Date.now() - SETTLED_MS, join(copy.common, "refs")];
  const paths = [join(copy.common, "packed-refs"), top, ...pathsIn(top, "folders")];
  const stamp = stampOf(paths);
  const isSettled = paths.every((path) => (fs.lstatSync(path, { throwIfNoEntry: false })?.ctimeMs ?? 0) < settled);
  const refs = await refsButStash(copy, "person");
  if (isSettled) lastRead.set(copy.common, { refs, paths, stamp });
  return refs;
}

async function copyTables(copy: Copy): Promise<Refs> {
  for (const folder of ["refs", "reftable"])
    for (const path of pathsIn(join(copy.common, folder), "files"))
      if (!path.endsWith(".lock")) copyFile(copy, path.slice(copy.common.length + 1));
  await git(copy, "copy", ["update-ref", "--no-deref", "-d", STASH]);
  return refsButStash(copy, "copy");
}

async function refsButStash(copy: Copy, of: "copy" | "person"): Promise<Refs> {
  const refs = await readRefs(copy, of);
  if (!refs) throw new Error(`Git cannot read the branches of ${copy.common}. Run "git fsck" there.`);
  delete refs[STASH];
  return refs;
}

/** Leaves out a link, and what another git removes meanwhile. */
function copyFile(copy: Copy, name: string): void {
  const from = join(copy.common, name);
  if (isUnlinked(from) && ifPresent(() => fs.statSync(from).isFile()))
    ifPresent(() => fs.copyFileSync(from, placeOf(copy, name)));
}

function placeOf({ folder }: Copy, name: string): string {
  const path = join(folder, "copy", name);
  fs.mkdirSync(dirname(path), { recursive: true });
  return path;
}

function stampOf(paths: readonly string[]): string {
  const stamps = paths.map((path) => {
    const stats = fs.lstatSync(path, { throwIfNoEntry: false });
    return stats && [stats.ino, stats.ctimeMs, stats.size];
  });
  return createHash("sha256").update(stamps.join()).digest("hex");
}
