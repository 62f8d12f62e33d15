// A branch of work: which of its commits are its own, and how they merge with the tip of the landing branch.
import * as v from "valibot";
import { TASK_BRANCH_PREFIX } from "../api/task-record.ts";
import { BRANCH_PREFIX, plainName } from "../config/checkout.ts";
import { entriesOf, git, type GitContext } from "./git.ts";
import {
  commitTree,
  contains,
  distinct,
  headRef,
  inRepository,
  mergeCommits,
  type Merged,
  readRefs,
  type Ref,
  type RefUpdate,
  shortRef,
  unmergedFiles,
  updateRefs,
} from "./repository.ts";
import { ObjectId } from "./snapshot.ts";
import { readWorktreeRecord, type WorktreeContext } from "./worktree.ts";

const OWN_BRANCH_PREFIX = "cotal-seat/";
/** Below these, a branch's name gives what we last set a landing branch to, and the two tips that a branch of work has seen. */
export const SET = "refs/cotal-pi/set/";
export const TAKEN = "refs/cotal-pi/taken/";
export const OFFERED = "refs/cotal-pi/offered/";

/** What was not committed. It lies on top of the branch as one commit, whose message holds this. */
export const Edits = v.object({
  /** The commit that was checked out, and the trees of the files and of the index. */
  at: ObjectId,
  files: ObjectId,
  staged: ObjectId,
  /** The other sides of an unfinished merge, and its open conflicts. */
  merging: v.array(ObjectId),
  unmerged: v.array(v.string()),
  names: v.array(v.string()),
});
export type Edits = v.InferOutput<typeof Edits>;
const EditsText = v.pipe(v.string(), v.parseJson(), Edits);
export const INDEX_MESSAGE = "Keep the index";
const EDITS_HEADING = "Keep the edits that were not committed\n\nCotal-Edits: ";

export interface Work {
  repository: GitContext;
  branch: string;
  /** The branch's last commit, and the same without the uncommitted edits. Both are "" if there is no such branch. */
  commit: string;
  head: string;
  edits: Edits | undefined;
  checkedOutIn: string;
  /** What the branch was cut from, or its own head when that last landed. */
  taken: string | undefined;
  /** The tip that was last merged in. After a conflict, the agent may or may not have committed that merge. */
  offered: string | undefined;
  /** A commit with `offered` as its first parent. Whatever it contains is not this branch's own. */
  notOwn: string | undefined;
  /** The landing branch, and what we last set it to. */
  tip: Ref | undefined;
  set: string | undefined;
  /** The base and the other landing branches. */
  others: string[];
}

export interface History {
  /** Oldest first. */
  own: { parents: string[]; message: string }[];
  /** The tip that it last took, if that is known. */
  took: string | undefined;
  /** The commit that stands for the work in a merge, and the merge bases. */
  side: string;
  shared: string[];
  /** What it has merged of the base or of other landing branches. */
  merged: string[];
}

/** The private branch of a seat's own session. */
export function ownBranchOf(seatName: string): string {
  return OWN_BRANCH_PREFIX + plainName(seatName);
}

export async function readWork(context: WorktreeContext, branch: string): Promise<Work> {
  const [repository, base] = [inRepository(context), readWorktreeRecord(context.folder)?.base];
  const [own, landing, landings] = [headRef(branch), headRef(context.branch), headRef(BRANCH_PREFIX)];
  const refs = await readRefs(repository, own, TAKEN + branch, OFFERED + branch, landing, base, landings, SET);
  const [ref, offered] = [refs.get(own), refs.get(OFFERED + branch)];
  const edits = ref && editsIn(ref.message);
  const isOther = (name: string): boolean =>
    name !== landing &&
    name !== SET + context.branch &&
    (name === base || name.startsWith(landings) || name.startsWith(SET));
  return {
    repository,
    branch,
    commit: ref?.commit ?? "",
    head: (edits ? ref.parents[0] : ref?.commit) ?? "",
    edits,
    checkedOutIn: ref?.checkedOutIn ?? "",
    taken: refs.get(TAKEN + branch)?.commit,
    offered: offered?.parents[0],
    notOwn: offered?.commit,
    tip: refs.get(landing),
    set: refs.get(SET + context.branch)?.commit,
    others: distinct([...refs].map(([name, { commit }]) => (isOther(name) ? commit : undefined))),
  };
}

function editsIn(message: string): Edits | undefined {
  if (!message.startsWith(EDITS_HEADING)) return undefined;
  const result = v.safeParse(EditsText, message.slice(EDITS_HEADING.length));
  return result.success ? result.output : undefined;
}

/** As in a stash, a second parent keeps the index and the rest reachable, for git's cleaning and for a bundle. */
export async function commitEdits(repository: GitContext, head: string, edits: Edits): Promise<string> {
  const { at, files, staged, merging } = edits;
  const index = await commitTree(repository, staged, [at, ...merging], INDEX_MESSAGE);
  return commitTree(repository, files, [head, index], EDITS_HEADING + JSON.stringify(edits));
}

/** Whether `head` has commits that have not landed. */
export async function hasCommits({ repository, taken, notOwn, tip }: Work, head: string): Promise<boolean> {
  return head !== "" && !(await contains(repository, [taken, notOwn, tip?.commit], head));
}

/** Notes that all of `head` is in the landing branch, which makes it the merge base of whatever the branch gets next. */
export function markLanded(context: WorktreeContext, work: { branch: string; head: string }): Promise<void> {
  return updateRefs(inRepository(context), "landed", ...landedUpdates(work));
}

export function landedUpdates({ branch, head }: { branch: string; head: string }): RefUpdate[] {
  return [
    { ref: TAKEN + branch, to: head },
    { ref: OFFERED + branch, to: undefined },
  ];
}

export async function historyOf(work: Work, head: string, tip: string): Promise<History> {
  const { repository, taken, offered, notOwn, others } = work;
  const known = distinct([tip, taken, notOwn]);
  const flags = ["-z", "--boundary", "--topo-order", "--reverse", "--no-show-signature", "--encoding=UTF-8"];
  const log = await git(repository, "log", ...flags, "--format=%m %H %P%n%B", head, "--not", ...known, ...others, "--");
  const commits = entriesOf(log).map((entry) => {
    const [first = "", ...lines] = entry.split("\n");
    const [mark, commit = "", ...parents] = first.trim().split(" ");
    return { isOwn: mark !== "-", commit, parents, message: lines.join("\n").trim() };
  });
  const own = commits.filter(({ isOwn }) => isOwn);
  // The commits of others that its own stand on.
  const roots = own.length > 0 ? commits.flatMap(({ isOwn, commit }) => (isOwn ? [] : commit)) : [head];
  const plain = { own, side: head, merged: [] };
  if (roots.length === 1 && roots[0] === taken) return { ...plain, took: taken, shared: roots };

  const took = offered && (await contains(repository, [head], offered)) ? offered : taken;
  // The agent has moved its branch off that tip, so only its own commits count.
  if (took && !(await contains(repository, [head], took))) return { ...plain, took, shared: [took, ...roots] };
  const newer = roots.filter((root) => root !== took);
  if (took && (await wasResetTo(work, newer)))
    return { ...plain, took, shared: [took], side: await commitTree(repository, head, [took], "this task") };
  const unknown = newer.length > 0 ? await git(repository, "rev-list", ...newer, "--not", ...known, "--") : "";
  const foreign = newer.filter((root) => unknown.includes(root));
  const merged =
    foreign.length > 1 ? (await git(repository, "merge-base", "--independent", ...foreign)).split("\n") : foreign;
  return { ...plain, took, shared: distinct([took]), merged };
}

/** After `git reset --soft` to a newer commit, the history claims changes that the files lack, and would undo them. */
async function wasResetTo({ repository, branch, commit }: Work, commits: string[]): Promise<boolean> {
  if (!commit || commits.length === 0) return false;
  const log = await git(
    repository,
    "log",
    "--walk-reflogs",
    "--no-show-signature",
    "--format=%H %gs",
    headRef(branch),
    "--",
  );
  return commits.some((each) => log.includes(`${each} reset:`));
}

export function literally(path: string): string {
  return `:(literal)${path}`;
}

/** Merges the tip into the branch, in the repository alone. A conflict becomes an unfinished merge among its edits. */
export async function takeTip(
  work: Work,
  tip: string,
  beforeMoving: () => Promise<void>,
): Promise<{ work: Work; conflicts: string[] }> {
  const { repository, branch, head, edits } = work;
  // The agent has to finish the merge that it is in, and a second one could not be told apart from it.
  if (edits && edits.merging.length > 0) return { work, conflicts: unmergedFiles(edits.unmerged) };
  const history = await historyOf(work, head, tip);
  if (history.took === tip && history.shared.length === 1) return { work, conflicts: [] };
  const merge = async (files: string): Promise<Merged> =>
    mergeCommits(
      repository,
      `${await commitTree(repository, files, [history.side], "yours")}^{/yours}`,
      tip,
      history.shared,
    );
  const isEmpty = history.own.length === 0 && history.merged.length === 0 && history.side === head;
  const merged = isEmpty ? undefined : await merge(head);
  const withEdits = edits && (await merge(edits.files));
  const conflicts = unmergedFiles([...(merged?.unmerged ?? []), ...(withEdits?.unmerged ?? [])]);
  const names = distinct([...(edits?.names ?? []), ...conflicts]);

  let next: { head: string; edits: Edits | undefined };
  if (merged && !merged.isClean) {
    const { tree: staged, unmerged } = merged;
    next = { head, edits: { at: head, files: (withEdits ?? merged).tree, staged, merging: [tip], unmerged, names } };
  } else {
    const at = merged ? await commitTree(repository, merged.tree, [head, tip], "Merge what has landed") : tip;
    next = {
      head: at,
      edits: withEdits && { at, files: withEdits.tree, staged: at, merging: [], unmerged: [], names },
    };
  }
  const commit = next.edits ? await commitEdits(repository, next.head, next.edits) : next.head;
  const notOwn = await commitTree(repository, tip, [tip, work.notOwn, work.taken, ...history.shared], "Offered");
  await beforeMoving();
  await updateRefs(
    repository,
    "take the tip",
    { ref: TAKEN + branch, to: history.took ?? tip },
    { ref: OFFERED + branch, to: notOwn },
    { ref: headRef(branch), to: commit, from: work.commit },
  );
  return { work: { ...work, ...next, commit, taken: history.took ?? tip, offered: tip, notOwn }, conflicts };
}

export interface UnlandedBranch {
  branch: string;
  subject: string;
  commits: number;
  uncommitted: string[];
}

/** The branches of tasks and of seats' own sessions that hold work which no other branch has. It needs no seat. */
export async function unlandedBranches(repository: GitContext): Promise<UnlandedBranch[]> {
  const prefixes = [TASK_BRANCH_PREFIX, OWN_BRANCH_PREFIX];
  const refs = await readRefs(repository, ...prefixes.map(headRef), TAKEN, OFFERED);
  const elsewhere = [...prefixes.map((prefix) => `--exclude=${prefix}*`), "--branches"];
  const found: UnlandedBranch[] = [];
  for (const [name, { commit, parents, message }] of refs) {
    if (name === shortRef(name)) continue;
    const [branch, edits] = [shortRef(name), editsIn(message)];
    const known = distinct([TAKEN, OFFERED].map((prefix) => refs.get(prefix + branch)?.commit));
    const range = [(edits && parents[0]) ?? commit, "--not", ...known, ...elsewhere, "--"];
    const subjects = entriesOf(await git(repository, "log", "-z", "--no-show-signature", "--format=>%s", ...range));
    if (edits || subjects.length > 0)
      found.push({
        branch,
        subject: subjects.at(-1)?.slice(1) ?? "",
        commits: subjects.length,
        uncommitted: edits?.names ?? [],
      });
  }
  return found;
}
