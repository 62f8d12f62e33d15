import { expect, test } from "vitest";
import type { TaskRecord } from "../../src/api/task-record.ts";
import { created } from "../../src/tasks/machine/machine.ts";
import { currentOf } from "../../src/tasks/view.ts";

function held(id: string, stage: TaskRecord["stage"], unread: string[]): TaskRecord {
  const party = { id: "operator", name: "operator" };
  return { ...created({ id, mesh: "m", from: party, to: party, origin: "operator", text: id }, 0, stage).task, unread };
}

test("a seat's current task is the one whose mail it is reading, whatever its other tasks wait for", () => {
  const tasks = [
    held("read", { name: "working" }, ["read"]),
    held("sent back", { name: "working" }, ["findings"]),
    held("checked", { name: "gate", head: "abc", isAccepted: false }, []),
  ];
  const current = (...inFlight: string[]) => currentOf(tasks, inFlight)?.id;
  expect([current("read"), current("findings"), current()]).toEqual(["read", "sent back", "checked"]);
});
