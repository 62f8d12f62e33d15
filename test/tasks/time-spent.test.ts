import { expect, test } from "vitest";
import type { JournalEvent } from "../../src/api/events.ts";
import type { StepKind, TaskStep } from "../../src/api/task.ts";
import { timeSpent } from "../../src/tasks/time-spent.ts";

const iso = (ms: number) => new Date(ms).toISOString();
const story = (...steps: [number, StepKind][]) =>
  steps.map(([at, kind]) => ({ at: iso(at), kind, taskId: "t" }) as TaskStep);
const journal = (...events: [number, JournalEvent["type"], object][]) =>
  events.map(([at, type, data]) => ({ at: iso(at), seatId: "ada", type, data }) as JournalEvent);

test("tools that overlap count once, and neither another task's turn nor a provider's outage is this one's work", () => {
  const steps = story(
    [0, "sent"],
    [10, "begun"],
    [100, "checking"],
    [130, "reviewAsked"],
    [200, "changesAsked"],
    [300, "checking"],
    [305, "ended"],
    [900, "rejected"],
  );
  const events = journal(
    [12, "task.focus", { ids: ["t"] }],
    [20, "tool.started", { callId: "a" }],
    [25, "tool.started", { callId: "b" }],
    [30, "tool.ended", { callId: "a" }],
    [40, "tool.ended", { callId: "b" }],
    [50, "seat.state", { state: "waiting" }],
    [90, "seat.state", { state: "working" }],
    [100, "task.focus", { ids: ["other"] }],
    [280, "task.focus", { ids: ["t"] }],
    [300, "task.focus", { ids: [] }],
  );
  expect(timeSpent(steps, events, 305)).toEqual({
    queueMs: 10,
    modelMs: 48,
    toolsMs: 20,
    reviewMs: 70,
    checkMs: 35,
    otherMs: 122,
  });
});

test("a tool that was killed with its Pi does not run for ever, and a check without a gate is a check", () => {
  const events = journal(
    [0, "task.focus", { ids: ["t"] }],
    [10, "tool.started", { callId: "a" }],
    [15, "pi.crashed", {}],
    [50, "task.focus", { ids: [] }],
  );
  const steps = story([0, "sent"], [0, "begun"], [45, "replied"], [80, "checkPassed"], [80, "ended"]);
  expect(timeSpent(steps, events, 80)).toMatchObject({ modelMs: 45, toolsMs: 5, checkMs: 30, otherMs: 0 });
});
