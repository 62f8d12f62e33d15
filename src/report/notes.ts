import { commandLine } from "../api/command-line.ts";
import type { Note, SeatReport } from "../api/report.ts";
import type { SeatStatus } from "../api/status.ts";
import type { Task } from "../api/task.ts";
import { groupWarnings } from "../api/seat-groups.ts";
import { counted } from "../base/counted.ts";
import type { Home } from "../config/home.ts";

export interface Facts {
  home: Home;
  /** The start of the period, in epoch milliseconds. */
  since: number;
  seats: (SeatReport & { refusals?: string[]; status: SeatStatus })[];
  tasks: Task[];
  unreadMail: number;
  problems: string[];
}

const MAX_REFUSALS = 10;

/** To give the report another line, add its source here. The terminal, the page and the JSON all show it, in this order. */
const SOURCES: ((facts: Facts) => Note[])[] = [
  ({ problems }) => problems.map((text) => ({ seat: null, text })),
  ({ seats }) =>
    groupWarnings(seats.map(({ status }) => status)).map(({ first, more, text }) =>
      more > 0 ? { seat: null, text: `${first.name} and ${more} more: ${text}` } : { seat: first.name, text },
    ),
  ({ seats }) =>
    seats.flatMap(({ name, refusals = [] }) => refusals.slice(0, MAX_REFUSALS).map((text) => ({ seat: name, text }))),
  ({ seats }) =>
    seats.flatMap(({ name, crashes, lastCrash }) =>
      crashes > 0
        ? { seat: name, text: `Crashed ${crashes > 1 ? counted(crashes, "time") : "once"}. ${lastCrash}` }
        : [],
    ),
  ({ unreadMail }) => {
    const text = `You have ${counted(unreadMail, "unread message")}: ${commandLine("inbox", [], ["--unread"])}`;
    return unreadMail > 0 ? [{ seat: null, text }] : [];
  },
];

export function notesOf(facts: Facts): Note[] {
  return SOURCES.flatMap((source) => source(facts));
}
