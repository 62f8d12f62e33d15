import { once } from "node:events";
import { createServer } from "node:net";
import { execa } from "execa";
import { expect, test } from "vitest";
import { prepareHome } from "../../src/config/home.ts";
import { configText } from "../../src/daemon/broker/process.ts";
import { daemonSocket, speakOver } from "../../src/daemon/protocol.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, sessionOf } from "../support/world.ts";

test("the daemon comes back after a SIGKILL, even if its keeper was killed before, and keeps its broker", async () => {
  const world = await testWorld();
  const seat = await world.spawn("ada", "--max-restarts", "0");
  const [peer, broker, keeper] = [await world.peer(), await world.pidOf("broker"), await world.pidOf("keeper")];
  process.kill(keeper, "SIGKILL");
  await until(async () => (await world.pidOf("keeper")) !== keeper);
  process.kill(await world.pidOf("daemon"), "SIGKILL");
  await peer.dm(seat, "the mail");
  await until(async () => (await peer.unacked(seat)) === 0);
  expect(await world.untilSeat("ada", "idle")).toMatchObject({ pid: seat.pid, restarts: 0 });
  expect([world.requests.length, await world.pidOf("broker")]).toEqual([1, broker]);
});

test("after a reboot the next command brings the seats back, with the link and the mail that the broker had accepted", async () => {
  const world = await testWorld();
  world.script = () => ({ stream: "silent" });
  const seat = await world.spawn("ada");
  const { link } = await world.json(["link"]);
  const peer = await world.peer();
  await peer.dm(seat, "being read");
  await world.untilRequest("being read");
  process.kill(await world.pidOf("daemon"), "SIGSTOP");
  await peer.dm(seat, "died between socket and spool");
  await world.killAll();

  world.script = () => ({ say: "Done." });
  expect((await world.json(["link"])).link).toBe(link);
  await world.untilRequest("died between");
  await world.untilSeat("ada", ({ queued, state }) => queued === 0 && state === "idle");
  expect(["being read", "died between"].map((text) => occurrences(sessionOf(seat), text))).toEqual([1, 1]);
});

test("a killed or frozen broker restarts no Pi, shows as disconnected, and delivery resumes", async () => {
  const world = await testWorld();
  const seat = await world.spawn("ada", "--subscribe", "general");
  const turn = Promise.withResolvers<{ say: string }>();
  world.script = () => turn.promise;
  await world.json(["send", "ada", "before the freeze"]);
  await world.untilRequest("before the freeze");
  const broker = await world.pidOf("broker");
  process.kill(broker, "SIGSTOP");
  turn.resolve({ say: "Done." });
  await world.untilSeat("ada", ({ connected }) => !connected);
  expect(await world.cli(["status", "--check"])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining("Disconnected"),
  });
  process.kill(broker, "SIGCONT");
  await world.untilSeat("ada", ({ connected }) => connected);
  await world.json(["send", "ada", "after the freeze", "--wait"]);

  process.kill(broker, "SIGKILL");
  await until(async () => (await world.pidOf("broker")) !== broker);
  await world.json(["send", "#general", "after the kill", "--wait"]);
  const peer = await world.peer();
  await until(async () => (await peer.unacked(seat)) === 0 && (await peer.presence(seat.principal)));
  expect(await world.seat("ada")).toMatchObject({ pid: seat.pid, restarts: 0, connected: true });
  expect(
    ["before the freeze", "after the freeze", "after the kill"].map((text) => occurrences(sessionOf(seat), text)),
  ).toEqual([1, 1, 1]);
});

test("a role request that is held through the broker's first restart is acknowledged without a redelivery", async () => {
  const world = await testWorld();
  await world.spawn("ada", "--role", "crew");
  const peer = await world.peer();
  const turn = Promise.withResolvers<{ say: string }>();
  world.script = () => turn.promise;
  await peer.anycast("crew", "the request");
  await world.untilRequest("the request");
  const broker = await world.pidOf("broker");
  // On SIGINT the broker saves whom it gave the request, so it has no cause to deliver it again.
  process.kill(broker, "SIGINT");
  await until(async () => (await world.pidOf("broker")) !== broker);
  turn.resolve({ say: "Done." });
  const drained = await until(async () => {
    const info = await peer.jsm.consumers.info("TASK_main", "svc_crew").catch(() => undefined);
    return info?.num_ack_pending === 0 && info;
  });
  expect(drained.delivered.consumer_seq).toBe(1);
});

test("the broker syncs every write where its version can", () => {
  const config = (serverVersion: string) => configText({ port: 1, token: "t", serverVersion });
  expect(["2.9.10", "2.10.0", "2.15.1"].map((version) => config(version).includes("sync_interval: always"))).toEqual([
    false,
    true,
    true,
  ]);
});

test("a daemon of another version is named with the way to restart it, and down still stops it", async () => {
  const world = await testWorld();
  const older = createServer((socket) => {
    const down = () => (setImmediate(() => socket.end()), older.close(), ["ada"]);
    speakOver(socket, { hello: () => ({ protocol: 0, pid: 4242 }), down });
  });
  await once(older.listen(daemonSocket(prepareHome(world.home))), "listening");
  expect(await world.cli(["spawn"])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("cotal-pi reload"),
  });
  expect(await world.json(["down"])).toEqual({ stopped: ["ada"], daemon: true });
});

test("a full disk damages no record and acknowledges nothing unsaved", async ({ skip }) => {
  const world = await testWorld();
  const { root } = prepareHome(world.home);
  const seats = `${root}/seats`;
  const mounted = await execa("sh", ["-c", 'mkdir "$0" && mount -t tmpfs -o size=4m,mode=700 tmpfs "$0"', seats], {
    reject: false,
  });
  if (mounted.failed) skip("mounting a small disk needs root");
  world.onClose(() => execa("umount", ["--lazy", seats]));
  const seat = await world.spawn("ada", "--max-restarts", "0", "--retry-delay", "100ms");
  const peer = await world.peer();
  const turn = Promise.withResolvers<{ say: string }>();
  world.script = () => turn.promise;
  await peer.dm(seat, "first mail");
  await world.untilRequest("first mail");
  await execa("dd", ["if=/dev/zero", `of=${seats}/../seats/${seat.id}/filler`, "bs=4k"], { reject: false });
  await peer.dm(seat, `second mail ${"x".repeat(8000)}`);
  turn.resolve({ say: "y".repeat(8000) });

  await world.untilSeat("ada", ({ reason }) => reason?.includes("disk space"));
  expect(await peer.unacked(seat)).toBe(2);
  process.kill(await world.pidOf("daemon"), "SIGKILL");
  await execa("rm", [`${seats}/${seat.id}/filler`]);
  await until(async () => (await peer.unacked(seat)) === 0);
  expect(
    await world.untilSeat("ada", ({ state, warnings }) => state === "idle" && warnings.length === 0),
  ).toMatchObject({ sessionId: seat.sessionId });
  expect(["first mail", "second mail"].map((text) => occurrences(contextOf(world.requests.at(-1)), text))).toEqual([
    1, 1,
  ]);
});
