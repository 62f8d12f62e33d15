import { expect, test, vi } from "vitest";
import { withChecks } from "../../src/mail/port-checks.ts";

function call(name: string, ...args: unknown[]) {
  const [handler, onRefusal] = [vi.fn(), vi.fn()];
  const api = withChecks({ [name]: handler } as never, onRefusal) as Record<string, Function>;
  return { run: () => api[name]!(...args), handler, onRefusal };
}

test.each<[string, ...unknown[]]>([
  ["commit", "abc"],
  ["commit", [1]],
  ["open", { inFlight: [] }],
  ["next", "soon"],
  ["park", ["a"]],
  ["report", { status: "asleep" }],
  ["callTool", { name: "constructor", args: {} }],
  ["fault", "bored", "why"],
])("%s(%j) is refused aloud, and reaches no handler", (name, ...args) => {
  const { run, handler, onRefusal } = call(name, ...args);
  expect(run).toThrow(`call ${name} was ignored`);
  expect([handler.mock.calls.length, onRefusal.mock.calls.length]).toEqual([0, 1]);
});

test("a valid call arrives whole", () => {
  const activity = { status: "waiting", condition: { code: "rate_limit" }, heldUntil: 5, newer: true };
  const { run, handler } = call("report", activity);
  run();
  expect(handler).toHaveBeenCalledWith(activity);
});
