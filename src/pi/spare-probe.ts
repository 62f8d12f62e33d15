// A spare loads Pi before it knows the seat's folder and arguments. Whether a given Pi minds is found out by trying:
// it is started both ways, and says each time what it has made of them.
import { existsSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as v from "valibot";
import type { Finding } from "../api/status.ts";
import { describe } from "../base/errors.ts";
import { ifReadableNow, PRIVATE_FOLDER, replaceFile } from "../base/files.ts";
import { digest } from "../base/text.ts";
import { pause } from "../base/time.ts";
import { stampOf } from "../process/programs.ts";
import { findShortage } from "../process/shortage.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { findPrlimit, markFor } from "../process/tree.ts";
import { type PiHandle, type PiLaunch, spawnPi } from "./handle.ts";
import { fileStart, type Pair, TESTED } from "./install.ts";
import { PiProcess } from "./process.ts";
import { createSession } from "./session-file.ts";
import { type Likeness, Spare, SPARE_PROGRAM, spareEnv } from "./spare.ts";

const Answer = v.object({
  install: v.string(),
  /** How a Pi from a spare differed. Without it, the install has passed. */
  fault: v.optional(v.string()),
});
type Answer = v.InferOutput<typeof Answer>;
const AnswersFile = v.pipe(v.string(), v.parseJson(), v.array(Answer));
const Facts = v.pipe(v.string(), v.parseJson(), v.record(v.string(), v.unknown()));
type Facts = v.InferOutput<typeof Facts>;

const NODE_SCRIPT = "#!/usr/bin/env node\n";
const KEPT_ANSWERS = 16;
const START_TIMEOUT_MS = 90_000;
const FACTS_KEY = "cotal-pi-probe";
const REPORTING_EXTENSION = `export default (pi) => pi.on("session_start", (_event, ctx) => ctx.ui.setStatus("${FACTS_KEY}", JSON.stringify({
  arguments: [process.execPath, process.execArgv, process.argv],
  folder: [process.cwd(), ctx.cwd],
  session: [ctx.sessionManager.getSessionId(), ctx.sessionManager.getSessionFile()],
  "system prompt": ctx.getSystemPrompt(),
  tools: [pi.getActiveTools(), pi.getAllTools().map(({ name }) => name)],
  ...Object.fromEntries(Object.entries(process.env).map(([name, value]) => ["variable " + name, value])),
})));`;

/** A wrapper script or a compiled Pi has no modules beside it. Without `prlimit` a used spare could not be found again. */
export function canLoadAhead({ pi: { real } }: Pair): boolean {
  return (
    process.platform === "linux" &&
    existsSync(join(dirname(real), "index.js")) &&
    fileStart(real, NODE_SCRIPT.length) === NODE_SCRIPT &&
    findPrlimit() !== null
  );
}

export function rememberedProbe(home: string, pair: Pair): Answer | undefined {
  const install = installOf(pair);
  return readAnswers(home).find((answer) => answer.install === install);
}

/** Probes this Pi, and remembers the answer. If the machine got in the way, it throws and remembers nothing. */
export async function probeSpare(home: string, seat: Likeness, signal: AbortSignal): Promise<Answer> {
  const install = installOf(seat.pair);
  const folder = join(home, "probe");
  const clear = (): void => rmSync(folder, { recursive: true, force: true });
  const start = (how: (launch: PiLaunch) => PiHandle | Promise<PiHandle>) => async (): Promise<Facts> => {
    clear();
    return collectFacts(await how(makeTrialSeat(folder, seat)), signal);
  };
  const fault = await findFault(
    start(spawnPi),
    start((launch) => startFromSpare(seat.pair, launch, signal)),
  ).finally(clear);
  const answers = [...readAnswers(home), { install, fault }].slice(-KEPT_ANSWERS);
  replaceFile(answersFile(home), JSON.stringify(answers));
  return { install, fault };
}

/** What the spare's Pi has that a cold one has not. A fact that changes from one cold start to the next says nothing. */
function differences(warm: Facts, cold: Facts, coldAgain = cold): string[] {
  return Object.keys({ ...cold, ...warm }).filter(
    (name) => !isDeepStrictEqual(warm[name], cold[name]) && isDeepStrictEqual(cold[name], coldAgain[name]),
  );
}

export function probeWarning(home: string, pair: Pair): string | undefined {
  const fault = rememberedProbe(home, pair)?.fault;
  return (
    fault && `Pi ${pair.version} cannot start from a spare, because ${fault}. Seats start it cold, which is slower.`
  );
}

/** What `doctor` says of this Pi. */
export function judgePi(home: string, pair: Pair): Omit<Finding, "check"> {
  const found = `Pi ${pair.version} at ${pair.pi.path}`;
  const warning = probeWarning(home, pair);
  const hasPassed = !warning && rememberedProbe(home, pair) !== undefined;
  const isTested = TESTED.includes(pair.version);
  const remarks = [
    hasPassed && "It has passed the probe, so seats can start from a spare.",
    warning,
    !isTested && `This version is untested. If it misbehaves, install a tested one: ${TESTED.join(" or ")}.`,
  ].filter(Boolean);
  return {
    level: hasPassed || (isTested && !warning) ? "ok" : "warning",
    message: remarks.length > 0 ? `${found}. ${remarks.join(" ")}` : found,
  };
}

async function findFault(
  startCold: () => Promise<Facts>,
  startWarm: () => Promise<Facts>,
): Promise<string | undefined> {
  const cold = await startCold();
  const warm = await startWarm().catch((error: unknown) => {
    if (findShortage(error) || /killed by SIG(?:KILL|TERM)/.test(describe(error))) throw error;
  });
  if (warm && differences(warm, cold).length === 0) return undefined;
  // If this fails too, the fault was not the spare's.
  const coldAgain = await startCold();
  if (!warm) return "it does not come up when it is loaded ahead";
  const changed = differences(warm, cold, coldAgain);
  return changed.length > 0 ? `loading it ahead changes its ${changed.join(" and ")}` : undefined;
}

/**
 * Makes the files of a seat for the probe. Its Pi folder is empty, so none of the user's extensions, servers or keys is
 * touched.
 */
function makeTrialSeat(folder: string, { pair, env }: Likeness): PiLaunch {
  const cwd = join(folder, "work");
  const write = (name: string, text: string): string => (
    replaceFile(join(cwd, name), text, { flush: false }),
    join(cwd, name)
  );
  mkdirSync(cwd, PRIVATE_FOLDER);
  write("AGENTS.md", "These are the folder's instructions.");
  const session = join(folder, "session.jsonl");
  createSession(session, "probe", cwd);
  const flags = {
    "--mode": "rpc",
    "--session": session,
    "--extension": write("witness.mjs", REPORTING_EXTENSION),
    "--append-system-prompt": write("persona.md", "This is the persona."),
    "--tools": "read,ls",
  };
  const ours = {
    PATH: pair.searchPath,
    PI_CODING_AGENT_DIR: join(folder, "agent"),
    PI_OFFLINE: "1",
    PI_TELEMETRY: "0",
    PI_SKIP_VERSION_CHECK: "1",
    [SEAT_MARKER]: markFor(folder),
  };
  const args = [...Object.entries(flags).flat(), "--no-approve"];
  return { binary: pair.pi.path, args, cwd, env: { ...spareEnv(env, []), ...ours } };
}

async function startFromSpare(pair: Pair, launch: PiLaunch, signal: AbortSignal): Promise<PiHandle> {
  const spare = new Spare({ pair, env: launch.env }, undefined);
  try {
    const handle = (await inTime(spare.loading, signal)) && spare.become(launch);
    if (handle) return handle;
    throw new Error(await inTime(spare.ended, signal));
  } catch (error) {
    await spare.discard();
    throw error;
  }
}

async function collectFacts(handle: PiHandle, signal: AbortSignal): Promise<Facts> {
  let facts: string | undefined;
  const ignore = (): void => undefined;
  const pi = new PiProcess(handle, {
    event: (event) => {
      if (event.type === "extension_ui_request" && event.statusKey === FACTS_KEY) facts = event.statusText;
    },
    streaming: ignore,
    stderr: ignore,
  });
  try {
    await inTime(pi.request({ type: "get_state" }), signal);
    return v.parse(Facts, facts);
  } catch (cause) {
    throw new Error(`The probe's Pi did not come up. ${describe(cause)} ${pi.stderr}`, { cause });
  } finally {
    await pi.stop();
  }
}

async function inTime<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  const done = new AbortController();
  const timeUp = pause(START_TIMEOUT_MS, AbortSignal.any([signal, done.signal])).then(() => {
    throw new Error(signal.aborted ? "The daemon is stopping." : "It did not answer.");
  });
  return Promise.race([work, timeUp]).finally(() => done.abort());
}

/** Changes with every upgrade of Pi, of its Node, or of our way to load it. */
function installOf({ pi, node }: Pair): string {
  return digest([pi.real, node?.real, SPARE_PROGRAM].map(stampOf).join("\n"));
}

function answersFile(home: string): string {
  return join(home, "probes.json");
}

/** They can all be found again, so a file that cannot be read counts as none. */
function readAnswers(home: string): Answer[] {
  const text = ifReadableNow(() => readFileSync(answersFile(home), "utf8"));
  const { success, output } = v.safeParse(AnswersFile, text);
  return success ? output : [];
}
