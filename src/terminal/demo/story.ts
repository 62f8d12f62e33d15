import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import type { Report } from "../../api/report.ts";
import { TEAM_FILE } from "../../api/seat-spec.ts";
import type { SeatStatus } from "../../api/status.ts";
import { isOpen, type StepKind, type Task, type TaskStep } from "../../api/task.ts";
import { shellLine } from "../../base/text.ts";
import { type Client, connect } from "../../client/index.ts";
import { BACKLOG, FILES, isMomentToKill, KILLED_KEY, play } from "./project.ts";
import { ScriptedModel } from "./scripted-model.ts";

const TIME_LIMIT_MS = 600_000;
const LOOK_MS = 200;
const PRICES = { input: 3, output: 15, cacheRead: 0, cacheWrite: 0 };
const GIT_CONFIG = {
  "user.name": "You",
  "user.email": "you@example.com",
  "commit.gpgSign": "false",
  "merge.ff": "true",
  "core.hooksPath": "/dev/null",
};
const TOLD: Partial<Record<StepKind, (step: TaskStep) => string>> = {
  unblocked: () => "no longer waits for another item",
  begun: ({ seat }) => `${seat} begins, on a branch of its own`,
  conflict: ({ seat, text }) => `conflicts in ${text}, and goes back to ${seat}`,
  checkFailed: ({ seat }) => `fails its check, and goes back to ${seat}`,
  changesAsked: ({ text }) => `the reviewer sends it back: ${text}`,
  asked: ({ text }) => `asks you: ${text}`,
  landed: ({ text }) => `checked and approved. ${text}`,
};

/** A throwaway repository and home, in which the demo runs the real commands. */
class DemoHome {
  readonly #cli: string;
  readonly #folder = mkdtempSync(join(tmpdir(), "cotal-pi-demo-"));
  readonly #running = new Set<Promise<unknown>>();
  readonly cwd = join(this.#folder, "words");
  readonly env: NodeJS.ProcessEnv;

  /** With a `provider`, Pi gets an agent folder that knows only that one. Without, it uses the person's own. */
  constructor(cli: string, provider: object | undefined) {
    this.#cli = cli;
    const inherited = Object.entries(process.env).filter(([name]) => !/^(COTAL|GIT|npm)_/.test(name));
    this.env = {
      ...Object.fromEntries(inherited),
      // The project's tests need the npm that comes with this Node.
      PATH: [process.env.PATH, dirname(process.execPath)].filter(Boolean).join(delimiter),
      COTAL_PI_HOME: join(this.#folder, "home"),
      COTAL_HOME: join(this.#folder, "cotal"),
    };
    mkdirSync(join(this.cwd, "test"), { recursive: true });
    for (const [path, text] of Object.entries(FILES)) writeFileSync(join(this.cwd, path), text);
    if (!provider) return;
    const agent = join(this.#folder, "pi");
    mkdirSync(agent);
    writeFileSync(join(agent, "models.json"), JSON.stringify({ providers: { scripted: provider } }));
    Object.assign(this.env, {
      PI_CODING_AGENT_DIR: agent,
      PI_OFFLINE: "1",
      PI_TELEMETRY: "0",
      PI_SKIP_VERSION_CHECK: "1",
    });
  }

  /** Commands are detached from the terminal, so that Ctrl-C never leaves one half done. */
  async run([program, ...args]: string[]): Promise<string> {
    const { cwd, env } = this;
    const options = { cwd, env, extendEnv: false, stdin: "ignore", detached: true, reject: false } as const;
    const command =
      program === "cotal-pi" ? execa(process.execPath, [this.#cli, ...args], options) : execa("git", args, options);
    this.#running.add(command);
    const { stdout, stderr, failed, shortMessage } = await command;
    this.#running.delete(command);
    if (failed) throw new Error(stderr || stdout || shortMessage);
    return stdout;
  }

  async commitFiles(): Promise<void> {
    await this.run(["git", "init", "--quiet", "--initial-branch=main"]);
    for (const setting of Object.entries(GIT_CONFIG)) await this.run(["git", "config", ...setting]);
    await this.run(["git", "add", "--all", "--force"]);
    await this.run(["git", "commit", "--quiet", "--message=Count words"]);
  }

  chooseModel(model: string): void {
    const file = join(this.cwd, TEAM_FILE);
    const text = readFileSync(file, "utf8").replace(/# model: .*/, () => `model: ${JSON.stringify(model)}`);
    writeFileSync(file, text);
  }

  async remove(): Promise<void> {
    await Promise.all(this.#running);
    await this.run(["cotal-pi", "down"]);
    rmSync(this.#folder, { recursive: true, force: true });
  }
}

export interface DemoOptions {
  cli: string;
  model?: string;
  signal: AbortSignal;
  say: (text: string) => void;
  quote: (speaker: string, text: string) => void;
  show: (report: Report) => void;
}

export interface DemoResult {
  scripted: boolean;
  /** The answer to the task whose Pi was killed. */
  reply: string;
  sameSession: boolean;
  recoveryMs: number;
  /** How often that task stands in its session. */
  timesShown: number;
  /** The subjects of the commits that landed, oldest first. */
  landed: string[];
}

export async function runDemo(options: DemoOptions): Promise<DemoResult> {
  const scripted = options.model ? undefined : new Hold();
  const provider = await scripted?.model.listen();
  const home = new DemoHome(options.cli, provider && { ...provider, models: [{ id: "model", cost: PRICES }] });
  const over = new AbortController();
  const signal = AbortSignal.any([options.signal, over.signal, AbortSignal.timeout(TIME_LIMIT_MS)]);
  options.say(
    `Real Pi, real git and the real commands, in a throwaway repository.\n${scripted ? "The model is scripted (--model uses a real one)." : `The model is ${options.model}.`}`,
  );
  try {
    return await tell(home, scripted, { ...options, signal });
  } finally {
    over.abort();
    await home.remove().finally(() => scripted?.model.close());
    options.say("\n$ cotal-pi down");
  }
}

async function tell(home: DemoHome, hold: Hold | undefined, options: DemoOptions): Promise<DemoResult> {
  const { model, signal, say, show } = options;
  const type = (...words: string[]): Promise<string> => {
    signal.throwIfAborted();
    say(`\n$ ${shellLine(words)}`);
    return home.run(words);
  };
  await home.commitFiles();
  say("\n$ cat BACKLOG.md");
  say(BACKLOG.trimEnd());
  // What init says to do next is what follows.
  say((await type("cotal-pi", "init")).replace(/^(Wrote .*\n)+\n|\n+Next:[^]*/g, ""));
  home.chooseModel(model ?? "scripted/model");
  say(await type("cotal-pi", "up", "--budget", "2", "--until", "1h"));
  say(`${await type("cotal-pi", "add", "BACKLOG.md")}\n`);

  const client = await connect({ cwd: home.cwd, env: home.env });
  const narrator = new Narrator(client, options);
  const killedTask = async (): Promise<Task> => (await client.tasks(KILLED_KEY)).tasks[0]!;
  const { before, after, recoveryMs } = await crash(await killedTask(), narrator, hold, options);
  await narrator.until(() => undefined);
  const { id, answer } = await killedTask();
  const sameSession = after.sessionId === before.sessionId;
  const timesShown = readFileSync(before.sessionFile, "utf8")
    .split("\n")
    .filter((line) => line.includes('"cotal-inbox"') && line.includes(`"${id}"`)).length;
  if (!sameSession || timesShown !== 1)
    throw new Error(`The promise was broken: same session ${sameSession}, task shown ${timesShown} times.`);

  say("\n$ cotal-pi report");
  show(await client.report());
  const log = await type("git", "log", "--reverse", "--format=%h %an: %s", "main..cotal/team");
  say(log);
  say(await type("git", "merge", "--no-stat", "cotal/team"));
  const landed = log.split("\n").flatMap((line) => /: (.*)/.exec(line)?.[1] ?? []);
  return { scripted: !model, reply: answer ?? "", sameSession, recoveryMs, timesShown, landed };
}

/** Tells what happens to each item of the backlog. */
class Narrator {
  readonly #client: Client;
  readonly #options: DemoOptions;
  readonly #told = new Set<number>();

  constructor(client: Client, options: DemoOptions) {
    this.#client = client;
    this.#options = options;
  }

  /** Goes on until `find` finds something, or until nothing more can happen without a person. */
  async until<T>(find: (seats: SeatStatus[]) => T | undefined): Promise<T | undefined> {
    for (; ; await sleep(LOOK_MS)) {
      this.#options.signal.throwIfAborted();
      const { seats } = await this.#client.status();
      const stopped = seats.find(({ state }) => state === "stopped");
      if (stopped) throw new Error(`${stopped.name} has stopped. ${stopped.reason}`);
      const { tasks } = await this.#client.tasks();
      const items = tasks.filter(({ key }) => key !== null);
      await this.#tellNews(items);
      const found = find(seats);
      if (found !== undefined || items.every((task) => !isOpen(task) || task.needsPerson || task.phase === "blocked"))
        return found;
    }
  }

  async #tellNews(items: Task[]): Promise<void> {
    const stories = await Promise.all(items.map(({ id }) => this.#client.tasks(id)));
    const steps = stories.flatMap((story) => story.steps ?? []).toSorted((a, b) => a.seq - b.seq);
    for (const step of steps.filter(({ seq }) => !this.#told.has(seq))) {
      this.#told.add(step.seq);
      const text = TOLD[step.kind]?.(step);
      if (text) this.#options.quote(items.find(({ id }) => id === step.taskId)?.key ?? "", text);
    }
  }
}

/** Kills the Pi that works on the task, in the middle of its turn. */
async function crash(
  task: Task,
  narrator: Narrator,
  hold: Hold | undefined,
  { quote }: DemoOptions,
): Promise<{ before: SeatStatus; after: SeatStatus; recoveryMs: number }> {
  const before = await narrator.until((seats) =>
    seats.find(
      (seat) =>
        seat.task?.id === task.id && seat.state === "working" && (hold ? hold.isHolding : seat.inFlight.length > 0),
    ),
  );
  if (!before?.pid) throw new Error(`No Pi was seen at work on ${KILLED_KEY}, so none was killed. Run the demo again.`);
  quote(KILLED_KEY, `${before.name} is in the middle of it: kill -9 ${before.pid}`);
  const killedAt = performance.now();
  process.kill(before.pid, "SIGKILL");
  const after = await narrator.until((seats) =>
    seats.find(
      ({ id, pid, state }) =>
        id === before.id && pid !== before.pid && state === "working" && (!hold || hold.askedAgainAt),
    ),
  );
  if (!after) throw new Error(`${before.name} was not seen to come back. Run the demo again.`);
  const recoveryMs = (hold?.askedAgainAt ?? performance.now()) - killedAt;
  hold?.release();
  quote(KILLED_KEY, `back at work in ${(recoveryMs / 1000).toFixed(2)} s, with its files and its session`);
  return { before, after, recoveryMs };
}

/** A scripted model is too quick to be caught in mid-turn, so one of its moves waits until the kill has been seen through. */
class Hold {
  isHolding = false;
  askedAgainAt: number | undefined;
  readonly #released = Promise.withResolvers<void>();
  readonly release = this.#released.resolve;
  readonly model = new ScriptedModel(async (request) => {
    const move = play(request);
    if (!isMomentToKill(move)) return move;
    if (this.isHolding) this.askedAgainAt ??= request.at;
    this.isHolding = true;
    await this.#released.promise;
    return move;
  });
}
