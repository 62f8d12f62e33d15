import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { contextOf, NEWEST_PI, PI_VERSIONS, World } from "../support/world.ts";
import { bash, crewIn, dm, say } from "./crew.ts";

// Each request costs $0.10.
const PRICED = { model: { cost: { input: 1000, output: 0, cacheRead: 0, cacheWrite: 0 } } };
const DONE = { outcome: "done" };

describe("a lead and a builder with a check", () => {
  let world: World;
  let crew: Awaited<ReturnType<typeof crewIn>>;
  const task = async (to: string, text: string) => (await crew.client.send(to, text, { task: true })).id;
  const idle = () =>
    Promise.all(
      ["lead", "bob"].map((name) => world.untilSeat(name, (seat) => seat.state === "idle" && seat.queued === 0)),
    );

  beforeAll(async () => {
    world = await World.create(PRICED);
    crew = await crewIn(world);
    world.write("check.sh", "true");
    await crew.spawn("lead");
    await crew.spawn("bob", { role: "builder", verify: ". ./check.sh" });
  });
  afterAll(() => world.close());

  test("--result prints the final answer of a lead that hands work on, which is not reminded while it waits", async () => {
    crew.plays(
      "lead",
      dm("operator", "On it."),
      { call: ["cotal_anycast", { role: "builder", text: "Count the files" }] },
      say("Waiting."),
      dm("bob", "All of them."),
      say("Waiting again."),
      dm("operator", "There are 42.", DONE),
    );
    crew.plays("bob", dm("lead", "Hidden ones too?", { outcome: "question" }), dm("lead", "42", DONE));
    const { stdout, exitCode } = await world.cli(["send", "lead", "How many files?", "--result"]);
    expect([stdout, exitCode]).toEqual(["There are 42.", 0]);
    const [parent, child] = (await crew.client.tasks()).tasks;
    expect(parent).toMatchObject({ state: "done", from: "operator", to: "lead", costUsd: expect.closeTo(0.6) });
    expect(child).toMatchObject({ state: "done", parent: parent!.id, to: "@builder", seat: "bob", answer: "42" });
    expect(world.requests.map(contextOf).join()).not.toContain("You have not answered");
    const story = (await world.cli(["tasks", child!.id.slice(0, 6)])).stdout;
    expect(story).toMatch(/begun by bob[^]*bob asked: Hidden[^]*answered: All of them[^]*check passed[^]*done/);
    await idle();
  });

  test("a silent holder is reminded once, and its sender is told without its chat text", async () => {
    const from = world.requests.length;
    crew.plays(
      "lead",
      dm("bob", "Tidy up", { expectReply: true }),
      say("Waiting."),
      say("Oh well."),
      say("I give up."),
    );
    crew.plays("bob", say("A secret."), say("Another secret."));
    const id = await task("lead", "Have it tidied");
    const { children } = await crew.untilTask(id, "unanswered");
    expect(children).toMatchObject([{ state: "unanswered", lastSaid: "Another secret.", needsPerson: false }]);
    expect(crew.requestsOf("bob", from)).toHaveLength(2);
    expect(crew.requestsOf("lead", from)[2]?.news).toContain("has ended as unanswered");
    expect(crew.requestsOf("lead", from).map(contextOf).join()).not.toContain("secret");

    const { stdout, exitCode } = await world.cli(["status", "--check"]);
    expect(stdout).toContain(`It last said: I give up.\n        cotal-pi retry ${id.slice(0, 8)}`);
    expect(stdout).toMatch(/spent, 0 open tasks\.$/);
    expect(exitCode).toBe(1);
    crew.plays("lead", dm("operator", "Tidied.", DONE));
    const [again] = (await crew.client.retry(id.slice(0, 8))).tasks;
    expect(await crew.client.wait()).toEqual({ openTasks: 0, needs: [], seats: [] });
    expect((await crew.client.tasks(again!.id)).tasks).toMatchObject([{ state: "done", retryOf: id }]);
    await expect(crew.client.retry(id)).rejects.toMatchObject({ code: "not_retriable" });
    await idle();
  });

  test("a reply without an outcome does not make a task done, and every sender still gets that reply", async () => {
    const [peer, from] = [await world.peer(), world.requests.length];
    crew.plays("lead", dm("operator", "Sorry, I could not do this."));
    const { stdout, stderr, exitCode } = await world.cli(["send", "lead", "Square the circle", "--result"]);
    expect([stdout, exitCode]).toEqual(["Sorry, I could not do this.", 1]);
    expect(stderr).toContain("has ended as unanswered");
    expect(crew.requestsOf("lead", from).map(({ news }) => news)).toEqual([
      expect.stringContaining("Square the circle"),
      expect.stringContaining("stays open until you send an outcome"),
      expect.stringContaining("only an outcome ends it"),
    ]);
    await crew.client.cancel((await crew.client.status()).needs.map(({ id }) => id));

    crew.plays("bob", dm(peer.id, "Which circle?"));
    const id = await peer.anycast("builder", "Square it");
    expect((await crew.untilTask(id, "unanswered")).task.answer).toBe("Which circle?");
    expect(peer.dms[0]).toMatchObject({ replyTo: id, parts: [{ kind: "text", text: "Which circle?" }] });
    await idle();
  });

  test("a question ends wait and --result, and answer lets the task go on", async () => {
    crew.plays(
      "lead",
      dm("operator", "Hex or decimal?", { outcome: "question" }),
      dm("operator", "No way.", { outcome: "failed" }),
    );
    const { task: asking } = await crew.client.send("lead", "Convert it", { result: true });
    expect(asking).toMatchObject({ state: "asking", question: "Hex or decimal?" });
    const waited = await world.cli(["wait"]);
    expect([waited.exitCode, waited.stdout]).toEqual([1, expect.stringContaining("cotal-pi answer lead")]);
    await idle();
    await crew.client.answer(asking!.id.slice(0, 5), "Hex.");
    expect((await crew.untilTask(asking!.id, "failed")).task.answer).toBe("No way.");
    await expect(crew.client.answer(asking!.id, "Again.")).rejects.toThrow(/is failed, and asks nothing/);
    await idle();
    // What --result has printed counts as read.
    expect((await world.cli(["status"])).stdout).toMatch(/0 open tasks, 2 unread messages/);
  });

  test("a question that belongs to no task needs a person too, and so does one that the lead lets lie", async () => {
    crew.plays(
      "lead",
      dm("operator", "May I?", { expectReply: true }),
      say("Asked."),
      dm("bob", "Do it", { expectReply: true }),
    );
    crew.plays("bob", dm("lead", "How?", { outcome: "question" }), dm("lead", "Did it.", DONE));
    await crew.client.send("lead", "Look around", { wait: true });
    expect((await crew.client.status()).needs).toMatchObject([{ kind: "question", seat: "lead", text: "May I?" }]);
    await crew.client.answer("lead", "Yes.");
    await until(async () => (await crew.client.status()).needs.some(({ text }) => text === "How?"));
    await crew.client.answer("bob", "Quickly.");
    expect(await crew.client.wait()).toEqual({ openTasks: 0, needs: [], seats: [] });
    await idle();
  });

  test("done waits for the check, also across a daemon kill, and three failures fail the task", async () => {
    world.write(
      "check.sh",
      "echo run >> runs; sleep 601 & until [ -e go ]; do sleep 0.1; done; echo '25 tests fail'; [ -e fixed ]",
    );
    const peer = await world.peer();
    crew.plays("bob", dm("tester", "Easy.", DONE), bash("touch fixed"), dm("tester", "Fixed.", DONE));
    const id = await peer.anycast("builder", "Fix it");
    await until(() => existsSync(join(world.cwd, "runs")));
    expect((await crew.client.status("bob")).seats[0]?.task).toMatchObject({ id, isChecking: true });
    process.kill(await world.pidOf("daemon"), "SIGKILL");
    await until(() => readFileSync(join(world.cwd, "runs"), "utf8") === "run\nrun\n");
    expect(peer.dms).toEqual([]);
    world.write("go", "");
    expect((await crew.untilTask(id, "done")).task).toMatchObject({ answer: "Fixed.", failedChecks: 1 });
    await world.untilRequest("25 tests fail");
    await until(() => peer.dms.length > 0);
    expect(peer.dms.map(({ parts }) => parts[0]?.text)).toEqual(["Fixed."]);
    expect(world.processes().filter(({ command }) => command === "sleep 601")).toEqual([]);

    rmSync(join(world.cwd, "fixed"));
    crew.plays("bob", ...[1, 2, 3].flatMap((round) => [dm("operator", `Try ${round}`, DONE)]));
    const { stdout, stderr, exitCode } = await world.cli(["send", "bob", "Fix it again", "--result"]);
    expect([stdout, stderr, exitCode]).toEqual(["", expect.stringContaining("still fails after 3 tries"), 1]);
    await idle();
  });

  test("a check that hangs is called off when a person changes its command", async () => {
    world.write("check.sh", "sleep 602");
    const isHanging = () => world.processes().some(({ command }) => command === "sleep 602");
    crew.plays("bob", dm("operator", "Ready.", DONE));
    const id = await task("bob", "Get ready");
    await until(isHanging);
    world.write("check.sh", "true");
    await crew.client.restart("bob", { verify: "sh check.sh" });
    await crew.untilTask(id, "done");
    expect(isHanging()).toBe(false);
    await idle();
  });

  test("tasks wait while the store cannot be written, and plain mail flows", async () => {
    const { DatabaseSync } = await import("node:sqlite");
    const database = new DatabaseSync(world.home.state, { timeout: 5000 });
    database.exec("CREATE TRIGGER broken BEFORE INSERT ON steps BEGIN SELECT RAISE(FAIL, 'no room'); END");
    const [peer, lead, from] = [await world.peer(), (await world.seat("lead"))!, world.requests.length];
    crew.plays("lead", dm("tester", "Hello."), say("Over."), dm("tester", "Stored.", DONE));
    const parts = [
      { kind: "text", text: "Store this" },
      { kind: "cotal-pi.task", expectReply: true },
    ];
    const id = await peer.dm(lead, "", { parts: parts as never });
    await peer.dm(lead, "Just a greeting");
    await world.untilSeat(
      "lead",
      ({ needsPerson, reason, queued }) =>
        needsPerson && reason?.includes("no room") && queued === 1 && peer.dms.length === 1,
    );
    expect(crew.requestsOf("lead", from).map(contextOf).join()).not.toContain("Store this");
    database.exec("DROP TRIGGER broken");
    database.close();
    await crew.untilTask(id, "done");
    await idle();
  });

  test("a peer that knows no outcomes ends a task with its reply, and its own requests are listed from the broker", async () => {
    const peer = await world.peer();
    const result = crew.client.send(peer.id, "Are you there?", { result: true });
    const { id, from } = await until(() => peer.dms[0]);
    await peer.dm({ principal: from.id }, "I am.", { replyTo: id });
    expect((await result).task).toMatchObject({ state: "done", answer: "I am.", seat: "tester" });

    const typo = await peer.anycast("biulder", "Lost?");
    expect((await crew.client.tasks(undefined, { state: "open" })).tasks).toMatchObject([{ id: typo, to: "@biulder" }]);
    await crew.client.cancel(typo.slice(0, 8));
    await crew.client.down();
    expect((await crew.client.tasks(typo)).tasks).toMatchObject([{ state: "cancelled" }]);
    expect(world.processes()).toEqual([]);
  });
});

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  let world: World;
  let crew: Awaited<ReturnType<typeof crewIn>>;
  beforeAll(async () => {
    world = await World.create({ ...PRICED, pi });
    crew = await crewIn(world);
    world.extension(
      "ask",
      `pi.on("tool_call", async (call, ctx) => void (call.input.command === "ask" && (await ctx.ui.confirm("May it?", ""))));`,
    );
    await crew.spawn("ann", { role: "builder", "max-task-cost": 0.35, "dialog-timeout": "100ms" });
  });
  afterAll(() => world.close());

  test("a runaway task fails at its cap, with no request more, and the seat does the next", async () => {
    crew.plays("ann", ...[1, 2, 3, 4].map((round) => bash(`echo ${round}`)), dm("operator", "Small.", DONE));
    const { id } = await crew.client.send("@builder", "Run away");
    const { task: next } = await crew.client.send("@builder", "Something small", { result: true });
    expect((await crew.untilTask(id, "failed")).task.costUsd).toBeCloseTo(0.4);
    expect(next).toMatchObject({ state: "done", answer: "Small." });
    expect(world.requests[4]?.news).toContain("Something small");
    expect(contextOf(world.requests[4])).not.toContain("Run away");
    await world.untilSeat("ann", "idle");
  });

  test("cancel ends the tool and frees the seat, a queued task is never shown, and a restart resumes neither", async () => {
    crew.plays("ann", bash("touch begun; sleep 602"));
    const { id } = await crew.client.send("ann", "Take for ever", { task: true });
    const { id: queued } = await crew.client.send("ann", "Never shown", { task: true });
    await until(() => existsSync(join(world.cwd, "begun")));
    const from = world.requests.length;
    expect((await world.cli(["cancel", id, queued])).stdout).toMatch(/^Cancelled .*\nCancelled /);
    const seat = await world.untilSeat(
      "ann",
      ({ state, queued: count, inFlight }) => state === "idle" && count + inFlight.length === 0,
    );
    await until(() => !world.processes().some(({ command }) => command === "sleep 602"));
    const peer = await world.peer();
    await until(async () => (await peer.unacked(seat)) === 0);
    await crew.client.restart("ann");
    await crew.client.send("ann", "Still there?", { wait: true });
    expect(world.requests.slice(from).map(({ news }) => news)).toEqual([
      expect.stringMatching(/cancelled it[^]*Still there/),
    ]);
  });

  test("a dialog that timed out needs a person until it is dismissed", async () => {
    crew.plays("ann", bash("ask"));
    await crew.client.send("ann", "Try it", { wait: true });
    const { needs } = await crew.client.status();
    expect(needs).toMatchObject([{ kind: "dialog", seat: "ann", text: expect.stringContaining("May it?") }]);
    await crew.client.cancel(needs[0]!.id);
    expect((await crew.client.status()).needs).toEqual([]);
  });

  if (pi === NEWEST_PI)
    test("a task and a message that are parked can each be sent again", async () => {
      crew.plays(
        "ann",
        ...Array.from(
          { length: 40 },
          () =>
            ({ news }: { news: string }) =>
              news.includes("Hush") ? {} : say("OK"),
        ),
      );
      await crew.client.restart("ann", { "retry-delay": "10ms", "max-task-cost": "off" });
      const { task } = await crew.client.send("ann", "Hush, task", { result: true });
      expect(task?.state).toBe("parked");
      const { id } = await crew.client.send("ann", "Hush, message");
      const { id: unwanted } = await crew.client.send("ann", "Hush, for good");
      const parked = async () => (await crew.client.status()).needs.map((need) => `${need.kind} ${need.id}`).sort();
      await until(async () => (await parked()).length === 3);
      expect(await parked()).toEqual([task!.id, id, unwanted].map((each) => `parked ${each}`).sort());
      expect((await crew.client.tasks(undefined, { state: "parked" })).tasks).toMatchObject([{ id: task!.id }]);
      expect((await crew.client.report()).counts.parked).toBe(1);
      expect((await world.cli(["cancel", unwanted.slice(0, 8)])).stdout).toMatch(/^Dismissed /);
      const from = world.requests.length;
      crew.plays("ann", say("Read."), dm("operator", "Done now.", DONE));
      expect(await crew.client.retry(id)).toMatchObject({ tasks: [], messages: [{ id, seat: "ann" }] });
      await world.untilRequest("Hush, message", from);
      const { tasks } = await crew.client.retry(task!.id);
      await crew.untilTask(tasks[0]!.id, "done");
      await world.untilSeat("ann", ({ needsPerson }) => !needsPerson);
      expect((await crew.client.status()).needs).toEqual([]);
    });
});

test("a cancelled request leaves its role's queue, where a peer of another kind could take it", async () => {
  const world = await testWorld();
  const { client, spawn } = await crewIn(world);
  await spawn("ada");
  await client.send("@painter", "Paint the shed");
  const { id } = await client.send("@painter", "Paint the cat");
  const { jsm } = await world.peer();
  const queue = async () => (await jsm.streams.info("TASK_main")).state;
  expect(await queue()).toMatchObject({ messages: 2 });
  await client.cancel(id);
  expect(await queue()).toMatchObject({ messages: 1, first_seq: 1 });
});
