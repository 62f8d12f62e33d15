// Events for the task machine, and a way to play them.
import { openQuestion, type Owed, stateOf, type TaskPart } from "../../src/api/task-record.ts";
import type { LandingResult } from "../../src/git/landing-machine.ts";
import { advance, created, type NewTask, type TaskEvent } from "../../src/tasks/machine/machine.ts";
import { holderNamed, request } from "./samples.ts";

export const seatId = "ann";
export const BEGUN: TaskEvent = { type: "begun", holder: holderNamed(seatId), key: "t" };
export const READ: TaskEvent = { type: "read", seatId, keys: ["t"] };
export const RESTED: TaskEvent = { type: "rested", seatId };
export const ASKED: TaskEvent = {
  type: "asked",
  seatId,
  messageId: "q",
  text: "Why?",
  of: "local.lead",
  isForPerson: false,
};
export const CANCEL = { type: "stopped", state: "cancelled", reason: "No." } as const;
export const reply = (text: string): TaskEvent => ({ type: "replied", seatId, messageId: text, text });
export const conclude = (outcome: "done" | "failed", hasCheck = false): TaskEvent => ({
  type: "concluded",
  seatId,
  messageId: "last",
  text: "Last.",
  outcome,
  hasCheck,
});
export const hear = (part?: TaskPart, name = "far", messageId = "h"): TaskEvent => ({
  type: "heard",
  from: holderNamed(name),
  messageId,
  text: "Heard.",
  part,
});

export const kept = (head = "head", hasCommits = true, uncommitted: string[] = []): TaskEvent => ({
  type: "kept",
  seatId,
  branch: "cotal-task/t",
  head,
  hasCommits,
  uncommitted,
});
export const MOVING: TaskEvent = { type: "moving", seatId, commit: "c0ffee" };
export const RESULTS = {
  landed: { kind: "landed", branch: "cotal/ann", commit: "c0ffee", subject: "Do t", wasFlaky: false },
  unchanged: { kind: "unchanged" },
  conflict: { kind: "conflict", files: ["a"], isAgain: false },
  unresolved: { kind: "conflict", files: ["a"], isAgain: true },
  failed: { kind: "failed", isTipRed: false, command: "make", output: "", file: "out", failedTests: [] },
  weakened: { kind: "weakened", files: ["test"], commit: "c0ffee" },
  held: { kind: "held", problem: { code: "worktree_failed", message: "The push was refused." } },
  unknown: { kind: "held", problem: { code: "worktree_failed", message: "Git was killed." }, isError: true },
  refused: { kind: "refused", commit: "c0ffee" },
} satisfies Record<string, LandingResult>;
export const judged = (result: LandingResult, head = "head"): TaskEvent => ({
  type: "judged",
  seatId,
  head,
  result,
  command: "make",
  landingBranch: "cotal/ann",
  isBranchGone: true,
});

/** Each event happens at the time that is its place in the list, counted from 1. */
export function play(events: TaskEvent[], more: Partial<NewTask> = {}) {
  let { task } = created(request("t", more), 0);
  const [owed, story]: [Owed[], string[]] = [[], []];
  events.forEach((event, index) => {
    // The store reads a task's cost from the spending table.
    if (event.type === "spent") task = { ...task, costUsd: task.costUsd + event.added.usd };
    const next = advance(task, event, index + 1);
    task = next?.task ?? task;
    owed.push(...(next?.owed ?? []));
    story.push(...(next?.steps.map(({ kind }) => kind) ?? []));
  });
  return { ...task, ...stateOf(task), question: openQuestion(task), owed, story: story.join(" ") };
}
