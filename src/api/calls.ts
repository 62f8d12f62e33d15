import * as v from "valibot";
import { Dialog } from "./dialog.ts";
import { MeshAddress } from "./mesh-address.ts";
import { SandboxSpec } from "./sandbox.ts";
import { SeatChanges } from "./seat-options.ts";
import { SeatEnv, SpawnRequest, Team } from "./seat-spec.ts";
import { SeatOutcome, SeatStatus } from "./status.ts";
import { TeamLimits } from "./team-limits.ts";

/** Raise it whenever a call changes. `hello`, `down` and `handOver` only gain optional fields, for any CLI to use. */
export const PROTOCOL = 4;

export const RestartOptions = v.object({
  newSession: v.boolean(),
  updateEnv: v.boolean(),
  changes: SeatChanges,
  /** Null takes it away. */
  setup: v.nullish(v.string()),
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

/** What the daemon and a foreground seat both serve. */
export const HOST_CALLS = {
  hello: {
    takes: Nothing,
    gives: v.object({ protocol: v.number(), pid: v.number(), build: v.optional(Build), link: v.optional(v.number()) }),
  },
  /** Stops its seats and exits. Gives their names. */
  down: { takes: v.optional(DownRequest), gives: Names },
  status: {
    takes: v.object({ id: v.optional(id) }),
    gives: v.object({
      seats: v.array(SeatStatus),
      problems: v.array(v.string()),
      /** What the local broker holds for the operator. */
      operatorMail: v.optional(v.number()),
    }),
  },
  /** Gives nothing if what it purged was no readable seat. */
  retire: {
    takes: v.object({ id, drain: v.boolean(), purge: v.boolean(), reason: v.optional(v.string()), caller }),
    gives: v.optional(SeatStatus),
  },
  restart: { takes: v.object({ id, options: RestartOptions, caller }), gives: SeatStatus },
  pause: { takes: v.object({ id, now: v.boolean(), reason: v.optional(v.string()), caller }), gives: SeatStatus },
  /** `force` starts an exported seat too. It is what the caller would give a new seat, in case retiring erased that. */
  resume: { takes: v.object({ id, force: v.optional(SeatEnv) }), gives: SeatStatus },
  /** Pauses a seat after its turn, for as long as the caller holds the lock of a visit. */
  lend: { takes: v.object({ id }), gives: v.void() },
  prompt: { takes: v.object({ id, text: v.string() }), gives: v.void() },
  abort: { takes: v.object({ id }), gives: v.void() },
  /** `dialogId` keeps an answer from landing on the next dialog. With no `value` it is denied. */
  answer: { takes: v.object({ id, dialogId: v.string(), value: v.optional(v.string()) }), gives: Dialog },
  /** The seats that have read a message. If none has, it waits that long for one to. */
  readers: { takes: v.object({ messageId: v.string(), waitMs: v.number() }), gives: Names },
};

export const DAEMON_CALLS = {
  ...HOST_CALLS,
  spawn: { takes: SpawnRequest, gives: SeatStatus },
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
  /** Brings a seat to rest, and marks it as exported. */
  handOut: { takes: v.object({ id, now: v.boolean() }), gives: v.void() },
  /** Notes what went into its archive. It fails if the seat no longer has the `mark` that it had when that was read. */
  sealExport: {
    takes: v.object({ id, mark: v.number(), at: v.number(), unread: v.number(), requests: Names }),
    gives: SeatStatus,
  },
  /** Takes in the seats of an archive, from the folder in which the caller has made them ready. */
  takeIn: { takes: v.object({ folder: v.string() }), gives: v.array(SeatStatus) },
  /** Starts the local broker if need be, finding it on the caller's PATH. `keepMs` keeps it up for a peer yet to join. */
  localMesh: {
    takes: v.object({ space: v.string(), path: v.string(), keepMs: v.optional(v.number()) }),
    gives: v.object({ address: MeshAddress, version: v.string() }),
  },
  /** Exits with every Pi and the broker left running, for the daemon that it is told to start, or else for the caller. */
  handOver: { takes: v.optional(Successor), gives: v.void() },
  /** The caller is done. Gives whether the daemon, having nothing left to do, now exits. */
  release: { takes: Nothing, gives: v.boolean() },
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

export type HostApi = Api<typeof HOST_CALLS>;
export type DaemonApi = Api<typeof DAEMON_CALLS>;
