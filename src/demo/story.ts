import { readFileSync } from "node:fs";
import { commandLine } from "../api/command-line.ts";
import type { Report } from "../api/report.ts";
import { FIRST_DRAFT, playScene, TASK } from "./cast.ts";
import { ScriptedModel } from "./scripted-model.ts";
import { Stage } from "./stage.ts";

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
  const stage = new Stage(options.cli, await scripted?.model.listen());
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
  stage: Stage,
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

function watchStatus(stage: Stage, signal: AbortSignal): Lookout {
  const until = async (condition: (seat: Seat) => boolean): Promise<number> => {
    while (!condition(await reviewer(stage, signal)));
    return performance.now();
  };
  return {
    midTurn: () => until(({ state }) => state === "working"),
    backAtWork: (killed) => until(({ pid, state }) => pid !== killed && state !== "starting"),
  };
}

async function reviewer(stage: Stage, signal: AbortSignal): Promise<Seat> {
  return (await stage.run<{ seats: [Seat] }>(["status", "reviewer"], signal)).seats[0];
}

function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(2)} s`;
}
