import type { Dialog } from "../api/dialog.ts";
import type { JournalEvent, LogEntry } from "../api/events.ts";
import type { Limits } from "../api/limits.ts";
import type { MeshFlags } from "../api/mesh-address.ts";
import type { NewTeam } from "../api/new-team.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import type { Report } from "../api/report.ts";
import type { Finding, HomeStatus, SeatOutcome, SeatStatus } from "../api/status.ts";
import type { TeamStatus } from "../api/team-limits.ts";
import type { Need, Task, TaskStep } from "../api/task.ts";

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

export interface SpawnOptions extends SandboxOptions, MeshFlags, LimitOptions {
  /** A persona file, or the name of one in `.cotal/agents`. */
  persona?: string;
  name?: string;
  role?: string;
  model?: string;
  "fallback-model"?: string;
  prompt?: string;
  /** A shell command that must pass before a task counts as done. */
  verify?: string;
  /** Gives the seat a git worktree of its own, on the branch `cotal/NAME`. */
  worktree?: boolean;
  /** A shell command that makes a new worktree ready. */
  setup?: string;
  /** A shell command that is given a `Notification` on its stdin when something needs a person. */
  notify?: string;
  cwd?: string;
  /** Each is `NAME` or `NAME=VALUE`. */
  env?: string[];
  /** The only tools that it may use beside the mesh's. */
  tools?: string[];
  subscribe?: string[];
}

export interface ForegroundOptions extends SpawnOptions {
  /** Supervises the seat in this process. The call then returns only when the seat has retired. */
  foreground: true;
  onReady?: (seat: SeatStatus) => void;
  /** Retires the seat. */
  signal?: AbortSignal;
}

export interface SandboxOptions {
  sandbox?: boolean;
  /** These add to what the seat is allowed already. `["none"]` takes all of that away. */
  "allow-host"?: string[];
  "allow-write"?: string[];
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

export interface Sent {
  id: string;
  to: string;
  committedBy?: string[];
  /** With `result`, the task as it ended or asked. */
  task?: Task;
  reply?: OperatorMessage;
  /** In place of a reply: the last chat text of a turn that sent no message. */
  closingText?: string;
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

export interface TaskList {
  tasks: Task[];
  /** How many the limit has left out. */
  more: number;
  /** For one task: its story, and the tasks that were handed on for it. */
  steps?: TaskStep[];
  children?: Task[];
}

export interface Cancelled {
  /** The tasks that were open, and all that was handed on for them. */
  cancelled: Task[];
  /** The ended tasks, and the missed dialogs, that no longer need a person. */
  dismissed: Task[];
  dialogs: Need[];
  /** The tasks that had ended and needed nobody. */
  unchanged: Task[];
}

export interface OpenQuestion {
  taskId: string;
  text: string;
}

export interface Answered {
  dialog: Dialog | null;
  question?: OpenQuestion;
  answered: boolean;
}

/** All is well if `needs` and `seats` are both empty. */
export interface Waited {
  openTasks: number;
  needs: Need[];
  /** The seats that need a person. */
  seats: SeatStatus[];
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

/** With `until-idle`, `tasks` are those that were open at any time of the run, and `isDone` says that all went well. */
export interface TeamUp {
  seats: SeatOutcome[];
  warnings: string[];
  limits?: TeamStatus;
  tasks?: Task[];
  isDone?: boolean;
}

export interface Attachment {
  /** The seat's log so far. */
  recent: LogEntry[];
  /** Its events from then on. */
  events: AsyncIterable<JournalEvent>;
  status: () => Promise<SeatStatus>;
  prompt: (text: string) => Promise<void>;
  /** Ends the turn. */
  abort: () => Promise<void>;
  /** Answers that very dialog, and never one that has opened since. */
  answer: (dialog: Dialog, value: string) => Promise<void>;
  detach: () => void;
}

/**
 * Each method does what the command of its name does, takes that command's flags as options, and returns its JSON. A
 * seat is named by its name or its id. A call that fails throws a `Failure`, whose `code` says why.
 */
export interface Client {
  answer: (name: string, value?: string, options?: { deny?: boolean }) => Promise<Answered>;
  attach: {
    (name: string): Promise<Attachment>;
    (name: string, options: TuiOptions): Promise<SeatStatus>;
  };
  cancel: (ids: string | string[]) => Promise<Cancelled>;
  /** The names that the shell completes. */
  autocomplete: () => Promise<{ seats: string[] }>;
  doctor: (options?: MeshFlags) => Promise<{ findings: Finding[] }>;
  /** `daemon` says whether one was running. */
  down: (options?: {
    file?: string;
    drain?: boolean;
    timeout?: Duration;
  }) => Promise<{ stopped: string[]; daemon: boolean }>;
  inbox: (options?: InboxOptions) => Promise<{ messages: OperatorMessage[]; warnings: string[] }>;
  init: () => Promise<NewTeam>;
  link: (options?: MeshFlags) => Promise<{ link: string; space: string; servers: string[]; warnings: string[] }>;
  logs: (name?: string, options?: LogOptions) => Promise<{ entries: LogEntry[] }>;
  /** `replaced` is the daemon that was running. One that did not hand over had its seats restarted between turns. */
  reload: (options?: {
    timeout?: Duration;
  }) => Promise<HomeStatus & { replaced: { pid: number; handedOver: boolean } | null }>;
  report: (options?: ReportOptions) => Promise<Report>;
  restart: (name: string, options?: RestartFlags) => Promise<SeatStatus>;
  pause: (names: string | string[], options?: PauseOptions) => Promise<{ seats: SeatStatus[] }>;
  resume: (names: string | string[], options?: { all?: boolean }) => Promise<{ seats: SeatStatus[] }>;
  retire: (names: string | string[], options?: RetireOptions) => Promise<{ seats: SeatStatus[] }>;
  /** Gives the new tasks. For a parked message it gives the old entry, whose `retriedAs` is set. */
  retry: (ids: string | string[], options?: MeshFlags) => Promise<{ tasks: Task[] }>;
  /** The text may be a stream, which is read no further than the broker's limit. */
  /** Starts a seat in this process, gives it one task, and retires it. A task that asks a question is cancelled. */
  run: (task: string, options?: RunOptions) => Promise<{ task: Task; seat: SeatStatus }>;
  send: (target: string, text: string | AsyncIterable<Uint8Array | string>, options?: SendOptions) => Promise<Sent>;
  service: (options?: { kind?: "systemd" | "launchd" }) => Promise<{ kind: string; text: string }>;
  spawn: {
    (options: ForegroundOptions): Promise<SeatStatus | undefined>;
    (options?: SpawnOptions): Promise<SeatStatus>;
  };
  status: (name?: string, options?: { all?: boolean }) => Promise<HomeStatus>;
  tasks: (id?: string, options?: TaskOptions) => Promise<TaskList>;
  up: (file?: string, options?: UpOptions) => Promise<TeamUp>;
  wait: (options?: { timeout?: Duration }) => Promise<Waited>;
  /** Everything that happens to the seats, in order. Where some events are gone, one of type `journal.gap` stands for them. */
  events: (options?: EventOptions) => AsyncGenerator<JournalEvent, void>;
}
