import type { ChildProcess } from "node:child_process";
import { stripVTControlCharacters } from "node:util";
import { execa } from "execa";
import split from "split2";
import { Failure } from "../api/errors.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import { describe } from "../base/errors.ts";
import { within } from "../base/time.ts";
import type { PiEvent } from "./events.ts";
import { killTree } from "./process-tree.ts";

export interface PiLaunch {
  binary: string;
  args: string[];
  cwd: string;
  env: SeatEnv;
}

export interface PiListener {
  event: (event: PiEvent) => void;
  /** A piece of a streamed reply or of a tool's output. */
  streaming: () => void;
  stderr: (text: string) => void;
}

interface Response {
  type: "response";
  id?: string;
  success: boolean;
  data?: unknown;
  error?: string;
}

// 0.79 repeats the whole message in each update, which makes 80 MB of one 20 KB reply. They are never parsed.
const STREAMING = /^\{"type":"(?:message|tool_execution)_update"/;
const LINE_LIMIT = { maxLength: 64 * 1024 * 1024, skipOverflow: true };
const STDERR_TAIL_CHARS = 2000;
// Cotal's manager allows 3 s for everything.
const STOP_GRACE_MS = 1200;

/** One `pi --mode rpc`: its pipes, its requests and its end. */
export class PiProcess {
  /** Resolves with a sentence on how it ended. */
  readonly exited: Promise<string>;
  readonly #child: ChildProcess;
  readonly #pending = new Map<string, PromiseWithResolvers<unknown>>();
  #nextId = 0;
  #stderr = "";
  #alive = true;

  constructor({ binary, args, cwd, env }: PiLaunch, listener: PiListener) {
    // Detached, so that a Ctrl-C meant for a foreground supervisor does not reach Pi first and look like a crash.
    const subprocess = execa(binary, args, {
      cwd,
      env,
      extendEnv: false,
      detached: true,
      buffer: false,
      reject: false,
    });
    this.#child = subprocess.nodeChildProcess;
    subprocess.stdout.pipe(split("\n", LINE_LIMIT)).on("data", (line: string) => this.#read(line, listener));
    subprocess.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.#stderr = (this.#stderr + text.slice(-STDERR_TAIL_CHARS)).slice(-STDERR_TAIL_CHARS);
      listener.stderr(text);
    });
    // The subprocess's own promise stays pending for as long as a grandchild holds a pipe.
    this.exited = new Promise((resolve) => {
      const end = (how: string): void => {
        this.#alive = false;
        // Its last words are still in the pipes.
        setImmediate(() => {
          for (const { reject } of this.#pending.values()) reject(new Failure("pi_failed", how));
          resolve(how);
        });
      };
      this.#child.once("exit", (code, signal) =>
        end(signal ? `Pi was killed by ${signal}.` : `Pi exited with code ${code}.`),
      );
      if (this.#child.pid === undefined)
        void subprocess.then(({ cause }) => end(`Pi could not be started: ${describe(cause)}.`));
    });
  }

  get pid(): number | undefined {
    return this.#alive ? this.#child.pid : undefined;
  }

  get stderr(): string {
    return stripVTControlCharacters(this.#stderr).trim();
  }

  request<T = void>(command: { type: string } & Record<string, unknown>): Promise<T> {
    if (!this.#alive) return this.exited.then((how) => Promise.reject(new Failure("pi_failed", how)));
    const id = String(this.#nextId++);
    const answer = Promise.withResolvers<unknown>();
    this.#pending.set(id, answer);
    this.write({ ...command, id });
    return answer.promise as Promise<T>;
  }

  write(command: object): void {
    if (this.#alive) this.#child.stdin?.write(`${JSON.stringify(command)}\n`);
  }

  /** SIGTERM alone, because closing stdin as well cuts 0.79's clean-up short. */
  async stop(): Promise<void> {
    if (this.pid) this.#child.kill("SIGTERM");
    await within(STOP_GRACE_MS, this.exited);
    if (this.pid) await killTree(this.pid);
    await this.exited;
    for (const stream of this.#child.stdio) stream?.destroy();
  }

  #read(line: string, listener: PiListener): void {
    if (STREAMING.test(line)) return listener.streaming();
    let message: PiEvent | Response | null;
    try {
      message = JSON.parse(line);
    } catch {
      // A wrapper script or an extension's child can write to the same pipe.
      return listener.stderr(line);
    }
    if (!message?.type) return listener.stderr(line);
    if (message.type !== "response") return listener.event(message);
    const answer = this.#pending.get(message.id ?? "");
    this.#pending.delete(message.id ?? "");
    if (message.success) answer?.resolve(message.data);
    else answer?.reject(new Failure("pi_failed", message.error ?? "Pi refused."));
  }
}
