import type { Advice } from "./command-line.ts";
import type { SeatState } from "./status.ts";
import type { Need, Task, TaskState } from "./task.ts";
import type { WorktreeStatus } from "./worktree.ts";

/** Something that waits for a person. The kinds that a task can have are joined by those of a seat and of the home. */
export interface Concern {
  kind: Need["kind"] | "openDialog" | "stopped" | "loop" | "stuck" | "unsupervised";
  seat: string | null;
  taskId: string | null;
  /** One sentence or a few, which name the seat. */
  text: string;
  /** What to run about it. */
  command: string;
}

/** A line of the report that asks for nothing. */
export interface Note {
  seat: string | null;
  text: string;
}

export interface SeatReport {
  id: string;
  name: string;
  /** As in its status. */
  ref: string;
  /** `null` for a seat that should be running while no supervisor is. */
  state: SeatState | null;
  /** This and the rest cover only the period of the report. */
  costUsd: number;
  crashes: number;
  lastCrash: string | null;
  /** Whether a Pi has been ready since its last crash. */
  hasRecovered: boolean;
  lastSaid: string | null;
  lastSaidAt: string | null;
  /** As git last saw it, whatever the period. */
  worktree: WorktreeStatus | null;
}

/** What `report --json` prints. Times are ISO 8601. */
export interface Report {
  since: string;
  at: string;
  /** From the first to the last moment of the period at which a seat was working. */
  work: { from: string; to: string } | null;
  /** Of the tasks that are open, or that ended in the period. */
  counts: Record<TaskState, number>;
  costUsd: number;
  /** All that needs a person now, however old it is. */
  needs: Concern[];
  /** Why open tasks cannot go on, such as a team that is down or a role that no seat has. */
  waits: string[];
  /** The same as data. */
  waitAdvice: Advice[];
  /** The latest of each state, oldest first. */
  tasks: Task[];
  notes: Note[];
  seats: SeatReport[];
  /** The page that was written. */
  html?: string;
}
