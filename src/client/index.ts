import { resolve } from "node:path";
import { Failure, problemOf } from "../api/errors.ts";
import type { MeshFlags } from "../api/mesh-address.ts";
import { masked } from "../base/masking.ts";
import { locateHome } from "../config/home.ts";
import type { Caller } from "../local/caller.ts";
import type { Context } from "./context.ts";
import { events } from "./events.ts";
import { Hosts } from "./hosts.ts";
import { refuseMisspelt } from "./spelling.ts";
import { status, statusOfMesh } from "./status.ts";
import type { Client, ConnectOptions, TuiOptions } from "./types.ts";

export type { Dialog } from "../api/dialog.ts";
export { type ErrorCode, Failure } from "../api/errors.ts";
export type { JournalEvent, LogEntry } from "../api/events.ts";
export type { MeshSeat, MeshStatus } from "../api/mesh-status.ts";
export type { Notification } from "../api/notification.ts";
export type { Concern, Note, Report, SeatReport } from "../api/report.ts";
export type { NewTeam } from "../api/new-team.ts";
export type { OperatorMessage } from "../api/operator-message.ts";
export type { Finding, HomeStatus, SeatOutcome, SeatState, SeatStatus } from "../api/status.ts";
export type { Need, Task, TaskState, TaskStep } from "../api/task.ts";
export type { Commit, WorktreeStatus } from "../api/worktree.ts";
export type * from "./types.ts";

type Method<Args extends unknown[], Result> = (context: Context, ...args: Args) => Promise<Result>;

/** A client of one home. It holds nothing open between calls, so there is nothing to close. */
export async function connect(options: ConnectOptions = {}): Promise<Client> {
  const { cwd = process.cwd(), onWarning = () => undefined, onProgress = () => undefined } = options;
  // A seat's own cotal-pi commands must find the home that the seat lives in.
  const env = {
    ...(options.env ?? process.env),
    ...(options.home ? { COTAL_PI_HOME: resolve(cwd, options.home) } : {}),
  };
  const caller: Caller = { home: locateHome(env), cwd: resolve(cwd), env, warn: onWarning };

  const call = async <Result>(work: (context: Context) => Promise<Result>): Promise<Result> => {
    const hosts = new Hosts(caller);
    try {
      return await work({ ...caller, hosts, say: onProgress }).finally(() => hosts.close());
    } catch (cause) {
      const { code, message } = problemOf(cause);
      const safe = masked(message);
      throw cause instanceof Failure && safe === message ? cause : new Failure(code, safe, { cause });
    }
  };
  // Each method is loaded when it is first called, so that no command waits for the code of the others.
  const method =
    <Args extends unknown[], Result>(load: () => Promise<Method<Args, Result>>) =>
    (...args: Args): Promise<Result> =>
      call(async (context) => {
        args.forEach(refuseMisspelt);
        return (await load())(context, ...args);
      });
  // For the methods whose results hold what an agent has said or printed.
  const masking = <Args extends unknown[], Result>(
    load: () => Promise<Method<Args, Result>>,
  ): ((...args: Args) => Promise<Result>) =>
    method(async () => {
      (await import("../seat/secrets.ts")).learnHomeSecrets(caller.home, env);
      const work = await load();
      return async (context: Context, ...args: Args) => masked(await work(context, ...args));
    });

  return {
    answer: masking(async () => (await import("./seat-control.ts")).answer),
    attach: method(async () => {
      const { attach, attachTui } = await import("./attach.ts");
      return (context: Context, name: string, flags?: TuiOptions): Promise<unknown> =>
        flags?.tui ? attachTui(context, name, flags) : attach(context, name, call);
    }) as Client["attach"],
    cancel: method(async () => (await import("./task-control.ts")).cancel),
    autocomplete: method(async () => (await import("./autocomplete.ts")).autocomplete),
    doctor: method(async () => (await import("./doctor.ts")).doctor),
    down: method(async () => (await import("./lifetime.ts")).down),
    export: method(async () => (await import("./export.ts")).exportSeats),
    import: method(async () => (await import("./import.ts")).importSeats),
    inbox: masking(async () => (await import("./inbox.ts")).inbox),
    init: method(async () => (await import("./init.ts")).init),
    link: method(async () => (await import("./link.ts")).link),
    logs: masking(async () => (await import("./logs.ts")).logs),
    reload: method(async () => (await import("./lifetime.ts")).reload),
    report: masking(async () => (await import("./report.ts")).report),
    pause: method(async () => (await import("./pause.ts")).pause),
    resume: method(async () => (await import("./pause.ts")).resume),
    restart: method(async () => (await import("./start.ts")).restart),
    retire: method(async () => (await import("./seat-control.ts")).retire),
    retry: method(async () => (await import("./task-control.ts")).retry),
    run: masking(async () => (await import("./run.ts")).run),
    send: masking(async () => (await import("./send.ts")).send),
    service: method(async () => (await import("./service.ts")).service),
    spawn: method(async () => (await import("./start.ts")).spawn) as Client["spawn"],
    status: ((name?: string, flags: { all?: boolean; mesh?: boolean } & MeshFlags = {}) =>
      call<unknown>((context) => (flags.mesh ? statusOfMesh : status)(context, name, flags))) as Client["status"],
    tasks: masking(async () => (await import("./tasks.ts")).tasks),
    up: method(async () => (await import("./up.ts")).up),
    wait: masking(async () => (await import("./wait.ts")).wait),
    events: (filter) => events(caller, filter),
  };
}
