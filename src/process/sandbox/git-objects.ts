// Adds a command's new objects to the person's repository. The command may still run, so no file of its copy is trusted.
import { createHash, randomUUID } from "node:crypto";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { createInflate } from "node:zlib";
import { hasCode } from "../../base/errors.ts";
import { ifReadable } from "../../base/files.ts";
import { pause } from "../../base/time.ts";
import { type Copy, git } from "./git-changes.ts";
import { isUnlinked, pathsIn } from "./git-places.ts";

const LOOSE = /^objects\/([\da-f]{2})\/([\da-f]{38}|[\da-f]{62})$/;
const LFS = /^lfs\/objects\/(\w\w)\/(\w\w)\/(\1\2[\da-f]{60})$/;
const PACK = /^objects\/pack\/[^/]+\.pack$/;
const EVERY_MS = 500;

/**
 * The index and HEAD are not copied, and the person's `git fetch`, `commit` and `gc` fail while those name a missing
 * object. So objects are also taken while the command runs. It returns the way to stop that.
 */
export function keepTakingObjects(copy: Copy): () => Promise<void> {
  const [ended, seen] = [new AbortController(), new Set<string>()];
  const follow = async (): Promise<void> => {
    await pause(EVERY_MS, ended.signal);
    while (!ended.signal.aborted) {
      await takeObjects(copy, seen);
      await pause(EVERY_MS, ended.signal);
    }
  };
  // All is taken again when the command has ended, and an error that lasts is thrown then.
  const following = follow().catch(() => undefined);
  return () => (ended.abort(), following);
}

/** Only adds, and only what is what its name says, since git and Git LFS trust their stores. Names what it left out. */
export async function takeObjects(copy: Copy, seen = new Set<string>()): Promise<string[]> {
  const inside = join(copy.folder, "copy");
  const refused: string[] = [];
  for (const source of ["objects", "lfs/objects"].flatMap((name) => pathsIn(join(inside, name), "files"))) {
    const name = source.slice(inside.length + 1);
    const target = join(copy.common, name);
    if (seen.has(name) || ![LOOSE, LFS, PACK].some((kind) => kind.test(name))) continue;
    seen.add(name);
    if (!fs.existsSync(target) && !(isUnlinked(target) && (await take(copy, name)))) refused.push(target);
  }
  return refused;
}

async function take(copy: Copy, name: string): Promise<boolean> {
  const [source, target] = [join(copy.folder, "copy", name), join(copy.common, name)];
  const handle = ifReadable(() => fs.openSync(source, fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK));
  if (handle === undefined) return false;
  // Git's cleaning knows this name, should a kill leave the file.
  const [opened, draft] = [`/proc/self/fd/${handle}`, join(dirname(target), `tmp_obj_${randomUUID()}`)];
  try {
    // A folder on the way may have become a link to what the sandbox hides.
    if (!fs.fstatSync(handle).isFile() || fs.readlinkSync(opened) !== source) return false;
    if (PACK.test(name)) {
      // In a partial clone, this mark says that the remote has what the pack lacks.
      const mark = fs.existsSync(source.replace(/pack$/, "promisor")) ? ["--promisor"] : [];
      return (await git(copy, "person", ["index-pack", "--stdin", ...mark], { file: opened })) !== undefined;
    }
    fs.mkdirSync(dirname(target), { recursive: true });
    await fs.promises.copyFile(opened, draft, fs.constants.COPYFILE_FICLONE);
    const id = LOOSE.exec(name)?.slice(1).join("") ?? name.slice(-64);
    if (!(await hasId(draft, id, LOOSE.test(name)))) return false;
    fs.renameSync(draft, target);
    return true;
  } finally {
    fs.closeSync(handle);
    fs.rmSync(draft, { force: true });
  }
}

async function hasId(file: string, id: string, isDeflated: boolean): Promise<boolean> {
  const [hash, inflate] = [createHash(id.length === 40 ? "sha1" : "sha256"), createInflate()];
  try {
    await pipeline([fs.createReadStream(file), ...(isDeflated ? [inflate] : []), hash]);
  } catch (error) {
    if (hasCode(error, "Z_DATA_ERROR", "Z_BUF_ERROR", "Z_NEED_DICT", "ERR_STREAM_PREMATURE_CLOSE")) return false;
    throw error;
  }
  return hash.digest("hex") === id && (!isDeflated || inflate.bytesWritten === fs.statSync(file).size);
}
