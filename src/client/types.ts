import type { JournalEvent, LogEntry } from "../api/events.ts";
import type { MeshFlags } from "../api/mesh-address.ts";
import type { MeshStatus } from "../api/mesh-status.ts";
import type { NewTeam } from "../api/new-team.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import type { Report } from "../api/report.ts";
import type { Finding, HomeStatus, SeatStatus } from "../api/status.ts";
import type { Task } from "../api/task.ts";
import type { ExportOptions, Imported, ImportOptions } from "./move-types.ts";
import type {
  Duration,
  EventOptions,
  ForegroundOptions,
  InboxOptions,
  LogOptions,
  PauseOptions,
  ReportOptions,
  RestartFlags,
  RetireOptions,
  RunOptions,
  SendOptions,
  SpawnOptions,
  TaskOptions,
  TuiOptions,
  UpOptions,
} from "./option-types.ts";
import type { Answered, Attachment, Cancelled, Sent, TaskList, TeamUp, Waited } from "./result-types.ts";

export type * from "./move-types.ts";
export type * from "./option-types.ts";
export type * from "./result-types.ts";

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
  /** Pauses the seats, and writes an archive of them. */
  export: (names: string | string[], options: ExportOptions) => Promise<{ seats: SeatStatus[] }>;
  /** The archive is the path of a file, or a stream. A seat that has arrived but cannot start says why in its status. */
  import: (archive: string | AsyncIterable<Uint8Array>, options?: ImportOptions) => Promise<Imported>;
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
  resume: (names: string | string[], options?: { all?: boolean; force?: boolean }) => Promise<{ seats: SeatStatus[] }>;
  retire: (names: string | string[], options?: RetireOptions) => Promise<{ seats: SeatStatus[] }>;
  /** Gives the new tasks. For a parked message it gives the old entry, whose `retriedAs` is set. */
  retry: (ids: string | string[], options?: MeshFlags) => Promise<{ tasks: Task[] }>;
  /** Starts a seat in this process, gives it one task, and retires it. A task that asks a question is cancelled. */
  run: (task: string, options?: RunOptions) => Promise<{ task: Task; seat: SeatStatus }>;
  /** The text may be a stream, which is read no further than the broker's limit. */
  send: (target: string, text: string | AsyncIterable<Uint8Array | string>, options?: SendOptions) => Promise<Sent>;
  service: (options?: { kind?: "systemd" | "launchd" }) => Promise<{ kind: string; text: string }>;
  spawn: {
    (options: ForegroundOptions): Promise<SeatStatus | undefined>;
    (options?: SpawnOptions): Promise<SeatStatus>;
  };
  status: {
    /** The seats of every host on one mesh. */
    (name: string | undefined, options: { mesh: true } & MeshFlags): Promise<MeshStatus>;
    (name?: string, options?: { all?: boolean }): Promise<HomeStatus>;
  };
  tasks: (id?: string, options?: TaskOptions) => Promise<TaskList>;
  up: (file?: string, options?: UpOptions) => Promise<TeamUp>;
  wait: (options?: { timeout?: Duration }) => Promise<Waited>;
  /** Everything that happens to the seats, in order. Where some events are gone, one of type `journal.gap` stands for them. */
  events: (options?: EventOptions) => AsyncGenerator<JournalEvent, void>;
}
