// The names under which the client publishes its types.
import type { OptionsOf } from "../api/commands.ts";
import type { Given } from "../api/options.ts";
import type { Limits, SANDBOX_OPTIONS, SEAT_OPTIONS } from "../api/seat-options.ts";

export type { Client } from "../api/client.ts";
export type { OptionsOf } from "../api/commands.ts";
export type * from "../api/results.ts";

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

/** As on the command line, such as `"30s"`, or else in milliseconds. */
export type Duration = string | number;
/** How long ago, such as `"2h"`, or an ISO time, or a date, or epoch milliseconds. */
export type Moment = string | number | Date;

export type SpawnOptions = Given<typeof SEAT_OPTIONS>;
export type LimitOptions = Pick<SpawnOptions, keyof Limits>;
export type SandboxOptions = Given<typeof SANDBOX_OPTIONS>;
export type ForegroundOptions = OptionsOf<"spawn"> & { foreground: true };
export type TuiOptions = OptionsOf<"attach"> & { tui: true };
export type ExportOptions = OptionsOf<"export"> & Required<Pick<OptionsOf<"export">, "output">>;
export type RestartFlags = OptionsOf<"restart">;
export type AddOptions = OptionsOf<"add">;
export type EventOptions = OptionsOf<"events">;
export type ImportOptions = OptionsOf<"import">;
export type InboxOptions = OptionsOf<"inbox">;
export type LogOptions = OptionsOf<"logs">;
export type PauseOptions = OptionsOf<"pause">;
export type ReportOptions = OptionsOf<"report">;
export type RetireOptions = OptionsOf<"retire">;
export type RunOptions = OptionsOf<"run">;
export type SendOptions = OptionsOf<"send">;
export type TaskOptions = OptionsOf<"tasks">;
export type UpOptions = OptionsOf<"up">;
