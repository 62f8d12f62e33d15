import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { commandLine } from "../../api/command-line.ts";
import type { Report } from "../../api/report.ts";
import { type ModelRequest, type Move, ScriptedModel } from "./scripted-model.ts";

const TASK = "Write a one-line slogan for cotal-pi. Have it reviewed, then send it to me.";

const PERSONAS = {
  writer:
    "You are the writer. Send each draft to reviewer with cotal_dm and expectReply. Once reviewer approves, send the final line to operator with cotal_dm and the outcome done. Be brief.",
  reviewer:
    "You are the reviewer. Answer writer with cotal_dm and the outcome done. Ask for one change to the first draft, and approve the second. Be brief.",
};

const FIRST_DRAFT = "Draft 1: Agents that get back up after a crash, usually.";
const SLOGAN = "Kill anything. Lose nothing.";

/** On hearing the first text, a seat sends the last to the peer in the middle. */
const LINES: [heard: string, to: string, says: string][] = [
  [TASK, "reviewer", FIRST_DRAFT],
  [FIRST_DRAFT, "writer", 'Too long, and "usually" will not do.'],
  ["Too long", "reviewer", `Draft 2: ${SLOGAN}`],
  ["Draft 2", "writer", "Approved."],
  ["Approved", "operator", SLOGAN],
];

function playScene({ news }: ModelRequest): Move {
  const line = LINES.find(([heard]) => news.includes(heard));
  if (!line) return { say: "Sent." };
  const [, to, text] = line;
  return { call: ["cotal_dm", { to, text, ...(to === "reviewer" ? { expectReply: true } : { outcome: "done" }) }] };
}

/** A throwaway home in which the demo runs the real commands. */
class DemoHome {
  readonly #cli: string;
  readonly #folder = mkdtempSync(join(tmpdir(), "cotal-pi-demo-"));
  readonly #env: NodeJS.ProcessEnv;
  readonly #running = new Set<Promise<unknown>>();

  /** With a `provider`, Pi gets an agent folder that knows only that one. Without, it uses the person's own. */
  constructor(cli: string, provider: object | undefined) {
    this.#cli = cli;
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("COTAL_"));
    this.#env = {
      ...Object.fromEntries(inherited),
      COTAL_PI_HOME: join(this.#folder, "home"),
      COTAL_HOME: join(this.#folder, "cotal"),
    };
    for (const [name, body] of Object.entries(PERSONAS))
      writeFileSync(join(this.#folder, `${name}.md`), `---\nname: ${name}\n---\n${body}\n`);
    if (!provider) return;
    const agent = join(this.#folder, "pi");
    mkdirSync(agent);
    writeFileSync(join(agent, "models.json"), JSON.stringify({ providers: { scripted: provider } }));
    Object.assign(this.#env, {
      PI_CODING_AGENT_DIR: agent,
      PI_OFFLINE: "1",
      PI_TELEMETRY: "0",
      PI_SKIP_VERSION_CHECK: "1",
    });
  }

  /** Commands are detached from the terminal, so that Ctrl-C never leaves one half done. */
  async run<T>(args: string[], cancelSignal?: AbortSignal): Promise<T> {
    const options = {
      cwd: this.#folder,
      env: this.#env,
      extendEnv: false,
      stdin: "ignore",
      detached: true,
      reject: false,
      cancelSignal,
    } as const;
    const command = execa(process.execPath, [this.#cli, ...args, "--json"], options);
    this.#running.add(command);
    const { stdout, stderr, failed } = await command;
    this.#running.delete(command);
    cancelSignal?.throwIfAborted();
    if (failed) throw new Error(stdout ? JSON.parse(stdout).error.message : stderr);
    return JSON.parse(stdout);
  }

  async strike(): Promise<void> {
    await Promise.all(this.#running);
    await this.run(["down"]);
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
  reply: string;
  sameSession: boolean;
  recoveryMs: number;
  /** How often the interrupted message stands in the killed seat's session. */
  timesShown: number;
}

interface Seat {
  pid: number;
  state: string;
  sessionId: string;
  sessionFile: string;
  inFlight: string[];
}

/** How the story learns that the reviewer is in mid-turn, and when it is back at work. */
interface Lookout {
  midTurn: () => Promise<unknown>;
  backAtWork: (killedPid: number) => Promise<number>;
}

const TIME_LIMIT_MS = 300_000;

export async function runDemo(options: DemoOptions): Promise<DemoResult> {
  const scripted = options.model ? undefined : scriptWithPause();
  const stage = new DemoHome(options.cli, await scripted?.model.listen());
  const over = new AbortController();
  const signal = AbortSignal.any([options.signal, over.signal, AbortSignal.timeout(TIME_LIMIT_MS)]);
  options.say(
    `Real Pi, a real broker and the real commands.\n${scripted ? "The model is scripted (--model uses a real one)." : `The model is ${options.model}.`}`,
  );
  try {
    return await tell(stage, scripted ?? watchStatus(stage, signal), { ...options, signal });
  } finally {
    over.abort();
    await stage.strike().finally(() => scripted?.model.close());
    options.say("\n$ cotal-pi down");
  }
}

async function tell(
  stage: DemoHome,
  lookout: Lookout,
  { model, signal, say, quote, show }: DemoOptions,
): Promise<DemoResult> {
  const spawn = async (name: string): Promise<Seat> => {
    signal.throwIfAborted();
    say(`$ ${commandLine("spawn", [`${name}.md`])}`);
    const began = performance.now();
    const seat = await stage.run<Seat>(["spawn", `${name}.md`, "--model", model ?? "scripted/model"]);
    quote(
      name,
      `ready in ${seconds(performance.now() - began)}, pid ${seat.pid}, session ${seat.sessionId.slice(0, 8)}`,
    );
    return seat;
  };
  let mailShown = 0;
  const showMail = async (): Promise<void> => {
    const { entries } = await stage.run<{ entries: { seat: string; kind: string; text: string; at: string }[] }>(
      ["logs"],
      signal,
    );
    const mail = entries.filter(({ kind }) => kind === "mail").slice(mailShown, mailShown === 0 ? 2 : undefined);
    for (const { seat, text } of mail) quote(seat, text);
    mailShown += mail.length;
  };

  say("");
  await spawn("writer");
  const before = await spawn("reviewer");
  say(`\n$ cotal-pi send writer "..." --task --reply`);
  const answer = stage.run<{ reply: { text: string } }>(["send", "writer", TASK, "--task", "--reply"], signal);
  const tooSoon = answer.then(() =>
    Promise.reject(new Error("The task ended before the reviewer could be killed in mid-turn. Run the demo again.")),
  );
  await Promise.race([lookout.midTurn(), tooSoon]);
  const [interrupted] = (await reviewer(stage, signal)).inFlight;
  await showMail();

  say(`\nThe reviewer is in the middle of its turn.\n$ kill -9 ${before.pid}`);
  const killedAt = performance.now();
  process.kill(before.pid, "SIGKILL");
  const recoveryMs = (await Promise.race([lookout.backAtWork(before.pid), tooSoon])) - killedAt;
  const after = await reviewer(stage, signal);
  quote("reviewer", `back at work in ${seconds(recoveryMs)}, pid ${after.pid}, session ${after.sessionId.slice(0, 8)}`);

  const { reply } = await answer;
  await showMail();
  quote("operator", `DM from writer: ${reply.text}`);
  const sameSession = after.sessionId === before.sessionId;
  const batches = readFileSync(after.sessionFile, "utf8")
    .split("\n")
    .filter((line) => line.includes('"cotal-inbox"'));
  const timesShown = batches.filter((line) => interrupted && line.includes(`id ${interrupted}`)).length;
  if (!sameSession || timesShown !== 1)
    throw new Error(`The promise was broken: same session ${sameSession}, draft shown ${timesShown} times.`);
  say("\nSame session, and the draft that it was reading stands in it once.");
  say(`\n$ ${commandLine("report")}`);
  show(await stage.run<Report>(["report"], signal));
  return { scripted: !model, reply: reply.text, sameSession, recoveryMs, timesShown };
}

/** The scripted model goes silent on the reviewer's first request, and times the one after it. */
function scriptWithPause(): Lookout & { model: ScriptedModel } {
  const [first, second] = [Promise.withResolvers<void>(), Promise.withResolvers<number>()];
  let reads = 0;
  const model = new ScriptedModel((request) => {
    if (!request.news.includes(FIRST_DRAFT)) return playScene(request);
    if (++reads === 1) first.resolve();
    else second.resolve(request.at);
    return reads === 1 ? { stream: "silent" } : playScene(request);
  });
  return { model, midTurn: () => first.promise, backAtWork: () => second.promise };
}

function watchStatus(stage: DemoHome, signal: AbortSignal): Lookout {
  const until = async (condition: (seat: Seat) => boolean): Promise<number> => {
    while (!condition(await reviewer(stage, signal)));
    return performance.now();
  };
  return {
    midTurn: () => until(({ state }) => state === "working"),
    backAtWork: (killed) => until(({ pid, state }) => pid !== killed && state !== "starting"),
  };
}

async function reviewer(stage: DemoHome, signal: AbortSignal): Promise<Seat> {
  return (await stage.run<{ seats: [Seat] }>(["status", "reviewer"], signal)).seats[0];
}

function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(2)} s`;
}
