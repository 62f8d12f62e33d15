import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { connect } from "cotal-pi/client";
import { expect, onTestFinished, test } from "vitest";
import { isOperatorOwing } from "../../src/store/outbox.ts";
import { readTasks } from "../../src/tasks/queries.ts";
import { until } from "../support/until.ts";
import { contextOf, World } from "../support/world.ts";
import { crewIn, dm, say } from "./crew.ts";

async function team() {
  const world = await World.create();
  onTestFinished(() => world.close());
  const crew = await crewIn(world);
  await crew.spawn("bob", { role: "builder" });
  const task = async (key: string) => (await crew.client.tasks(key)).tasks[0]!;
  const untilKey = async (key: string, state: string) => (await crew.untilTask((await task(key)).id, state)).task;
  return { world, crew, client: crew.client, task, untilKey };
}

const answers = (to: string, ...texts: string[]) =>
  texts.flatMap((text) => [dm(to, text, { outcome: text === "No." ? "failed" : "done" })]);

test("a backlog is done in the order of its file, an item is told the answer that it waited for, and adding again adds only the new", async () => {
  const { world, crew, client, task, untilKey } = await team();
  const backlog = "- [ ] #1 Parse\n- [ ] #2 Print (after #1)\n- [x] #3 Old\n- [ ] #4 Polish\n- [ ] #5 Pack\n";
  world.write("BACKLOG.md", backlog);
  expect((await world.cli(["add", "BACKLOG.md", "--dry-run"])).stdout).toMatch(
    /2 +#2 +#1 +Print[^]*Would add 4 tasks for @builder/,
  );
  expect((await client.tasks()).tasks).toEqual([]);

  crew.plays("bob", ...answers("operator", "It is in parse.ts", "b", "c", "d", "e"));
  expect((await world.cli(["add", "BACKLOG.md"])).stdout).toMatch(/Added 4 tasks[^]*Skipped 1 checked or closed: #3/);
  await untilKey("5", "done");
  expect((await client.tasks()).tasks.map(({ key, answer }) => `${key} ${answer}`)).toEqual([
    "#1 It is in parse.ts",
    "#2 b",
    "#4 c",
    "#5 d",
  ]);
  expect(await task("#2")).toMatchObject({ after: [(await task("1")).id] });
  expect(contextOf(world.requests.at(-1)!)).toContain("#1 (Parse): It is in parse.ts");

  world.write("BACKLOG.md", `${backlog}- [ ] Ship (after #5)\n`);
  expect((await world.cli(["add", "BACKLOG.md"])).stdout).toMatch(/Added 1 task [^]*4 already added: #1, #2, #4, #5/);
  expect(await untilKey("ship", "done")).toMatchObject({ answer: "e" });
});

test("a failed blocker needs a person once, also after a restart, and its retry takes its place", async () => {
  const { world, crew, client, task, untilKey } = await team();
  crew.plays("bob", ...answers("operator", "No.", "a", "b", "c"));
  await client.add(world.write("b.csv", "Key,Title,After\nAB-3,Third,AB-2\nAB-1,First,\nAB-2,Second,AB-1"));
  const failed = await untilKey("AB-1", "failed");
  await client.reload();
  expect((await client.wait()).needs).toMatchObject([{ kind: "blocking", id: failed.id }]);
  expect((await world.cli(["report"])).stdout.match(/AB-1 ended as failed/g)).toHaveLength(1);
  expect(await task("ab-3")).toMatchObject({ state: "queued", phase: "blocked" });

  const [again] = (await client.retry("AB-1")).tasks;
  expect(await untilKey("AB-3", "done")).toMatchObject({ answer: "c" });
  expect(await task("AB-1")).toMatchObject({ id: again!.id, state: "done" });
  expect(await task("AB-2")).toMatchObject({ after: [again!.id] });
  expect((await client.wait()).needs).toEqual([]);
});

test("checking a failed blocker off frees what waits for it, and cancelling one gives that up", async () => {
  const { world, crew, client, untilKey } = await team();
  crew.plays("bob", ...answers("operator", "No.", "No.", "b"));
  const backlog = "- [ ] #1 a\n- [ ] #2 b (after #1)\n- [ ] #3 c\n- [ ] #4 d (after #3)\n- [ ] #5 e (after #4)";
  await client.add(world.write("b.md", backlog));
  await untilKey("3", "failed");
  await client.add(world.write("b.md", backlog.replace("[ ]", "[x]")));
  await untilKey("2", "done");
  expect((await client.cancel("3")).cancelled.map(({ key }) => key)).toEqual(["#4", "#5"]);
  expect(await client.wait()).toMatchObject({ openTasks: 0, needs: [] });
});

test("an item that is checked off before it has begun is not done, and one that is reworded is named", async () => {
  const { world, crew, client, task, untilKey } = await team();
  crew.plays("bob", ...answers("operator", "b", "c"));
  await client.pause("bob");
  await client.add(world.write("b.md", "- [ ] #1 Paint\n- [ ] #2 Dry (after #1)\n- [ ] #3 Sweep"));
  world.write("b.md", "- [x] #1 Paint\n- [ ] #2 Dry (after #1)\n- [ ] #3 Sweep\n  and mop");
  expect((await world.cli(["add", "b.md", "--dry-run"])).stderr).toContain("its task would be cancelled");
  const { stderr } = await world.cli(["add", "b.md"]);
  expect(stderr).toMatch(/keep the old text: #3\.[^]*#1 is checked off, so its task is cancelled/);
  await client.resume("bob");
  expect(await client.wait()).toMatchObject({ openTasks: 0, needs: [] });
  await untilKey("2", "done");
  expect([(await task("1")).state, world.requests.map(contextOf).join()]).toEqual([
    "cancelled",
    expect.not.stringMatching(/operator: Paint/),
  ]);

  await client.pause("bob");
  await client.retry("3", { note: "And mop" });
  await client.retry("1");
  await client.add(world.write("b.md", "- [x] #1 Paint\n- [x] #3 Sweep"));
  expect([await task("1"), await task("3")]).toMatchObject([{ state: "cancelled" }, { state: "queued" }]);
});

test("two cancel at once withdraw a task, and do not give up what waits for it", async () => {
  const { client, task } = await team();
  await client.pause("bob");
  await client.send("bob", "First", { key: "1" });
  await client.send("bob", "Second", { key: "2", after: ["1"] });
  const both = await Promise.all([client.cancel("1"), client.cancel("1")]);
  expect(both.flatMap(({ cancelled }) => cancelled.map(({ text }) => text))).toEqual(["First"]);
  expect([await task("2"), (await client.status()).needs]).toMatchObject([{ state: "queued" }, [{ kind: "blocking" }]]);
});

test("send --key sends once in each project, and --after holds a task back", async () => {
  const { world, crew, client, task, untilKey } = await team();
  await client.pause("bob");
  const first = await client.send("bob", "First", { key: "k-1" });
  expect(await client.send("bob", "First", { key: "K-1" })).toMatchObject({ id: first.id, isRepeat: true });
  await world.cli(["send", "bob", "Second", "--key", "k-2", "--after", "k-1"]);
  expect(await task("k-2")).toMatchObject({ phase: "blocked", after: [first.id] });
  await expect(client.send("bob", "x", { after: "k-9" })).rejects.toMatchObject({ code: "no_such_task" });
  crew.plays("bob", ...answers("operator", "a", "b"));
  await client.resume("bob");
  await untilKey("k-2", "done");

  const cwd = join(world.cwd, "../other");
  mkdirSync(cwd);
  const other = await connect({ env: world.env, cwd });
  await expect(other.tasks("k-1")).rejects.toMatchObject({ code: "no_such_task" });
  expect((await other.send("@nobody", "First", { key: "k-1" })).id).not.toBe(first.id);
});

test("a lead orders its requests with after", async () => {
  const { world, crew, client } = await team();
  await crew.spawn("lead");
  const idOf = (text: string) => readTasks(world.home, (tasks) => tasks.list().find((each) => each.text === text)?.id);
  const bothAreSent = Promise.withResolvers<void>();
  const [done, ...rest] = answers("lead", "In parse.ts", "Printed");
  crew.plays("bob", () => bothAreSent.promise.then(() => done!), ...rest);
  crew.plays(
    "lead",
    { call: ["cotal_anycast", { role: "builder", text: "Parse" }] },
    { call: ["cotal_anycast", { role: "builder", text: "Lost", after: ["nothing"] }] },
    () => ({ call: ["cotal_anycast", { role: "builder", text: "Print", after: [idOf("Parse")] }] }),
    () => (bothAreSent.resolve(), say("Waiting.")),
  );
  await client.send("lead", "Go");
  await bothAreSent.promise;
  const { steps } = await crew.untilTask(idOf("Print")!, "done");
  expect(steps.map(({ kind }) => kind)).toEqual(["sent", "unblocked", "begun", "ended"]);
  expect(contextOf(crew.requestsOf("bob").at(-1)!)).toContain("(Parse): In parse.ts");
  expect(idOf("Lost")).toBeUndefined();
});

test("add lists the choices when several roles build, and takes 5,000 items whole or not at all", async () => {
  const { world, crew, client } = await team();
  await crew.spawn("wes", { role: "writer" });
  const items = Array.from({ length: 5000 }, (_, at) => ({
    number: at + 1,
    title: "x",
    body: at % 2 ? `After #${at}.` : "",
  }));
  const file = world.write("b.json", JSON.stringify(items));
  await expect(client.add(file)).rejects.toThrow("--to one of: @builder, @writer");
  const tooLong = world.write("c.json", JSON.stringify([...items, { number: 0, title: "x".repeat(9_000_000) }]));
  await expect(client.add(tooLong, { to: "@later" })).rejects.toMatchObject({ code: "message_too_large" });
  expect((await client.status()).openTasks).toBe(0);
  expect((await client.add(file, { to: "@later" })).added).toHaveLength(5000);
  expect((await client.status()).openTasks).toBe(5000);
  await until(
    () => !isOperatorOwing(world.home),
    () => "the messages to leave",
    60_000,
  );
  // The first look may be slow, since it reads each request at the broker once.
  await until(
    async () => (await world.cli(["tasks", "--limit", "1"])).stderr === "",
    () => "tasks to list them with no warning",
  );
});
