import { resolve } from "node:path";
import * as v from "valibot";
import type { ResultOf } from "../api/client.ts";
import { checkArguments, type CheckedOf, type CommandName, COMMANDS } from "../api/commands.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { AnyText, callback, checkOptions, type Option } from "../api/options.ts";
import { MESH_OPTIONS } from "../api/seat-options.ts";
import { UsageError } from "../base/errors.ts";
import { masked } from "../base/masking.ts";
import { locateHome } from "../config/home.ts";
import { type Caller, type Context, DaemonClient } from "./daemon-client.ts";
import { events } from "./events.ts";
import { openHome, reportDamage } from "./open-home.ts";
import { statusHere, statusOfMesh } from "./status.ts";
import type { Client, ConnectOptions } from "./types.ts";

export type { Added, AddedItem, SkippedItem } from "../api/backlog.ts";
export type { Advice, Fix } from "../api/command-line.ts";
export type { Dialog } from "../api/pi-link.ts";
export { type ErrorCode, Failure } from "../api/errors.ts";
export type { JournalEvent, LogEntry } from "../api/events.ts";
export type { MeshSeat, MeshStatus } from "../api/status.ts";
export type { Notification } from "../api/operator.ts";
export type { Concern, Note, Report, SeatReport } from "../api/report.ts";
export type { NewTeam } from "../api/results.ts";
export type { OperatorMessage } from "../api/operator.ts";
export type { Finding, HomeStatus, SeatOutcome, SeatState, SeatStatus } from "../api/status.ts";
export type { Need, Task, TaskState, TaskStep } from "../api/task.ts";
export type { Commit, WorktreeStatus } from "../api/worktree.ts";
export type * from "./types.ts";

/** A method's arguments as `checkArguments` passes them on. */
type CheckedArguments<Name extends CommandName, Args = Parameters<Client[Name]>> = {
  [Index in keyof Args]: Args[Index] extends string | string[] | AsyncIterable<unknown> | undefined
    ? Args[Index]
    : CheckedOf<Name>;
};
type Method<Name extends CommandName> = (
  context: Context,
  ...args: Extract<CheckedArguments<Name>, unknown[]>
) => Promise<Name extends "attach" | "spawn" | "status" ? unknown : ResultOf<Name>>;

const NEEDS_NO_HOME: CommandName[] = ["init", "service"];
const WORKS_BETWEEN_VERSIONS: CommandName[] = ["status", "doctor", "reload", "down", "autocomplete"];

const CONNECT_OPTIONS = {
  home: { schema: AnyText },
  cwd: { schema: AnyText },
  env: { schema: v.record(v.string(), v.optional(AnyText), "must be a map of names to values") },
  onWarning: callback(),
  onProgress: callback(),
} satisfies Record<keyof ConnectOptions, Option>;

/** A client of one home. It holds nothing open between calls, so there is nothing to close. */
export async function connect(options: ConnectOptions = {}): Promise<Client> {
  orFailure(() => checkOptions(CONNECT_OPTIONS, options));
  const { cwd = process.cwd(), onWarning = () => undefined, onProgress = () => undefined } = options;
  // A seat's own cotal-pi commands must find the home that the seat lives in.
  const env = {
    ...(options.env ?? process.env),
    ...(options.home ? { COTAL_PI_HOME: resolve(cwd, options.home) } : {}),
  };
  const caller: Caller = {
    home: locateHome(env),
    cwd: resolve(cwd),
    env,
    warn: (message) => onWarning(masked(message)),
  };

  const call = async <Result>(work: (context: Context) => Promise<Result>): Promise<Result> => {
    const daemon = new DaemonClient(caller);
    try {
      const context = { ...caller, daemon, say: onProgress };
      return await work(context)
        .catch((cause: unknown) => reportDamage(context, cause))
        .finally(() => daemon.close());
    } catch (cause) {
      throw failureOf(cause);
    }
  };
  // Each method is loaded when it is first called, so that no command waits for the code of the others.
  const method = <Name extends CommandName>(name: Name, load: () => Promise<Method<Name>>): Client[Name] =>
    ((...given: unknown[]) =>
      call(async (context) => {
        const args = checkArguments(name, given) as Extract<CheckedArguments<Name>, unknown[]>;
        if (!NEEDS_NO_HOME.includes(name)) await openHome(context, WORKS_BETWEEN_VERSIONS.includes(name));
        return (await load())(context, ...args);
      })) as unknown as Client[Name];
  // For the methods whose results hold what an agent has said or printed.
  const masking = <Name extends CommandName>(name: Name, load: () => Promise<Method<Name>>): Client[Name] =>
    method(name, async () => {
      (await import("../seat/secrets.ts")).learnHomeSecrets(caller.home, env);
      const work = await load();
      return async (context, ...args) => masked(await work(context, ...args));
    });

  return {
    accept: masking("accept", async () => (await import("./task-control.ts")).accept),
    add: masking("add", async () => (await import("./add.ts")).add),
    answer: masking("answer", async () => (await import("./seat-control.ts")).answer),
    attach: method("attach", async () => {
      const { attach, attachTui } = await import("./attach.ts");
      return (context, name, flags) => (flags.tui ? attachTui(context, name, flags) : attach(context, name, call));
    }),
    cancel: masking("cancel", async () => (await import("./task-control.ts")).cancel),
    autocomplete: method("autocomplete", async () => (await import("./autocomplete.ts")).autocomplete),
    doctor: method("doctor", async () => (await import("./doctor.ts")).doctor),
    down: method("down", async () => (await import("./lifetime.ts")).down),
    export: method("export", async () => (await import("./move.ts")).exportSeats),
    import: method("import", async () => (await import("./move.ts")).importSeats),
    inbox: masking("inbox", async () => (await import("./inbox.ts")).inbox),
    init: method("init", async () => (await import("./init.ts")).init),
    link: method("link", async () => (await import("./mesh/link.ts")).link),
    logs: masking("logs", async () => (await import("./logs.ts")).logs),
    reject: masking("reject", async () => (await import("./task-control.ts")).reject),
    reload: method("reload", async () => (await import("./lifetime.ts")).reload),
    report: masking("report", async () => (await import("./report/report.ts")).report),
    pause: method("pause", async () => (await import("./seat-control.ts")).pause),
    resume: method("resume", async () => (await import("./seat-control.ts")).resume),
    restart: method("restart", async () => (await import("./start.ts")).restart),
    retire: method("retire", async () => (await import("./seat-control.ts")).retire),
    retry: masking("retry", async () => (await import("./task-control.ts")).retry),
    run: masking("run", async () => (await import("./run.ts")).run),
    send: masking("send", async () => (await import("./send.ts")).send),
    service: method("service", async () => (await import("./service.ts")).service),
    spawn: method("spawn", async () => (await import("./start.ts")).spawn),
    status: method("status", async () => async (context, name, flags = {}) => {
      const stray = Object.keys(flags).find((flag) => flag in MESH_OPTIONS);
      if (stray && !flags.mesh) throw new UsageError(`--${stray} says which mesh to show, so give --mesh too.`);
      if (flags.mesh) return statusOfMesh(context, name, flags);
      const found = await statusHere(context, name, flags);
      if (!flags.check || !found.waits) return found;
      return { ...found, isStuck: await (await import("./wait.ts")).isAnyTaskStuck(context, flags.everywhere) };
    }),
    tasks: masking("tasks", async () => (await import("./tasks.ts")).tasks),
    up: method("up", async () => (await import("./team/up.ts")).up),
    wait: masking("wait", async () => (await import("./wait.ts")).wait),
    events: (filter = {}) =>
      orFailure(() => events(caller, checkOptions(COMMANDS.events.options, filter), () => call(openHome))),
  };
}

/** Whatever went wrong, the caller gets a `Failure` that holds no secret. */
function failureOf(cause: unknown): Failure {
  const problem = problemOf(cause);
  const isSafe = cause instanceof Failure && masked(cause.message) === cause.message;
  return isSafe ? cause : Failure.of(masked(problem), { cause });
}

function orFailure<Result>(work: () => Result): Result {
  try {
    return work();
  } catch (cause) {
    throw failureOf(cause);
  }
}
