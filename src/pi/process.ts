import { randomUUID } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { stripVTControlCharacters } from "node:util";
import split from "split2";
import { Failure } from "../api/errors.ts";
import { hasCode } from "../base/errors.ts";
import { masked } from "../base/masking.ts";
import { within } from "../base/time.ts";
import { unlessShortage } from "../process/shortage.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { findOwned, killTree, signal } from "../process/tree.ts";
import type { PiHandle } from "./handle.ts";
import type { PiEvent } from "./rpc.ts";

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
  readonly #handle: PiHandle;
  readonly #pending = new Map<string, PromiseWithResolvers<unknown>>();
  /** Pi may still answer an earlier daemon. */
  readonly #idPrefix = randomUUID().slice(0, 8);
  #nextId = 0;
  #stderr = "";
  #alive = true;

  constructor(handle: PiHandle, listener: PiListener) {
    this.#handle = handle;
    handle.stdout.pipe(split("\n", LINE_LIMIT)).on("data", (line: string) => this.#read(line, listener));
    handle.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.#stderr = (this.#stderr + text.slice(-STDERR_TAIL_CHARS)).slice(-STDERR_TAIL_CHARS);
      listener.stderr(text);
    });
    for (const stream of [handle.stdin, handle.stdout, handle.stderr])
      stream.on("error", (error: Error) => hasCode(error, "EPIPE") || listener.stderr(error.message));
    this.exited = handle.ended.then(async (how) => {
      this.#alive = false;
      // Its last words are still in the pipes.
      await setImmediate();
      for (const { reject } of this.#pending.values()) reject(new Failure("pi_failed", how));
      return how;
    });
  }

  get pid(): number | undefined {
    return this.#alive ? this.#handle.pid : undefined;
  }

  get stderr(): string {
    return masked(stripVTControlCharacters(this.#stderr).trim());
  }

  request<T = void>(command: { type: string } & Record<string, unknown>): Promise<T> {
    if (!this.#alive) return this.exited.then((how) => Promise.reject(new Failure("pi_failed", how)));
    const id = `${this.#idPrefix}-${this.#nextId++}`;
    const answer = Promise.withResolvers<unknown>();
    this.#pending.set(id, answer);
    this.write({ ...command, id });
    return answer.promise as Promise<T>;
  }

  write(command: object): void {
    if (this.#alive) this.#handle.stdin.write(`${JSON.stringify(command)}\n`);
  }

  /** SIGTERM alone, because closing stdin as well cuts 0.79's clean-up short. A seat's Pi has a `mark`. */
  async stop(mark?: string): Promise<void> {
    if (this.pid) {
      signal(this.pid, "SIGTERM");
      await within(STOP_GRACE_MS, this.exited);
    }
    if (this.pid) await (mark === undefined ? killTree(this.pid) : killMarked(this.pid, mark));
    // One that never told its pid is left to the sweep that follows.
    if (this.#handle.pid !== undefined) await this.exited;
    for (const stream of [this.#handle.stdin, this.#handle.stdout, this.#handle.stderr]) stream.destroy();
  }

  #read(line: string, listener: PiListener): void {
    if (STREAMING.test(line)) return listener.streaming();
    const { stray, message } = splitLine(line);
    if (stray) listener.stderr(stray);
    if (!message) return;
    if (message.type !== "response") return listener.event(message);
    const answer = this.#pending.get(message.id ?? "");
    this.#pending.delete(message.id ?? "");
    if (message.success) answer?.resolve(message.data);
    else answer?.reject(new Failure("pi_failed", message.error ?? "Pi refused."));
  }
}

/**
 * A wrapper script, an extension or its child can write to the same pipe. What they leave without a newline stands in
 * front of Pi's next message, which is then the object that reaches to the end of the line.
 */
export function splitLine(line: string): { stray: string; message?: PiEvent | Response } {
  for (let at = line.indexOf('{"'); at >= 0; at = line.indexOf('{"', at + 1)) {
    try {
      const message: PiEvent | Response = JSON.parse(line.slice(at));
      return message.type ? { stray: line.slice(0, at), message } : { stray: line };
    } catch {
      continue;
    }
  }
  return { stray: line };
}

/** Looks while Pi still lives, since some of its children can be told only by their parent. What is spared stays. */
async function killMarked(pi: number, mark: string): Promise<void> {
  // In a shortage, the sweep that follows waits until it can look.
  const owned = (await findOwned(SEAT_MARKER, [mark]).catch(unlessShortage)) ?? [];
  for (const pid of [pi, ...owned.map((each) => each.pid)]) signal(pid, "SIGKILL");
}

/** The name in a prompt that looks like a command. A path such as /etc/hosts does not. */
export function commandNameOf(prompt: string): string | undefined {
  return /^\/([^\s/]+)(?:\s|$)/.exec(prompt)?.[1];
}

/** Whether Pi would run this prompt as an extension's command. A template or a skill becomes an ordinary message. */
export async function isCommand(pi: PiProcess, prompt: string): Promise<boolean> {
  return (await sourceOf(pi, prompt)) === "extension";
}

/** What has given Pi the command that a prompt begins with, if Pi has it. */
export async function sourceOf(pi: PiProcess, prompt: string): Promise<string | undefined> {
  if (!prompt.startsWith("/")) return undefined;
  const [word] = prompt.slice(1).split(" ", 1);
  const { commands } = await pi.request<{ commands: { name: string; source: string }[] }>({ type: "get_commands" });
  return commands.find(({ name }) => name === word)?.source;
}
