// Events for the task machine, and a way to play them.
import { openQuestion, type Owed, stateOf, type TaskPart } from "../../src/api/task.ts";
import { advance, created } from "../../src/tasks/machine.ts";
import type { NewTask, TaskEvent } from "../../src/tasks/machine.ts";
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
