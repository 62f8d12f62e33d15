// The part of the report that only git knows: the work that has not landed, and the command that takes what has.
import { existsSync } from "node:fs";
import { basename, dirname } from "node:path";
import { adviceText, commandLine } from "../../api/command-line.ts";
import type { Note, Report, SeatReport, UnlandedWork } from "../../api/report.ts";
import { isOpen, nameOf } from "../../api/task.ts";
import { describe } from "../../base/errors.ts";
import { shellLine } from "../../base/text.ts";
import { findCheckout, repositoryOf } from "../../config/checkout.ts";
import { commitOf, git, type GitContext } from "../../git/git.ts";
import { headRef, shortRef } from "../../git/repository.ts";
import { commitsToPick, goneAmong, mergedAmong, personsGit, type Unmerged, unmergedOf } from "../../git/results.ts";
import { unlandedBranches } from "../../git/work.ts";
import { readTasks } from "../../tasks/queries.ts";
import type { Project } from "../../tasks/rows.ts";
import { landingBranches, tasksWithBranch } from "../../tasks/summary.ts";
import type { Caller } from "../daemon-client.ts";

interface Place {
  repository: string;
  /** A landing branch, and its base if a seat still names that. */
  branch?: string;
  base?: string;
}

/** Whatever the period. A repository that git cannot read gives a note, since the rest is worth a report without it. */
export async function withBranches({ home, cwd, env }: Caller, report: Report, project?: Project): Promise<Report> {
  const {
    landings = [],
    holders = [],
    reverting = [],
  } = readTasks(
    home,
    (stored) => ({
      landings: landingBranches(stored),
      holders: tasksWithBranch(stored),
      reverting: stored.reverting(),
    }),
    project,
  ) ?? {};
  const here = repositoryOf(cwd);
  const places: Place[] = [...report.seats.flatMap(placeOf), ...landings, ...(here ? [{ repository: here }] : [])];
  const [unlanded, commands, notes]: [UnlandedWork[], string[], Note[]] = [[], [], []];
  const landed = report.items.flatMap(({ task, folded }) => [task, ...folded]).flatMap((task) => task.landed ?? []);
  const [merged, gone]: [Set<string>, string[]] = [new Set(), []];
  for (const [repository, all] of Map.groupBy(places, (place) => place.repository)) {
    if (!existsSync(repository)) continue;
    const context = personsGit(repository, env);
    try {
      for (const work of await unlandedBranches(context)) {
        const task = holders.findLast((each) => each.branch === work.branch);
        if (!task || !isOpen(task))
          unlanded.push({ ...work, repository, taskId: task?.id ?? null, key: task?.key ?? null });
      }
      const branches = [...new Set(all.flatMap(({ branch }) => branch ?? []))];
      for (const [base, ofBase] of Map.groupBy(branches, (name) => all.find(({ branch }) => branch === name)?.base)) {
        const unmerged = await unmergedOf(context, ofBase, base);
        if (unmerged) {
          const { steps, warnings } = await howToTake(context, unmerged);
          commands.push(...gitCommands(repository, unmerged, steps, cwd));
          notes.push(...warnings.map((text) => ({ seat: null, text })));
        }
        if (base) gone.push(...(await goneAmong(context, ofBase, base)));
        const commits = landed.flatMap(({ branch, commit }) => (ofBase.includes(branch) ? commit : []));
        for (const commit of await mergedAmong(context, commits, ofBase, base)) merged.add(commit);
      }
    } catch (error) {
      notes.push({ seat: null, text: `The branches of ${repository} are left out. ${describe(error)}` });
    }
  }
  const items = report.items.map((item) => ({
    ...item,
    isMerged: item.result === "landed" && item.commits.length > 0 && item.commits.every(({ hash }) => merged.has(hash)),
  }));
  if (reverting.length > 0) {
    const text = `A merge now would take what you have rejected: ${reverting.map(nameOf).join(", ")}. Wait for the revert with: ${commandLine("wait", [], ["--until-idle"])}`;
    notes.unshift({ seat: null, text });
  }
  const takeCommand = (reverting.length === 0 && commands.join(" && ")) || null;
  // Seats that the branch holds back have said so already.
  const untold = gone.filter((text) => !report.needs.some((need) => need.text.includes(text)));
  const waitAdvice = [...report.waitAdvice, ...untold.map((message) => ({ message }))];
  return {
    ...report,
    items,
    unlanded,
    waits: waitAdvice.map(adviceText),
    waitAdvice,
    takeCommand,
    notes: [...notes, ...report.notes],
  };
}

function placeOf({ worktree }: SeatReport): Place[] {
  const repository = worktree && repositoryOf(worktree.path);
  return worktree && repository ? [{ repository, branch: worktree.branch ?? undefined, base: worktree.base }] : [];
}

async function howToTake(
  repository: GitContext,
  { branches, base }: Unmerged,
): Promise<{ steps: string[][]; warnings: string[] }> {
  const [steps, warnings]: [string[][], string[]] = [[], []];
  const current = base === undefined ? await git(repository, "symbolic-ref", "--quiet", "HEAD") : headRef(base);
  const into = current && (await commitOf(repository, current)) && current;
  for (const branch of branches) {
    const picks = into ? await commitsToPick(repository, headRef(branch), into) : undefined;
    if (!picks) steps.push(["merge", branch]);
    else if (picks.length > 0) steps.push(["cherry-pick", "-m1", ...picks.map((commit) => commit.slice(0, 12))]);
    if (picks?.length)
      warnings.push(
        `Do not merge ${branch}. It has commits that you have since amended or taken off ${shortRef(into)}, which would come back.`,
      );
  }
  return { steps, warnings };
}

/** They can be pasted in `cwd`. A bare repository with no checkout has nowhere to merge. */
function gitCommands(repository: string, { base, checkedOutIn }: Unmerged, steps: string[][], cwd: string): string[] {
  const checkout = checkedOutIn || (basename(repository) === ".git" ? dirname(repository) : undefined);
  if (!checkout || steps.length === 0) return [];
  const program = checkout === findCheckout(cwd) ? ["git"] : ["git", "-C", checkout];
  const toBase = base && !checkedOutIn ? [["switch", base]] : [];
  return [...toBase, ...steps].map((words) => shellLine([...program, ...words]));
}
