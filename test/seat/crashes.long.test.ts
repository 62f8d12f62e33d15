import { appendFileSync, existsSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, PI_VERSIONS, sessionOf } from "../support/world.ts";

test("killed in a tool during --prompt work: all it left is gone first, and the model is told which call was cut off", async () => {
  const world = await testWorld();
  const jobs = () => world.processes().filter(({ command }) => /^sleep 900\d/.test(command));
  let jobsAtReopening: unknown;
  world.script = ({ news }) => {
    if (world.requests.length === 1) return { call: ["bash", { command: "sleep 9001 >/dev/null 2>&1 &" }] };
    if (world.requests.length === 2) return { call: ["bash", { command: "setsid sleep 9002 & sleep 9003" }] };
    if (news.includes("cut off")) jobsAtReopening = jobs();
    return { say: "Done." };
  };
  const { pid } = await world.spawn("ada", "--prompt", "the long job");
  await until(() => jobs().length === 3);
  expect((await world.json(["status", "ada"])).seats[0]).toMatchObject({ state: "working", tool: { name: "bash" } });
  process.kill(pid!, "SIGKILL");
  const resumed = await world.untilRequest("cut off");
  expect(resumed.news).toMatch(/was cut off and may have half run.*\n- bash: .*sleep 9003/);
  expect(occurrences(contextOf(resumed), "the long job")).toBe(1);
  expect(jobsAtReopening).toEqual([]);
  await world.untilSeat("ada", "idle");
});

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  test("killed between commit and ack, with a torn tail: acknowledged, not shown again, and history kept", async () => {
    const world = await testWorld({ pi });
    // It runs right after ours has written the commit, and before the session is synced and the supervisor told.
    world.extension(
      "die",
      `const file = () => ${JSON.stringify(join(world.dir, "died"))};
      pi.on("turn_start", (_, ctx) => { const manager = ctx.sessionManager, append = manager.appendCustomEntry.bind(manager);
        manager.appendCustomEntry = (type, data) => { const id = append(type, data);
          if (type === "cotal-commit" && !fs.existsSync(file())) { fs.writeFileSync(file(), ""); fs.appendFileSync(manager.getSessionFile(), '{"type":"mess'); process.kill(process.pid, "SIGKILL"); }
          return id; }; });`,
    );
    const seat = await world.spawn("ada");
    const peer = await world.peer();
    await peer.dm(seat, "first mail");
    await world.untilSeat("ada", ({ restarts, state }) => restarts === 1 && state === "idle");
    await until(async () => (await peer.unacked(seat)) === 0);
    expect(world.requests).toHaveLength(1);

    await world.json(["send", "ada", "second mail", "--wait"]);
    await world.json(["restart", "ada"]);
    await peer.dm(seat, "third mail");
    const context = contextOf(await world.untilRequest("third mail"));
    expect(["first mail", "second mail"].map((text) => occurrences(context, text))).toEqual([1, 1]);
  });

  test("a context that is full for good stops the seat, and a new session gets the mail behind", async () => {
    const world = await testWorld({ pi });
    world.script = (request) =>
      contextOf(request).includes("HUGE")
        ? { status: 400, error: "Your input exceeds the context window of this model" }
        : { say: "Done." };
    const seat = await world.spawn("ada");
    const peer = await world.peer();
    const id = await peer.dm(seat, "HUGE");
    expect(await world.untilSeat("ada", "stopped")).toMatchObject({
      reason: expect.stringMatching(`context is full.*${id}`),
      needsPerson: true,
    });
    await peer.dm(seat, "the mail behind");
    await world.json(["restart", "ada", "--new-session"]);
    await world.untilRequest("the mail behind");
    await until(async () => (await peer.unacked(seat)) === 0);
  });
});

test("a message that spoils its whole session retires the seat by id, and --new-session recovers the mail behind it", async () => {
  const world = await testWorld();
  world.extension(
    "fragile",
    'pi.on("context", (_, ctx) => { if (JSON.stringify(ctx.sessionManager.getBranch()).includes("POISON")) { console.error("Error: choked"); process.exit(0); } });',
  );
  const seat = await world.spawn("ada", "--max-restarts", "2", "--restart-delay", "10ms");
  const peer = await world.peer();
  const id = await peer.dm(seat, "POISON");
  await world.untilSeat("ada", ({ restarts }) => restarts > 0);
  await peer.dm(seat, "the mail behind");
  const retired = await world.untilSeat("ada", "retired");
  expect(retired).toMatchObject({
    restarts: 3,
    queued: 2,
    inFlight: [id],
    pid: null,
    crashes: { length: 4, 3: { stderr: "Error: choked" } },
  });
  expect(retired.reason).toBe(
    `Crashed 4 times in a row. Pi exited with code 0. Last stderr: Error: choked In flight: ${id}.`,
  );
  expect(await world.cli(["status", "--check"])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining("cotal-pi restart ada"),
  });
  expect(await peer.unacked(seat)).toBe(2);

  const revived = await world.json(["restart", "ada", "--new-session"]);
  expect(revived).toMatchObject({
    principal: seat.principal,
    lifecycleUid: seat.lifecycleUid,
    sessionId: expect.not.stringMatching(seat.sessionId),
  });
  const [, file] = /Withheld.* is in (\S+)/.exec((await world.untilRequest("the mail behind")).news)!;
  expect(readFileSync(file!, "utf8")).toBe("POISON");
  await until(async () => (await peer.unacked(seat)) === 0);
  expect(sessionOf(seat)).toContain("POISON");
});

test("crashes with no progress retire the seat however long each Pi lived, and restart revives it with its mail", async () => {
  const world = await testWorld();
  // Tool calls are work, but not a boundary.
  world.script = () => ({ call: ["bash", { command: `echo ${world.requests.length}` }] });
  const seat = await world.spawn("ada", "--max-restarts", "1");
  const peer = await world.peer();
  await peer.dm(seat, "never finished");
  // The third Pi is tried without the mail.
  for (const crashes of [0, 1, 2]) {
    const { pid } = await world.untilSeat("ada", ({ restarts, state }) => restarts === crashes && state === "working");
    const before = world.requests.length;
    await until(() => world.requests.length > before + 3);
    process.kill(pid!, "SIGKILL");
  }
  expect((await world.untilSeat("ada", "retired")).reason).toContain(
    "Crashed 3 times in a row. Pi was killed by SIGKILL.",
  );
  world.script = () => ({ say: "Done." });
  expect(await world.json(["restart", "ada"])).toMatchObject({ sessionId: seat.sessionId });
  await until(async () => (await peer.unacked(seat)) === 0);
  expect(occurrences(contextOf(world.requests.at(-1)), "never finished")).toBe(1);
});

test("a mention posted while Pi is down, or the daemon too, wakes the reopened seat once", async () => {
  const world = await testWorld();
  const seat = await world.spawn("ada", "--subscribe", "general", "--restart-delay", "1h");
  const peer = await world.peer();
  process.kill(seat.pid!, "SIGKILL");
  process.kill(
    (await world.untilSeat("ada", ({ restarts, state }) => restarts === 1 && state === "idle")).pid!,
    "SIGKILL",
  );
  await world.untilSeat("ada", "backoff");
  await peer.post("general", "during backoff", { mentions: ["ada"] });
  await world.untilSeat("ada", ({ queued }) => queued === 1);
  await until(async () => (await peer.presence(seat.principal))?.status === "waiting");
  await world.json(["down"]);
  await world.json(["send", "#general", "during down, @ada"]);
  await world.json(["up"]);
  await world.untilRequest("during down");
  await world.json(["send", "ada", "the end", "--wait"]);
  const context = contextOf(world.requests.at(-1));
  expect(["during backoff", "during down", "mentions you"].map((text) => occurrences(context, text))).toEqual([
    1, 1, 2,
  ]);
});

test("a damaged header, a missing session file and a missing cwd each stop the seat with that reason", async () => {
  const world = await testWorld();
  const cwd = join(world.write("project/file", ""), "..");
  const { sessionFile } = await world.spawn("ada", "--cwd", cwd);
  const intact = readFileSync(sessionFile, "utf8");
  const cases: [RegExp, () => void, () => void][] = [
    [
      /header.*damaged.*--new-session/,
      () => writeFileSync(sessionFile, `x${intact}`),
      () => writeFileSync(sessionFile, readFileSync(sessionFile, "utf8").slice(1)),
    ],
    [/session file.*missing/, () => rmSync(sessionFile), () => appendFileSync(sessionFile, intact)],
    [/working directory.*gone/, () => renameSync(cwd, `${cwd}-moved`), () => renameSync(`${cwd}-moved`, cwd)],
  ];
  for (const [reason, damage, repair] of cases) {
    const { pid } = await world.untilSeat("ada", "idle");
    damage();
    const hadFile = existsSync(sessionFile);
    process.kill(pid!, "SIGKILL");
    expect((await world.untilSeat("ada", "stopped")).reason).toMatch(reason);
    expect(existsSync(sessionFile)).toBe(hadFile);
    repair();
    await world.json(["restart", "ada"]);
  }
});

test("of ten racing spawns one wins, and retire beats a start and a backoff", async () => {
  const world = await testWorld();
  const results = await Promise.all(
    Array.from({ length: 10 }, () => world.cli(["spawn", "--name", "ada", "--restart-delay", "300ms"])),
  );
  expect(results.filter(({ exitCode }) => exitCode === 0)).toHaveLength(1);
  expect(results.filter(({ stderr }) => /"ada" is in use.*--name/.test(stderr))).toHaveLength(9);
  const pis = () => world.processes().filter(({ command }) => command === "pi" || command.includes("--mode rpc"));
  expect(pis()).toHaveLength(1);
  await world.peer();

  await Promise.all([1, 2, 3].map(() => world.json(["restart", "ada"])));
  expect(pis()).toHaveLength(1);

  world.extension("slow", 'pi.on("session_start", () => new Promise(() => setInterval(() => {}, 1000)));');
  const restarting = world.cli(["restart", "ada"]);
  await world.untilSeat("ada", "starting");
  await world.json(["retire", "ada"]);
  expect(await restarting).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("Retired") });
  expect(pis()).toEqual([]);

  world.extension("slow", "");
  await world.json(["restart", "ada", "--max-restarts", "1000"]);
  world.extension("slow", "process.exit(3);");
  process.kill(pis()[0]!.pid, "SIGKILL");
  await world.untilSeat("ada", "backoff");
  await world.json(["retire", "ada"]);
  // A start that would have come from the backoff has had its turn by the time another seat is up.
  world.extension("slow", "");
  const bob = await world.spawn("bob");
  expect(await world.seat("ada")).toMatchObject({ state: "retired", needsPerson: false });
  expect(pis()).toMatchObject([{ pid: bob.pid }]);
});

test("retire --drain lets the turn finish, and takes no new mail", async () => {
  const world = await testWorld();
  const turn = Promise.withResolvers<{ say: string }>();
  world.script = () => turn.promise;
  const seat = await world.spawn("ada");
  const peer = await world.peer();
  await peer.dm(seat, "current work");
  await world.untilRequest("current work");
  const retiring = world.json(["retire", "ada", "--drain"]);
  await until(() => world.log("ada").includes("Finishing its turn"));
  await peer.dm(seat, "too late");
  turn.resolve({ say: "Finished." });
  await retiring;
  expect([world.requests.length, await peer.unacked(seat)]).toEqual([1, 1]);
});
