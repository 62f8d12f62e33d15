import { once } from "node:events";
import { execa } from "execa";
import pLimit, { type LimitFunction } from "p-limit";
import { describeRefusal, type Refusal } from "../api/sandbox.ts";
import { describe } from "../base/errors.ts";
import { whenFree } from "../base/lock.ts";
import { within } from "../base/time.ts";
import { repositoryOf } from "../config/checkout.ts";
import { CheckOutput } from "./check-output.ts";
import { noteChild } from "./notes.ts";
import { confine } from "./sandbox/confine.ts";
import type { SandboxPolicy } from "./sandbox/policy.ts";
import { SEAT_MARKER } from "./table.ts";
import { reap, withUmask } from "./tree.ts";

export interface Check {
  command: string;
  cwd: string;
  env: Record<string, string>;
  /** Marks its processes apart from those of Pi, which may come and go meanwhile. */
  mark: string;
  /** 0 is no limit. */
  timeoutMs: number;
  /** Gets all that it prints, and is removed if it passes. */
  outputFile?: string;
  /** `policy` gives nothing for a seat without the sandbox, and throws where the sandbox cannot work. */
  sandbox?: { policy: () => SandboxPolicy | undefined; onRefused: (refusals: Refusal[]) => void };
}

export interface Verdict {
  passed: boolean;
  /** False if the command is missing, or could not be run at all. */
  hasStarted: boolean;
  /** The start and the end of what it printed, and how it ended. */
  output: string;
  /** As far as the usual test runners name them. */
  failedTests: string[];
}

export interface FinalVerdict extends Verdict {
  /** It passed only on its second run. */
  wasFlaky: boolean;
}

// Its stdin closes when the daemon dies. Nobody would read the verdict then, so its whole group is ended.
const ENDS_WITH_DAEMON = `exec 3<&0 </dev/null 2>&1
{ read -r _ <&3; kill -s KILL -- "-$$"; } >/dev/null 2>&1 &
exec /bin/sh -c "$1" 3<&-`;
// How a shell says that it cannot find or run a program.
const NOT_STARTED: unknown[] = [126, 127];
// Time to remove a lock file.
const GRACE_MS = 1000;
const LAST_OUTPUT_MS = 500;
const CANNOT_RUN = "It could not be run:";

const repositoryQueues = new Map<string, LimitFunction>();

/**
 * Checks without a sandbox share the machine's ports, and one could pass against another's server. So those of one
 * repository take turns.
 */
export async function runCheck(check: Check, signal: AbortSignal): Promise<Verdict | undefined> {
  let policy: SandboxPolicy | undefined;
  try {
    policy = check.sandbox?.policy();
  } catch (error) {
    return notStarted(error);
  }
  const run = (): Promise<Verdict | undefined> => runCommand(check, signal);
  if (policy) return run();
  const repository = repositoryOf(check.cwd) ?? check.cwd;
  const queue = repositoryQueues.get(repository) ?? pLimit(1);
  repositoryQueues.set(repository, queue);
  return whenFree(queue, signal, run).catch((error: unknown) => (signal.aborted ? undefined : Promise.reject(error)));
}

/** A check that fails gets a second run before anyone is blamed. */
export async function runCheckTwice(check: Check, signal: AbortSignal): Promise<FinalVerdict | undefined> {
  const first = await runCheck(check, signal);
  const last = first?.passed === false ? await runCheck(check, signal) : first;
  return last && { ...last, wasFlaky: last.passed && last !== first };
}

/** The one place where a check or a setup runs. It leaves no process behind, and gives no verdict once `signal` has aborted. */
export async function runCommand(check: Check, signal: AbortSignal): Promise<Verdict | undefined> {
  const { command, cwd, env, mark, timeoutMs, sandbox } = check;
  await sweepCheck(mark);
  if (signal.aborted) return undefined;
  const plain = {
    file: "/bin/sh",
    args: ["-c", ENDS_WITH_DAEMON, "check", command],
    env: { ...env, [SEAT_MARKER]: mark },
  };
  let confined, printed: CheckOutput;
  try {
    printed = new CheckOutput(check.outputFile);
    const policy = sandbox?.policy();
    confined = policy && (await confine(policy, [plain.file, ...plain.args], plain.env, "shell"));
  } catch (error) {
    return notStarted(error);
  }
  const child = withUmask(env, () =>
    execa((confined ?? plain).file, (confined ?? plain).args, {
      cwd,
      env: (confined ?? plain).env,
      extendEnv: false,
      stdio: ["pipe", "pipe", "ignore"],
      detached: true,
      buffer: false,
      reject: false,
    }),
  );
  noteChild(child.nodeChildProcess, mark);
  child.stdout?.setEncoding("utf8").on("data", (text: string) => printed.add(text));
  // A background job that it left would hold the pipe open, so it is the exit that counts.
  const exited = once(child.nodeChildProcess, "exit").then(
    ([code, killer]) => (killer ? `It was ended by ${killer}.` : Number(code)),
    cannotRun,
  );
  const ended = Promise.race([
    exited,
    child.then(({ cause }) => (cause ? cannotRun(cause) : exited)),
    signal.aborted ? "" : once(signal, "abort").then(() => ""),
  ]);
  const end =
    (timeoutMs > 0 ? await within(timeoutMs, ended) : await ended) ?? `It was stopped after ${timeoutMs / 1000} s.`;
  await sweepCheck(mark);
  await within(LAST_OUTPUT_MS, child);
  child.stdout?.destroy();
  let refusals: Refusal[];
  try {
    refusals = (await confined?.finish(printed.excerpt)) ?? [];
  } catch (error) {
    printed.finish("", true);
    return notStarted(error);
  }
  if (refusals.length > 0) sandbox?.onRefused(refusals);
  const how = typeof end === "number" ? `It exited with ${end}.` : end;
  const { excerpt, failedTests } = printed.finish(how, end === 0 || signal.aborted);
  if (signal.aborted) return undefined;
  return {
    passed: end === 0,
    hasStarted: !NOT_STARTED.includes(end) && !how.startsWith(CANNOT_RUN),
    output: [excerpt, ...refusals.map(describeRefusal), how].join("\n").trimStart(),
    failedTests: end === 0 ? [] : failedTests,
  };
}

/** Runs one seat's checks, one at a time. That a check is due is stored, so one that is cut off is run afresh. */
export class CheckRunner {
  #run: { round: string; command: string; stop: AbortController; over: Promise<unknown> } | undefined;

  get isRunning(): boolean {
    return this.#run !== undefined;
  }

  /** Calls off a check whose round is no longer due, and one whose command a person has since changed. */
  keepOnly(rounds: readonly string[], command: string | undefined): void {
    const run = this.#run;
    if (run && (!rounds.includes(run.round) || command !== run.command)) run.stop.abort();
  }

  /** `conclude` stores the verdict. Resolves when another check may start. */
  start(round: string, check: Check, conclude: (verdict: FinalVerdict) => Promise<unknown>): Promise<unknown> {
    const stop = new AbortController();
    const over = runCheckTwice(check, stop.signal)
      .then((verdict) => verdict && conclude(verdict))
      .finally(() => (this.#run = undefined));
    this.#run = { round, command: check.command, stop, over };
    return over;
  }

  async stop(): Promise<void> {
    this.#run?.stop.abort();
    await Promise.allSettled([this.#run?.over]);
  }
}

export async function sweepCheck(mark: string): Promise<void> {
  await reap(SEAT_MARKER, new Set([mark]), GRACE_MS);
}

function cannotRun(error: unknown): string {
  return `${CANNOT_RUN} ${describe(error)}`;
}

function notStarted(error: unknown): Verdict {
  return { passed: false, hasStarted: false, output: cannotRun(error), failedTests: [] };
}
