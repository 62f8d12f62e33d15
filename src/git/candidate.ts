// Makes the one commit that a piece of work would land as.
import { git } from "./git.ts";
import type { LandingEvent } from "./landing-machine.ts";
import { changesBetween, commitTree, distinct, mergeCommits, type Merged, unmergedFiles } from "./repository.ts";
import { type History, historyOf, INDEX_MESSAGE, literally, markLanded, readWork, type Work } from "./work.ts";
import type { WorktreeContext } from "./worktree.ts";

export const TASK_TRAILER = "Cotal-Task:";

export interface Proposal {
  branch: string;
  head: string;
  /** For work whose commits have no message to use, as when it only merged. */
  fallbackMessage: string;
  /** Whole lines, such as "Cotal-Task: ID". */
  trailers: readonly string[];
}

export async function propose(context: WorktreeContext, proposal: Proposal, tip: string): Promise<LandingEvent> {
  const { branch, head, fallbackMessage, trailers } = proposal;
  const work = await readWork(context, branch);
  const { repository, offered } = work;
  const history = await historyOf(work, head, tip);
  const facts = await git(
    repository,
    "log",
    "--no-walk=unsorted",
    "--no-show-signature",
    "--format=%T %ct",
    tip,
    head,
    "--",
  );
  const [tipTree = "", tipTime = "", headTree = tipTree, headTime = tipTime] = facts.split(/\s/);
  const isOnTip = history.shared.length === 1 && history.shared[0] === tip;
  const { tree, isClean, unmerged }: Merged = isOnTip
    ? { tree: headTree, isClean: true, unmerged: [] }
    : await mergeCommits(repository, history.side, tip, history.shared);
  if (!isClean) {
    const isAgain = offered !== undefined && (offered === tip || history.took !== offered);
    return { type: "conflicted", files: unmergedFiles(unmerged), isAgain };
  }
  if (tree === tipTree) return { type: "foundUnchanged", tip };
  const files = await markersLeft(work, history, tip, tree);
  if (files.length > 0) return { type: "conflicted", files, isAgain: true };

  const message = messageOf(history, fallbackMessage, trailers);
  // The same work on the same tip is the same commit, so its verdict still holds after a restart or an accept.
  const date = `@${Math.max(Number(tipTime), Number(headTime))}`;
  const dated = { ...repository, env: { ...repository.env, GIT_AUTHOR_DATE: date, GIT_COMMITTER_DATE: date } };
  const commit = await commitTree(dated, tree, [tip, ...history.merged], message);
  return { type: "merged", candidate: { branch: context.branch, tip, commit, subject: message.split("\n")[0] ?? "" } };
}

/** Finishes a landing that was cut off after the branch had moved. */
export async function findLanded(context: WorktreeContext, proposal: Proposal, commit: string): Promise<LandingEvent> {
  const work = await readWork(context, proposal.branch);
  const facts = await git(work.repository, "log", "-1", "--no-show-signature", "--format=%T%n%s", commit, "--");
  const [tree, subject = ""] = facts.split("\n");
  const { side, shared } = await historyOf(work, proposal.head, commit);
  const merged = await mergeCommits(work.repository, side, commit, shared);
  // The branch may have got more since, which must not pass for landed.
  if (merged.isClean && merged.tree === tree) await markLanded(context, proposal);
  return { type: "foundLanded", branch: context.branch, commit, subject };
}

/** The agent's own words: the first commit's message, with those of the later ones as a list. */
function messageOf({ own }: History, fallback: string, trailers: readonly string[]): string {
  const keys = [TASK_TRAILER, ...trailers].map((trailer) => trailer.slice(0, trailer.indexOf(":") + 1).toLowerCase());
  // Only we say which task a commit belongs to.
  const isForged = (line: string): boolean => keys.some((key) => key && line.toLowerCase().startsWith(key));
  const cleaned = (message: string): string =>
    message
      .split("\n")
      .filter((line) => !isForged(line))
      .join("\n")
      .trim();
  const messages = own
    .filter(({ parents, message }) => parents.length < 2 && message !== INDEX_MESSAGE)
    .map(({ message }) => cleaned(message));
  const [first = cleaned(fallback), ...rest] = distinct(messages);
  const later = rest.map((message) => `* ${message.replace(/\n(?=.)/g, "\n  ")}`).join("\n");
  return [first, later, trailers.join("\n")].filter(Boolean).join("\n\n").replaceAll("\0", "");
}

/** The files in which a merge was committed with its markers. Work without a merge may hold such lines on purpose. */
async function markersLeft(work: Work, { own }: History, tip: string, tree: string): Promise<string[]> {
  if (!work.offered && own.every(({ parents }) => parents.length < 2)) return [];
  const marker = "^(<{7}|>{7}) ";
  const changed = (await changesBetween(work.repository, tip, tree, `-G${marker}`)).map(({ path }) => path);
  if (changed.length === 0) return [];
  const counts = (files: string, path: string): Promise<number> =>
    git(work.repository, "cat-file", "blob", `${files}:${path}`).then(
      (text) => text.match(new RegExp(marker, "gm"))?.length ?? 0,
    );
  const left: string[] = [];
  for (const { path, status } of await changesBetween(work.repository, tip, tree, "--", ...changed.map(literally)))
    if (status !== "D" && (await counts(tree, path)) > (status === "A" ? 0 : await counts(tip, path))) left.push(path);
  return left;
}
