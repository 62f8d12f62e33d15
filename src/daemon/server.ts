import { once, setMaxListeners } from "node:events";
import { existsSync, rmSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import * as v from "valibot";
import type { CallTable, Handlers, Topic } from "../api/calls.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { within } from "../base/time.ts";
import { logError } from "./log.ts";
import { speakOver } from "./protocol.ts";

interface ServerOptions<Calls extends CallTable> {
  path: string;
  calls: Calls;
  handlers: Handlers<Calls>;
  /** Runs before each answer leaves. */
  beforeAnswer: (call: string) => void;
  onClientGone: () => void;
}

type Handler = (argument: unknown, hungUp: AbortSignal) => Promise<unknown>;

/** Answers calls on a unix socket. The socket's folder is private, and that is the whole of its access control. */
export class ControlServer<Calls extends CallTable> {
  /** Each client, with a signal that aborts when it disconnects. */
  readonly clients = new Map<Socket, AbortSignal>();
  /** The clients that only wait for changes, and that the daemon does not stay for. */
  readonly watchers = new WeakSet<AbortSignal>();
  readonly #options: ServerOptions<Calls>;
  #server: Server | undefined;

  constructor(options: ServerOptions<Calls>) {
    this.#options = options;
  }

  async listen(): Promise<void> {
    rmSync(this.#options.path, { force: true });
    this.#server = this.#open();
    await once(this.#server, "listening");
  }

  /** How many clients there are, apart from the watchers. */
  callers(): number {
    return [...this.clients.values()].filter((each) => !this.watchers.has(each)).length;
  }

  /** Listens anew if a cleaner has removed the socket's file. */
  restore(prepareFolder: () => void): void {
    if (!this.#server || existsSync(this.#options.path)) return;
    this.#server.close();
    prepareFolder();
    this.#server = this.#open().on("error", console.error);
  }

  /** Refuses new clients. Those who are connected stay until the process exits. */
  stopListening(): void {
    this.#server?.close();
    this.#server = undefined;
  }

  #open(): Server {
    return createServer((socket) => this.#accept(socket)).listen(this.#options.path);
  }

  #accept(socket: Socket): void {
    const { calls, handlers, beforeAnswer, onClientGone } = this.#options;
    const hungUp = new AbortController();
    setMaxListeners(0, hungUp.signal);
    this.clients.set(socket, hungUp.signal);
    socket.on("close", () => {
      this.clients.delete(socket);
      hungUp.abort();
      onClientGone();
    });
    const answerTo = (name: string): unknown => {
      const call = Object.hasOwn(calls, name) && calls[name];
      if (!call) return undefined;
      const handle = (argument: unknown): Promise<unknown> =>
        (Reflect.get(handlers, name) as Handler)(argument, hungUp.signal);
      return (given: unknown) => answerCall(name, call.takes, handle, given).finally(() => beforeAnswer(name));
    };
    // Most clients make one or two calls, so a function for each of the others would only be garbage.
    speakOver(socket, new Proxy({}, { get: (_, name: string) => answerTo(name) }));
  }
}

async function answerCall(
  name: string,
  takes: v.GenericSchema,
  handle: (argument: unknown) => Promise<unknown>,
  given: unknown,
): Promise<unknown> {
  // JSON writes a missing argument as null.
  const argument = v.safeParse(takes, given ?? undefined);
  if (!argument.success)
    throw new Failure("usage", `The call ${name} has no valid ${v.getDotPath(argument.issues[0]) ?? "argument"}.`);
  try {
    return await handle(argument.output);
  } catch (error) {
    const problem = problemOf(error);
    if (problem.code === "internal") logError(error);
    throw Failure.of(problem);
  }
}

// A caller that waits looks again this often in any case.
const LOOK_ANYWAY_MS = 5000;

/** The one way to wait for the daemon: a caller says what it has seen, and is answered when there is more. */
export class Changes {
  readonly #topics: Record<Topic, { count: number; next: PromiseWithResolvers<void> }> = {
    tasks: { count: 0, next: Promise.withResolvers() },
    log: { count: 0, next: Promise.withResolvers() },
  };

  announce(name: Topic): void {
    const topic = this.#topics[name];
    topic.count++;
    topic.next.resolve();
    topic.next = Promise.withResolvers();
  }

  async after(name: Topic, seen: number | undefined): Promise<number> {
    const topic = this.#topics[name];
    if (topic.count === seen) await within(LOOK_ANYWAY_MS, topic.next.promise);
    return topic.count;
  }
}
