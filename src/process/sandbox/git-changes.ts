// Decides which of a command's changes to its copy of the repository reach the person's, and makes them there.
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import * as v from "valibot";
import { isFolder, readTrimmed } from "../../base/files.ts";
import { isUnlinked, Repository } from "./git-places.ts";

const Refs = v.record(v.string(), v.string());
export type Refs = v.InferOutput<typeof Refs>;
const Before = v.object({
  refs: Refs,
  /** The branch that the agent was given to work on, and the one that was checked out. */
  given: v.optional(v.string()),
  head: v.string(),
  config: v.string(),
  /** The size of HEAD's reflog. */
  logged: v.number(),
  stamp: v.string(),
});
type Before = v.InferOutput<typeof Before>;

/** One command's copy. `name` is that of its stash, and `head` is the text of the file HEAD. */
export const Copy = v.object({
  ...Repository.entries,
  folder: v.string(),
  git: v.string(),
  name: v.string(),
  head: v.string(),
  /** What has to be put back if nobody is left to finish the command. */
  loose: v.array(v.object({ path: v.string(), target: v.optional(v.string()) })),
  before: v.optional(Before),
});
export type Copy = v.InferOutput<typeof Copy>;

export const STASH = "refs/stash";
/** In the person's repository these keep an agent's stash, and its commits on a branch that is not its own. */
export const STASHES = "refs/cotal-pi/stash/";
const REFUSED = "refs/cotal-pi/refused/";
const RESERVED = /^refs\/heads\/cotal(?:-task|-seat)?(?:\/|$)/;
/** Git keeps these for each checkout apart. */
export const OF_CHECKOUT = /^(?:[A-Z_]+$|refs\/(?:bisect|rewritten|worktree)\/)/;
const NOT_NEW = ["--not", "--branches", "--tags", "--remotes", "--"];
const MAX_STEPS = 50;
const TIME_LIMIT_MS = 600_000;

/** Gives nothing if git refuses. It runs unconfined, so it gets no config, hook or variable but ours. */
export async function git(
  copy: Copy,
  of: "copy" | "person",
  args: string[],
  input?: string | { file: string },
): Promise<string | undefined> {
  const result = await execa(copy.git, ["-c", "core.filesRefLockTimeout=2000", ...args], {
    cwd: "/",
    extendEnv: false,
    env: {
      PATH: "/usr/bin:/bin",
      GIT_DIR: join(copy.folder, `of-${of}`),
      GIT_CONFIG_NOSYSTEM: "1",
      GIT_ALLOW_PROTOCOL: "",
      GIT_NO_REPLACE_OBJECTS: "1",
      GIT_COMMITTER_NAME: copy.name,
      GIT_COMMITTER_EMAIL: "sandbox@cotal-pi.invalid",
    },
    ...(typeof input === "string" ? { input } : { stdin: input ?? "ignore" }),
    timeout: TIME_LIMIT_MS,
    reject: false,
  });
  if (result.exitCode === undefined || /No space left|quota exceeded/.test(result.stderr)) throw result;
  return result.failed ? undefined : result.stdout;
}

export function hasReftable({ common }: Copy): boolean {
  return isFolder(join(common, "reftable"));
}

/** The branch that is checked out, or "". */
export async function headOf(copy: Copy): Promise<string> {
  if (!hasReftable(copy))
    return /^ref: (refs\/heads\/(?!.*\.\.)\S+)$/.exec(readTrimmed(join(copy.own, "HEAD")))?.[1] ?? "";
  return (
    (await git(copy, "person", ["symbolic-ref", "--", join(copy.own.slice(copy.common.length + 1), "HEAD")])) ?? ""
  );
}

/** Each ref's object, or for a symbolic one "ref:" and its target. */
export async function readRefs(copy: Copy, of: "copy" | "person"): Promise<Refs | undefined> {
  const format = "--format=%(refname) %(if)%(symref)%(then)ref:%(symref)%(else)%(objectname)%(end)";
  // There HEAD and its kin are stored among the other refs, and so are copied too.
  const roots = hasReftable(copy) && copy.own === copy.common ? ["--include-root-refs"] : [];
  const lines = (await git(copy, of, ["for-each-ref", format, ...roots]))?.split("\n");
  return lines && Object.fromEntries(lines.filter(Boolean).map((line) => line.split(" ")));
}

/** An agent may move the branch that it was given, make new ones, and change those until someone else takes them up. */
function mayChange(
  { ref, from, to }: { ref: string; from: string | undefined; to: string | undefined },
  given: string | undefined,
  made: Refs,
): boolean {
  if (OF_CHECKOUT.test(ref)) return true;
  if (to?.startsWith("ref:")) return false;
  if (ref === given) return to !== undefined;
  return ref.startsWith("refs/heads/") && !RESERVED.test(ref) && (from === undefined || from === made[ref]);
}

/** Gives what it refused, and the branches of the agent's making as they now are, with "" for one that is gone. */
export async function takeRefs(copy: Copy, before: Before, made: Refs): Promise<{ refused: string[]; made: Refs }> {
  const result: { refused: string[]; made: Refs } = { refused: [], made: {} };
  const after = await readRefs(copy, "copy");
  if (!after) return { ...result, refused: [join(copy.common, "refs")] };
  if (before.refs[STASH] ?? after[STASH]) await takeStash(copy, before.refs, after);
  const changes = Object.keys({ ...before.refs, ...after })
    .map((ref) => ({ ref, from: before.refs[ref], to: after[ref] }))
    .filter(({ ref, from, to }) => from !== to && ref !== STASH)
    // HEAD comes after the branch that it leads to.
    .toSorted((a, b) => Number(a.ref === "HEAD") - Number(b.ref === "HEAD"));
  for (const change of changes) {
    const { ref, to } = change;
    const isMade = ref !== before.given && !OF_CHECKOUT.test(ref);
    const isAllowed = mayChange(change, before.given, made) && !(isMade && (await isTakenUp(copy, before, ref)));
    if (!isAllowed || !(await move(copy, change)))
      result.refused.push(await refuse(copy, ref, to, ref === before.given));
    else if (isMade || (made[ref] && made[ref] === change.from)) result.made[ref] = to ?? "";
  }
  return result;
}

/** Whether the branch is checked out elsewhere. */
async function isTakenUp(copy: Copy, { head, refs }: Before, ref: string): Promise<boolean> {
  if (!refs[ref] || ref === head || ref === (await headOf(copy))) return false;
  return (await git(copy, "person", ["for-each-ref", "--format=%(worktreepath)", ref])) !== "";
}

/** It goes step by step, since landing reads in the reflog how a branch came to be where it is. */
async function move(copy: Copy, { ref, from, to }: { ref: string; from?: string; to?: string }): Promise<boolean> {
  if (![ref, `logs/${ref}`, "logs/HEAD"].every((name) => isUnlinked(join(copy.common, name)))) return false;
  const update = async (...args: string[]): Promise<boolean> =>
    (await git(copy, "person", ["update-ref", "--no-deref", ...args])) !== undefined;
  if (OF_CHECKOUT.test(ref)) {
    if (!to) return ref !== "HEAD" && update("-d", ref);
    // `git switch -` goes by these words.
    const words = ["-m", `checkout: moving from ${from} to ${to}`.replaceAll("ref:refs/heads/", "")];
    if (!to.startsWith("ref:")) return update(...words, ref, to);
    return (await git(copy, "person", ["symbolic-ref", ...words, ref, to.slice(4)])) !== undefined;
  }
  if (!to) return (await update("-d", ref, from ?? "")) || (await readRefs(copy, "person"))?.[ref] === undefined;
  const logged = await reflogOf(copy, ref, `-${MAX_STEPS}`);
  const steps = logged.slice(logged.findLastIndex(({ commit }) => commit === from) + 1);
  if (steps.at(-1)?.commit !== to) steps.push({ commit: to, message: "update" });
  if (!(await isWhole(copy, ...steps.map(({ commit }) => commit)))) return false;
  for (const [index, { commit, message }] of steps.entries()) {
    if (await update("-m", message, ref, commit, steps[index - 1]?.commit ?? from ?? "")) continue;
    // An earlier try may have got this far before it was killed.
    const now = (await readRefs(copy, "person"))?.[ref];
    if (!steps.slice(index).some((later) => later.commit === now)) return false;
  }
  return true;
}

/** New commits are never dropped. If HEAD is on them, it stays there, so that the files still fit it. */
async function refuse(copy: Copy, ref: string, to: string | undefined, isGiven: boolean): Promise<string> {
  const isBranch = to && ref.startsWith("refs/heads/") && !to.startsWith("ref:");
  if (!isBranch || !(await isWhole(copy, to))) return ref;
  const isNew = await git(copy, "person", ["rev-list", "-1", to, ...NOT_NEW]);
  const kept = REFUSED + to.slice(0, 12);
  const isKept = isNew && (await addRefs(copy, [`update ${kept} ${to}`]));
  // Its own branch was moved by someone who shares the index, which therefore holds the changes of both.
  if (!isGiven && !hasReftable(copy) && ref === (await headOf(copy))) {
    // Git would also write to HEAD's log, which the agent can have made a link.
    const draft = join(copy.own, `HEAD-${randomUUID()}`);
    fs.writeFileSync(draft, `${to}\n`, { flag: "wx" });
    fs.renameSync(draft, join(copy.own, "HEAD"));
  }
  return isKept ? `${ref}, so its new commits are kept as ${kept}` : ref;
}

/** Each entry gets a ref, so that the person's `git gc` keeps it, and it outlasts the seat. */
async function takeStash(copy: Copy, before: Refs, after: Refs): Promise<void> {
  const kept = Object.entries(before).filter(([ref]) => ref.startsWith(`${STASHES}${copy.name}/`));
  const logged = after[STASH] ? await reflogOf(copy, STASH) : [];
  const now = [...new Set([...logged.map(({ commit }) => commit), ...(after[STASH] ? [after[STASH]] : [])])];
  const added = now.filter((commit) => !kept.some(([, each]) => each === commit));
  if (added.length > 0 && !(await isWhole(copy, ...added))) return;
  const time = Math.floor(fs.statSync(join(copy.folder, "copy.json")).mtimeMs);
  await addRefs(copy, [
    ...added.map((commit, index) => `update ${STASHES}${copy.name}/${time + index}-${commit.slice(0, 8)} ${commit}`),
    ...kept.flatMap(([ref, commit]) => (now.includes(commit) ? [] : `delete ${ref}`)),
  ]);
}

async function addRefs(copy: Copy, lines: string[]): Promise<boolean> {
  const names = lines.flatMap((line) => ["", "logs/"].map((start) => start + line.split(" ")[1]));
  if (lines.length === 0 || !names.every((name) => isUnlinked(join(copy.common, name)))) return false;
  return (await git(copy, "person", ["update-ref", "--no-deref", "--stdin"], `${lines.join("\n")}\n`)) !== undefined;
}

/** Whether the person's repository has all that these commits need. */
export async function isWhole(copy: Copy, ...commits: string[]): Promise<boolean> {
  if (!commits.every((commit) => /^[\da-f]+$/.test(commit))) return false;
  return (
    (await git(copy, "person", [
      "rev-list",
      "--quiet",
      "--objects",
      "--missing=allow-promisor",
      ...commits,
      ...NOT_NEW,
    ])) !== undefined
  );
}

/** Oldest first. */
async function reflogOf(copy: Copy, ref: string, ...flags: string[]): Promise<ReturnType<typeof stepsIn>> {
  return stepsIn(await git(copy, "copy", ["log", "--walk-reflogs", "--format=%H %gs", ...flags, ref, "--"])).reverse();
}

export function stepsIn(text = ""): { commit: string; message: string }[] {
  return [...text.matchAll(/^([\da-f]{40,64}) (.{0,500})/gm)].map(([, commit = "", message]) => ({
    commit,
    message: message?.replaceAll("\0", "") || "update",
  }));
}
