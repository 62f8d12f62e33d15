import { expect, test } from "vitest";
import { stateOf } from "../../src/api/task.ts";
import { decodeRecord } from "../../src/base/records.ts";
import { TASK_FORMAT } from "../../src/tasks/queries.ts";
import { holderNamed, request } from "./samples.ts";

const FORMAT_1 = {
  version: 1,
  ...request("t"),
  ...{ state: "working", holder: holderNamed("ann"), formerHolders: [], cues: [], isDelivered: false },
  ...{ isAnswerFresh: false, awaitsCheck: false, isReminded: false, isStranded: false, isDismissed: false },
  ...{ failedChecks: 0, costUsd: 0, steps: 2, createdAt: 1, changedAt: 2 },
};
const question = { id: "q", text: "Why?", of: "local.operator", isForPerson: true };
const ending = { state: "done", answer: "42", steps: [{ kind: "ended", text: "42" }], owed: [] };

test.each<[string, { state?: string; [field: string]: unknown }, object]>([
  ["queued", { state: "queued", holder: undefined }, { decidedBy: "home" }],
  ["reserved", { state: "queued" }, { holder: { name: "ann" } }],
  ["working", { cues: ["t"], isClaimed: true }, { unread: ["t"], decidedBy: "mesh" }],
  ["asking", { state: "asking", question }, { stage: { question } }],
  ["saidDone", { awaitsCheck: true, cues: ["t"] }, {}],
  ["checking", { awaitsCheck: true }, {}],
  ["recording", { isClaimed: true, ending }, { stage: { proposal: { outcome: "done", answer: "42" } } }],
  ["stranded", { state: "asking", question, isStranded: true }, { stage: { before: { name: "asking", question } } }],
  ["telling", { state: "done", isClaimed: true }, {}],
  ["movedOn", { state: "cancelled", holder: undefined, isClaimed: true, hasMovedOn: true }, {}],
  ["ended", { state: "failed", reason: "No." }, { reason: "No." }],
])("a task of the first format is found in the stage %s, with the state that it had", (name, old, more) => {
  const task = decodeRecord("tasks", TASK_FORMAT, { ...FORMAT_1, ...old });
  expect([task.stage.name, stateOf(task).state]).toEqual([name, old.state ?? "working"]);
  expect(task).toMatchObject(more);
});
