// What a person is shown of the work in a repository. It needs no seat, so it still works after a purge.
import { existsSync } from "node:fs";
import type { TaskRecord } from "../api/task-record.ts";
import { branchIsGone, isInBase } from "./base.ts";
import { commitOf, git, type GitContext } from "./git.ts";
import { contains, distinct, headRef, readRefs, shortRef } from "./repository.ts";
import { OFFERED, SET, TAKEN } from "./work.ts";

// The flags overrule any config that would change the patch or run a program on what an agent wrote.
const PATCH = [
  "--patch-with-stat",
  "--no-color",
  "--no-ext-diff",
  "--no-textconv",
  "--src-prefix=a/",
  "--dst-prefix=b/",
];
// Each takes a few calls of git.
const MAX_SQUASHES = 10;
const WHO = { NAME: "cotal-pi", EMAIL: "cotal-pi@cotal-pi.invalid" };

/** Git with the person's own variables. A trial merge makes commits that nothing keeps, and they need an author. */
export function personsGit(folder: string, env: NodeJS.ProcessEnv): GitContext {
  const set = Object.entries(env).flatMap(([name, value]) => (value === undefined ? [] : [[name, value]]));
  const author = Object.entries(WHO).flatMap(([field, value]) =>
    ["AUTHOR", "COMMITTER"].map((role) => [`GIT_${role}_${field}`, value]),
  );
  return { folder, env: Object.fromEntries([...set, ...author]) };
}

/** The commit that a task landed as, or else all that its branch holds beyond the tip that it last took. */
export async function diffOf(
  { repository: folder, landed, branch }: TaskRecord,
  env: NodeJS.ProcessEnv,
): Promise<string> {
  if (!folder) return "";
  const repository = personsGit(folder, env);
  if (landed) return git(repository, "diff", ...PATCH, `${landed.commit}^`, landed.commit, "--");
  if (!branch) return "";
  const names = [headRef(branch), TAKEN + branch, OFFERED + branch];
  const refs = await readRefs(repository, ...names);
  const [work, taken, offered] = names.map((name) => refs.get(name));
  if (!work || !taken) return "";
  const tip = offered?.parents[0];
  const from = tip && (await contains(repository, [work.commit], tip)) ? tip : taken.commit;
  return git(repository, "diff", ...PATCH, `${from}...${work.commit}`, "--");
}

/** Those of these landed commits that the base has, by a merge or a squash. Without a base, it is what is checked out. */
export async function mergedAmong(
  repository: GitContext,
  given: string[],
  branches: string[],
  base: string | undefined,
): Promise<string[]> {
  if (given.length === 0) return [];
  const lines = async (input: string[], ...args: string[]): Promise<string[]> =>
    distinct((await git({ ...repository, input: `${input.join("\n")}\n` }, ...args)).split("\n"));
  const into = (base && (await commitOf(repository, headRef(base)))) || (await commitOf(repository, "HEAD"));
  // Some may be of another repository.
  const known = async (names: string[]): Promise<string[]> =>
    (await lines(names, "cat-file", "--batch-check=%(objectname)")).filter((line) => !line.includes(" "));
  const commits = await known(given);
  if (!into || commits.length === 0) return [];
  const beyond = async (tips: string[], bases: string[]): Promise<string[][]> =>
    (await lines([...tips, ...bases.map((each) => `^${each}`)], "rev-list", "--parents", "--stdin")).map((line) =>
      line.split(" "),
    );
  const history = await beyond([...commits, ...(await known(branches.map(headRef)))], [into]);
  const parents = new Set(history.flatMap((line) => line.slice(1)));
  // A squash took the branch as it was at its end, or just before it next merged the base.
  const ends = history.flatMap(([commit = "", first = "", second]) => [
    ...(parents.has(commit) ? [] : [commit]),
    ...(second ? [first] : []),
  ]);
  const squashed: string[] = [];
  for (const tip of ends.slice(0, MAX_SQUASHES))
    if (await isInBase(repository, { tip, base: into })) squashed.push(tip);
  const left = new Set((await beyond(commits, [into, ...squashed])).map(([commit]) => commit));
  return commits.filter((commit) => !left.has(commit));
}

/** Landing branches that hold work which their base lacks. */
export interface Unmerged {
  branches: string[];
  /** It is missing where no seat is left to name it, and then is whatever the repository has checked out. */
  base: string | undefined;
  /** The checkout that has the base, or "". */
  checkedOutIn: string;
}

/** A branch that another of them contains is left out, since merging that one takes both. */
export async function unmergedOf(
  repository: GitContext,
  branches: string[],
  base: string | undefined,
): Promise<Unmerged | undefined> {
  if (!existsSync(repository.folder)) return undefined;
  const refs = await readRefs(repository, ...branches.map(headRef), base && headRef(base));
  const named = base === undefined ? undefined : refs.get(headRef(base));
  const into = named?.commit ?? (await commitOf(repository, "HEAD"));
  const tips = new Map<string, string>();
  for (const name of branches.map(headRef)) {
    const tip = refs.get(name)?.commit;
    if (tip && !(into && (await isInBase(repository, { tip, base: into })))) tips.set(tip, shortRef(name));
  }
  if (tips.size === 0) return undefined;
  const needed = (await git(repository, "merge-base", "--independent", ...tips.keys())).split("\n");
  return {
    branches: [...tips].flatMap(([tip, branch]) => (needed.includes(tip) ? branch : [])),
    base: named && base,
    checkedOutIn: named?.checkedOutIn ?? "",
  };
}

/** Says which of these landing branches are gone, although they held work that the base lacks. */
export async function goneAmong(repository: GitContext, branches: string[], base: string): Promise<string[]> {
  const refs = await readRefs(repository, headRef(base), ...branches.flatMap((name) => [headRef(name), SET + name]));
  const [into, notes]: [string | undefined, string[]] = [refs.get(headRef(base))?.commit, []];
  for (const branch of branches.filter((name) => !refs.has(headRef(name)))) {
    const tip = refs.get(SET + branch)?.commit;
    if (!tip || !into || (await isInBase(repository, { tip, base: into }))) continue;
    if ((await commitsToPick(repository, tip, headRef(base)))?.length !== 0)
      notes.push(branchIsGone(branch, tip, base));
  }
  return notes;
}

/**
 * If a landing branch has commits that the person has since amended or taken off the base, a merge would bring those back.
 * It then gives the commits to pick instead, oldest first. `base` is a ref, whose log tells which commits it once had.
 */
export async function commitsToPick(repository: GitContext, tip: string, base: string): Promise<string[] | undefined> {
  const list = async (...args: string[]): Promise<string[]> =>
    distinct((await git(repository, "rev-list", "--reverse", "--topo-order", ...args, "--")).split("\n"));
  const range = ["--cherry-pick", "--right-only", `${base}...${tip}`];
  const ours = new Set([
    ...(await list(...range, "--grep=^Cotal-")),
    ...(await list(...range, "--committer=@cotal-pi.invalid")),
  ]);
  const theirs = (await list(...range, "--no-merges")).filter((commit) => !ours.has(commit));
  if (theirs.length === 0) return undefined;
  const formerBases = await git(repository, "log", "--walk-reflogs", "--no-show-signature", "--format=^%H", base, "--");
  const neverInBase = await git({ ...repository, input: `${tip}\n${formerBases}\n` }, "rev-list", "--stdin");
  const dropped = theirs.filter((commit) => !neverInBase.includes(commit));
  if (dropped.length === 0) return undefined;
  const mergesOfBase = await list(...range, "--merges", "--invert-grep", "--grep=^Cotal-");
  // A pick keeps its author, its date and its subject, also where its patch has changed.
  const described = async (...args: string[]): Promise<string[]> =>
    list("--no-commit-header", "--format=%H %at %ae %s", ...args);
  const [idOf, originOf] = [
    (line: string): string => line.split(" ", 1)[0] ?? "",
    (line: string): string => line.replace(/^\S+/, ""),
  ];
  const picked = new Set((await described(`${tip}..${base}`)).map(originOf));
  return (await described(...range, "--first-parent"))
    .filter((line) => !picked.has(originOf(line)))
    .map(idOf)
    .filter((commit) => ![...dropped, ...mergesOfBase].includes(commit));
}
