import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { testWorld } from "./support/test-world.ts";
import { until } from "./support/until.ts";

test("send, inbox, logs, link, status, retire, down and up work together", async () => {
  const world = await testWorld();
  world.script = ({ news }) => {
    const [, asked] = /ask:(\w+)/.exec(news) ?? [];
    if (asked === "channel") return { call: ["cotal_send", { text: "answer to channel" }] };
    return asked ? { call: ["cotal_dm", { to: "operator", text: `answer to ${asked}` }] } : { say: "Done.\u001b[2J" };
  };
  const spawned = await world.cli([
    "spawn",
    "--name",
    "ada",
    "--role",
    "crew",
    "--subscribe",
    "#general",
    "--prompt",
    "ask:prompt",
    "--detach",
  ]);
  expect(spawned.stdout).toMatch(/local mesh[^]*cotal-pi send ada/);
  await world.untilSeat("ada", ({ state }) => state === "idle" && world.requests.length === 2);

  expect((await world.cli(["send", "ADA", "ask:dm", "--reply"])).stdout).toBe("answer to dm");
  expect((await world.cli(["send", "@crew", "-", "--reply"], { input: "ask:role\n" })).stdout).toBe("answer to role");
  expect((await world.cli(["send", "#general", "ask:channel @ada", "--reply"])).stdout).toBe("answer to channel");
  expect(await world.json(["send", "ada", "no answer needed", "--wait"])).toMatchObject({ committedBy: ["ada"] });
  expect(await world.cli(["send", "#unread", "silence", "--reply", "--timeout", "200ms"])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("Timed out"),
  });
  expect((await world.cli(["send", "@nobody", "hello"])).stderr).toContain("The request waits for one");
  expect((await world.cli(["status"])).stderr).toContain("Tasks wait for @nobody");
  expect((await world.cli(["logs", "aad"])).stderr).toContain("Did you mean ada?");
  expect(await world.cli(["send", "nobody", "hello"])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining('No seat or peer is named "nobody"'),
  });
  expect((await world.cli(["send", "crew", "hello"])).stderr).toContain("Did you mean @crew?");
  expect((await world.cli(["send", "@cerw", "hello"])).stderr).toContain("Did you mean @crew?");
  const { messages } = await world.json(["inbox"]);
  expect(messages.map(({ text }: { text: string }) => text)).toEqual([
    "answer to prompt",
    "answer to dm",
    "answer to role",
  ]);

  const logs = (await world.cli(["logs", "ada"])).stdout;
  expect(logs).toMatch(/prompt +ask:prompt[^]*tool +cotal_dm[^]*mail +DM from operator: ask:dm/);
  expect(logs).not.toContain("\u001b");
  expect((await world.json(["logs", "--since", "2999-01-01"])).entries).toEqual([]);
  expect(await world.cli(["link"])).toMatchObject({
    stdout: expect.stringMatching(/^cotal:\/\/[0-9a-f]{64}@127\.0\.0\.1:\d+\/main$/),
  });

  const { supervisor, seats } = await world.json(["status"]);
  expect(supervisor).toEqual({ pid: await world.pidOf("daemon") });
  expect(seats).toMatchObject([
    {
      name: "ada",
      space: "main",
      connected: true,
      model: "scripted/model",
      cwd: world.cwd,
      oldestQueuedAt: null,
      costUsd: 0,
    },
  ]);

  expect(await world.json(["down"])).toEqual({ stopped: ["ada"], daemon: true });
  expect(world.processes()).toEqual([]);
  const checked = await world.cli(["status", "--check", "--json"]);
  expect(checked.exitCode, "tasks wait for roles that nobody has").toBe(1);
  expect(JSON.parse(checked.stdout)).toMatchObject({ supervisor: null, seats: [{ state: "stopped", pid: null }] });
  expect((await world.cli(["send", "ada", "sent while down"])).stderr).toContain("ada is stopped");
  expect(await world.json(["up"])).toEqual({ seats: [{ name: "ada", action: "resumed" }], warnings: [] });
  await world.untilRequest("sent while down");

  await world.json(["retire", "ada"]);
  expect(world.processes()).toEqual([]);
  expect((await world.json(["status"])).seats).toEqual([]);
  const second = await world.spawn("ada");
  expect(second.sessionId).not.toBe(seats[0].sessionId);
  expect(readFileSync(seats[0].sessionFile, "utf8")).toContain("ask:dm");
  expect((await world.json(["retire", "--all", "--purge"])).seats).toHaveLength(2);
  expect(await world.json(["status", "--all"])).toMatchObject({ supervisor: null, seats: [] });
});

test("the local mesh has exactly Cotal's streams and consumers, but for an inbox that never expires", async () => {
  const world = await testWorld();
  const seat = await world.spawn("ada", "--role", "crew");
  const peer = await world.peer();
  const streams = Object.fromEntries((await peer.jsm.streams.list().next()).map(({ config }) => [config.name, config]));
  const stream = (subject: string, particular: object) => ({
    subjects: [`cotal.main.${subject}.>`],
    retention: "limits",
    storage: "file",
    discard: "old",
    max_age: 0,
    max_msgs_per_subject: -1,
    duplicate_window: 120e9,
    allow_direct: false,
    ...particular,
  });
  expect(streams).toMatchObject({
    CHAT_main: stream("chat", { max_msgs_per_subject: 1000, allow_direct: true }),
    DM_main: stream("inst", {}),
    TASK_main: stream("svc", { retention: "workqueue" }),
    INBOX_main: stream("dinbox", { max_msgs_per_subject: 1000, duplicate_window: 7200e9 }),
    DLV_main: stream("dlv", { max_msgs_per_subject: 1000, duplicate_window: 7200e9 }),
    KV_cotal_presence_main: { storage: "memory", max_age: 6e9, max_msgs_per_subject: 1 },
    KV_cotal_channels_main: { storage: "file", max_age: 0, max_msgs_per_subject: 1 },
  });
  const { config } = await peer.inbox(seat);
  expect(config).toMatchObject({
    ack_policy: "explicit",
    ack_wait: 60e9,
    filter_subject: `cotal.main.inst.${seat.principal}.>`,
  });
  expect(config.inactive_threshold).toBeUndefined();
  expect((await peer.jsm.consumers.info("TASK_main", "svc_crew")).config).toMatchObject({
    deliver_policy: "all",
    ack_wait: 60e9,
    filter_subject: "cotal.main.svc.crew.>",
  });
  expect(await peer.presence(seat.principal)).toMatchObject({
    card: { id: seat.principal, name: "ada", kind: "agent", role: "crew", protocolVersion: "0.4" },
    lifecycleUid: seat.lifecycleUid,
  });
  await world.json(["retire", "ada", "--purge"]);
  await expect(peer.inbox(seat)).rejects.toThrow("consumer not found");
  expect(await world.pidOf("broker"), "the broker stays while a peer uses it").toBeGreaterThan(0);
  await peer.nc.close();
  await until(() => world.processes().length === 0);
});

describe("a spawn that cannot succeed gives the cause and the fix, and leaves nothing", () => {
  type Case = [
    name: string,
    flags: string[],
    message: RegExp,
    arrange?: (world: Awaited<ReturnType<typeof testWorld>>) => void,
  ];
  const replacePi =
    (script: string): Case[3] =>
    (world) => {
      rmSync(join(world.bin, "pi"));
      if (script) world.write("../bin/pi", `#!/bin/sh\n${script}\n`, 0o755);
    };
  test.each<Case>([
    ["missing pi", [], /pi is not on PATH.*npm install -g/, replacePi("")],
    ["old Pi", [], /Pi 0\.79\.9 is too old.*npm install -g/, replacePi("echo 0.79.9")],
    [
      "missing broker",
      [],
      /nats-server is not on PATH.*brew install/,
      (world) => rmSync(join(world.bin, "nats-server")),
    ],
    ["mistyped model", ["--model", "scripted/modle"], /does not know the model "scripted\/modle".*scripted\/model/],
    ["unknown model", ["--model", "no-such-thing"], /no-such-thing.*--list-models/s],
    ["loosely matched model", ["--model", "scripted/oth"], /not an exact model id.*scripted\/other/],
    ["missing key", ["--model", "anthropic/claude-sonnet-4-6"], /no key for the provider "anthropic".*API key/],
    ["missing persona", ["nobody"], /No persona at .*\.cotal\/agents\/nobody\.md\. Create/],
    ["bad cwd", ["--cwd", "nowhere"], /nowhere is not a folder.*--cwd/],
    [
      "broken extension",
      [],
      /exited with code 1.*it broke/s,
      (world) => world.extension("broken", 'throw new Error("it broke");'),
    ],
  ])("%s", async (_name, flags, message, arrange) => {
    const world = await testWorld();
    arrange?.(world);
    const { exitCode, stderr } = await world.cli(["spawn", ...flags]);
    expect(stderr).toMatch(message);
    expect(stderr).not.toMatch(/^\s+at .*cotal-pi/m);
    expect(exitCode).toBe(1);
    expect(world.processes()).toEqual([]);
    expect(await world.json(["status", "--all"])).toMatchObject({ supervisor: null, seats: [] });
  });

  test("a mistyped model and a missing key on 0.79", async () => {
    const world = await testWorld({ pi: "0.79.10" });
    expect((await world.cli(["spawn", "--model", "scripted/modle"])).stderr).toContain("does not know the model");
    expect((await world.cli(["spawn", "--model", "anthropic/claude-sonnet-4-6"])).stderr).toContain(
      "no key for the provider",
    );
  });
});

test("usage errors exit 2, and the unsupported options are refused by name", async () => {
  const world = await testWorld();
  const refusals = {
    "--resume=abc": "--resume: Resuming a session",
    "--variant=high": "--variant: Model variants",
    "--share-tools": "MCP sharing",
    "--opt=a=b": "--opt: Raw launch options",
    "--": "arguments after --",
    "--sleep-after=5": "must be a duration with its unit",
    "--name=a/b": "no / or",
    "--bogus": "Nonexistent flag",
  };
  for (const [flag, message] of Object.entries(refusals)) {
    expect(await world.cli(["spawn", flag])).toMatchObject({ exitCode: 2, stderr: expect.stringContaining(message) });
  }
  const { stdout, stderr, exitCode } = await world.cli(["status", "nobody", "--json"]);
  expect([JSON.parse(stdout), stderr, exitCode]).toEqual([
    { error: { code: "no_such_seat", message: expect.stringContaining('No seat is named "nobody"') } },
    "",
    1,
  ]);
});

test("the demo tells its story, and cleans up after itself, on Ctrl-C too", { timeout: 300_000 }, async () => {
  const world = await testWorld();
  const env = { TMPDIR: world.dir };
  const leftovers = () => readdirSync(world.dir).filter((name) => name.startsWith("cotal-pi-demo"));
  const { stdout, stderr, exitCode } = await world.cli(["demo"], { env });
  expect(stdout, stderr).toMatch(/model is scripted[^]*#1 .*Landed[^]*#3 .*begins[^]*kill -9[^]*back at work in \d/);
  expect(stdout).toMatch(/#[12] +conflicts in CHANGELOG\.md/);
  expect(stdout).toMatch(/#4 +the reviewer sends it back: It deletes the test/);
  expect(stdout).toMatch(/cotal-pi report\n4 tasks: 4 landed\.[^]*1 crash, recovered\.[^]*git log[^]*git merge/);
  expect(stdout.match(/(?<=^[\da-f]{7,} builder-\d: ).*/gm)?.toSorted()).toEqual([
    "Add initials",
    "Add permalink",
    "Add slug",
    "Count hyphenated words apart",
  ]);
  expect([exitCode, world.processes(), leftovers()]).toEqual([0, [], []]);

  const interrupted = world.cli(["demo"], { env });
  await until(() => world.processes().some(({ command }) => command === "pi"));
  interrupted.kill("SIGINT");
  expect([(await interrupted).exitCode, world.processes(), leftovers()]).toEqual([1, [], []]);
});
