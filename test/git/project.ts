import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { placed } from "../../src/config/checkout.ts";
import { buildSpawnRequest } from "../../src/config/seat-spec.ts";
import { dropBranch } from "../../src/git/keep.ts";
import { type LandingRequest, Landings } from "../../src/git/landing.ts";
import { lookAt } from "../../src/git/look.ts";
import { ownBranchOf } from "../../src/git/work.ts";
import { Workspace } from "../../src/git/workspace.ts";
import { readWorktreeRecord, type SeatContext, worktreeContextOf } from "../../src/git/worktree.ts";
import { policyOf } from "../../src/process/sandbox/policy.ts";
import { markFor } from "../../src/process/tree.ts";
import { commit, git, repository, scratch } from "./repository.ts";

export const NEVER = new AbortController().signal;
export const LINES = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

export function write(folder: string, files: Record<string, string>) {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
}

export const read = (...path: string[]) =>
  existsSync(join(...path)) ? readFileSync(join(...path), "utf8") : undefined;

type Options = { land?: string; protect?: string[]; team?: string; [option: string]: unknown };

/** A repository and a home, with seats that have no Pi. A test does the agent's part itself. */
export function project(files?: Record<string, string>) {
  const dir = scratch();
  // Git names a worktree by its real path.
  mkdirSync(join(dir, "real home"));
  symlinkSync("real home", join(dir, "home"));
  const env = { PATH: `${dir}/bin:/usr/bin:/bin:${process.env.PATH}`, HOME: dir, COTAL_PI_HOME: join(dir, "home") };
  const repo = repository(join(dir, "my repo"), files);
  const inService = new Set<string>();
  let landings = new Landings();
  let seats = 0;
  onTestFinished(() => landings.close());

  const seat = (name = "ada", { land, protect, team, ...options }: Options = {}, seatId = `seat-${++seats}`) => {
    const given = placed(buildSpawnRequest({ name, worktree: true, ...options }, env, repo).spec);
    const spec = { ...given, team, worktree: { ...given.worktree!, land, protect } };
    const own = join(dir, "real home/seats", seatId);
    const told: string[] = [];
    const context: SeatContext = {
      ...worktreeContextOf(seatId, spec, env)!,
      policy: () => policyOf(spec, own, env),
      mark: markFor(own),
      commandMark: markFor(own),
      outputFolder: join(own, "bodies"),
      isInService: (id) => inService.has(id),
      tell: (text) => told.push(text),
      onRefused: () => undefined,
    };
    const workspace = () => new Workspace(landings);
    const landing = () => landings.of(context);
    const branchOf = (task: string) => (task ? `cotal-task/${task}` : ownBranchOf(name));
    /** With no task it opens the seat's own branch. */
    const open = (task = "", takesTip = false) =>
      workspace().open(context, { branch: branchOf(task), takesTip }, NEVER);
    const keep = () => workspace().keep(context);
    const requestFor = ({ branch, head }: { branch: string; head: string }, more: Partial<LandingRequest> = {}) => ({
      id: branch,
      branch,
      head,
      fallbackMessage: "Do the task",
      trailers: [`Cotal-Task: ${branch}`],
      isAccepted: false,
      intended: undefined,
      mayMove: async () => true,
      ...more,
    });
    const landKept = (kept: { branch: string; head: string }, more?: Partial<LandingRequest>, signal = NEVER) =>
      landing().land(context, requestFor(kept, more), signal);
    const work = async (task: string, changes: Record<string, string>, subject = `Do ${task}`) => {
      await open(task);
      commit(context.folder, changes, subject);
      return keep();
    };
    return {
      ...context,
      context,
      told,
      landing,
      open,
      keep,
      work,
      landKept,
      land: async (more?: Partial<LandingRequest>) => landKept(await keep(), more),
      finish: async (...args: Parameters<typeof work>) => landKept(await work(...args)),
      resume: () => workspace().resume(context),
      drop: (task: string) => dropBranch(context, branchOf(task)),
      recheck: () => landing().recheck(context),
      release: (hasStarted = true) => workspace().release(context, hasStarted),
      look: () => lookAt(context, readWorktreeRecord(context.folder)!),
      git: (...args: string[]) => git(context.folder, ...args),
    };
  };
  const ready = async (...args: Parameters<typeof seat>) => {
    const made = seat(...args);
    await made.open();
    return made;
  };
  return {
    dir,
    env,
    repo,
    seat,
    ready,
    inService,
    branches: () => git(repo, "for-each-ref", "--format=%(refname:short)", "refs/heads").split("\n"),
    subjects: (branch = "cotal/ada") => git(repo, "log", "--first-parent", "--format=%s", branch).split("\n"),
    filesOf: (branch = "cotal/ada") => git(repo, "ls-tree", "-r", "--name-only", branch).split("\n"),
    /** How many lines a command has added to a file in the home folder. */
    count: (name: string) => (read(dir, name) ?? "").split("\n").length - 1,
    /** As a new daemon would. */
    restart: async () => {
      await landings.close();
      landings = new Landings();
    },
    /** Runs the lines before each git of ours. */
    wrapGit: (script: string) => {
      mkdirSync(join(dir, "bin"), { recursive: true });
      writeFileSync(join(dir, "bin/git"), `#!/bin/sh\n${script}\nexec /usr/bin/git "$@"\n`, { mode: 0o755 });
    },
  };
}

// Any other call of git only reads or adds objects, so a kill there leaves what a kill before the next of these leaves.
const STEPS = "update-ref|symbolic-ref|read-tree|reset|update-index|ls-files|worktree";

/** From the nth step on, every git dies, as if the daemon had been killed. That step has not begun, or has ended unheard. */
export function killer({ dir, wrapGit, count, restart }: ReturnType<typeof project>) {
  return async (step: number, work: () => Promise<unknown>) => {
    const [nth, hasRun] = [Math.floor(step / 2) + 1, step % 2 === 1];
    for (const name of ["calls", "dead"]) rmSync(join(dir, name), { force: true });
    const lastWork = hasRun ? '/usr/bin/git "$@" > /dev/null;' : "";
    wrapGit(`test -e ~/dead && kill -9 $$
      case $3 in ${STEPS}) echo >> ~/calls; [ $(wc -l < ~/calls) -lt ${nth} ] || { touch ~/dead; ${lastWork} kill -9 $$; }; esac`);
    await work().catch((error: Error) => expect(error.message).toMatch(/SIGKILL/));
    rmSync(join(dir, "bin/git"));
    await restart();
    return count("calls") >= nth;
  };
}
