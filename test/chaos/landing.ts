import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { connect } from "cotal-pi/client";
import { execa } from "execa";
import { isOpen, type Task, type TaskStory } from "../../src/api/task.ts";
import { readTasks } from "../../src/tasks/queries.ts";
import { git, repository } from "../git/repository.ts";
import { until } from "../support/until.ts";
import { contextOf, signalIfAlive, World } from "../support/world.ts";
import { dice } from "./dice.ts";
import { AGENTS_GIT, ANSWER, ENDS, filesOf, firstFiles, JOB, type Kind, nextMove, VERIFY } from "./landing-jobs.ts";

export interface LandingPlan {
  seed: number;
  tasks: number;
  seats: number;
  kills: number;
  /** How many of the seats have the sandbox, and so have their work checked at once. */
  sandboxed?: number;
}

const BRANCH = "cotal/team";
const KINDS = [...Object.keys(ENDS), "plain", "conflicts", "conflicts", "cancelled"] as Kind[];
const VICTIMS = ["pi", "git", "daemon", "check", "pi", "git"] as const;
type Victim = (typeof VICTIMS)[number];
/** With no step of any task for this long, the rest count as left open. */
const STUCK_MS = 4 * Number(process.env.TEST_PATIENCE_MS ?? 60_000);

export function landingPlan(args: string[]): LandingPlan {
  const text = { type: "string" } as const;
  const { values } = parseArgs({
    args,
    options: { tasks: text, seats: text, kills: text, sandboxed: text, seed: text },
  });
  const number = (name: keyof LandingPlan, usual: number, least: number) => {
    const value = Number(values[name] ?? usual);
    if (!Number.isInteger(value) || value < least) throw new Error(`--${name} takes a whole number from ${least} on.`);
    return value;
  };
  return {
    seed: number("seed", 1, 0),
    tasks: number("tasks", 300, 1),
    seats: number("seats", 6, 1),
    kills: number("kills", 100, 0),
    sandboxed: number("sandboxed", 0, 0),
  };
}

/** Worktree seats land tasks on one branch while things are killed. Then git is compared with the stored tasks. */
export async function landingSoak(plan: LandingPlan, tell: (line: string) => void = () => undefined) {
  const world = await World.create({ spares: true, keepRequests: false, settings: { compaction: { enabled: false } } });
  const [roll, modelRoll] = [await dice(plan.seed), await dice(plan.seed + 1)];
  // Every kind comes once in each round, so that a short run has them all.
  const kinds = Array.from({ length: plan.tasks }, (_, job) => ({
    kind: KINDS[job % KINDS.length]!,
    place: Math.floor(job / KINDS.length) * 1000 + roll(1000),
  }))
    .sort((a, b) => a.place - b.place)
    .map(({ kind }) => kind);
  const faults = new Set<string>();
  world.script = async (request) => {
    const jobs = contextOf(request).match(JOB) ?? [];
    if (jobs.length > 1) faults.add(`one session was shown ${jobs.join(" ")}`);
    await sleep(modelRoll(100));
    return nextMove(request);
  };

  try {
    const began = Date.now();
    repository(world.cwd, firstFiles(kinds));
    const client = await connect({ env: world.env, cwd: world.cwd });
    const names = Array.from({ length: plan.seats }, (_, index) => `seat${index}`);
    const flags = ["--role", "crew", "--worktree", "--land", BRANCH, "--verify", VERIFY];
    flags.push("--max-restarts", "1000", "--restart-delay", "1ms");
    const { sandboxed = 0 } = plan;
    if (sandboxed > 0) world.offerSandbox();
    for (const [at, name] of names.entries())
      await world.spawn(name, ...flags, ...(at < sandboxed ? ["--sandbox"] : []));

    const ids: string[] = [];
    const storiesOf = (some: string[]) => readTasks(world.home, (all) => some.map((id) => all.story(all.get(id)!)))!;
    const cancelAfter = kinds.map(() => roll(4));
    const cancelled = new Set<string>();
    const tend = async ({ task: { id, state, phase, question }, steps }: TaskStory) => {
      const job = ids.indexOf(id);
      if (question) await (kinds[job] === "weakens" ? client.accept(id) : client.answer(id, ANSWER));
      // A cancel comes while the task is queued, worked on, said to be done, or checked.
      const progress = phase === "checking" ? 3 : state === "queued" ? 0 : steps.length > 2 ? 2 : 1;
      if (kinds[job] !== "cancelled" || progress < cancelAfter[job]!) return;
      await sleep(roll(300));
      await client.cancel(id).then(
        // A task whose branch was being moved just then has landed, and the cancel says so.
        (result) => result.cancelled.length > 0 && cancelled.add(id),
        (error: Error) => tell(`Job ${job} was not cancelled: ${error.message}`),
      );
    };

    const kills = { pi: 0, daemon: 0, git: 0, check: 0 };
    let [open, tries, killed, last, lastAt] = [[] as TaskStory[], 0, 0, "", Date.now()];
    while ((ids.length < plan.tasks || open.length > 0) && Date.now() < lastAt + STUCK_MS) {
      const stillOpen = open.map(({ task }) => task.id);
      while (ids.length < plan.tasks && stillOpen.length < plan.seats * 2) {
        const to = roll(3) === 0 ? names[roll(plan.seats)]! : "@crew";
        ids.push((await client.send(to, `JOB ${ids.length} ${kinds[ids.length]};`, { task: true })).id);
        stillOpen.push(ids.at(-1)!);
      }
      open = storiesOf(stillOpen).filter(({ task }) => isOpen(task));
      for (const story of open) await tend(story);
      const ended = ids.length - open.length;
      const now = `${ended} ${open.map(({ steps }) => steps.length).join()}`;
      if (now.split(" ")[0] !== last.split(" ")[0]) tell(`${ended} tasks have ended, after ${killed} kills.`);
      if (now !== last) [last, lastAt] = [now, Date.now()];
      await sleep(50 + roll(300));
      // The kills are spread over the first four fifths, so that the last ones still find something running.
      const victim = VICTIMS[tries % VICTIMS.length]!;
      if (killed >= plan.kills || killed > (ended * plan.kills) / (plan.tasks * 0.8)) continue;
      tries++;
      if (!(await kill(world, victim, names[roll(plan.seats)]!))) continue;
      killed++;
      kills[victim]++;
    }

    for (const name of names) {
      const seat = await world.seat(name);
      if (seat?.needsPerson) faults.add(`${name} needs a person: ${seat.reason}`);
    }
    const stories = storiesOf(ids);
    for (const story of stories) {
      const { task, steps } = story;
      const job = ids.indexOf(task.id);
      const allowed = cancelled.has(task.id) ? ["cancelled"] : ENDS[kinds[job]!];
      const ends = steps.filter(({ kind }) => kind === "ended").length;
      if (allowed.includes(task.state) && ends === 1) continue;
      faults.add(`job ${job} (${kinds[job]}) is ${task.state}, and has ended ${ends} times`);
      tell(`${JSON.stringify(story)}\n${world.log(task.seat ?? task.to).slice(-6000)}`);
    }
    await world.json(["down"]);
    const tasks = storiesOf(ids).map(({ task }) => task);
    for (const fault of await faultsInGit(world, tasks, kinds)) faults.add(fault);
    for (const { command } of world.processes()) faults.add(`a process is left: ${command}`);
    const count = (step: string) => stories.flatMap(({ steps }) => steps).filter(({ kind }) => kind === step).length;
    const endedAs = (state: string) => tasks.filter((task) => task.state === state).length;
    return {
      tasks: tasks.length,
      landed: tasks.filter(({ landed }) => landed).length,
      noChange: tasks.filter(({ noChange }) => noChange).length,
      failed: endedAs("failed"),
      cancelled: endedAs("cancelled"),
      conflicts: count("conflict"),
      failedChecks: count("checkFailed"),
      questions: count("asked"),
      kills,
      seconds: Math.round((Date.now() - began) / 1000),
      faults: [...faults],
    };
  } finally {
    await world.close();
  }
}

/** Says whether it hit one. Git and the check are gone in a moment, so it watches for them for a while. */
async function kill(world: World, victim: Victim, seat: string): Promise<boolean> {
  if (victim === "daemon") {
    const pid = await world.pidOf("daemon");
    signalIfAlive(pid, "SIGKILL");
    return until(async () => (await world.pidOf("daemon")) !== pid && (await world.seat(seat)) !== undefined);
  }
  const isVictim = (command: string) =>
    victim === "check" ? command === VERIFY : /^\S*git /.test(command) && !command.startsWith(AGENTS_GIT);
  for (const deadline = Date.now() + 1000; Date.now() < deadline; await sleep(10)) {
    const pid =
      victim === "pi" ? (await world.seat(seat))?.pid : world.processes().find(({ command }) => isVictim(command))?.pid;
    if (pid && signalIfAlive(pid, "SIGKILL")) return true;
  }
  return false;
}

async function faultsInGit(world: World, tasks: Task[], kinds: Kind[]): Promise<string[]> {
  const lines = (...args: string[]) =>
    git(world.cwd, ...args)
      .split("\n")
      .filter(Boolean);
  const faults: string[] = [];
  const format = "--format=%H %(trailers:key=Cotal-Task,valueonly,separator=%x20)";
  const commits = lines("log", format, `main..${BRANCH}`).map((line) => line.split(" "));
  const branches = lines("branch", "--list", "--format=%(refname:short)", "cotal-task/*");
  tasks.forEach(({ id, state, landed, branch }, job) => {
    const kind = kinds[job]!;
    const fault = (text: string) => faults.push(`job ${job} (${kind}, ${state}) ${text}`);
    const own = commits.flatMap(([commit, task]) => (task === id ? commit! : []));
    const isToLand = state === "done" && kind !== "idles";
    if (own.length !== Number(isToLand) || own[0] !== landed?.commit) fault(`has the commits [${own.join()}]`);
    const files = own.flatMap((commit) => lines("show", "--format=", "--name-only", "--no-renames", commit));
    if (own.length > 0 && files.join() !== filesOf(job, kind).join()) fault(`has changed ${files.join()}`);
    const added = own
      .flatMap((commit) => lines("show", "--format=", "-U0", commit, "--", "shared.txt"))
      .filter((line) => /^[+-]\d/.test(line));
    if (added.some((line) => line !== `+${job}`)) fault(`has changed the lines ${added.join()} of shared.txt`);
    const hasBranch = branches.includes(`cotal-task/${id.slice(0, 8)}`);
    if (state === "done" && (hasBranch || branch)) fault("still has its branch");
    if (state === "cancelled" && hasBranch !== (branch !== null)) fault("does not name the branch that it has");
    if (state === "failed" && !(branch && hasBranch && lines("ls-tree", branch, `jobs/${job}`).length > 0))
      fault("has lost its work");
  });
  const shared = lines("show", `${BRANCH}:shared.txt`).map(Number);
  const appended = tasks.flatMap(({ landed }, job) => (landed && kinds[job] === "conflicts" ? job : []));
  if (shared.sort((a, b) => a - b).join() !== appended.join()) faults.push(`shared.txt has ${shared.join()}`);

  const clone = join(world.dir, "clone");
  git(world.cwd, "clone", "-q", ".", clone);
  for (const [commit = "", id] of commits) {
    if (!tasks.some((task) => task.id === id)) faults.push(`${commit} is of no task`);
    git(clone, "checkout", "-q", commit);
    const { failed } = await execa(VERIFY, { shell: true, cwd: clone, env: { PAUSE: "0" }, reject: false });
    if (failed) faults.push(`${commit} fails the check`);
  }
  return faults;
}
