import { counted } from "../base/text.ts";
import type { Advice } from "./command-line.ts";
import type { SeatState } from "./status.ts";
import { type Need, shortId, type Task, type TaskState } from "./task.ts";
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

// The wording that the terminal, the page and notifications share.

const STATE_ORDER: TaskState[] = ["done", "failed", "asking", "unanswered", "parked", "working", "queued", "cancelled"];

/** Such as "10 tasks: 8 done, 2 failed.", "$1.25 in 7h 40m." and "1 crash, recovered." */
export function headline({ counts, costUsd, work, seats }: Report): string[] {
  const crashed = seats.filter(({ crashes }) => crashes > 0);
  const crashes = crashed.reduce((sum, seat) => sum + seat.crashes, 0);
  const down = crashed.filter(({ hasRecovered }) => !hasRecovered).length;
  const outcome = down === 0 ? "recovered" : `and ${counted(down, "seat")} did not come back`;
  return [
    tally(counts),
    `${dollars(costUsd)}${work ? ` in ${span(Date.parse(work.to) - Date.parse(work.from))}` : ""}.`,
    ...(crashes > 0 ? [`${counted(crashes, "crash", "crashes")}, ${outcome}.`] : []),
  ];
}

export function tally(counts: Record<TaskState, number>): string {
  const states = STATE_ORDER.filter((state) => counts[state] > 0);
  const total = states.reduce((sum, state) => sum + counts[state], 0);
  const each = states.map((state) => `${counts[state]} ${state}`).join(", ");
  return total === 0 ? "No tasks." : `${counted(total, "task")}: ${each}.`;
}

/** What came of a task, or where it stands. */
export function outcomeOf({ state, phase, to, seat, answer, reason, question, retriedAs }: Task): string {
  const again = retriedAs ? `Sent again as ${shortId(retriedAs)}. ` : "";
  if (phase === "blocked") return "Waits for other tasks.";
  if (state === "queued") return `Waits for ${to}.`;
  if (state === "asking") return `Asks: ${question}`;
  if (state === "working") return answer ?? `${seat} has it.`;
  return again + (state === "unanswered" ? "Gave no answer." : (reason ?? answer ?? ""));
}

export function dollars(amount: number): string {
  return `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`;
}

/** A limit as a person would type it: $10, or $0.50. */
export function roundDollars(amount: number): string {
  return Number(amount.toFixed(2)) === amount && !Number.isInteger(amount) ? dollars(amount) : `$${amount}`;
}

function span(ms: number): string {
  const minutes = Math.floor(ms / 60_000);
  const hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${Math.max(Math.round(ms / 1000), 1)}s`;
  if (hours < 1) return `${minutes}m`;
  return hours < 48 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** In local time, such as "Fri Jan 30 22:00". */
export function dayAndTime(at: string | number): string {
  const time = new Date(at);
  return `${time.toDateString().slice(0, 10)} ${time.toTimeString().slice(0, 5)}`;
}

export function clip(text: string, chars: number): string {
  return text.length > chars ? `${text.slice(0, chars - 1).toWellFormed()}…` : text;
}
