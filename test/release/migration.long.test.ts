import { cpSync, globSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Task } from "cotal-pi/client";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import type { World } from "../support/world.ts";
import { dump, type Expected, HOME_V2, unpack } from "./fixture-v2.ts";
import { filesIn } from "./home-fixture.ts";

const KILLER = `--import ${new URL("kill-at-step.js", import.meta.url).href}`;
const OLD_FILES = /seat\.json|spool\.jsonl|^(?:tasks|teams|operator)\//;

test.each(["tasks", "logs"])("%s migrates an old home, and starts no daemon", async (command) => {
  const { world, expected } = await homeThatIsDown();
  expectOutput(await world.json([command]), expected);
  const files = filesIn(world.home.root);
  expect(files).toContain("state.db");
  expect(files.filter((file) => OLD_FILES.test(file))).toEqual([]);
  expect(world.processes()).toEqual([]);
});

test("several commands at once migrate a home once", async () => {
  const { world, expected, migrated, startAgain } = await migratedOnce();
  startAgain();
  const outputs = await Promise.all(["tasks", "logs", "tasks", "logs", "tasks"].map((name) => world.json([name])));
  for (const output of outputs) expectOutput(output, expected);
  expect(contentsOf(world)).toEqual(migrated);
});

test("a kill at any step of the migration loses nothing", { timeout: 600_000 }, async () => {
  const { world, expected, migrated, startAgain } = await migratedOnce();
  for (let step = 1; ; step++) {
    startAgain();
    const { signal } = await world.cli(["tasks"], { env: { NODE_OPTIONS: KILLER, KILL_AT_STEP: String(step) } });
    expectOutput(await world.json(["tasks"]), expected);
    expect(contentsOf(world), `after a kill at step ${step}`).toEqual(migrated);
    if (signal !== "SIGKILL") return expect(step).toBeGreaterThan(20);
  }
});

/** Most commands bring back the seats that are meant to run, and these tests are to see the migration alone. */
async function homeThatIsDown() {
  const world = await testWorld();
  const expected = await unpack(HOME_V2, world);
  for (const file of globSync(join(world.home.root, "seats", "*", "seat.json"))) {
    const record = JSON.parse(readFileSync(file, "utf8"));
    if (record.wish.goal === "run") Object.assign(record.wish, { goal: "stop", by: "down" });
    writeFileSync(file, JSON.stringify(record));
  }
  return { world, expected };
}

async function migratedOnce() {
  const { world, expected } = await homeThatIsDown();
  const old = join(world.dir, "old-home");
  cpSync(world.home.root, old, { recursive: true });
  await world.json(["tasks"]);
  const startAgain = () => {
    rmSync(world.home.root, { recursive: true });
    cpSync(old, world.home.root, { recursive: true });
  };
  return { world, expected, migrated: contentsOf(world), startAgain };
}

function expectOutput({ tasks, entries }: { tasks?: Task[]; entries?: object[] }, expected: Expected) {
  if (!tasks) return expect(entries?.slice(0, expected.entries.length)).toMatchObject(expected.entries);
  const wanted = Object.values(expected.tasks).map(({ task }) => expect.objectContaining(task));
  expect(tasks).toEqual(expect.arrayContaining(wanted));
  expect(tasks.filter(({ id }) => id !== expected.parkedMessage)).toHaveLength(wanted.length);
}

/** Every file of the home, with a database as its rows. */
function contentsOf({ home }: World) {
  const files = filesIn(home.root).filter((file) => !/-(?:wal|shm)$|\.lock(?:-journal)?$/.test(file));
  const read = (path: string) => (/\.db(?:\.copy)?$/.test(path) ? dump(path) : readFileSync(path, "latin1"));
  return Object.fromEntries(files.map((file) => [file, read(join(home.root, file))]));
}
