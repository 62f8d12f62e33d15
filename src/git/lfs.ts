// A bundle, a push and a fetch hold only the pointers of Git LFS, so their content has to move beside it.
import { createHash } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { copyFile, mkdir, rename } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { Failure } from "../api/errors.ts";
import { git, gitAnswer, type GitContext } from "./git.ts";

const SMALL_BLOBS = ["--objects", "--no-object-names", "--filter=combine:object:type=blob+blob:limit=1024"];

/** The ids that these commits point to, beyond the history that is `known`. A repository that never used Git LFS has none. */
export async function lfsIdsIn(repository: GitContext, commits: string[], known: string[]): Promise<string[]> {
  if (!existsSync(dirname(await storeOf(repository)))) return [];
  const input = `${await git(repository, "rev-list", ...SMALL_BLOBS, ...commits, "--not", ...known, "--")}\n`;
  const blobs = await git({ ...repository, input }, "cat-file", "--batch");
  return blobs.match(/(?<=^oid sha256:)[\da-f]{64}$/gm) ?? [];
}

/** The files that hold the content of a commit's history, by their ids. As in the bundle, what a remote has is left out. */
export async function lfsContentOf(repository: GitContext, commit: string): Promise<Record<string, string>> {
  const [store, ids] = await Promise.all([storeOf(repository), lfsIdsIn(repository, [commit], ["--remotes"])]);
  return Object.fromEntries(ids.filter((id) => existsSync(fileIn(store, id))).map((id) => [id, fileIn(store, id)]));
}

/** Adds the files of `folder` that the repository lacks. Git LFS trusts its store, so each is checked against its id. */
export async function addLfsContent(repository: GitContext, folder: string, ids: readonly string[]): Promise<void> {
  if (ids.length === 0) return;
  const store = await storeOf(repository);
  for (const id of ids.filter((each) => !existsSync(fileIn(store, each)))) {
    const [source, target, hash] = [join(folder, id), fileIn(store, id), createHash("sha256")];
    await pipeline(createReadStream(source), hash);
    if (hash.digest("hex") !== id)
      throw new Failure("bad_archive", `The archive's Git LFS file ${id} is damaged. Export the seats again.`);
    await mkdir(dirname(target), { recursive: true });
    await copyFile(source, `${target}.part`);
    await rename(`${target}.part`, target);
  }
}

async function storeOf(repository: GitContext): Promise<string> {
  const { stdout } = await gitAnswer(repository, "config", "--type=path", "lfs.storage");
  return resolve(repository.folder, stdout || "lfs", "objects");
}

function fileIn(store: string, id: string): string {
  return join(store, id.slice(0, 2), id.slice(2, 4), id);
}
