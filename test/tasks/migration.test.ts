import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { SQL_STEPS } from "../../src/api/migrations.ts";
import { stateOf } from "../../src/api/task-record.ts";
import { Database } from "../../src/base/database.ts";
import { decodeRecord } from "../../src/base/records.ts";
import { TaskQueries } from "../../src/tasks/queries.ts";
import { TASK_FORMAT } from "../../src/tasks/rows.ts";
import { totalsOf } from "../../src/tasks/summary.ts";
import { holderNamed, request } from "./samples.ts";

const FORMAT_1 = {
  version: 1,
  ...request("t"),
  state: "working",
  holder: holderNamed("ann"),
  formerHolders: [],
  cues: [],
  isDelivered: false,
  isAnswerFresh: false,
  awaitsCheck: false,
  isReminded: false,
  isStranded: false,
  isDismissed: false,
  failedChecks: 0,
  costUsd: 0,
  steps: 2,
  createdAt: 1,
  changedAt: 2,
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

test("a parked message that was stored as a task is one no longer, and keeps what a person has decided", () => {
  const folder = mkdtempSync(join(tmpdir(), "tasks-"));
  const old = new Database(join(folder, "state.db"), SQL_STEPS.state.slice(0, 1), "write");
  const message = { isMessage: true, to: { id: "local.ann", name: "ann" } };
  const rows = {
    task: {},
    waits: message,
    retried: { ...message, retriedAs: "r" },
    gone: { ...message, isDismissed: true },
  };
  for (const [id, more] of Object.entries(rows)) {
    const body = JSON.stringify({ ...FORMAT_1, id, state: "parked", holder: undefined, reason: "Refused.", ...more });
    old.run(
      "INSERT INTO tasks (id, state, until, is_delivered, needs_person, body) VALUES (?, 'parked', 5, 1, 1, ?)",
      id,
      body,
    );
  }
  old.close();
  const tasks = new TaskQueries(new Database(old.path, SQL_STEPS.state, "write"));
  onTestFinished(() => (tasks.database.close(), rmSync(folder, { recursive: true })));
  expect([tasks.list().map(({ id }) => id), totalsOf(tasks).counts.parked]).toEqual([["task"], 1]);
  expect(tasks.needs()).toMatchObject([
    { id: "task" },
    { id: "waits", seat: "ann", text: "Refused.", command: "cotal-pi retry waits" },
  ]);
  expect(["retried", "gone"].map((id) => tasks.parkedMessage(id))).toMatchObject([
    { retriedAs: "r" },
    { isDismissed: true },
  ]);
});
