import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { dm, say } from "../tasks/crew.ts";
import { asks, commits, done, workshop } from "../tasks/workshop.ts";

test("wait --until-idle outlasts a question and a check, ends at a hold, and counts a task as its latest retry", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  const [told, pass] = [join(world.dir, "told"), join(world.dir, "pass")];
  const verify = `while test -e two -a ! -e ${pass}; do sleep 0.1; done`;
  await client.spawn({ name: "ada", worktree: true, verify, notify: `cat >> ${told}` });
  const one = await shop.send("ada", "one", asks("Now?"), commits("touch one", "One"), done());
  const two = await shop.send("ada", "two", commits("touch two", "Two"), done());
  const waiting = world.cli(["wait", "--until-idle"]);
  await world.untilSeat("ada", ({ state, checks }) => state === "idle" && checks[0]?.id === two);
  expect((await world.cli(["status"])).stdout).toMatch(/checking \w{8}: JOB two[^]*Check of ada: while test/);
  expect(await world.cli(["wait", "--until-idle", "--timeout", "2500ms"])).toMatchObject({
    stderr: expect.stringContaining("Timed out with 2 still open"),
  });
  world.write("../pass", "");
  expect(await waiting).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/Now\?[^]*2 tasks: 1 landed, 1 asking\. See what is left/),
  });

  shop.git("switch", "-q", "cotal/ada");
  await client.answer(one, "Yes");
  expect(await world.cli(["wait", "--until-idle"])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/^! ada +held: .*checked out/s),
  });
  const held = { kind: "stuck", text: expect.stringMatching(/^ada is held\. .*checked out/) };
  expect((await client.report()).needs).toMatchObject([held]);
  const notified = () =>
    readFileSync(told, "utf8")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  await until(() => notified().some(({ kind }) => kind === "stuck"));
  expect(notified().filter(({ kind }) => kind === "stuck")).toMatchObject([held]);
  shop.git("switch", "-q", "main");
  expect(await world.cli(["wait", "--until-idle"])).toMatchObject({ exitCode: 0, stdout: "2 tasks: 2 landed." });

  const three = await shop.send("ada", "three", dm("operator", "No.", { outcome: "failed" }));
  expect(await client.wait({ "until-idle": true })).toMatchObject({ isDone: false, counts: { failed: 1 } });
  shop.job("three", commits("touch three", "Three"), done());
  await client.retry(three);
  expect(await client.wait({ "until-idle": true })).toMatchObject({ isDone: true, counts: { done: 3, failed: 0 } });
});

test("Ctrl-C says what goes on, status shows the pending stop, and a task that waits for nobody fails the check", async () => {
  const world = await testWorld();
  const turn = Promise.withResolvers<ReturnType<typeof say>>();
  world.script = () => turn.promise;
  await world.spawn("ada");
  const interrupt = async (args: string[], isWaiting: () => Promise<unknown>) => {
    const command = world.cli(args);
    await isWaiting();
    command.kill("SIGINT");
    expect((await command).signal).toBe("SIGINT");
    return (await command).stderr;
  };
  const check = async () => (await world.cli(["status", "--check"])).exitCode;

  const said = await interrupt(["send", "ada", "Paint", "--result"], () => world.untilRequest("Paint"));
  const [, id = ""] =
    /^Stopped waiting\. The task goes on[^]*Withdraw it with: cotal-pi cancel (\w+)$/.exec(said) ?? [];
  expect(await world.json(["tasks", id])).toMatchObject({ tasks: [{ state: "working" }] });
  expect(await interrupt(["pause", "ada"], () => world.untilSeat("ada", ({ afterTurn }) => afterTurn))).toMatch(
    /Pausing goes on, after each turn[^]*Undo it with: cotal-pi resume ada$/,
  );
  expect((await world.cli(["status"])).stdout).toContain("stops after its turn");
  expect(await check()).toBe(0);

  await world.json(["cancel", id]);
  turn.resolve(say("Bye."));
  await world.untilSeat("ada", "stopped");
  expect(await check()).toBe(0);
  for (const to of ["ada", "@nobody"]) {
    const sent = await world.json(["send", to, "Later", "--task"]);
    expect(await check()).toBe(1);
    expect(await world.cli(["wait", "--until-idle"])).toMatchObject({
      exitCode: 1,
      stdout: expect.stringContaining(`Tasks wait for ${to}`),
    });
    await world.json(["cancel", sent.id]);
  }
  expect(await world.cli(["wait", "--until-idle"])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining("3 tasks: 3 cancelled."),
  });
});

test("up says which settings it changes, and no secret", async () => {
  const world = await testWorld();
  const team = (more: string) =>
    world.write("cotal-pi.yaml", `seats:\n  ada: { verify: make, env: [API_TOKEN], ${more} }\n`);
  const up = async (token: string, ...flags: string[]) =>
    (await world.cli(["up", ...flags], { env: { API_TOKEN: token } })).stdout;
  team("");
  await up("first-secret-value", "--budget", "5");
  await world.json(["restart", "ada", "--verify", "make strict first-secret-value"]);
  team("stall-timeout: 90s, notify: cat -");
  const changes = [
    'verify: from "make strict [secret]" to make',
    "stall-timeout: from 10m to 90s",
    "notify: changed",
    "env API_TOKEN: changed",
  ];
  for (const flags of [["--dry-run"], []]) {
    const said = await up("second-secret-value", "--budget", "7", ...flags);
    expect(said.match(/(?<=^ {11}).*/gm)).toEqual(changes);
    expect(said).toMatch(/limits .* of \$7\nuntil now .* of \$5$/);
  }
  expect(await up("second-secret-value")).toMatch(/^unchanged +ada\nlimits .*$/);
});
