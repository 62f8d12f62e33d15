import type { SeatStatus } from "../api/status.ts";

export interface ExportOptions {
  /** The path of a file, or a stream such as a process's stdin. A stream is left open. */
  output: string | { write: (bytes: Uint8Array, done: (error?: Error | null) => void) => unknown };
  all?: boolean;
  now?: boolean;
  /** Gives the export up. Seats that it has reached stay paused. */
  signal?: AbortSignal;
}

export interface ImportOptions {
  /** Where the project is on this host. */
  cwd?: string;
}

export interface Imported {
  seats: SeatStatus[];
  /** The host that they were exported from. */
  from: string;
  warnings: string[];
}
