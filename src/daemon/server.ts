import { once } from "node:events";
import { existsSync, rmSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import * as v from "valibot";
import type { Api, CallTable } from "../api/calls.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { readableStack } from "../base/stack.ts";
import { speakOver } from "./protocol.ts";

export interface ControlServer {
  clients: ReadonlySet<Socket>;
  /** Listens anew if a cleaner has removed the socket's file. */
  restore: (prepareFolder: () => void) => void;
  /** Refuses new clients. Those who are connected stay until the process exits. */
  stopListening: () => void;
  /** Resolves once every call under way has been answered. */
  answered: () => Promise<unknown>;
}

export interface ServerHooks {
  /** Runs before each answer leaves. */
  beforeAnswer: () => void;
  onClientGone?: () => void;
}

/** The socket's folder is private, and that is the whole of its access control. */
export async function serve<Calls extends CallTable>(
  path: string,
  calls: Calls,
  api: Api<Calls>,
  hooks: ServerHooks,
): Promise<ControlServer> {
  const clients = new Set<Socket>();
  const underWay = new Set<Promise<unknown>>();
  const handlers = Object.entries(calls).map(([name, { takes }]) => {
    const handle = (argument: unknown): Promise<unknown> => {
      const answer = answerCall(name, takes, Reflect.get(api, name), argument).finally(() => {
        underWay.delete(answer);
        hooks.beforeAnswer();
      });
      underWay.add(answer);
      return answer;
    };
    return [name, handle];
  });
  const welcome = (socket: Socket): void => {
    clients.add(socket);
    socket.on("close", () => {
      clients.delete(socket);
      hooks.onClientGone?.();
    });
    speakOver(socket, Object.fromEntries(handlers));
  };
  rmSync(path, { force: true });
  let server: Server | undefined = createServer(welcome).listen(path);
  await once(server, "listening");
  return {
    clients,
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
    answered: () => Promise.allSettled(underWay),
  };
}

async function answerCall(name: string, takes: v.GenericSchema, handler: unknown, given: unknown): Promise<unknown> {
  // JSON writes a missing argument as null.
  const argument = v.safeParse(takes, given ?? undefined);
  if (!argument.success)
    throw new Failure("usage", `The call ${name} has no valid ${v.getDotPath(argument.issues[0]) ?? "argument"}.`);
  try {
    return await (handler as (argument: unknown) => Promise<unknown>)(argument.output);
  } catch (error) {
    const problem = problemOf(error);
    if (problem.code === "internal") console.error(new Date().toISOString(), readableStack(error));
    throw Failure.of(problem);
  }
}
