import * as v from "valibot";
import { MeshAddress, MeshChoice } from "./mesh-address.ts";
import { OperatorMessage } from "./operator.ts";
import { Dialog } from "./pi-link.ts";
import type { Cancelled, Retried } from "./results.ts";
import { SandboxSpec } from "./sandbox.ts";
import { SeatChanges, WorktreeChanges } from "./seat-options.ts";
import { SeatEnv, SpawnRequest, Team } from "./seat-spec.ts";
import { type HomeStatus, SeatOutcome, SeatStatus } from "./status.ts";
import type { Task } from "./task.ts";
import { TeamLimits } from "./team-limits.ts";
import { WorktreeStatus } from "./worktree.ts";

/** Raise it whenever a call changes. `hello`, `down` and `handOver` only gain optional fields, for any CLI to use. */
export const PROTOCOL = 4;

export const RestartOptions = v.object({
  newSession: v.boolean(),
  updateEnv: v.boolean(),
  changes: SeatChanges,
  worktree: WorktreeChanges,
  /** The whole of its new sandbox. `false` takes it away. */
  sandbox: v.optional(v.union([v.literal(false), SandboxSpec])),
  /** What the caller would give a new seat. It is used if asked for, or if the stored environment was erased. */
  freshEnv: SeatEnv,
  extraEnv: SeatEnv,
  unsetEnv: v.optional(v.array(v.string())),
});
export type RestartOptions = v.InferOutput<typeof RestartOptions>;

const Nothing = v.optional(v.undefined());
const Names = v.array(v.string());
/** A seat's. */
const id = v.string();

/** The id of the seat whose own agent makes the call. Whatever would end its Pi then waits for the turn. */
const caller = v.optional(id);

/** `id` tells two builds of one version apart. */
export const Build = v.object({ version: v.string(), id: v.string() });
export type Build = v.InferOutput<typeof Build>;

/** With `drain`, turns finish first, for at most its time if that is not 0. */
export const DownRequest = v.object({ drain: v.optional(v.object({ timeoutMs: v.number() })), caller });
export type DownRequest = v.InferOutput<typeof DownRequest>;

export const Successor = v.object({ command: v.array(v.string()), path: v.string() });
export type Successor = v.InferOutput<typeof Successor>;

/** `tasks` covers their steps, the operator's mail and the seats' states. `log` is the journal. */
export const Topic = v.picklist(["tasks", "log"]);
export type Topic = v.InferOutput<typeof Topic>;

/** A mesh for the operator to be on. `path` is the caller's, on which a local broker is found. */
const OnMesh = v.object({ mesh: MeshChoice, path: v.optional(v.string()) });
export type OnMesh = v.InferOutput<typeof OnMesh>;

const Party = v.object({ id: v.string(), name: v.string() });
const Cursor = v.object({ created: v.string(), seq: v.number() });

/** A role request that only its broker knows of. */
const WaitingRequest = v.object({
  id: v.string(),
  mesh: v.string(),
  from: Party,
  origin: v.picklist(["elsewhere", "foreign"]),
  to: Party,
  text: v.string(),
  sentAt: v.number(),
});
export type WaitingRequest = v.InferOutput<typeof WaitingRequest>;

/** For an answer that has no schema of its own. */
function trusted<T>(): v.GenericSchema<T> {
  return v.custom<T>(() => true);
}

export const SEAT_CALLS = {
  /** Gives nothing if what it purged was no readable seat. */
  retire: {
    takes: v.object({ id, drain: v.boolean(), purge: v.boolean(), reason: v.optional(v.string()), caller }),
    gives: v.optional(SeatStatus),
  },
  restart: { takes: v.object({ id, options: RestartOptions, caller }), gives: SeatStatus },
  pause: { takes: v.object({ id, now: v.boolean(), reason: v.optional(v.string()), caller }), gives: SeatStatus },
  /** `force` starts an exported seat too. It is what the caller would give a new seat, in case retiring erased that. */
  resume: { takes: v.object({ id, force: v.optional(SeatEnv) }), gives: SeatStatus },
  /** Removes the worktree of a retired seat unless it holds work, and gives the last look at it. */
  releaseWorktree: { takes: v.object({ id }), gives: v.optional(WorktreeStatus) },
  /** Pauses a seat after its turn, for as long as the caller holds the lock of a visit. Gives how to start Pi on it. */
  lend: {
    takes: v.object({ id, env: SeatEnv, path: v.string() }),
    gives: v.object({ binary: v.string(), args: Names, cwd: v.string(), env: SeatEnv, notice: v.optional(v.string()) }),
  },
  prompt: { takes: v.object({ id, text: v.string() }), gives: v.void() },
  abort: { takes: v.object({ id }), gives: v.void() },
  /** `dialogId` keeps an answer from landing on the next dialog. With no `value` it is denied. */
  answer: { takes: v.object({ id, dialogId: v.string(), value: v.optional(v.string()) }), gives: Dialog },
};

export const OPERATOR_CALLS = {
  /** `seatId` is the target's seat in this home, which `hasMoved` if it runs elsewhere. `earlier` is a task that has the key already. */
  send: {
    takes: v.object({
      ...OnMesh.entries,
      id: v.string(),
      target: v.string(),
      seatId: v.optional(id),
      text: v.string(),
      isTask: v.boolean(),
      asksOtherHosts: v.boolean(),
      key: v.optional(v.string()),
      project: v.optional(v.string()),
      after: v.optional(Names),
    }),
    gives: v.object({ earlier: v.optional(v.string()), isShared: v.boolean(), hasMoved: v.boolean(), warnings: Names }),
  },
  /** `after` and `closed` are keys. It gives the ids of the items whose keys were `known` already. */
  add: {
    takes: v.object({
      ...OnMesh.entries,
      target: v.string(),
      seatId: v.optional(id),
      project: v.string(),
      items: v.array(v.object({ id: v.string(), key: v.string(), line: v.number(), text: v.string(), after: Names })),
      closed: Names,
      /** The ids of the open tasks among the closed items. Those that have not begun are cancelled. */
      unwanted: Names,
    }),
    gives: v.object({ known: Names, warnings: Names }),
  },
  maxPayload: { takes: OnMesh, gives: v.optional(v.number()) },
  /** Keeps the operator on the roster, and hears the answers that are posted to the channel, until the caller hangs up. */
  listen: { takes: v.object({ ...OnMesh.entries, channel: v.optional(v.string()) }), gives: v.void() },
  /** The first answer to a message, so far. */
  replyTo: { takes: v.object({ id: v.string() }), gives: v.optional(OperatorMessage) },
  /** Returns once all that the broker has for the operator is stored. */
  collectMail: { takes: OnMesh, gives: v.void() },
  /** Gives the messages after the one numbered `after`, which count as read from then on. */
  takeMail: {
    takes: v.object({ after: v.number(), since: v.number(), unread: v.boolean() }),
    gives: v.object({ messages: v.array(OperatorMessage), last: v.number() }),
  },
  markRead: { takes: v.object({ ids: Names }), gives: v.void() },
  readChannel: {
    takes: v.object({ ...OnMesh.entries, channel: v.string(), cursor: v.optional(Cursor) }),
    gives: v.object({ posts: v.array(OperatorMessage), cursor: Cursor }),
  },
  /** Collects the mail, and gives each `@role` that somebody on the mesh has. */
  rolesHeld: { takes: OnMesh, gives: Names },
  /** The seats that have read a message, here or on another host. If none has, it waits that long for one to. */
  readers: {
    takes: v.object({ messageId: v.string(), waitMs: v.number(), elsewhere: v.optional(OnMesh) }),
    gives: Names,
  },
  backlog: { takes: Nothing, gives: v.object({ waiting: v.array(WaitingRequest), warnings: Names }) },
  reject: { takes: v.object({ ids: Names }), gives: trusted<{ tasks: Task[] }>() },
  accept: { takes: v.object({ ids: Names }), gives: trusted<{ tasks: Task[] }>() },
  /**
   * `waiting` are those of the ids that only a broker knows of. With a `failure`, open tasks fail for that reason.
   * `wereOpen` has the tasks that the caller saw open. If one has ended since, what waits for it is not given up.
   */
  cancel: {
    takes: v.object({
      ids: Names,
      wereOpen: v.optional(Names),
      waiting: v.array(WaitingRequest),
      failure: v.optional(v.string()),
    }),
    gives: trusted<Cancelled>(),
  },
  /** `as` is the new id. A parked message goes back to its seat, and so needs no address. */
  retry: {
    takes: v.object({
      retries: v.array(
        v.object({ id: v.string(), as: v.string(), to: Party, on: OnMesh, note: v.optional(v.string()) }),
      ),
      messages: v.array(v.object({ id: v.string(), as: v.string() })),
    }),
    gives: trusted<Retried>(),
  },
  answerQuestion: {
    takes: v.object({
      ...OnMesh.entries,
      id: v.string(),
      taskId: v.string(),
      questionId: v.string(),
      text: v.string(),
    }),
    gives: v.void(),
  },
};

/** An archive crosses in pieces of base64, and belongs to the connection that has begun it. */
export const MOVE_CALLS = {
  /** Brings the seats to rest and marks them as exported. `path` is the caller's, on which a local broker is found. */
  export: {
    takes: v.object({ ids: Names, now: v.boolean(), path: v.string(), userHome: v.string() }),
    gives: v.object({ seats: v.array(SeatStatus), warnings: Names }),
  },
  /** Gives the next piece of their archive, and nothing at its end. */
  readArchive: { takes: Nothing, gives: v.optional(v.string()) },
  /** A call with no piece ends the archive. */
  writeArchive: { takes: v.object({ piece: v.optional(v.string()) }), gives: v.void() },
  /** Takes in the seats of that archive. The same call to a later daemon only tells what came of it. */
  import: {
    takes: v.object({ callId: v.string(), cwd: v.optional(v.string()), env: SeatEnv }),
    gives: v.object({ seats: v.array(SeatStatus), from: v.string(), warnings: Names }),
  },
};

export const HOME_CALLS = {
  /** Of one seat, of the project that `folder` is in, or else of the home. */
  status: {
    takes: v.object({ id: v.optional(id), folder: v.optional(v.string()) }),
    gives: trusted<Omit<HomeStatus, "supervisor">>(),
  },
  /** Returns once nothing more can happen without a person, in the project that `folder` is in or else in the home. */
  untilIdle: { takes: v.object({ folder: v.optional(v.string()) }), gives: v.void() },
  spawn: { takes: SpawnRequest, gives: SeatStatus },
  /** The seat is retired when the caller, whose process is `pid`, hangs up. */
  spawnInForeground: { takes: v.object({ request: SpawnRequest, pid: v.number() }), gives: SeatStatus },
  /** Ties a foreground seat to this connection, and gives it once it has retired. One that is purged by then gives nothing. */
  hold: { takes: v.object({ id }), gives: v.optional(SeatStatus) },
  /** Retires the foreground seats of this connection. */
  letGo: { takes: Nothing, gives: v.void() },
  /** `resume` says which stopped seats outside the team start too: all, or those of no team that `down` stopped. */
  up: {
    takes: v.object({
      team: v.optional(Team),
      resume: v.picklist(["all", "teamless", "none"]),
      flags: v.optional(TeamLimits, {}),
    }),
    gives: v.array(SeatOutcome),
  },
  /** Stops the seats of one team file, and gives their names. */
  downTeam: { takes: v.object({ ...DownRequest.entries, team: v.string() }), gives: Names },
};

export const DAEMON_CALLS = {
  ...HOME_CALLS,
  ...MOVE_CALLS,
  ...SEAT_CALLS,
  ...OPERATOR_CALLS,
  hello: {
    takes: Nothing,
    gives: v.object({ protocol: v.number(), pid: v.number(), build: v.optional(Build), link: v.optional(v.number()) }),
  },
  /** Stops its seats and exits. Gives their names. */
  down: { takes: v.optional(DownRequest), gives: Names },
  /** Gives a number once that differs from `seen`, or after a while. A connection that asks this keeps no daemon running. */
  changes: { takes: v.object({ topic: Topic, seen: v.optional(v.number()) }), gives: v.number() },
  /** Starts the local broker if need be, finding it on the caller's PATH. `keepMs` keeps it up for a peer yet to join. */
  localMesh: {
    takes: v.object({ space: v.string(), path: v.string(), keepMs: v.optional(v.number()) }),
    gives: v.object({ address: MeshAddress, version: v.string() }),
  },
  /** Exits with every Pi and the broker left running, for the daemon that it is told to start, or else for the caller. */
  handOver: { takes: v.optional(Successor), gives: v.void() },
  /** The caller is done. Gives whether the daemon, having nothing left to do, now exits. */
  release: { takes: Nothing, gives: v.boolean() },
  /** The caller has found the database damaged. If it is, the daemon makes way for one that falls back to the copy. */
  checkStore: { takes: Nothing, gives: v.void() },
};

export type CallTable = Record<string, { takes: v.GenericSchema; gives: v.GenericSchema }>;

/** The functions that a table of calls describes. */
export type Api<Calls extends CallTable> = {
  [Name in keyof Calls]: (
    ...argument: undefined extends v.InferOutput<Calls[Name]["takes"]>
      ? [v.InferOutput<Calls[Name]["takes"]>?]
      : [v.InferOutput<Calls[Name]["takes"]>]
  ) => Promise<v.InferOutput<Calls[Name]["gives"]>>;
};

/** The same as the daemon serves them. `hungUp` aborts when the caller's connection ends, and tells callers apart. */
export type Handlers<Calls extends CallTable> = {
  [Name in keyof Calls]: (
    argument: v.InferOutput<Calls[Name]["takes"]>,
    hungUp: AbortSignal,
  ) => Promise<v.InferOutput<Calls[Name]["gives"]>>;
};

export type DaemonApi = Api<typeof DAEMON_CALLS>;
