// What a person is shown of the work in a repository. It needs no seat, so it still works after a purge.
import { existsSync } from "node:fs";
import type { TaskRecord } from "../api/task-record.ts";
import { isInBase } from "./base.ts";
import { commitOf, git, type GitContext } from "./git.ts";
import { contains, headRef, readRefs, shortRef } from "./repository.ts";
import { OFFERED, TAKEN } from "./work.ts";

// The flags overrule any config that would change the patch or run a program on what an agent wrote.
const PATCH = [
  "--patch-with-stat",
  "--no-color",
  "--no-ext-diff",
  "--no-textconv",
  "--src-prefix=a/",
  "--dst-prefix=b/",
];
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
