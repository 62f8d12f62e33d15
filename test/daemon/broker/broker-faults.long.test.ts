import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { prepareHome } from "../../../src/config/home.ts";
import { IDENTITY_FORMAT } from "../../../src/store/operator.ts";
import { readSingle } from "../../../src/store/store.ts";
import { testWorld } from "../../support/test-world.ts";
import { occurrences, until } from "../../support/until.ts";
import { sessionOf } from "../../support/world.ts";

test("a broker that met a full disk is unhealthy until there is room, and then stores again", async ({ skip }) => {
  const world = await testWorld();
  const { broker: folder } = prepareHome(world.home);
  mkdirSync(folder);
  if ((await execa("mount", ["-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", folder], { reject: false })).failed)
    skip("mounting a small disk needs root");
  world.onClose(() => execa("umount", ["--lazy", folder]));
  const seat = await world.spawn("ada");
  const peer = await world.peer();
  await world.json(["send", "ada", "before it filled", "--wait"]);

  const broker = await world.pidOf("broker");
  await execa("dd", ["if=/dev/zero", `of=${folder}/filler`, "bs=4k"], { reject: false });
  await expect(peer.dm(seat, "x".repeat(9000))).rejects.toThrow();
  expect(await world.cli(["status", "--check"])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("cannot store mail"),
  });

  rmSync(join(folder, "filler"));
  const [status, brokerThen] = [await world.cli(["status", "--check"]), await world.pidOf("broker")];
  expect(status.exitCode === 1 || brokerThen !== broker).toBe(true);
  let refusal: unknown;
  await until(
    () => peer.dm(seat, "after room was made", { id: "after" }).catch((error) => void (refusal = error)),
    () =>
      `a DM to be stored: ${String(refusal)}\n${readFileSync(join(folder, "nats.log"), "utf8")}${readFileSync(join(world.home.root, "daemon.log"), "utf8")}`,
  );
  await world.untilRequest("after room was made");
  await until(async () => (await world.cli(["status", "--check"])).exitCode === 0);
  expect(await world.untilSeat("ada", "idle")).toMatchObject({ pid: seat.pid });
  expect(["before it filled", "after room"].map((text) => occurrences(sessionOf(seat), text))).toEqual([1, 1]);
});

test("a deleted store is reported, and later mail reaches running, sleeping and stopped seats and the operator", async () => {
  const world = await testWorld();
  const [runner, sleeper, stopped] = await Promise.all([
    world.spawn("runner", "--role", "crew", "--subscribe", "general"),
    world.spawn("sleeper", "--sleep-after", "200ms"),
    world.spawn("stopped"),
  ]);
  await world.json(["send", "runner", "before the loss", "--wait"]);
  await world.json(["retire", "stopped"]);
  await world.untilSeat("sleeper", "asleep");
  const { link } = await world.json(["link"]);
  const { identity } = readSingle(world.home, "operator", IDENTITY_FORMAT)!;
  const peer = await world.peer();

  rmSync(world.home.broker, { recursive: true });
  for (const name of ["stopped", "sleeper", "runner"]) await world.json(["send", name, `first for ${name}`]);
  await peer.dm({ principal: `${identity.owner}.${identity.actor}` }, "for the operator");
  await peer.anycast("crew", "for the role");
  await peer.post("general", "for the channel", { mentions: ["runner"] });
  expect(await world.cli(["status", "--check"])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("was found deleted"),
  });
  await world.json(["restart", "stopped"]);
  expect((await world.json(["inbox"])).messages).toMatchObject([{ text: "for the operator" }]);
  expect((await world.json(["link"])).link).toBe(link);
  for (const text of ["first for stopped", "first for sleeper", "first for runner", "the role", "the channel"])
    await world.untilRequest(text);
  expect(occurrences(world.log("sleeper"), "was found deleted")).toBe(1);

  await until(async () => (await peer.unacked(stopped)) + (await peer.unacked(runner)) === 0);
  await world.json(["down"]);
  await peer.nc.close();
  rmSync(join(world.home.root, "spaces", "main.lost"));
  expect((await world.json(["status"])).problems).toEqual([]);
  rmSync(join(world.home.broker, "store"), { recursive: true });
  expect((await world.json(["status"])).problems).toEqual([expect.stringContaining("was found deleted")]);
  await world.json(["link"]);
  for (const name of ["sleeper", "runner"]) await world.json(["send", name, `second for ${name}`]);
  expect((await world.json(["status", "runner"])).seats).toMatchObject([{ state: "stopped", queued: 1 }]);
  await world.json(["up"]);
  for (const name of ["sleeper", "runner"]) await world.untilRequest(`second for ${name}`);
  expect((await world.json(["status"])).problems).toEqual([expect.stringContaining("was found deleted")]);
  expect(occurrences(readFileSync(join(world.home.root, "daemon.log"), "utf8"), "was found deleted")).toBe(2);
  expect([runner, sleeper].map((seat) => occurrences(sessionOf(seat), `first for ${seat.name}`))).toEqual([1, 1]);
});

test("with the broker frozen, send and inbox exit, and doctor and status name it", async () => {
  const world = await testWorld();
  await world.spawn("ada");
  const broker = await world.pidOf("broker");
  process.kill(broker, "SIGSTOP");
  const [send, inbox, doctor] = await Promise.all(
    [["send", "ada", "hello"], ["inbox"], ["doctor"]].map((args) => world.cli(args)),
  );
  expect(send).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("frozen") });
  expect(inbox?.stderr).toContain("frozen");
  expect(doctor).toMatchObject({ exitCode: 1, stdout: expect.stringMatching(`pid\\s+${broker}\\)\\s+is\\s+frozen`) });
  await until(async () => (await world.json(["status"])).problems.join().includes("The local broker"));

  process.kill(broker, "SIGKILL");
  await world.json(["send", "ada", "hello again", "--wait"]);
});
