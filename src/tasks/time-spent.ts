// Where the time of a task went. Its steps tell what it waited for, and the journal what its agent did meanwhile.
import type { JournalEvent } from "../api/events.ts";
import type { StepKind, TaskStep, TimeSpent } from "../api/task.ts";

type Part = keyof TimeSpent;

/** What the time after a step counts as. `work` is split by the journal, and any other step changes nothing. */
const AFTER: Partial<Record<StepKind, Part | "work">> = {
  sent: "queueMs",
  gaveBack: "queueMs",
  lost: "queueMs",
  begun: "work",
  answered: "work",
  checkFailed: "work",
  uncommitted: "work",
  conflict: "work",
  changesAsked: "work",
  askedOfNoChange: "work",
  asked: "otherMs",
  checking: "checkMs",
  accepted: "checkMs",
  approved: "checkMs",
  reviewAsked: "reviewMs",
};

/** Epoch milliseconds. */
interface Activity {
  from: number;
  to: number;
  part: "modelMs" | "toolsMs";
}

/** The parts add up to the time from the first step to `end`. `events` are its holders', each seat's in order. */
export function timeSpent(steps: readonly TaskStep[], events: Iterable<JournalEvent>, end: number): TimeSpent {
  const spent: TimeSpent = { queueMs: 0, modelMs: 0, toolsMs: 0, reviewMs: 0, checkMs: 0, otherMs: 0 };
  const activities = activitiesOf(steps[0]?.taskId ?? "", events, end);
  let doing: Part | "work" = "queueMs";
  steps.forEach(({ at, kind }, index) => {
    const next = steps[index + 1];
    const [from, to] = [Date.parse(at), Math.min(next ? Date.parse(next.at) : end, end)];
    let left = Math.max(to - from, 0);
    doing = AFTER[kind] ?? doing;
    if (doing !== "work") return void (spent[doing] += left);
    for (const activity of activities) {
      const shared = Math.min(Math.max(Math.min(activity.to, to) - Math.max(activity.from, from), 0), left);
      spent[activity.part] += shared;
      left -= shared;
    }
    // A seat without a worktree runs its check as the turn ends, with no step for the start of it.
    spent[next?.kind === "checkPassed" || next?.kind === "checkFailed" ? "checkMs" : "otherMs"] += left;
  });
  return spent;
}

/** A seat that works on the task waits for its model whenever no tool runs. */
function activitiesOf(taskId: string, events: Iterable<JournalEvent>, end: number): Activity[] {
  const activities: Activity[] = [];
  const seats = new Map<string, { isOnIt: boolean; isWorking: boolean; calls: Set<string>; open?: Activity }>();
  for (const { at, seatId, type, data } of events) {
    const seat = seats.get(seatId) ?? { isOnIt: false, isWorking: true, calls: new Set<string>() };
    seats.set(seatId, seat);
    if (type === "task.focus") seat.isOnIt = data.ids.includes(taskId);
    if (type === "seat.state") seat.isWorking = data.state === "working";
    if (type === "tool.started") seat.calls.add(data.callId);
    if (type === "tool.ended") seat.calls.delete(data.callId);
    if (type === "pi.crashed" || (type === "pi.started" && !data.takenOver)) seat.calls.clear();
    const part = seat.isOnIt && seat.isWorking ? (seat.calls.size > 0 ? "toolsMs" : "modelMs") : undefined;
    if (part === seat.open?.part) continue;
    if (seat.open) seat.open.to = Date.parse(at);
    seat.open = part && { from: Date.parse(at), to: end, part };
    if (seat.open) activities.push(seat.open);
  }
  return activities;
}
