import { chmodSync, readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { connect } from "@nats-io/transport-node";
import { execa } from "execa";
import { expect, test } from "vitest";
import { daemonSocket } from "../../src/daemon/protocol.ts";
import { MAX_SEAT_BYTES } from "../../src/store/journal/store.ts";
import { requires } from "../support/requirements.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { CLI, ROOT } from "../support/world.ts";

test("a seat's shell sees no secret and no identity, and a seat that it spawns outlives it", async () => {
  const world = await testWorld();
  world.write("../agent/extensions/cotal.js", readFileSync(join(ROOT, "dist", "standalone.js")));
  const command = "env > env.txt; pi -p nested </dev/null; cotal-pi spawn --name child";
  world.script = ({ news }) => (news.includes("look around") ? { call: ["bash", { command }] } : { say: "Done." });
  await world.json(["link"], { env: { OPENAI_API_KEY: "of-the-daemons-shell" } });
  const env = { PRIVATE_NOTE: "not-for-seats", GROQ_API_KEY: "a-provider-key", PASSED: "by-name" };
  const seat = await world.json(
    [
      "spawn",
      "--name",
      "ada",
      "--model",
      "scripted/model",
      "--prompt",
      "look around",
      "--env",
      "PASSED",
      "--env",
      "GIVEN=a=b",
    ],
    { env },
  );
  await world.untilRequest("child is running");

  const { token } = JSON.parse(readFileSync(join(world.home.broker, "broker.json"), "utf8"));
  const seen = readFileSync(join(world.cwd, "env.txt"), "utf8") + readFileSync(`/proc/${seat.pid}/environ`, "utf8");
  for (const hidden of [token, "not-for-seats", "of-the-daemons-shell", "COTAL_NAME", "COTAL_LINK", seat.lifecycleUid])
    expect(seen).not.toContain(hidden);
  for (const shown of ["GROQ_API_KEY=a-provider-key", "PASSED=by-name", "GIVEN=a=b"]) expect(seen).toContain(shown);
  expect((await world.untilRequest("nested")).tools.map(({ name }) => name)).not.toContain("cotal_dm");

  const child = await world.untilSeat("child", "idle");
  await world.json(["retire", "ada"]);
  expect(await world.seat("child")).toMatchObject({ pid: child.pid, state: "idle" });
  const folder = dirname(seat.sessionFile);
  expect(
    readdirSync(folder).filter((name) => readFileSync(join(folder, name), "utf8").includes("a-provider-key")),
  ).toEqual([]);
  const revived = await world.json(["restart", "ada"], { env: { PASSED: "anew" } });
  expect(readFileSync(`/proc/${revived.pid}/environ`, "utf8")).toContain("PASSED=anew");
});

test("another local user can read no secret, and reach neither the daemon nor the broker", async () => {
  const world = await testWorld();
  chmodSync(world.dir, 0o755);
  await world.spawn("ada", "--env", "SECRET=only-mine");
  const record = join(world.home.broker, "broker.json");
  const { token, port } = JSON.parse(readFileSync(record, "utf8"));
  expect([world.home.root, world.home.sockets, record].map((path) => statSync(path).mode & 0o077)).toEqual([0, 0, 0]);
  expect(JSON.stringify(world.processes())).not.toMatch(new RegExp(`${token}|only-mine`));
  await expect(connect({ servers: `127.0.0.1:${port}` })).rejects.toThrow(/authorization/i);
  // Only root can become someone else.
  requires("root");
  for (const path of [record, daemonSocket(world.home)]) {
    expect((await execa("ls", [path], { uid: 65_534, gid: 65_534, cwd: "/", reject: false })).stderr).toContain(
      "Permission denied",
    );
  }
});

test("a home too long for a socket path still works", async () => {
  const world = await testWorld();
  world.env.COTAL_PI_HOME = join(world.dir, "a very long name ".repeat(8), "home");
  await world.spawn("ada");
  expect(await world.json(["send", "ada", "hello", "--wait"])).toMatchObject({ committedBy: ["ada"] });
});

test("a flood of output leaves the logs capped, and a stalled reader of them does not hold the seat up", async () => {
  const world = await testWorld();
  world.extension(
    "loud",
    `pi.on("agent_start", async (_, ctx) => {
    for (let n = 0; n < 3000; n++) ctx.ui.notify("n".repeat(4000));
    const chunk = Buffer.alloc(1 << 20, "e");
    for (let n = 0; n < 100; n++) await new Promise((done) => process.stderr.write(chunk, done)); });`,
  );
  world.script = ({ news }) =>
    news.includes("be loud") ? { call: ["bash", { command: "yes | head -c 20000000" }] } : { say: "The end." };
  await world.spawn("ada");
  const reader = execa(process.execPath, [CLI, "logs", "ada", "--follow"], {
    env: world.env,
    buffer: false,
    reject: false,
  });
  await new Promise((resolve) => reader.stdout.once("readable", resolve));
  await world.json(["send", "ada", "be loud", "--wait"]);
  expect(world.log("ada")).not.toContain("Running as pid");
  expect(world.log("ada").length).toBeLessThan(MAX_SEAT_BYTES);
  let followed = "";
  reader.stdout.on("data", (text) => (followed = (followed + text).slice(-10_000))).resume();
  await until(() => followed.includes("The end."));
});
