import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { NOTHING } from "../../src/api/spent.ts";
import { locateHome } from "../../src/config/home.ts";
import { setTotal } from "../../src/store/spending.ts";
import { Store } from "../../src/store/store.ts";
import { readTasks, type TaskQueries } from "../../src/tasks/queries.ts";
import { KEEP_ENDED_MS, TaskStore } from "../../src/tasks/store.ts";
import { totalsOf } from "../../src/tasks/summary.ts";
import { holderNamed, request } from "./samples.ts";

function open() {
  const folder = mkdtempSync(join(tmpdir(), "tasks-"));
  const clock = { now: 1000 };
  const home = locateHome({ COTAL_PI_HOME: folder });
  const state = new Store(home);
  const store = new TaskStore(state, () => clock.now++);
  onTestFinished(async () => {
    store.close();
    await state.close();
    rmSync(folder, { recursive: true });
  });
  const finish = (id: string) => {
    store.add(request(id));
    store.apply(id, { type: "begun", holder: holderNamed("ann"), key: id });
    setTotal(store.database, "task_id", id, { ...NOTHING, usd: 0.25 });
    store.apply(id, {
      type: "concluded",
      seatId: "ann",
      messageId: `re-${id}`,
      text: "42",
      outcome: "done",
      hasCheck: false,
    });
    store.apply(id, { type: "read", seatId: "ann", keys: [id] });
  };
  return { folder, home, store, clock, finish };
}

test("tasks are found by state, time and the start of an id, each with its story", () => {
  const { home, store, clock, finish } = open();
  store.add(request("ab-open"));
  finish("ab-old");
  const since = clock.now;
  finish("cd-new");
  const ids = (filter: object) => readTasks(home, (tasks) => tasks.list(filter).map(({ id }) => id));
  expect(ids({})).toEqual(["ab-open", "ab-old", "cd-new"]);
  expect(ids({ since })).toEqual(["ab-open", "cd-new"]);
  expect(ids({ states: ["done"], limit: 1 })).toEqual(["cd-new"]);
  expect(totalsOf(store, since)).toMatchObject({ counts: { queued: 1, done: 1, failed: 0 }, costUsd: 0.25 });
  expect(() => store.find("ab")).toThrow("ab-old, ab-open");
  expect(store.find("%")).toBeUndefined();
  const { task, steps } = store.story(store.find("c")!);
  expect(task).toMatchObject({ state: "done", seat: "ann", answer: "42", costUsd: 0.25 });
  expect(steps.map(({ kind }) => kind)).toEqual(["sent", "begun", "ended"]);
});

test("reading a home without tasks makes no file", () => {
  const folder = join(open().folder, "none");
  expect(readTasks(locateHome({ COTAL_PI_HOME: folder }), (tasks) => tasks.list())).toBeUndefined();
  expect(existsSync(folder)).toBe(false);
});

test("old tasks are trimmed with their stories, unless they are open or need a person", () => {
  const { store, clock, finish } = open();
  finish("done");
  store.add(request("open"));
  store.add(request("parked"));
  store.apply("parked", { type: "stopped", state: "parked", reason: "Refused." });
  clock.now += KEEP_ENDED_MS + 1;
  store.add(request("new"));
  expect(store.list().map(({ id }) => id)).toEqual(["open", "parked", "new"]);
  expect(store.stepsAfter(0).map(({ taskId }) => taskId)).not.toContain("done");
  expect(store.needs()).toMatchObject([{ kind: "parked", text: "Refused.", command: "cotal-pi retry parked" }]);
});

test("a key belongs to one project, wins over the start of an id, and outlasts its task", () => {
  const { store, clock, finish } = open();
  store.send(request("12ab"), "operator");
  store.send(request("keyed", { key: "#12", project: "/a" }), "operator");
  expect(["/a", "/b"].map((project) => store.find("12", project)?.id)).toEqual(["keyed", "12ab"]);
  finish("keyed");
  clock.now += KEEP_ENDED_MS + 1;
  store.add(request("new"));
  expect(store.keysOf("/a")).toEqual(["12"]);
  expect(() => store.find("#12", "/a")).toThrow("ended as done, and has since been deleted");
});

test("a blocked task owes its message only once all its blockers are done, and a failed one is kept for it", () => {
  const { store, clock, finish } = open();
  const owed = () => store.owedBy("operator").map(({ id }) => id);
  store.send(request("last", { after: ["a", "b"] }), "operator");
  for (const id of ["a", "b"]) store.send(request(id), "operator");
  finish("a");
  store.apply("b", { type: "stopped", state: "failed", reason: "No." });
  expect(store.apply("last", { type: "begun", holder: holderNamed("ann"), key: "last" })).toBeUndefined();
  clock.now += KEEP_ENDED_MS + 1;
  store.add(request("again"));
  expect([owed(), store.needs()]).toMatchObject([["a", "b"], [{ kind: "blocking", id: "b" }]]);
  store.apply("b", { type: "retried", as: "again" });
  expect(store.needs()).toEqual([]);
  finish("again");
  expect(store.owedBy("operator").at(-1)).toMatchObject({
    id: "last",
    text: expect.stringContaining("(Do again): 42"),
  });
});

test("tasks that were made in one millisecond are listed in the order in which they were made", () => {
  const { store, clock, finish } = open();
  for (const id of ["c", "a", "b"]) {
    clock.now = 1000;
    store.add(request(id));
  }
  expect(store.list({ states: ["queued"] }).map(({ id }) => id)).toEqual(["c", "a", "b"]);
  finish("b");
  expect(store.list().map(({ id }) => id)).toEqual(["c", "a", "b"]);
});

test("a backlog is counted and sampled from an index, apart for each project", () => {
  const { store, home } = open();
  for (const project of ["/a", "/b"])
    for (const item of [1, 2, 3])
      store.send(request(`${project}${item}`, { project, after: item === 3 ? [`${project}1`] : [] }), "operator");
  store.apply("/a1", { type: "begun", holder: holderNamed("ann"), key: "/a1" });
  const project = {
    folder: "/a",
    seatIds: new Set<string>(),
    principals: [],
    meshes: [],
    folders: ["/a"],
    otherFolders: ["/b"],
  };
  const look = (tasks: TaskQueries) => [tasks.openCount, ...tasks.openSamples().map(({ id }) => id)];
  const rows = vi.spyOn(store.database, "rows");
  expect(look(store)).toEqual([6, "/a1", "/b2"]);
  expect(readTasks(home, look, project)).toEqual([3, "/a1", "/a2"]);
  expect(store.database.rows(`EXPLAIN QUERY PLAN ${rows.mock.calls[0]![0]}`)).toMatchObject([
    { detail: expect.stringContaining("INDEX open_tasks_by_queue") },
  ]);
});

test("no question reads the whole table of tasks or of steps", () => {
  const { store, finish } = open();
  const spies = (["rows", "run"] as const).map((method) => vi.spyOn(store.database, method));
  finish("a");
  store.list({ since: 5, limit: 5 });
  store.list({ states: ["done"], limit: 5 });
  store.story(store.find("a")!);
  totalsOf(store);
  store.needs();
  store.heldBy();
  store.hasOpenChild("a", "ann");
  store.stepsAfter(store.openCount);
  for (const query of [
    "heldBy",
    "queuedFor",
    "unstrandedFor",
    "firstOnlyInStore",
    "parkedBy",
    "parkedMessage",
    "askedOf",
    "owedBy",
    "keysOf",
    "blockedBy",
    "firstUnblockedOf",
  ] as const)
    store[query]("x");
  const plans = [...new Set<string>(spies.flatMap(({ mock }) => mock.calls.map(([sql]) => sql)))].flatMap((sql) =>
    store.database.rows(`EXPLAIN QUERY PLAN ${sql}`).map(({ detail }) => `${String(detail)}: ${sql}`),
  );
  expect(plans.length).toBeGreaterThan(15);
  expect(plans.filter((plan) => /^SCAN (tasks|steps)(?! USING INDEX tasks_(in_need|by_holder))/.test(plan))).toEqual(
    [],
  );
});
