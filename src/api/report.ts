import * as v from "valibot";
import type { Advice } from "./command-line.ts";
import type { SeatState } from "./status.ts";
import type { Need, Task, TaskState } from "./task.ts";
import type { Commit, WorktreeStatus } from "./worktree.ts";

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
  /** `null` for a seat that should be running while no daemon is. */
  state: SeatState | null;
  /** This and the rest cover only the period of the report. */
  costUsd: number;
  tokens: number;
  estimatedTokens: number;
  isListPrice: boolean;
  crashes: number;
  lastCrash: string | null;
  /** Whether a Pi has been ready since its last crash. */
  hasRecovered: boolean;
  lastSaid: string | null;
  lastSaidAt: string | null;
  /** As git last saw it, whatever the period. */
  worktree: WorktreeStatus | null;
}

/** A task's state, with the ways of being done and the blocked tasks told apart. They are counted in this order. */
export const ItemResult = v.picklist([
  "landed",
  "done",
  "noChange",
  "rejected",
  "failed",
  "asking",
  "unanswered",
  "parked",
  "blocked",
  "reverting",
  "working",
  "queued",
  "cancelled",
]);
export type ItemResult = v.InferOutput<typeof ItemResult>;
export type ItemCounts = Partial<Record<ItemResult, number>>;

/** A task with all that was done for it. */
export interface Item {
  result: ItemResult;
  task: Task;
  /** What was handed on for it, its reviews and its earlier tries, oldest first. */
  folded: Task[];
  /** The commits that it and those have landed. */
  commits: Commit[];
  /** It has landed, and the base has all of those commits. */
  isMerged: boolean;
  /** The keys or short ids of the tasks that block it. */
  waitsFor: string[];
}

/** A branch with work that has not landed, and that no open task is working on. */
export interface UnlandedWork {
  repository: string;
  branch: string;
  /** The subject of its first commit. */
  subject: string;
  commits: number;
  uncommitted: string[];
  taskId: string | null;
  key: string | null;
}

/** What `report --json` prints. Times are ISO 8601. */
export interface Report {
  since: string;
  at: string;
  /** From the first to the last moment of the period at which a seat was working. */
  work: { from: string; to: string } | null;
  /** Of the tasks that are open, or that ended in the period. */
  counts: Record<TaskState, number>;
  /** Those of them that fold into no other task, oldest first. */
  items: Item[];
  /** How many such tasks the person has sent, and how many anybody else has. */
  ownCounts: ItemCounts;
  otherCounts: ItemCounts;
  /** Whatever the period. */
  unlanded: UnlandedWork[];
  /** The shell command that merges what has landed, unless that is merged already. */
  takeCommand: string | null;
  costUsd: number;
  tokens: number;
  /** The part of `tokens` that no provider reported. If there is one, `costUsd` is an estimate too. */
  estimatedTokens: number;
  /** Some of `costUsd` was spent through a subscription, and is not what is paid. */
  isListPrice: boolean;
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
