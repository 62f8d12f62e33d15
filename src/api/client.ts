// The methods of the client, as a program calls them. Their options are declared in commands.ts.
import type { Added } from "./backlog.ts";
import type { CommandName, OptionsOf, Sink } from "./commands.ts";
import type { JournalEvent, LogEntry } from "./events.ts";
import type { OperatorMessage } from "./operator.ts";
import type { Given } from "./options.ts";
import type { Report } from "./report.ts";
import type {
  Answered,
  Attachment,
  Cancelled,
  Imported,
  NewTeam,
  Retried,
  Sent,
  TaskList,
  TeamUp,
  Waited,
} from "./results.ts";
import { MESH_OPTIONS, SEAT_OPTIONS } from "./seat-options.ts";
import type { Finding, HomeStatus, MeshStatus, SeatStatus } from "./status.ts";
import type { Task } from "./task.ts";

/** What a command's method returns. */
export type ResultOf<Name extends CommandName> = Awaited<ReturnType<Client[Name]>>;

type Seats = Promise<{ seats: SeatStatus[] }>;

/**
 * Each method does what the command of its name does, takes that command's flags as options, and returns its JSON. A
 * seat is named by its name or its id. A call that fails throws a `Failure`, whose `code` says why.
 */
export interface Client {
  /** Returns once each task has ended, or is back with its agent. */
  accept: (ids: string | string[]) => Promise<{ tasks: Task[] }>;
  /** The backlog is the path of a file, or a stream. */
  add: (file: string | AsyncIterable<Uint8Array | string>, options?: OptionsOf<"add">) => Promise<Added>;
  answer: (name: string, value?: string, options?: OptionsOf<"answer">) => Promise<Answered>;
  attach: {
    (name: string): Promise<Attachment>;
    (name: string, options: OptionsOf<"attach"> & { tui: true }): Promise<SeatStatus>;
  };
  /** The names that the shell completes. */
  autocomplete: () => Promise<{ seats: string[] }>;
  cancel: (ids: string | string[]) => Promise<Cancelled>;
  doctor: (options?: OptionsOf<"doctor">) => Promise<{ findings: Finding[] }>;
  /** `daemon` says whether one was running. */
  down: (options?: OptionsOf<"down">) => Promise<{ stopped: string[]; daemon: boolean }>;
  /** Everything that happens to the seats, in order. Where some events are gone, one of type `journal.gap` stands for them. */
  events: (options?: OptionsOf<"events">) => AsyncGenerator<JournalEvent, void>;
  /** Pauses the seats, and writes an archive of them. */
  export: (names: string | string[], options: OptionsOf<"export"> & { output: string | Sink }) => Seats;
  /** The archive is the path of a file, or a stream. A seat that has arrived but cannot start says why in its status. */
  import: (archive: string | AsyncIterable<Uint8Array>, options?: OptionsOf<"import">) => Promise<Imported>;
  inbox: (options?: OptionsOf<"inbox">) => Promise<{ messages: OperatorMessage[]; warnings: string[] }>;
  init: () => Promise<NewTeam>;
  link: (
    options?: OptionsOf<"link">,
  ) => Promise<{ link: string; space: string; servers: string[]; warnings: string[] }>;
  logs: (name?: string, options?: OptionsOf<"logs">) => Promise<{ entries: LogEntry[] }>;
  pause: (names: string | string[], options?: OptionsOf<"pause">) => Seats;
  reject: (ids: string | string[]) => Promise<{ tasks: Task[] }>;
  /** `replaced` is the daemon that was running. */
  reload: () => Promise<HomeStatus & { replaced: { pid: number; handedOver: boolean } | null }>;
  report: (options?: OptionsOf<"report">) => Promise<Report>;
  restart: (name: string, options?: OptionsOf<"restart">) => Promise<SeatStatus>;
  resume: (names: string | string[], options?: OptionsOf<"resume">) => Seats;
  retire: (names: string | string[], options?: OptionsOf<"retire">) => Seats;
  retry: (ids: string | string[], options?: OptionsOf<"retry">) => Promise<Retried>;
  /** Starts a seat, gives it one task, and retires it. A task that asks a question is cancelled. */
  run: (task: string, options?: OptionsOf<"run">) => Promise<{ task: Task; seat: SeatStatus }>;
  /** The text may be a stream, which is read no further than the broker's limit. */
  send: (
    target: string,
    text: string | AsyncIterable<Uint8Array | string>,
    options?: OptionsOf<"send">,
  ) => Promise<Sent>;
  service: (options?: OptionsOf<"service">) => Promise<{ kind: string; text: string }>;
  spawn: {
    (options: OptionsOf<"spawn"> & { foreground: true }): Promise<SeatStatus | undefined>;
    (options?: Given<typeof SEAT_OPTIONS>): Promise<SeatStatus>;
  };
  status: {
    /** The seats of every host on one mesh. */
    (name: string | undefined, options: { mesh: true } & Given<typeof MESH_OPTIONS>): Promise<MeshStatus>;
    (name?: string, options?: Pick<OptionsOf<"status">, "all" | "check" | "everywhere">): Promise<HomeStatus>;
  };
  tasks: (id?: string, options?: OptionsOf<"tasks">) => Promise<TaskList>;
  up: (file?: string, options?: OptionsOf<"up">) => Promise<TeamUp>;
  wait: (options?: OptionsOf<"wait">) => Promise<Waited>;
}
