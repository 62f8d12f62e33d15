// What needs a person, for the report and for notifications alike. Whether a seat does is said by its `needsPerson`, and
// whether a task does by the store's `needs()`. A new cause of either shows here by itself.
import { commandLine, fixLine } from "../api/command-line.ts";
import type { Concern } from "../api/report.ts";
import { groupTeamStops, isHeld, retiredUnderOwnName, type SeatStatus } from "../api/status.ts";
import type { Need } from "../api/task.ts";

const WORDING: Record<Need["kind"], (seat: string, text: string) => string> = {
  question: (seat, text) => `${seat} asks: ${text}`,
  unanswered: (seat, text) => `${seat} did not answer.${text && ` It last said: "${text}"`}`,
  parked: (seat, text) => `${seat} parked it. ${text}`,
  stranded: (seat, text) => `${seat} is retired, and still has: ${text}`,
  blocking: (_, text) => text,
  notReverted: (_, text) => text,
  dialog: (seat, text) => `${seat} was denied, because nobody answered: ${text}`,
};

/** `seats` are in the order of `status`. Those that nothing supervises come first, and then what holds up a whole seat. */
export function concernsOf(seats: SeatStatus[], unsupervised: ReadonlySet<string>, needs: Need[]): Concern[] {
  const named = new Set(retiredUnderOwnName(seats));
  const withTaskNeeds = new Set(needs.map(({ seat }) => seat));
  const present = seats.filter((seat) => !unsupervised.has(seat.id) && (seat.state !== "retired" || named.has(seat)));
  const ofSeats = groupTeamStops(present).flatMap(({ first, more }) =>
    concernsOfSeat(first, withTaskNeeds.has(first.name), more),
  );
  return [...(unsupervised.size > 0 ? [NO_SUPERVISOR] : []), ...ofSeats, ...needs.map(concernOfNeed)];
}

export function concernOfNeed({ kind, id, seat, text, command }: Need): Concern {
  return { kind, seat, taskId: kind === "dialog" ? null : id, text: WORDING[kind](seat ?? "A peer", text), command };
}

/**
 * `hasTaskNeed` says that the tasks already tell why it needs a person, unless it has a cause of its own. `more` is how
 * many other seats the same cause has stopped.
 */
export function concernsOfSeat(seat: SeatStatus, hasTaskNeed: boolean, more = 0): Concern[] {
  if (!seat.needsPerson) return [];
  const { name, ref, state, advice, reasonCode, dialog, connected } = seat;
  const about = (kind: Concern["kind"], text: string, command: string): Concern[] => [
    { kind, seat: name, taskId: null, text: `${name} ${text}`, command },
  ];
  const isAtRest = state === "stopped" || state === "retired";
  const looping = seat.setAside.filter(({ outcome }) => outcome === "looping");
  const partners = [...new Set(looping.map(({ from }) => from))].join(", ");
  const loop = partners ? about("loop", `is held in a loop with ${partners}.`, commandLine("restart", [ref])) : [];
  if (dialog)
    return [...about("openDialog", `has a dialog: ${dialog.question}`, commandLine("answer", [ref])), ...loop];
  const hasOwnCause = isAtRest
    ? reasonCode !== null
    : state === "waiting" || isHeld(seat) || (!connected && state !== "starting");
  if (!hasOwnCause && (hasTaskNeed || seat.setAside.length > 0)) return loop;
  const why = advice?.message.trimEnd() ?? "Disconnected.";
  const command = fixLine(advice?.fix ?? { command: isAtRest ? "restart" : "status", seat: ref });
  const verb = more > 0 ? `and ${more} more are` : "is";
  const left = reasonCode === "deadline" ? " with tasks still open" : "";
  return [
    ...about(isAtRest ? "stopped" : "stuck", `${verb} ${isHeld(seat) ? "held" : state}${left}. ${why}`, command),
    ...loop,
  ];
}

const NO_SUPERVISOR: Concern = {
  kind: "unsupervised",
  seat: null,
  taskId: null,
  text: "The daemon is not running or does not answer, so the seats may be doing nothing.",
  command: commandLine("status"),
};
