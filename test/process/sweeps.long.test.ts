import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test, vi } from "vitest";
import { spawnPi } from "../../src/pi/handle.ts";
import { PiProcess } from "../../src/pi/process.ts";
import { versionOf } from "../../src/process/programs.ts";
import { assignOwners, isAlive, parsePs, SEAT_MARKER } from "../../src/process/table.ts";
import { brand, findJobs, markFor, reap, signal, stopWithTools, summarise } from "../../src/process/tree.ts";
import { barePi, installMcpServer, obeyRun } from "../pi/support/bare-pi.ts";
import { requires } from "../support/requirements.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { PI_VERSIONS, type World } from "../support/world.ts";

const anyAlive = (pids: number[]) => pids.some(isAlive);
/** Perl's title overwrites its environment. It then writes its pid to a file of that name. */
const titled = (name: string) =>
  `perl -e '$0 = "${name}" . " " x 9000; open F, ">${name}"; print F $$; close F; sleep 300'`;
const plain = (name: string) => `sh -c 'echo $$ > ${name}; exec sleep 300'`;

async function pidIn(world: World, name: string) {
  const file = join(world.cwd, name);
  const pid = await until(() => existsSync(file) && Number(readFileSync(file, "utf8")), name);
  onTestFinished(() => signal(pid, "SIGKILL"));
  return pid;
}

/** Runs a script as a seat's Pi would: marked, in a session of its own. */
async function seatShell(world: World, script: string, isBranded: boolean) {
  const mark = markFor(world.dir);
  const shell = execa("sh", ["-c", `read _; ${script}`], {
    cwd: world.cwd,
    env: { ...world.env, [SEAT_MARKER]: mark },
    extendEnv: false,
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
    reject: false,
  });
  if (isBranded) expect(brand(shell.pid!, mark)).toBe(true);
  shell.stdin.end("\n");
  return { shell, sweep: (graceMs?: number) => reap(SEAT_MARKER, new Set([mark]), graceMs) };
}

test.each(PI_VERSIONS)("Pi %s: a stop lets git clean up, and pays for no further request", async (version) => {
  const world = await testWorld({ pi: version });
  obeyRun(world);
  await execa("sh", ["-c", "git init -q && echo a > a && git add a"], { cwd: world.cwd });
  world.write(
    ".git/hooks/pre-commit",
    "#!/bin/sh\ntrap 'sleep 0.2; touch cleaned; exit 1' TERM\ntouch began\nsleep 300 & wait\n",
    0o755,
  );
  const { pi, mark, prompt } = await barePi(world);
  await prompt("run: git -c user.name=a -c user.email=a@b commit -am one; touch went-on");
  await until(() => existsSync(join(world.cwd, "began")));
  const present = () => [".git/index.lock", "cleaned", "went-on"].filter((name) => existsSync(join(world.cwd, name)));
  expect(present()).toEqual([".git/index.lock"]);
  const { ended } = await stopWithTools(pi.pid, mark, () => pi.stop(mark), 20_000);
  expect(present()).toEqual(["cleaned"]);
  expect(await pi.exited).toBe("Pi exited with code 143.");
  expect(world.requests).toHaveLength(1);
  expect(ended.map(({ command }) => command)).toContain("git -c user.name=a -c user.email=a@b commit -am one");
  expect(world.processes()).toEqual([]);
});

test("an MCP server is no job, a background command is, and one that ignores SIGTERM still ends", async () => {
  const world = await testWorld();
  obeyRun(world);
  installMcpServer(world);
  const binary = world.write("wrapper", '#!/bin/sh\npi "$@"\nexit\n', 0o755);
  const { pi, mark, turn } = await barePi(world, { binary });
  const jobs = async () => findJobs(mark, pi.pid!);
  await until(() => world.processes().some(({ command }) => command === "sleep 7001"));
  expect(await jobs()).toEqual([]);
  await turn(`run: ${plain("brief")} & trap '' TERM; ${plain("stubborn")} &`);
  const pids = [await pidIn(world, "brief"), await pidIn(world, "stubborn")];
  expect(new Set(await jobs())).toEqual(new Set(pids));
  signal(pids[0]!, "SIGKILL");
  await until(() => !anyAlive([pids[0]!]));
  expect(anyAlive(pids)).toBe(true);
  const { ended } = await stopWithTools(pi.pid, mark, () => pi.stop(mark), 50);
  expect(ended).toContainEqual({ pid: pids[1], command: "sleep 300" });
  expect(world.processes()).toEqual([]);
});

test("a sweep finds what has lost its marker and left, and spares what asks", async () => {
  requires("prlimit");
  const world = await testWorld();
  const spare = "COTAL_PI_SEAT=spare prlimit --locks=0:";
  const { sweep } = await seatShell(
    world,
    `setsid -f ${titled("left")}; env -i setsid -f ${plain("cleared")}
    ${spare} ${titled("server")} & ${spare} setsid -f ${titled("master")}
    COTAL_PI_SEAT=spare sh -c '"$@"; :' - ${titled("worker")} &
    COTAL_PI_SEAT=0123456789abcdef ${plain("other-seat")} & wait`,
    true,
  );
  const names = ["left", "cleared", "server", "master", "worker", "other-seat"];
  const pids = await Promise.all(names.map((name) => pidIn(world, name)));
  expect(readFileSync(`/proc/${pids[0]}/environ`, "utf8")).not.toContain(SEAT_MARKER);
  expect((await sweep()).ended).toContainEqual({ pid: pids[0], command: "left" });
  expect(names.filter((_, index) => isAlive(pids[index]!))).toEqual(["server", "master", "worker", "other-seat"]);
});

test("without a brand, a titled process is found by its parent or its session", async () => {
  const world = await testWorld();
  const { sweep } = await seatShell(world, `(${titled("orphan")} &); setsid ${titled("child")} & wait`, false);
  const pids = [await pidIn(world, "orphan"), await pidIn(world, "child")];
  await sweep();
  expect(anyAlive(pids)).toBe(false);
});

test("a sweep with a grace lets an orphaned tool clean up", async () => {
  const world = await testWorld();
  const { sweep } = await seatShell(world, `trap 'touch cleaned; exit' TERM; ${plain("tool")} & wait`, false);
  await pidIn(world, "tool");
  await sweep(20_000);
  expect(existsSync(join(world.cwd, "cleaned"))).toBe(true);
});

test.each(["a seat's Pi ends with its whole tree but a spared branch", "any other ends with all of it"])(
  "if it ignores SIGTERM, %s",
  async (name) => {
    requires("ps");
    const world = await testWorld();
    const mark = name.includes("seat") ? markFor(world.dir) : undefined;
    const script = `trap '' TERM; env -i setsid ${plain("tool")} & COTAL_PI_SEAT=spare ${plain("server")} & wait`;
    const env = mark ? { ...world.env, [SEAT_MARKER]: mark } : world.env;
    const deaf = { event: () => undefined, streaming: () => undefined, stderr: () => undefined };
    const pi = new PiProcess(spawnPi({ binary: "sh", args: ["-c", script], cwd: world.cwd, env }), deaf);
    const [tool, server] = [await pidIn(world, "tool"), await pidIn(world, "server")];
    await pi.stop(mark);
    await until(() => !anyAlive(mark ? [tool] : [tool, server]));
    expect(isAlive(server)).toBe(mark !== undefined);
  },
);

test("a wrapper that hangs when it is asked its version is ended with its child", async () => {
  requires("ps");
  const world = await testWorld();
  const wrapper = world.write("wrapper", `#!/bin/sh\ncd '${world.cwd}'\n${plain("child")}\nexit\n`, 0o755);
  vi.useFakeTimers({ shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  const asked = expect(versionOf(wrapper, world.env)).rejects.toMatchObject({ code: "pi_failed" });
  const child = await pidIn(world, "child");
  await vi.advanceTimersByTimeAsync(30_000);
  await asked;
  await until(() => !isAlive(child));
});

test("a sweep leaves the daemon, keeper, broker and Pi that an agent's shell started", async () => {
  requires("prlimit");
  const world = await testWorld();
  const { sweep } = await seatShell(world, `cotal-pi spawn --name other; ${plain("after")}`, true);
  const after = await pidIn(world, "after");
  const { pid } = await world.untilSeat("other", "idle");
  const kept = [pid!, await world.pidOf("daemon"), await world.pidOf("keeper"), await world.pidOf("broker")];
  await sweep();
  expect([after, ...kept].filter(isAlive)).toEqual(kept);
});

test("macOS's listing gives owners by marker, parent and group, and never logs an environment", () => {
  const rows = [
    "10 1 10 Ss pi",
    "11 10 11 S nginx: master",
    "21 1 20 S make",
    "22 1 20 S puma",
    "23 1 20 Z (gone)",
    "30 1 30 S -zsh",
    "31 30 30 S marked",
  ].map((row) => row.replace(/ [SZ]s? /, "$&  Sat Jan  2 11:25:15 2027     "));
  const withEnv = ["10 pi", "21 make", "31 marked"].map((row) => ` ${row} KEY=secret ${SEAT_MARKER}=${markFor("a")}`);
  expect(parsePs(rows, [])[0]?.startedAt).toBe(Date.UTC(2027, 0, 2, 11, 25, 15));
  const owned = assignOwners(parsePs(rows, withEnv), 99).filter(({ owner }) => owner);
  expect(owned.map(({ command }) => command).toSorted()).toEqual(["make", "marked", "nginx: master", "pi", "puma"]);
});

test("what a sweep reports is bounded, and is plain text", () => {
  const { ended, more } = summarise(
    Array.from({ length: 250 }, (_, pid) => ({ pid, command: `a\u001b\nb${"c".repeat(999)}` })),
  );
  expect([ended.length, more, ended[0]?.command]).toEqual([200, 50, `a b${"c".repeat(196)}`]);
});
