// The wording that the terminal, the page and notifications share.
import { counted } from "../base/counted.ts";
import type { Report } from "./report.ts";
import { shortId, type Task, type TaskState } from "./task.ts";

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
export function outcomeOf({ state, to, seat, answer, reason, question, retriedAs }: Task): string {
  const again = retriedAs ? `Sent again as ${shortId(retriedAs)}. ` : "";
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
