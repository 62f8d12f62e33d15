import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import type { Readable } from "node:stream";
import { describeRefusal, type Refusal } from "../api/sandbox.ts";
import { confine } from "../sandbox/confine.ts";
import type { Policy } from "../sandbox/policy.ts";
import { pathRefusal } from "../sandbox/refusals.ts";

export interface ShellOptions {
  onData: (data: Buffer) => void;
  signal?: AbortSignal;
  /** In seconds. */
  timeout?: number;
  env?: NodeJS.ProcessEnv;
}

interface FileWork {
  kind: "read" | "write";
  path: string;
  input?: string | Readable;
  env?: NodeJS.ProcessEnv;
}

const TAIL_CHARS = 64 * 1024;
const MAX_FILE_BYTES = 256 * 1024 * 1024;
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Runs the work of Pi's tools in the sandbox. */
export class SandboxRunner {
  readonly #policy: Policy;
  readonly #report: (refusals: Refusal[]) => void;

  constructor(policy: Policy, report: (refusals: Refusal[]) => void) {
    this.#policy = policy;
    this.#report = (refusals) => (refusals.length > 0 ? report(refusals) : undefined);
  }

  /** Ends as Pi's own shell does, whose tool goes by the words of these errors. */
  async shell(command: string[], { onData, signal, timeout, env }: ShellOptions): Promise<{ exitCode: number }> {
    const limit =
      timeout && timeout > 0 ? AbortSignal.timeout(Math.min(Math.ceil(timeout * 1000), MAX_TIMER_MS)) : undefined;
    const confined = await confine(this.#policy, command, env ?? process.env, "shell");
    let tail = "";
    const hear = (data: Buffer): void => {
      tail = (tail + data.toString()).slice(-TAIL_CHARS);
      onData(data);
    };
    let exitCode: number;
    try {
      exitCode = await run(confined, AbortSignal.any([signal ?? [], limit ?? []].flat()), hear, hear);
    } finally {
      const refusals = confined.finish(tail);
      this.#report(refusals);
      if (refusals.length > 0) onData(Buffer.from(`\n${refusals.map(describeRefusal).join("\n")}\n`));
    }
    if (signal?.aborted) throw new Error("aborted");
    if (limit?.aborted) throw new Error(`timeout:${timeout}`);
    return { exitCode };
  }

  /** Runs a script of ours, which has the path as `$1`, and gives what it printed. */
  async script(script: string, args: string[], work: FileWork, signal?: AbortSignal): Promise<Buffer> {
    const command = ["/bin/sh", "-c", script, "sandbox", work.path, ...args];
    const confined = await confine(this.#policy, command, work.env ?? process.env, "plain");
    const tooMuch = new AbortController();
    const output: Buffer[] = [];
    let [bytes, complaint] = [0, ""];
    const exitCode = await run(
      confined,
      AbortSignal.any([signal ?? [], tooMuch.signal].flat()),
      (data) => ((bytes += data.length) > MAX_FILE_BYTES ? tooMuch.abort() : output.push(data)),
      (data) => (complaint = (complaint + data.toString()).slice(-2000)),
      work.input,
    );
    const undone = confined.finish("");
    const refusal = pathRefusal(work.kind, work.path, confined.layout);
    // A hidden folder looks empty, which is no answer either.
    const refusals = refusal && (exitCode !== 0 || work.kind === "read") ? [refusal] : undone;
    this.#report(refusals);
    if (refusals.length > 0) throw new Error(refusals.map(describeRefusal).join("\n"));
    if (tooMuch.signal.aborted) throw new Error(`${work.path} is larger than 256 MB. Read a part of it with bash.`);
    if (exitCode !== 0) throw new Error(signal?.aborted ? "Operation aborted" : complaint.trim());
    return Buffer.concat(output);
  }
}

async function run(
  { file, args, env }: { file: string; args: string[]; env: NodeJS.ProcessEnv },
  signal: AbortSignal,
  onOutput: (data: Buffer) => unknown,
  onComplaint: (data: Buffer) => unknown,
  input?: string | Readable,
): Promise<number> {
  // A child with a pipe for its input would be taken for one of Pi's servers, so a shell command gets none.
  const stdin = input === undefined ? "ignore" : "pipe";
  const child = spawn(file, args, { cwd: "/", env, detached: true, stdio: [stdin, "pipe", "pipe"] });
  const kill = (): void => void child.kill("SIGKILL");
  signal.addEventListener("abort", kill);
  if (signal.aborted) kill();
  child.stdout?.on("data", onOutput);
  child.stderr?.on("data", onComplaint);
  // A script that stops reading says why when it exits.
  child.stdin?.on("error", () => child.stdin?.destroy());
  if (typeof input === "string") child.stdin?.end(input);
  else if (child.stdin) input?.on("error", kill).pipe(child.stdin);
  const [code, killer] = await once(child, "close").finally(() => signal.removeEventListener("abort", kill));
  return code ?? 128 + constants.signals[killer as NodeJS.Signals];
}
