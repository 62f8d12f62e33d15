import { existsSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import which from "which";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { requires } from "../support/requirements.ts";
import { until } from "../support/until.ts";
import { bash, dm } from "./crew.ts";
import { asks, commits, done, workshop } from "./workshop.ts";

test("run lands its task, says where, and leaves a worktree only if that holds work", async () => {
  const shop = await workshop();
  const run = (name: string, job: string) => shop.world.cli(["run", job, "--worktree", "--name", name]);
  const worktrees = () => shop.git("worktree", "list").split("\n").length - 1;
  const good = await run("good", shop.job("good", commits("echo b > b.txt", "Add b"), done()));
  expect(good).toMatchObject({ exitCode: 0, stderr: expect.stringContaining("Landed on cotal/good as ") });
  expect([shop.subjects("cotal/good"), worktrees()]).toEqual([["Add b"], 0]);
  expect(shop.git("branch", "--format=%(refname:short)")).toBe("cotal/good\nmain");

  const stuck = await run("stuck", shop.job("stuck", bash("echo c > c.txt"), asks("Which?")));
  expect(stuck).toMatchObject({
    exitCode: 1,
    stderr: expect.stringMatching(/Kept the branch cotal-task\/\w+ and its/),
  });
  expect(worktrees()).toBe(1);
});

test("a change of session is no restart in the log, and the files of deleted tasks are removed", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  const { sessionId, sessionFile } = await client.spawn({ name: "ada", "session-per-task": true });
  const id = await shop.send("ada", "one", asks("Which?"), done());
  await shop.until(id, "asking");
  const waiting = (await world.untilSeat("ada", "idle")).sessionFile;
  expect((await client.logs(undefined, { task: id })).entries.map(({ text }) => text)).toContainEqual(
    expect.stringContaining(`Opened the session of task ${id.slice(0, 8)}`),
  );
  expect(world.log("ada").match(/Running as/g)).toHaveLength(1);

  await client.down();
  const spare = [
    join(dirname(sessionFile), `session-${sessionId.slice(0, 8)}-task-0123.jsonl`),
    world.write(join("..", "home", "seats", dirname(sessionFile).split("/").at(-1)!, "bodies", "check-0123.txt"), ""),
  ];
  writeFileSync(spare[0]!, "");
  for (const file of [...spare, waiting, sessionFile]) utimesSync(file, 1, 1);
  await client.up();
  await shop.until(await shop.send("ada", "two", done()), "done");
  expect([...spare, waiting, sessionFile].map((file) => existsSync(file))).toEqual([false, false, true, true]);
});

test("a task of a sandboxed seat keeps its edits while it waits, and lands", async () => {
  requires("sandbox");
  const shop = await workshop();
  for (const name of ["bwrap", "socat", "rg"]) symlinkSync(which.sync(name), join(shop.world.bin, name));
  await shop.client.spawn({ name: "ada", worktree: true, sandbox: true, verify: "test -e a.txt" });
  const id = await shop.send("ada", "one", bash("echo b > b.txt"), asks("Which?"), commits("true", "Add b"), done());
  await shop.until(id, "asking");
  await shop.until(await shop.send("ada", "two", commits("test ! -e b.txt && touch c", "Add c"), done()), "done");
  await shop.client.answer(id, "That one");
  await shop.until(id, "done");
  expect(shop.subjects("cotal/ada")).toEqual(["Add c", "Add b"]);
});

test("a plain answer to a question from the seat's own session finds its edits, and its commits land", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  await client.spawn({ name: "ada", worktree: true });
  const job = shop.job("own", bash("echo b > b.txt"), asks("Which?"), commits("true", "Add b"));
  await client.send("ada", job, { wait: true });
  await client.send("ada", "That one", { wait: true });
  expect([shop.subjects("cotal/ada"), shop.git("branch", "--list", "cotal-task/*")]).toEqual([["Add b"], ""]);
  expect(await world.seat("ada")).toMatchObject({ warnings: [] });
});

test("a task that waits pays nothing for a prompt, and leaves no empty branch when it is cancelled", async () => {
  const shop = await workshop(undefined, { model: { cost: { input: 1000, output: 0, cacheRead: 0, cacheWrite: 0 } } });
  const { client, world } = shop;
  await client.spawn({ name: "ada", worktree: true });
  const id = await shop.send("ada", "waits", asks("Which?"), done());
  await shop.until(await shop.send("ada", "other", done()), "done");
  await world.untilSeat("ada", "idle");
  const { costUsd } = await shop.until(id, "asking");
  const answered = Promise.withResolvers<Move>();
  const attached = await client.attach("ada");
  await attached.prompt(shop.job("own", () => answered.promise, bash("sleep 600")));
  attached.detach();
  await until(() => shop.requestsOf("own").length === 1);
  await client.answer(id, "That one");
  answered.resolve(bash("true"));
  await until(() => shop.requestsOf("own").length === 2);
  expect((await shop.until(id, "working")).costUsd).toBe(costUsd);

  await client.cancel(id);
  await shop.until(id, ({ branch }) => branch === null);
  expect(shop.git("branch", "--list", "cotal-task/*")).toBe("");
});

test("a plain message that comes as a task gives up is not worked on in that task's branch", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  await client.spawn({ name: "ada", worktree: true });
  const givesUp = Promise.withResolvers<Move>();
  await shop.send("ada", "fails", () => givesUp.promise);
  await until(() => shop.requestsOf("fails").length === 1);
  const sent = client.send("ada", shop.job("plain", commits("touch b", "Add b")), { wait: true });
  await world.untilSeat("ada", ({ queued }) => queued === 2);
  givesUp.resolve(dm("operator", "I cannot.", { outcome: "failed" }));
  await sent;
  expect(shop.subjects("cotal/ada")).toEqual(["Add b"]);
});

test("after a check that fails only with newer work, the agent has that work in its files", async () => {
  const shop = await workshop();
  await shop.client.spawn({ name: "ada", worktree: true, verify: "test $(ls | grep -c part) -le 1" });
  const plays = [commits("touch part1", "Add one"), asks("Now?"), done(), commits("mv part2 two", "Make way"), done()];
  const slow = await shop.send("ada", "slow", ...plays);
  await shop.until(await shop.send("ada", "quick", commits("touch part2", "Add two"), done()), "done");
  await shop.client.answer(slow, "Yes");
  expect(await shop.until(slow, ({ endedAt }) => endedAt)).toMatchObject({ state: "done", failedChecks: 1 });
});
