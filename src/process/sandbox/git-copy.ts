// Gives each command a repository of its own, mounted where git expects the person's: a copy of the refs, and an empty
// store that borrows the objects. The copy's refs are written before the command starts and read after it has ended, so
// we never race with the agent for them. It stays on disk until its changes are taken, so a kill loses nothing.
import fs from "node:fs";
import { basename, dirname, join } from "node:path";
import * as v from "valibot";
import { hasCode } from "../../base/errors.ts";
import {
  ifPresent,
  isFolder,
  listFolder,
  PRIVATE_FOLDER,
  readTrimmed,
  realPlace,
  replaceFile,
} from "../../base/files.ts";
import { besideWorktree } from "../../config/checkout.ts";
import { isWithin, type Rule } from "./bubblewrap.ts";
import { Copy, headOf, isWhole, takeRefs } from "./git-changes.ts";
import { settingsIn } from "./git-config.ts";
import { keepTakingObjects, takeObjects } from "./git-objects.ts";
import { isUnlinked, REF_STORAGE } from "./git-places.ts";
import { copyRefs, stampOfRefs } from "./git-refs.ts";
import { type Layout, putBack } from "./layout.ts";
import type { SandboxPolicy } from "./policy.ts";

/** Where a command finds the person's repository as it is, read-only. */
const BORROWED = "/run/cotal-pi-git";
/** What follows this in a worktree's config is the agent's own. The link keeps relative includes working. */
const INCLUDE = "[include]\n\tpath = config.shared\n";
const FORMAT_KEY = /^(?:core\.(?:repositoryformatversion|sharedrepository)|extensions\.[\w-]+)$/;

/** What lasts from one command to the next. */
const Memory = v.object({
  /** Git adds a key to the last section of its name. It would remove this one when it is empty, but for the comment. */
  config: v.optional(v.string(), "[core]\n# The settings of this worktree\n"),
  /** The branches that the agent made, each with the commit at which it left it. */
  made: v.optional(v.record(v.string(), v.string()), () => ({})),
  /** The branch that the person last checked out, and how the last command left HEAD. */
  given: v.optional(v.string()),
  left: v.optional(v.string()),
});
type Memory = v.InferOutput<typeof Memory>;
const HeldBranch = v.object({ holds: v.object({ stage: v.literal("open"), branch: v.string() }) });

const recoveries = new Map<string, Promise<void>>();

/** The folder for the copies of one of our worktrees, or of a seat that has none. */
export function copiesFolder(of: { worktree: string } | { seat: string }): string {
  return realPlace("worktree" in of ? besideWorktree(of.worktree, "git") : join(of.seat, "repository"));
}

/** What commands in this worktree have added to git's config. Only they see it. */
export function ownConfigOf(worktree: string): string {
  return recall(copiesFolder({ worktree })).config;
}

/** Without `hasRefs`, the command can only add objects. `finish` names what it was refused. */
export async function openCopy(
  { programs, seat, folder: top, checkout }: SandboxPolicy,
  { repository, loose, configs }: Layout,
  hasRefs: boolean,
): Promise<{ rules: Rule[]; finish: () => Promise<string[]> } | undefined> {
  if (!repository) return undefined;
  const store = copiesFolder(checkout ? { worktree: top } : { seat });
  await takeLeftChanges(store);
  fs.mkdirSync(store, PRIVATE_FOLDER);
  const folder = fs.mkdtempSync(join(store, `${processName(process.pid)}-`));
  const copy: Copy = {
    ...repository,
    folder,
    git: programs.git ?? "",
    name: basename(checkout ? top : seat),
    head: readTrimmed(join(repository.own, "HEAD")),
    loose: [...loose].map(([path, target]) => ({ path, target })),
  };
  try {
    const { config, made } = recall(store);
    makeGitFolders(copy, hasRefs ? config : "");
    if (hasRefs) {
      const head = await headOf(copy);
      const held = readJson(besideWorktree(top, "json"), HeldBranch)?.holds.branch;
      const given = checkout ? held && `refs/heads/${held}` : personsBranch(copy, head);
      const refs = await copyRefs(copy, [...(given ? [given] : []), ...Object.keys(made)]);
      const logged = ifPresent(() => fs.statSync(join(folder, "copy/logs/HEAD")).size) ?? 0;
      copy.before = { refs, given, head, config, logged, stamp: stampOfRefs(copy) };
    } else for (const name of REF_STORAGE) fs.symlinkSync(join(BORROWED, name), join(folder, "copy", name));
    const rules = [...mountsOf(copy), ...configs.flatMap((rule) => placesOfConfig(copy, rule))];
    fs.writeFileSync(join(folder, "copy.json"), JSON.stringify(copy));
    const stopTaking = keepTakingObjects(copy);
    return { rules, finish: () => stopTaking().then(() => close(copy)) };
  } catch (error) {
    fs.rmSync(folder, { recursive: true, force: true });
    throw error;
  }
}

/** Takes what commands did whose Pi or daemon was killed. It costs one look into a folder if there are none. */
export function takeLeftChanges(store: string): Promise<void> {
  const recover = async (): Promise<void> => {
    for (const name of copiesIn(store)) {
      if (name.startsWith(`${processName(Number.parseInt(name))}-`)) continue;
      const folder = renamed(join(store, name), processName(process.pid));
      const copy = folder && readJson(join(folder, "copy.json"), Copy);
      if (copy && isFolder(copy.own)) {
        putBack(new Map(copy.loose.map(({ path, target }) => [path, target])));
        await close({ ...copy, folder });
      } else if (folder) fs.rmSync(folder, { recursive: true, force: true });
    }
  };
  const recovery = recoveries.get(store) ?? recover().finally(() => recoveries.delete(store));
  recoveries.set(store, recovery);
  return recovery;
}

/** `copy` is what the command sees. Our own git sees it, and the person's repository, only with a config of ours. */
function makeGitFolders({ folder, own, common, head }: Copy, config: string): void {
  const settings = settingsIn(join(common, "config"));
  const format = settings
    .filter(([key, value]) => FORMAT_KEY.test(key) && /^[\w-]+$/.test(value))
    .map(([key, value]) => `[${key.replace(".", "]\n\t")} = ${value}\n`)
    .join("");
  const partial = settings.some(([key]) => key === "remote.promisor") ? '[remote "origin"]\n\tpromisor = true\n' : "";
  const mainHead = `${readTrimmed(join(common, "HEAD")) || head}\n`;
  for (const [name, refs] of Object.entries({ "of-copy": "../copy", "of-person": common })) {
    const link = (from: string, each: string): void => fs.symlinkSync(join(from, each), join(folder, name, each));
    fs.mkdirSync(join(folder, name));
    for (const each of REF_STORAGE) link(refs, each);
    for (const each of ["objects", "shallow", "worktrees"]) link(common, each);
    fs.writeFileSync(join(folder, name, "config"), format + partial);
    // On the branch that it moves, git would log for HEAD what the command has logged already.
    fs.writeFileSync(join(folder, name, "HEAD"), own === common ? "ref: refs/heads/.invalid\n" : mainHead);
  }
  const inside = join(folder, "copy");
  for (const name of ["objects/info", "objects/pack", "lfs"]) fs.mkdirSync(join(inside, name), { recursive: true });
  fs.writeFileSync(join(inside, "objects/info/alternates"), `${BORROWED}/objects\n`);
  fs.mkdirSync(join(common, "logs"), { recursive: true });
  if (own === common) return;
  fs.writeFileSync(join(inside, "HEAD"), mainHead);
  fs.writeFileSync(join(inside, "config"), format + INCLUDE + config);
  fs.symlinkSync(join(BORROWED, "config"), join(inside, "config.shared"));
}

function mountsOf({ folder, own, common }: Copy): Rule[] {
  const borrowed: Rule = { path: BORROWED, source: common, access: "read", isFolder: true };
  const mounted = (name: string): Rule => ({
    path: join(common, name),
    source: join(folder, "copy", name),
    access: "write",
    isFolder: name !== "packed-refs",
  });
  // This stops `git fetch --depth`. Where it cut the history would be forgotten, and the person's git would miss the rest.
  const noCut: Rule = { path: join(common, "shallow.lock"), access: "hide", isFolder: false };
  if (own !== common) return [borrowed, mounted(""), noCut];
  // HEAD and the index lie right in this folder and stay the person's own, so only its parts are covered.
  if (!isFolder(join(common, "reftable")) && !fs.existsSync(join(common, "packed-refs")))
    fs.writeFileSync(join(common, "packed-refs"), "# pack-refs with: peeled fully-peeled sorted \n", { flag: "wx" });
  const isThere = (name: string): boolean => fs.existsSync(join(common, name)) && isUnlinked(join(common, name));
  return [borrowed, ...["objects", "lfs", ...REF_STORAGE].filter(isThere).map(mounted)];
}

/** A file of the repository is also seen where that is borrowed. A worktree has its own config in the usual place. */
function placesOfConfig({ own, common }: Copy, rule: Rule): Rule[] {
  if (!isWithin(rule.path, common)) return [rule];
  const borrowed = { ...rule, path: BORROWED + rule.path.slice(common.length) };
  return own !== common && rule.path === join(common, "config") ? [borrowed] : [borrowed, rule];
}

async function close(copy: Copy): Promise<string[]> {
  const { folder, own, before } = copy;
  const store = dirname(folder);
  try {
    keepPlainFiles(join(folder, "copy"));
    const refused = await takeObjects(copy);
    // Without it, git would not know the folder for a repository.
    if (!fs.lstatSync(join(own, "HEAD"), { throwIfNoEntry: false }))
      fs.writeFileSync(join(own, "HEAD"), `${copy.head}\n`, { flag: "wx" });
    if (before) {
      const isPersonsSwitch = await takeHeadLog(copy, before.logged);
      const taken = stampOfRefs(copy) === before.stamp ? undefined : await takeRefs(copy, before, recall(store).made);
      const config = readTrimmed(join(folder, "copy/config")).split(INCLUDE)[1];
      const left = isPersonsSwitch ? undefined : stampOfHead(copy, await headOf(copy));
      const known = recall(store);
      const made = Object.entries({ ...known.made, ...taken?.made }).filter(([, commit]) => commit);
      // A command that ran beside this one may have changed it.
      const isNewConfig = config !== undefined && `${config}\n` !== before.config;
      remember(store, { left, made: Object.fromEntries(made), config: isNewConfig ? `${config}\n` : known.config });
      refused.push(...(taken?.refused ?? []));
    }
    fs.rmSync(join(folder, "copy.json"));
    fs.rmSync(folder, { recursive: true });
    return refused;
  } catch (error) {
    // The next command, or the daemon, tries again.
    renamed(folder, "0-left");
    throw error;
  }
}

/** We read the copy unconfined, so nothing in it may lead elsewhere or block. */
function keepPlainFiles(folder: string): void {
  fs.chmodSync(folder, 0o700);
  for (const entry of fs.readdirSync(folder, { withFileTypes: true, encoding: "buffer" })) {
    const [name, path] = [entry.name.toString(), Buffer.concat([Buffer.from(`${folder}/`), entry.name])];
    const isText = entry.name.equals(Buffer.from(name));
    if (isText && entry.isDirectory()) keepPlainFiles(join(folder, name));
    else if (!entry.isFile()) fs.rmSync(path, { recursive: true });
    else if (!(fs.statSync(path).mode & 0o400)) fs.chmodSync(path, 0o400);
  }
}

/** Adds what the command logged for HEAD, which `git switch -` needs. Says whether the person switched branches meanwhile. */
async function takeHeadLog(copy: Copy, logged: number): Promise<boolean> {
  const log = join(copy.own, "logs/HEAD");
  if (copy.own !== copy.common || !isUnlinked(log)) return false;
  const added = (file: string): string =>
    (readTrimmed(file) && fs.readFileSync(file).subarray(logged).toString()) || "";
  const [persons, agents] = [added(log), added(join(copy.folder, "copy/logs/HEAD"))];
  const commits = new Set(agents.match(/\b(?!0+ )[\da-f]{40,64}(?= .*> \d)/g));
  // An entry for a commit that is missing would make the person's `git gc` fail.
  if (agents.endsWith("\n") && !persons.includes(agents) && (await isWhole(copy, ...commits)))
    fs.appendFileSync(log, agents);
  return persons.replace(agents, "").includes("\tcheckout: ");
}

/** A branch that the agent has switched to is not thereby its own, so only a change of HEAD between two commands counts. */
function personsBranch(copy: Copy, head: string): string | undefined {
  const store = dirname(copy.folder);
  const { given, left } = recall(store);
  const stamp = stampOfHead(copy, head);
  if (stamp === left || (left !== undefined && copiesIn(store).length > 1)) return given;
  const branch = head || /^refs\/heads\/(?!.*\.\.).+$/.exec(readTrimmed(join(copy.own, "rebase-merge/head-name")))?.[0];
  remember(store, { given: branch, left: stamp });
  return branch;
}

function stampOfHead({ own }: Copy, head: string): string {
  return `${head} ${ifPresent(() => fs.lstatSync(join(own, "HEAD")).mtimeMs)}`;
}

function recall(store: string): Memory {
  return readJson(join(store, "memory.json"), Memory) ?? v.parse(Memory, {});
}

function remember(store: string, change: Partial<Memory>): void {
  const known = recall(store);
  const text = JSON.stringify({ ...known, ...change });
  if (text !== JSON.stringify(known)) replaceFile(join(store, "memory.json"), text, { flush: false });
}

function readJson<T>(file: string, schema: v.GenericSchema<unknown, T>): T | undefined {
  const result = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), readTrimmed(file));
  return result.success ? result.output : undefined;
}

function copiesIn(store: string): string[] {
  return listFolder(store).filter((name) => /^\d+-/.test(name));
}

/** Gives a copy to another process, unless a third was quicker. */
function renamed(folder: string, owner: string): string | undefined {
  const to = join(dirname(folder), `${owner}-${folder.slice(-6)}`);
  return ifPresent(() => (fs.renameSync(folder, to), to));
}

/** With its start time, since ids are used again. */
function processName(pid: number): string {
  try {
    const stat = fs.readFileSync(`/proc/${pid}/stat`, "latin1");
    const fields = stat.slice(stat.lastIndexOf(")")).split(" ");
    return fields[1] === "Z" ? "gone" : `${pid}-${fields[20]}`;
  } catch (error) {
    if (hasCode(error, "ENOENT", "ESRCH")) return "gone";
    throw error;
  }
}
