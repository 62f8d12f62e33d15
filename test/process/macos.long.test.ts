// Real Pis and daemons that take the machine for a Mac, whose `ps` shows no marker on a shell, a system program or Pi.
// `TEST_AS_MACOS=1` runs any other test in that way.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { readNotes, SEAT_MARKER, writeNote } from "../../src/process/notes.ts";
import { isAlive } from "../../src/process/table.ts";
import { markFor, signal } from "../../src/process/tree.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { PI_VERSIONS, ROOT, type World } from "../support/world.ts";
import { bash, say } from "../tasks/crew.ts";
import { commits, done, workshop } from "../tasks/workshop.ts";

const sleepers = (world: World) => world.processes().filter(({ command }) => /^sleep 900\d/.test(command));
const untilSleepers = (world: World, count: number) =>
  until(
    () => sleepers(world).length === count,
    () => `${count} sleepers, and there are: ${JSON.stringify(sleepers(world))}`,
  );

/** Each "Get busy" leaves a background job, and then stays in a tool whose children ignore SIGTERM. One has left its group. */
async function busyWorld(pi = PI_VERSIONS.at(-1)) {
  const world = await testWorld({ pi, asMacos: true });
  const atReopening: unknown[] = [];
  world.script = ({ news }) => {
    if (news.includes("cut off")) return (atReopening.push(sleepers(world)), say("Done."));
    if (news.includes("it is started")) return bash("(trap '' TERM; setsid sleep 9002 & sleep 9003 &\nwait) & wait");
    return news.includes("Get busy") ? bash("sleep 9001 >/dev/null 2>&1 & echo it is started") : say("Done.");
  };
  return { world, atReopening };
}

test.each(PI_VERSIONS)(
  "Pi %s: its tools and jobs end when it is killed, also after a takeover, and at down",
  async (pi) => {
    const { world, atReopening } = await busyWorld(pi);
    const { pid } = await world.spawn("ada", "--prompt", "Get busy");
    await untilSleepers(world, 3);
    const listing = await execa(join(ROOT, "test/support/macos/ps"), ["-xEww", "-o", "pid=,command="], { lines: true });
    const ours = [pid, ...sleepers(world).map((each) => each.pid)];
    expect(listing.stdout.filter((row) => ours.includes(Number.parseInt(row))).join()).not.toContain(SEAT_MARKER);

    const daemon = await world.pidOf("daemon");
    process.kill(daemon, "SIGKILL");
    await until(() => !isAlive(daemon));
    await world.untilSeat("ada", (seat) => seat.pid === pid && seat.tool);
    expect(sleepers(world)).toHaveLength(3);
    process.kill(pid!, "SIGKILL");
    await world.untilRequest("cut off");
    expect(atReopening).toEqual([[]]);
    expect(world.log("ada")).toContain("sleep 9001");

    await world.untilSeat("ada", "idle");
    await world.json(["send", "ada", "Get busy"]);
    await untilSleepers(world, 3);
    await world.json(["down"]);
    expect(sleepers(world)).toEqual([]);
    await until(() => world.processes().length === 0);
  },
);

test("a daemon without a keeper leaves no Pi, tool or job when it is killed", async () => {
  const { world } = await busyWorld();
  world.write("cotal-pi.yaml", "seats: { ada: {} }\n");
  const up = world.cli(["up", "--foreground"]);
  await world.untilSeat("ada", "idle");
  await world.json(["send", "ada", "Get busy"]);
  await untilSleepers(world, 3);
  up.kill("SIGKILL");
  // This Pi ends its running command by itself, so the child that left the group may lose its parent before any look.
  await until(() => !world.processes().some(({ command }) => /^(pi|sleep 900[13])$/.test(command)));
});

test("a setup and a check leave nothing running, and the next task finds no job of the last", async () => {
  const { world, send, until: untilTask } = await workshop(undefined, { asMacos: true });
  const [setup, check] = ["sleep 9004 &", "sleep 9005 &"];
  const { pid } = await world.spawn("ada", "--worktree", "--setup", setup, "--verify", check);
  const job = bash("sleep 9006 >/dev/null 2>&1 &");
  await untilTask(await send("ada", "one", job, commits("echo b > b.txt", "Add b"), done()), "done");
  let left: unknown;
  const look = () => ((left = sleepers(world)), commits("echo c > c.txt", "Add c"));
  await untilTask(await send("ada", "two", look, done()), "done");
  expect([left, sleepers(world)]).toEqual([[], []]);
  expect((await world.untilSeat("ada", "idle")).pid).toBe(pid);
});

test("a job is found after all that was first in its group has ended", async () => {
  const world = await testWorld({ asMacos: true });
  // A start time is known to the second, so the job has to be some seconds younger than its command.
  const job = "(sleep 3; sleep 9007 &) >/dev/null 2>&1 &";
  world.script = () => (world.requests.length === 1 ? bash(job) : say("Done."));
  await world.spawn("ada", "--prompt", "Start it");
  await untilSleepers(world, 1);
  await world.json(["down"]);
  expect(sleepers(world)).toEqual([]);
});

test("a sweep leaves a stranger who has got a noted id, as a process or as a group", async () => {
  const world = await testWorld({ asMacos: true });
  const start = async (name: string, ending: string) => {
    const options = { cwd: world.cwd, env: world.env, detached: true, stdio: "ignore", reject: false } as const;
    const shell = execa("sh", ["-c", `sleep 300 & echo $! > ${name}; ${ending}`], options);
    onTestFinished(() => signal(-shell.pid!, "SIGKILL"));
    if (ending === "exit") await shell;
    const file = join(world.cwd, name);
    return { id: shell.pid!, pid: await until(() => existsSync(file) && Number(readFileSync(file, "utf8"))) };
  };
  const earlier = Date.now() - 10_000;
  const all = [await start("led", "wait"), await start("leaderless", "exit"), await start("ours", "exit")];
  const mark = markFor(world.dir);
  const owner = `${SEAT_MARKER}=${mark}`;
  for (const { id } of all) writeNote({ owner, id, from: earlier, until: id === all[2]!.id ? Date.now() : earlier });
  await execa(process.execPath, [join(ROOT, "dist/bundle/daemon/sweep.js"), mark], { env: world.env });
  expect(all.map(({ pid }) => isAlive(pid))).toEqual([true, true, false]);
  expect(readNotes().filter((note) => note.owner === owner && note.id === all[2]!.id)).toEqual([]);
});
