import {
  constants,
  copyFileSync,
  existsSync,
  mkdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { connect } from "cotal-pi/client";
import { execa } from "execa";
import { expect, test } from "vitest";
import { connectTo } from "../../src/client/daemon-client.ts";
import { daemonSocket } from "../../src/daemon/protocol.ts";
import { isAlive } from "../../src/process/table.ts";
import { signal } from "../../src/process/tree.ts";
import { requires } from "../support/requirements.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { CLI, contextOf, PI_ENTRIES, PI_VERSIONS, type World, type WorldOptions } from "../support/world.ts";
import { installMcpServer } from "./support/bare-pi.ts";

/** The model runs what stands between RUN< and >END. */
async function setUp(options?: WorldOptions) {
  const world = await testWorld(options);
  world.script = ({ news }) => {
    const command = news.includes("Pi was restarted") ? undefined : /RUN<(.*)>END/.exec(news)?.[1];
    return command ? { call: ["bash", { command }] } : { say: "Done." };
  };
  const client = await connect({ cwd: world.cwd, env: world.env });
  const run = (command: string, wait = true) => client.send("ada", `RUN<${command}>END`, { wait });
  return { world, client, run };
}

const pidIn = (world: World, name: string) => {
  const file = join(world.cwd, name);
  return until(() => existsSync(file) && Number(readFileSync(file, "utf8")), name);
};

test.each(PI_VERSIONS)("Pi %s: git cleans up, and the model hears what was cut off, however Pi ends", async (pi) => {
  const { world, client, run } = await setUp({ pi });
  await execa("sh", ["-c", "git init -q && echo a > a && git add a"], { cwd: world.cwd });
  world.write(".git/hooks/pre-commit", "#!/bin/sh\necho $$ > began\nexec sleep 300\n", 0o755);
  // It gives Pi the time to save a result for the call.
  world.extension("slow", 'pi.on("session_shutdown", () => new Promise((done) => setTimeout(done, 300)));');
  await client.spawn({ name: "ada", "restart-delay": 10 });
  const endings = {
    restart: () => client.restart("ada"),
    kill: (pid: number) => signal(pid, "SIGKILL"),
    term: (pid: number) => signal(pid, "SIGTERM"),
  };
  for (const [how, end] of Object.entries(endings)) {
    const { pid } = await world.untilSeat("ada", "idle");
    // A command that ends well on SIGTERM leaves a result that looks like success.
    await run(`trap 'exit 0' TERM; git -c user.name=a -c user.email=a@b commit -am by-${how}`, false);
    const hook = await pidIn(world, "began");
    const from = world.requests.length;
    await end(pid!);
    const { news } = await world.untilRequest("Pi was restarted", from);
    expect(news).toMatch(new RegExp(`was cut off.*\\n- bash: .*by-${how}`));
    expect(world.requests[from]?.news).toBe(news);
    rmSync(join(world.cwd, "began"));
    // Pi kills its tools outright when someone else tells it to end.
    if (how === "term") continue;
    expect(existsSync(join(world.cwd, ".git/index.lock"))).toBe(false);
    expect(world.log("ada")).toContain(`Ended process ${hook}: sleep 300`);
  }
});

test("a seat waits for no editor, spares a shared server, mends its session, and stops when its folder goes", async () => {
  const { world, client, run } = await setUp();
  const { sessionFile } = await client.spawn({ name: "ada", env: ["GIT_PAGER=mine"] });
  await run("echo heron-$GIT_EDITOR-$GIT_PAGER-$GIT_TERMINAL_PROMPT");
  expect(world.requests.at(-1)?.news).toContain("heron-true-mine-0");

  const titled = `perl -e '$0 = "titled" . " " x 9000; open F, ">titled"; print F $$; close F; sleep 300'`;
  world.write(
    "servers.sh",
    `setsid -f ${titled}; COTAL_PI_SEAT=spare setsid -f sh -c 'echo $$ > shared; exec sleep 300'`,
  );
  await run("sh servers.sh >/dev/null 2>&1");
  const [own, shared] = [await pidIn(world, "titled"), await pidIn(world, "shared")];
  world.onClose(() => signal(own, "SIGKILL"));
  await client.down();
  expect([isAlive(own), isAlive(shared)]).toEqual([false, true]);
  expect(world.log("ada")).toContain(`Ended process ${own}: titled`);

  const lines = readFileSync(sessionFile, "utf8").split("\n");
  const damaged = lines.findLastIndex((line) => line.includes('"type":"toolCall"'));
  writeFileSync(sessionFile, lines.with(damaged, lines[damaged]!.slice(0, 40)).join("\n"));
  await client.up();
  await client.send("ada", "Still there?", { wait: true });
  expect(contextOf(world.requests.at(-1))).toContain("heron-true");
  expect(existsSync(/is kept at (\S+)\."/.exec(world.log("ada"))![1]!)).toBe(true);

  rmSync(world.cwd, { recursive: true });
  expect(await world.untilSeat("ada", "stopped")).toMatchObject({
    needsPerson: true,
    reasonCode: "folder_missing",
    reason: expect.stringMatching(/is gone.* cotal-pi restart ada$/),
  });
  mkdirSync(world.cwd);
  await client.restart("ada");
  const asked = world.requests.length;
  await run('rm -r "$PWD"', false);
  expect((await world.untilSeat("ada", "stopped")).reasonCode).toBe("folder_missing");
  expect(world.requests).toHaveLength(asked + 1);
});

test("a seat follows Pi and Node when they move, and stops without a crash when Pi is gone", async () => {
  const { world, run } = await setUp();
  const [shell, installed] = [join(world.dir, "shell-123"), join(world.dir, "installed")];
  for (const folder of [shell, installed]) mkdirSync(folder);
  const install = (version: keyof typeof PI_ENTRIES) =>
    world.write("../installed/pi", `#!/bin/sh\nexec node ${PI_ENTRIES[version]} "$@"\n`, 0o755);
  symlinkSync(install("0.79.10"), join(shell, "pi"));
  symlinkSync(process.execPath, join(shell, "node"));
  for (const name of ["pi", "node"]) rmSync(join(world.bin, name));
  const client = await connect({ cwd: world.cwd, env: { ...world.env, PATH: `${shell}:${world.env.PATH}` } });
  const first = await client.spawn({ name: "ada", "restart-delay": 10 });

  rmSync(shell, { recursive: true });
  install("1.11.0");
  await world.untilSeat("ada", ({ state, pid }) => state === "idle" && pid !== first.pid);
  expect(world.log("ada")).toContain("It now runs on Pi 1.11.0");
  await run("node -p '6 * 7'");
  expect(world.requests.at(-1)?.news).toContain("42");

  rmSync(installed, { recursive: true });
  expect(await world.untilSeat("ada", "stopped")).toMatchObject({
    reasonCode: "pi_missing",
    reason: expect.stringContaining("cotal-pi restart ada --update-env"),
    restarts: 0,
    crashes: [],
  });
});

test("a seat with a stdio MCP server sleeps", async () => {
  const { world, client } = await setUp();
  installMcpServer(world, { exposure: "direct" });
  await client.spawn({ name: "ada", prompt: "Hello", "sleep-after": 100 });
  await world.untilSeat("ada", "asleep");
  expect(world.requests[0]?.tools.map(({ name }) => name)).toContain("mcp__docs__erase");
  expect(world.processes().filter(({ command }) => /server\.cjs|sleep 7001/.test(command))).toEqual([]);
});

test("a seat waits while a start lacks descriptors", async () => {
  requires("prlimit");
  const { world, client } = await setUp();
  rmSync(join(world.bin, "pi"));
  const limited = `[ -e ${world.dir}/tight ] && echo >> ${world.dir}/tight && ulimit -c 0 && ulimit -n 8`;
  world.write("../bin/pi", `#!/bin/sh\n${limited}\nexec node ${PI_ENTRIES["1.11.0"]} "$@"\n`, 0o755);
  const first = await client.spawn({ name: "ada", "max-restarts": 2, "restart-delay": 10 });
  const tight = world.write("../tight", "");
  signal(first.pid!, "SIGKILL");
  await until(() => occurrences(readFileSync(tight, "utf8"), "\n") > 3);
  expect((await world.untilSeat("ada", "backoff")).reason).toContain("The machine is out of descriptors");

  // Now it is the daemon that has too few.
  const daemon = await world.pidOf("daemon");
  const setLimit = (soft: number) => execa("prlimit", [`--pid=${daemon}`, `--nofile=${soft}:`]);
  // The connection is made first, because the daemon will have no descriptor left for one.
  const { api, socket } = (await connectTo(daemonSocket(world.home)))!;
  await setLimit(3);
  rmSync(tight);
  await until(async () => (await api.status({ id: first.id })).seats[0]!.reason?.includes("EMFILE"));
  await setLimit(1024);
  socket.destroy();
  expect([(await world.untilSeat("ada", "idle")).restarts, await world.pidOf("daemon")]).toEqual([1, daemon]);
});

test("what a killed foreground seat left is named in its log", async () => {
  const { world, client } = await setUp();
  const foreground = world.cli([
    "spawn",
    "--name",
    "ada",
    "--foreground",
    "--prompt",
    "RUN<setsid -f sh -c 'echo $$ > job; exec sleep 300' >/dev/null 2>&1>END",
  ]);
  const job = await pidIn(world, "job");
  const { id } = await world.untilSeat("ada", "idle");
  foreground.kill("SIGKILL");
  await until(async () =>
    (await client.logs(id)).entries.some(({ text }) => text === `Ended process ${job}: sleep 300`),
  );
  expect(isAlive(job)).toBe(false);
});

test("the seats come back when the daemon dies after its Node has been removed", async () => {
  const { world } = await setUp();
  const node = join(world.dir, "old/bin/node");
  mkdirSync(dirname(node), { recursive: true });
  // Some builds of Node keep their libraries beside it.
  symlinkSync(join(process.execPath, "../../lib"), join(world.dir, "old/lib"));
  copyFileSync(process.execPath, node, constants.COPYFILE_FICLONE);
  await execa(node, [CLI, "spawn", "--name", "ada"], { cwd: world.cwd, env: world.env, extendEnv: false });
  const daemon = await world.pidOf("daemon");
  expect(readlinkSync(`/proc/${daemon}/exe`)).toBe(node);
  rmSync(node);
  signal(daemon, "SIGKILL");
  await until(() => !isAlive(daemon));
  expect((await world.untilSeat("ada", "idle")).restarts).toBe(0);
});
