import { existsSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import which from "which";
import { isAlive } from "../../src/process/table.ts";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { requires } from "../support/requirements.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, PI_VERSIONS, sessionOf } from "../support/world.ts";
import { bash } from "../tasks/crew.ts";
import { asks, commits, done, workshop } from "../tasks/workshop.ts";

type Shop = Awaited<ReturnType<typeof workshop>>;

/** Has a task done, and checks that it was shown once, and alone in its session. */
async function expectDone(shop: Shop, name: string, id?: string) {
  await shop.until(id ?? (await shop.send("ada", name, done())), "done");
  // Pi is idle a moment before its session is on the disk, and only then is its mail read.
  const seat = await shop.world.untilSeat("ada", ({ state, inFlight }) => state === "idle" && inFlight.length === 0);
  expect(occurrences(contextOf(shop.requestsOf(name).at(-1)), "JOB ")).toBe(1);
  expect(occurrences(sessionOf(seat), `JOB ${name}`)).toBe(1);
  expect(seat).toMatchObject({ restarts: 0, crashes: [], queued: 0 });
  return seat;
}

/** While the file `hold` exists, a switch waits at this event of Pi's, and makes the file `held`. */
function slowSwitch({ world }: Shop, event: string) {
  const [hold, held] = [join(world.dir, "hold"), join(world.dir, "held")];
  world.extension(
    "slow",
    `pi.on("${event}", async ({ reason }) => {
      if (reason !== "resume" || !fs.existsSync("${hold}")) return;
      fs.writeFileSync("${held}", "");
      while (fs.existsSync("${hold}")) await new Promise((resolve) => setTimeout(resolve, 10));
    });`,
  );
  return { hold, held };
}

test("a setup and a post-checkout hook between two tasks leave Pi running", async () => {
  const shop = await workshop({ "a.lock": "1" });
  const ran = join(shop.world.dir, "ran");
  shop.world.write(".git/hooks/post-checkout", `#!/bin/sh\necho hook >> ${ran}\n`, 0o755);
  const { pid } = await shop.client.spawn({ name: "ada", worktree: true, setup: `cat a.lock >> ${ran}` });
  await shop.until(await shop.send("ada", "lock", commits("echo 2 > a.lock", "Lock"), done()), "done");
  expect(await expectDone(shop, "next")).toMatchObject({ pid });
  expect(readFileSync(ran, "utf8")).toMatch(/2\nhook\n$/);
});

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  test.for([false, true])("tasks take turns in one Pi, with sandbox: %s", async (sandbox) => {
    if (sandbox) requires("sandbox");
    const shop = await workshop({ "AGENTS.md": "First rule.\n" }, { pi });
    const { client, world } = shop;
    if (sandbox) for (const name of ["bwrap", "socat", "rg"]) symlinkSync(which.sync(name), join(world.bin, name));
    const { pid } = await client.spawn({ name: "ada", worktree: true, sandbox });
    const outside = join(world.agent, "outside");

    const waits = await shop.send("ada", "waits", bash("touch b"), asks("Which?"), commits("true", "Add b"), done());
    await shop.until(waits, "asking");
    await shop.until(await shop.send("ada", "rule", commits("echo Second rule. > AGENTS.md", "Rule"), done()), "done");
    await expectDone(shop, "next", await shop.send("ada", "next", bash(`touch ${outside}`), done()));
    await client.answer(waits, "That one");

    expect(await expectDone(shop, "waits", waits)).toMatchObject({ pid });
    expect(shop.subjects("cotal/ada")).toEqual(["Rule", "Add b"]);
    const [before, after] = ["rule", "next"].map((name) => shop.requestsOf(name)[0]!);
    expect(after!.system).toContain("Second rule.");
    expect([after!.system, after!.tools]).toEqual([before!.system.replace("First rule", "Second rule"), before!.tools]);
    expect(existsSync(outside)).toBe(!sandbox);
  });

  test("a dialog in a later session outlives the daemon", async () => {
    const shop = await workshop(undefined, { pi });
    const { client, world } = shop;
    world.extension(
      "gate",
      `pi.on("tool_call", async (event, { ui }) => void (event.toolName === "bash" && await ui.confirm("Run?", "")));`,
    );
    const { pid } = await client.spawn({ name: "ada", "session-per-task": true });
    const id = await shop.send("ada", "one", bash("true"), done());
    const { dialog } = await world.untilSeat("ada", (seat) => seat.dialog);
    await world.json(["reload"]);
    await world.untilSeat("ada", (seat) => seat.dialog && seat.dialog.id !== dialog!.id);
    await world.json(["answer", "ada", "yes"]);
    expect(await expectDone(shop, "one", id)).toMatchObject({ pid });
  });

  test("another extension cannot switch, before or after ours", async () => {
    const shop = await workshop(undefined, { pi });
    const { client, world } = shop;
    const results = join(world.dir, "results");
    world.extension(
      "mover",
      `pi.registerCommand("move", { handler: async (file, ctx) =>
        fs.appendFileSync("${results}", [await ctx.switchSession(file), await ctx.newSession()].map((each) => each.cancelled) + "\\n") });`,
    );
    const own = await client.spawn({ name: "ada", "session-per-task": true });
    const { sessionFile } = await expectDone(shop, "one");
    const attached = await client.attach("ada");
    for (const file of [sessionFile, own.sessionFile]) await attached.prompt(`/move ${file}`);
    attached.detach();
    await until(() => existsSync(results) && occurrences(readFileSync(results, "utf8"), "\n") === 2);
    expect(readFileSync(results, "utf8")).toBe("true,true\ntrue,true\n");
    expect(await expectDone(shop, "two")).toMatchObject({ pid: own.pid });
  });
});

test("what a task left running is ended before the next has the files, and a helper of Pi's takes Pi with it", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  const [job, helper] = [join(world.dir, "job"), join(world.dir, "helper")];
  world.extension(
    "helper",
    `pi.on("tool_call", async ({ input }) => {
      if (input.command === ": help") fs.writeFileSync("${helper}", String((await import("node:child_process")).spawn("sleep", ["600"]).pid));
    });`,
  );
  const { pid } = await client.spawn({ name: "ada", worktree: true });
  const leaves = bash(
    `sh -c 'trap "touch last-words; exit" TERM; echo $$ > ${job}; sleep 600 & wait' >/dev/null 2>&1 &`,
  );
  await shop.until(await shop.send("ada", "leaves", leaves, asks("Which?")), "asking");
  await until(() => existsSync(job) && readFileSync(job, "utf8"));

  const helped = await expectDone(shop, "helped", await shop.send("ada", "helped", bash(": help"), done()));
  expect([helped.pid, isAlive(Number(readFileSync(job, "utf8")))]).toEqual([pid, false]);
  expect(shop.git("log", "--all", "--format=%D", "--", "last-words")).toContain("cotal-task/");

  expect((await expectDone(shop, "last")).pid).not.toBe(pid);
  expect(isAlive(Number(readFileSync(helper, "utf8")))).toBe(false);
});

test("the next task keeps the seat's model, and gets a new persona, or a project that is trusted no more", async () => {
  const shop = await workshop();
  const { world } = shop;
  const persona = world.write("ada.md", "---\nname: ada\n---\nBe brief.");
  world.write(".pi/skills/ours/SKILL.md", "---\nname: ours\ndescription: A skill of ours.\n---\n");
  const trust = (isTrusted: boolean) => world.write("../agent/trust.json", JSON.stringify({ [world.cwd]: isTrusted }));
  trust(true);
  await world.json(["spawn", persona, "--session-per-task"]);

  world.write("../agent/settings.json", JSON.stringify({ defaultProvider: "scripted", defaultModel: "other" }));
  await expectDone(shop, "one");
  expect(shop.requestsOf("one")[0]).toMatchObject({
    model: "model",
    system: expect.stringContaining("skill of ours"),
  });
  trust(false);
  const { pid } = await expectDone(shop, "two");
  expect(shop.requestsOf("two")[0]!.system).not.toContain("skill of ours");
  world.write("ada.md", "---\nname: ada\n---\nBe thorough.");
  await world.untilSeat("ada", (seat) => seat.state === "idle" && seat.pid !== pid);
  await expectDone(shop, "three");
  expect(shop.requestsOf("three")[0]!.system).toContain("Be thorough.");
});

test("a Pi is renewed after fifty switches", async () => {
  const shop = await workshop();
  const { pid } = await shop.client.spawn({ name: "ada", "session-per-task": true });
  for (let index = 1; index < 50; index++) await shop.send("ada", `early${index}`, done());
  expect((await expectDone(shop, "last")).pid).toBe(pid);
  expect((await expectDone(shop, "next")).pid).not.toBe(pid);
});

test.each([
  ["cancels it", `pi.on("session_before_switch", () => ({ cancel: true }));`],
  [
    "asks first",
    `pi.on("session_before_switch", async (_event, { ui }) => ({ cancel: !(await ui.confirm("Go?", "")) }));`,
  ],
  ["hangs", `pi.on("session_shutdown", ({ reason }) => (reason === "quit" ? undefined : new Promise(() => {})));`],
  ["loads only once", `if (globalThis.loaded) throw new Error("The port is taken."); globalThis.loaded = true;`],
])("a switch gives way to a new Pi, and is no crash, when an extension %s", async (_how, body) => {
  const shop = await workshop();
  shop.world.extension("theirs", body);
  const { pid } = await shop.client.spawn({ name: "ada", "session-per-task": true, "max-restarts": 0 });
  expect((await expectDone(shop, "one")).pid).not.toBe(pid);
  expect(shop.world.log("ada")).toContain("could not open another session");
});

test.each([
  ["Pi", "session_shutdown"],
  ["daemon", "session_before_switch"],
  ["daemon", "session_start"],
  ["reload", "session_shutdown"],
])("the end of %s during %s loses and doubles nothing", async (victim, event) => {
  const shop = await workshop();
  const { client, world } = shop;
  const { hold, held } = slowSwitch(shop, event);
  const { pid } = await client.spawn({ name: "ada", worktree: true });
  const first = await shop.send("ada", "first", bash("touch b"), asks("Which?"), commits("true", "Add b"), done());
  await shop.until(first, "asking");
  world.write("../hold", "");
  const second = await shop.send("ada", "second", commits("touch c", "Add c"), done());
  await until(() => existsSync(held));

  const reloaded = victim === "reload" && world.json(["reload"]);
  if (!reloaded) process.kill(victim === "Pi" ? pid! : await world.pidOf("daemon"), "SIGKILL");
  if (victim !== "reload") await until(() => !isAlive(pid!));
  rmSync(hold);
  await reloaded;

  await expectDone(shop, "second", second);
  // Pi itself must refuse, since a switch may lead to the same session on another branch.
  if (victim === "daemon") expect(world.log("ada")).toContain("It was still starting, or already ending.");
  await client.answer(first, "That one");
  await expectDone(shop, "first", first);
  expect(shop.subjects("cotal/ada")).toEqual(["Add c", "Add b"]);
  expect(shop.git("show", "--format=", "--name-only", "cotal/ada~")).toBe("c");
});

test.each(["cancel", "pause", "restart", "retire"] as const)(
  "a %s and more mail during a switch lose and double nothing",
  async (command) => {
    const shop = await workshop();
    const { client, world } = shop;
    const { hold, held } = slowSwitch(shop, "session_start");
    await client.spawn({ name: "ada", worktree: true });
    world.write("../hold", "");
    const first = await shop.send("ada", "first", done());
    await until(() => existsSync(held));
    const second = await shop.send("ada", "second", done());

    if (command === "cancel") await client.cancel([first]);
    if (command === "pause") await client.pause(["ada"]);
    if (command === "retire") await client.retire(["ada"], { drain: true });
    if (command === "restart") await client.restart("ada");
    rmSync(hold);
    if (command === "pause" || command === "retire") await client.restart("ada");

    await expectDone(shop, "second", second);
    await shop.until(first, command === "cancel" ? "cancelled" : "done");
    expect(shop.requestsOf("first")).toHaveLength(command === "cancel" ? 0 : 1);
  },
);

test("the edits of a task that waits stay on its branch when its Pi switches, or ends", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  await client.spawn({ name: "ada", worktree: true });
  const branches: string[] = [];
  const keptFiles = () => branches.map((branch) => shop.git("diff", "--name-only", "main", branch));
  for (const name of ["b", "c"]) {
    const { branch } = await shop.until(await shop.send("ada", name, bash(`touch ${name}`), asks("Which?")), "asking");
    branches.push(branch!);
    await until(() => keptFiles().at(-1) === name);
  }
  await client.pause(["ada"]);
  expect(keptFiles()).toEqual(["b", "c"]);
  expect(shop.git("reflog", branches[0]!)).not.toContain("go on");
  expect(world.log("ada")).not.toMatch(/Git failed|ended.*git/i);
});

test("they are also back on it after a turn that writes nothing, and after a start with no turn", async () => {
  const shop = await workshop();
  const { client } = shop;
  await client.spawn({ name: "ada", worktree: true });
  const id = await shop.send("ada", "one", bash("touch b"), asks("Which?"), asks("Really?"));
  const { branch } = await shop.until(id, "asking");
  const keptFiles = () => shop.git("diff", "--name-only", "main", branch!);
  await until(() => keptFiles() === "b");
  await client.answer(id, "That one");
  await shop.until(id, (task) => JSON.stringify(task).includes("Really?"));
  await until(() => keptFiles() === "b");
  await client.restart("ada");
  await client.pause(["ada"]);
  expect(keptFiles()).toBe("b");
});

describe.each(PI_VERSIONS)("on Pi %s, after a switch", (pi) => {
  test("a compaction that follows an outcome is finished first, and is charged to that task", async () => {
    const settings = { compaction: { reserveTokens: 1000, keepRecentTokens: 100 } };
    const shop = await workshop(undefined, { pi, settings, model: { contextWindow: 10_000 } });
    const { client, world } = shop;
    const plays = world.script;
    world.script = (request) => (request.tools.length > 0 ? plays(request) : { say: "A summary." });
    const { pid } = await client.spawn({ name: "ada", "session-per-task": true });
    const wordy = { say: "Many words. ".repeat(200) };
    const last = { ...wordy, ...done()[0]!, usage: { input: 9500, output: 0 } };
    const first = await shop.send("ada", "first", { ...wordy, ...bash("true") }, last);
    const second = await shop.send("ada", "second", done());
    expect(await expectDone(shop, "second", second)).toMatchObject({ pid });
    expect(world.requests.map(({ tools }) => Number(tools.length > 0)).join("")).toMatch(/^110+1$/);
    expect((await shop.until(first, "done")).tokens).toBeGreaterThan(9610);
    expect((await shop.until(second, "done")).tokens).toBe(110);
  });

  test("an error is retried, a fallback model is kept, and each task is charged its own requests", async () => {
    const shop = await workshop(undefined, { pi, settings: { retry: { enabled: false } } });
    const { client, world } = shop;
    await client.spawn({ name: "ada", "session-per-task": true, "fallback-model": "scripted/other" });
    const failsOnce = (error: Move, input: number) => {
      const moves = [error];
      return () => moves.shift() ?? { ...done()[0]!, usage: { input, output: 0 } };
    };
    const ids = [
      await shop.send("ada", "outage", failsOnce({ status: 503, error: "Unavailable" }, 100)),
      await shop.send("ada", "credit", failsOnce({ status: 402, error: "Out of credit" }, 200)),
      await shop.send("ada", "later", { ...done()[0]!, usage: { input: 400, output: 0 } }),
    ];
    await expectDone(shop, "later", ids[2]);
    const tasks = await Promise.all(ids.map((id) => shop.until(id, "done")));
    expect(tasks.map(({ tokens }) => tokens)).toEqual([100, 200, 400]);
    expect(world.requests.map(({ model }) => model)).toEqual(["model", "model", "model", "other", "other"]);
  });

  test("a cap that the outcome's request reaches stops the seat, and the task is finished once", async () => {
    const settings = { compaction: { reserveTokens: 1000, keepRecentTokens: 1 } };
    const shop = await workshop(undefined, { pi, settings, model: { contextWindow: 10_000 } });
    const { client, world } = shop;
    await client.spawn({ name: "ada", "session-per-task": true, "max-tokens": 9000 });
    const first = await shop.send("ada", "first", { ...done()[0]!, usage: { input: 9500, output: 0 } }, done());
    const second = await shop.send("ada", "second", done());
    await world.untilSeat("ada", "stopped");
    expect([world.requests.length, (await shop.until(first, () => true)).tokens]).toEqual([1, 9500]);
    await client.restart("ada", { "max-tokens": 50_000 });
    await expectDone(shop, "second", second);
    expect([(await shop.until(first, "done")).answer, (await shop.until(second, "done")).tokens]).toEqual([
      "Finished.",
      110,
    ]);
  });
});
