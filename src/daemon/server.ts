import { once, setMaxListeners } from "node:events";
import { existsSync, rmSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import * as v from "valibot";
import type { CallTable, Handlers } from "../api/calls.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { readableStack } from "../base/stack.ts";
import { speakOver } from "./protocol.ts";

export interface ControlServer {
  /** Each with the signal that aborts when it hangs up. */
  clients: ReadonlyMap<Socket, AbortSignal>;
  /** The clients that only wait for changes or have finished, and that the daemon does not stay for. */
  watchers: WeakSet<AbortSignal>;
  /** How many other clients there are. */
  callers: () => number;
  /** Listens anew if a cleaner has removed the socket's file. */
  restore: (prepareFolder: () => void) => void;
  /** Refuses new clients. Those who are connected stay until the process exits. */
  stopListening: () => void;
}

export interface ServerHooks {
  /** Runs before each answer leaves. */
  beforeAnswer: (call: string) => void;
  onClientGone: () => void;
}

type Handler = (argument: unknown, hungUp: AbortSignal) => Promise<unknown>;

/** The socket's folder is private, and that is the whole of its access control. */
export async function serve<Calls extends CallTable>(
  path: string,
  calls: Calls,
  api: Handlers<Calls>,
  hooks: ServerHooks,
): Promise<ControlServer> {
  const clients = new Map<Socket, AbortSignal>();
  const watchers = new WeakSet<AbortSignal>();
  const welcome = (socket: Socket): void => {
    const hungUp = new AbortController();
    setMaxListeners(0, hungUp.signal);
    clients.set(socket, hungUp.signal);
    socket.on("close", () => {
      clients.delete(socket);
      hungUp.abort();
      hooks.onClientGone();
    });
    const handlers = Object.entries(calls).map(([name, { takes }]) => {
      const handle = (argument: unknown): Promise<unknown> =>
        (Reflect.get(api, name) as Handler)(argument, hungUp.signal);
      return [name, (given: unknown) => answerCall(name, takes, handle, given).finally(() => hooks.beforeAnswer(name))];
    });
    speakOver(socket, Object.fromEntries(handlers));
  };
  rmSync(path, { force: true });
  let server: Server | undefined = createServer(welcome).listen(path);
  await once(server, "listening");
  return {
    clients,
    watchers,
    callers: () => [...clients.values()].filter((each) => !watchers.has(each)).length,
    restore: (prepareFolder) => {
      if (!server || existsSync(path)) return;
      server.close();
      prepareFolder();
      server = createServer(welcome).on("error", console.error).listen(path);
    },
    stopListening: () => {
      server?.close();
      server = undefined;
    },
  };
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
    if (problem.code === "internal") console.error(new Date().toISOString(), readableStack(error));
    throw Failure.of(problem);
  }
}
