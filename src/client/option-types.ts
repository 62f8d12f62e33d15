import type { Limits } from "../api/limits.ts";
import type { MeshFlags } from "../api/mesh-address.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import type { SandboxOptions, SeatFlags } from "../api/seat-flags.ts";
import type { SeatStatus } from "../api/status.ts";
import type { TeamUp } from "./result-types.ts";

export type { SandboxOptions };

/** As on the command line, such as `"30s"`, or else in milliseconds. */
export type Duration = string | number;

/** How long ago, such as `"2h"`, or an ISO time, or a date, or epoch milliseconds. */
export type Moment = string | number | Date;

/** Each limit as its flag takes it, or as a number: milliseconds for a duration, and dollars for a cost. */
export type LimitOptions = { [Name in keyof Limits]?: string | number };

export interface ConnectOptions {
  /** The home. By default it is the one that the CLI would use. */
  home?: string;
  /** Where relative paths start, and the folder of a new seat. By default it is this process's. */
  cwd?: string;
  /** The variables that a shell would give the CLI. By default they are this process's. */
  env?: Record<string, string | undefined>;
  /** Hears what the CLI would print as a warning. */
  onWarning?: (message: string) => void;
  /** Hears the step that a slow call has reached. */
  onProgress?: (step: string) => void;
}

export interface SpawnOptions extends SeatFlags, LimitOptions {
  /** How many nodes of a cluster keep each stream and bucket that is created. */
  replicas?: string | number;
}

export interface ForegroundOptions extends SpawnOptions {
  /** Supervises the seat in this process. The call then returns only when the seat has retired. */
  foreground: true;
  onReady?: (seat: SeatStatus) => void;
  /** Retires the seat. */
  signal?: AbortSignal;
}

export interface RestartFlags extends LimitOptions, SandboxOptions {
  "new-session"?: boolean;
  "update-env"?: boolean;
  model?: string;
  /** `off` takes it away. */
  "fallback-model"?: string;
  /** An empty command takes the check away. */
  verify?: string;
  setup?: string;
  /** An empty command ends the notifications. */
  notify?: string;
  env?: string[];
  "unset-env"?: string[];
  /** `["all"]` lifts the limit. */
  tools?: string[];
}

/** Each limit as its flag takes it. One that is given stays in force until the file's own value changes. */
export interface UpOptions {
  /** Changes nothing, and gives what would be done. */
  "dry-run"?: boolean;
  budget?: string | number;
  until?: string;
  "max-awake"?: string | number;
  /** How many nodes of a cluster keep each stream and bucket that is created. */
  replicas?: string | number;
  /** Runs the seats in this process. The call returns when they have stopped. The options below need this one. */
  foreground?: boolean;
  /** Stops them once nothing more can happen without a person. */
  "until-idle"?: boolean;
  onReady?: (up: TeamUp) => void;
  /** Lets the turns finish, and stops the seats. */
  signal?: AbortSignal;
  /** Stops them at once. */
  forceSignal?: AbortSignal;
}

export interface PauseOptions {
  all?: boolean;
  /** Cuts off a turn that is running. */
  now?: boolean;
  /** Why, which `status` then shows. */
  reason?: string;
}

export interface RetireOptions {
  all?: boolean;
  drain?: boolean;
  purge?: boolean;
}

export interface SendOptions extends MeshFlags {
  /** Waits until a seat of this home has read the message and finished its turn. */
  wait?: boolean;
  /** Waits for the answer. */
  reply?: boolean;
  /** Makes it a task. A role request always is one. */
  task?: boolean;
  /** Makes it a task, and waits until it has ended or asks a question. */
  result?: boolean;
  timeout?: Duration;
}

export interface InboxOptions extends MeshFlags {
  since?: Moment;
  unread?: boolean;
  /** Reads this channel instead of the operator's own messages. */
  channel?: string;
  /** Follows. The messages then go here instead of into the result, and the call returns only when `signal` aborts. */
  onMessage?: (message: OperatorMessage) => unknown;
  signal?: AbortSignal;
}

export interface LogOptions {
  since?: Moment;
  /** Only the last so many entries. */
  lines?: number;
  /** Only what belongs to the task with this id, or with an id that starts so. */
  task?: string;
}

export interface ReportOptions {
  since?: Moment;
  /** Also writes the report as a page, to this file. */
  html?: string;
}

export interface TaskOptions {
  /** States, or `open` or `ended`. */
  state?: string | string[];
  /** Leaves out the tasks that had ended by then. */
  since?: Moment;
  /** Keeps the open tasks first, and then those that ended last. */
  limit?: number;
}

export interface EventOptions {
  /** One seat, by name or id, instead of all. */
  seat?: string;
  /** Only the events of one task. */
  task?: string;
  /** Begins after the event with this `seq`. With neither this nor `since`, it begins now. */
  after?: number;
  since?: Moment;
  /** Ends the stream, after what has been written by then. */
  signal?: AbortSignal;
}

export interface TuiOptions {
  /** Pauses the seat and runs Pi's own interface in this process's terminal. The call returns when the person quits. */
  tui: true;
  /** Hears that a turn has to finish first. */
  onPausing?: () => void;
}

export interface RunOptions extends SpawnOptions {
  /** The task is cancelled after this long. By default it has no limit. */
  timeout?: Duration;
  onReady?: (seat: SeatStatus) => void;
  /** Cancels the task. */
  signal?: AbortSignal;
}
