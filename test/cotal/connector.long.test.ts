import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { obedient, order, useTool } from "../mesh/support/obedient.ts";
import { standInCotalUp } from "../mesh/support/stand-in-cotal-up.ts";
import { freePorts, startBroker } from "../support/broker.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { ROOT } from "../support/world.ts";
import { COTAL_KINDS, installBeside, runInTerminal, standInManager } from "./support/stand-in-manager.ts";

test.each(COTAL_KINDS)(
  "a Cotal that %s gets connector pi, which refuses by name what it cannot honour",
  async (kind) => {
    const world = await testWorld();
    const refusals: [object, string][] = [
      [{ resume: "abc" }, "(resume)"],
      [{ continueSession: "abc" }, "(resume)"],
      [{ reopenSession: "abc" }, "(resume)"],
      [{ variant: "high" }, "(variant)"],
      [{ mcpServers: { files: {} } }, "(mcpServers)"],
      [{ launchOptions: { a: "b" } }, "(launchOptions"],
      [{ userAuth: { owner: "u", actor: "a" } }, "(userAuth)"],
      [{ prompt: " " }, "prompt is blank"],
    ];
    const { registered, launches, eventChannel } = await standInManager(world, kind).load(
      refusals.map(([opts]) => ({ space: "main", name: "ada", ...opts })),
    );
    expect(registered).toEqual({
      "connector:pi": { kind: "connector", name: "pi", requires: ["pi"], supportsPrompt: true },
    });
    expect(eventChannel).toBe("events.local.UABC");
    expect(launches).toEqual(refusals.map(([, text]) => ({ refusal: expect.stringContaining(text) })));
    expect(readdirSync(world.dir).filter((name) => name.startsWith("cotal-launch"))).toEqual([]);

    const manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
    expect(manifest).not.toHaveProperty("dependencies");
    expect(manifest.peerDependencies).toHaveProperty(["@cotal-ai/core"]);
  },
);

test.each([
  ["no core", undefined],
  ["a core that has no registry", "export {};"],
])("with %s the entry loads in silence, and registers with the host that it is given", async (_, core) => {
  const cwd = installBeside(await testWorld(), core);
  const program = `(await import("cotal-pi")).default({ register: ({ name }) => console.log(name) });`;
  const { all } = await execa(process.execPath, ["--input-type=module", "--eval", program], { cwd, all: true });
  expect(all).toBe("pi");
});

test("the launch spec forwards identity and rights unchanged, and keeps secrets in a private file", async () => {
  const world = await testWorld();
  const base = { space: "main", name: "ada", servers: "nats://mesh.invalid:1", mcpServers: {}, launchOptions: {} };
  const full = {
    ...base,
    role: "crew",
    id: "UABC",
    lifecycleUid: "a".repeat(26),
    backfillFloor: 0,
    acceptedToken: "secret-of-the-manager",
    creds: "/secret/ada.creds",
    subscribe: ["a"],
    allowSubscribe: ["a", "b.>"],
    allowPublish: [],
    envAllow: ["WANTED", "UNSET", "COTAL_TOKEN"],
  };
  const env = {
    WANTED: "yes",
    UNWANTED: "no",
    OPENAI_API_KEY: "key",
    COTAL_TOKEN: "the manager's",
    COTAL_ROLE: "boss",
  };
  const { launches } = await standInManager(world).load([full, base], env);
  const [spec, bare] = launches.map((launch) => launch.spec!);
  const material = spec!.env.COTAL_LAUNCH_MATERIAL!;
  expect(spec!.env).toEqual({
    ...world.env,
    TMPDIR: world.dir,
    WANTED: "yes",
    OPENAI_API_KEY: "key",
    COTAL_LAUNCH_MATERIAL: material,
    COTAL_PI_UMASK: expect.stringMatching(/^[0-7]+$/),
    COTAL_SPACE: "main",
    COTAL_NAME: "ada",
    COTAL_ROLE: "crew",
    COTAL_ID: "UABC",
    COTAL_LIFECYCLE_UID: full.lifecycleUid,
    COTAL_BACKFILL_FLOOR: "0",
    COTAL_SUBSCRIBE: "a",
    COTAL_ALLOW_SUBSCRIBE: "a,b.>",
    COTAL_ALLOW_PUBLISH: "",
  });
  expect(JSON.stringify(spec)).not.toMatch(/secret|mesh\.invalid/);
  expect(JSON.parse(readFileSync(material, "utf8"))).toEqual({ servers: base.servers, creds: full.creds });
  expect([material, ...spec!.artifacts].map((path) => statSync(path).mode & 0o777)).toEqual([0o600, 0o700]);
  expect(bare!.env).toMatchObject({ COTAL_ALLOW_SUBSCRIBE: "", COTAL_ALLOW_PUBLISH: "" });
  expect(bare!.env).not.toHaveProperty("COTAL_ROLE");
});

test("launched in a terminal, the seat joins as the minted principal, recovers by itself, and SIGTERM leaves nothing", async () => {
  const world = await testWorld();
  world.script = obedient;
  const { broker, peer, mint } = await standInCotalUp(world);
  const ada = await mint("ada", { role: "crew", read: ["general"], post: ["general"] });
  const run = await standInManager(world).launch(
    {
      space: "main",
      name: "ada",
      role: "crew",
      id: ada.actor,
      lifecycleUid: ada.lifecycleUid,
      servers: broker.url,
      creds: ada.creds,
      subscribe: ["general"],
      allowSubscribe: ["general"],
      allowPublish: ["general"],
      configPath: world.write("pirate.md", "---\nname: pirate\nmodel: scripted/model\n---\nSpeak like a pirate.\n"),
      model: "scripted/other",
      prompt: `--resume isn't meant\n${order("cotal_send", { text: "ahoy" })}`,
      envAllow: ["WANTED"],
      resolvedBinaries: { pi: join(world.bin, "pi") },
    },
    { WANTED: "yes" },
  );
  expect(await until(() => peer.presence(ada.principal), run.screen)).toMatchObject({
    card: { id: ada.principal, name: "ada", role: "crew" },
    lifecycleUid: ada.lifecycleUid,
  });
  await until(() => peer.posts.length > 0, run.screen);
  expect(world.requests[0]).toMatchObject({
    model: "other",
    system: expect.stringContaining("like a pirate"),
    news: expect.stringContaining("--resume isn't meant"),
  });
  await until(() => /tool +cotal_send/.test(run.screen()), run.screen);
  expect(existsSync(run.spec.artifacts[0]!)).toBe(false);
  const { supervisor, seats } = await world.json(["status"]);
  expect([supervisor, seats]).toMatchObject([
    { pid: await world.pidOf("daemon") },
    [{ name: "ada", foreground: true, principal: ada.principal, connected: true }],
  ]);

  process.kill(seats[0].pid, "SIGKILL");
  await world.untilSeat("ada", ({ state, restarts }) => state === "idle" && restarts === 1);
  const environment = await useTool(world, peer, ada, "bash", { command: "env; setsid sleep 600 >/dev/null 2>&1 &" });
  expect(environment).toContain("WANTED=yes");
  expect(environment).not.toMatch(/COTAL_(NAME|ID|CREDS|LAUNCH)|\.creds/);

  process.kill(run.pid, "SIGTERM");
  expect(await run.exitCode).toBe(0);
  expect(world.processes().map(({ pid }) => pid)).toEqual([broker.pid]);
  expect(readdirSync(world.home.sockets)).toEqual([]);
  expect(await peer.presence(ada.principal)).toMatchObject({ status: "offline" });
  expect(await world.json(["status", "--check"])).toMatchObject({ supervisor: null, seats: [] });
  expect(broker.violations()).toEqual([]);
});

test("a crash loop exits non-zero, with the reason as the last line", async () => {
  const world = await testWorld();
  const broker = await startBroker(world);
  world.extension(
    "fragile",
    'pi.on("before_provider_request", () => { console.error("Error: it broke " + "badly ".repeat(30)); process.exit(7); });',
  );
  const { launches } = await standInManager(world).load([
    { space: "main", name: "ada", servers: broker.url, prompt: "go" },
  ]);
  const spec = launches[0]!.spec!;
  // The default budget would wait half a minute.
  const run = await runInTerminal(world, { ...spec, args: [...spec.args, "--max-restarts=1"] });
  expect(await run.exitCode).toBe(1);
  expect(run.lastLine()).toMatch(/^Error: Retired: .*exited with code 7.*it broke/);
  expect(world.processes().map(({ pid }) => pid)).toEqual([broker.pid]);
});

test("a launch that fails also ends with its cause, however long the message", async () => {
  const world = await testWorld();
  const manager = standInManager(world);
  const opts = { space: "main", name: "ada", servers: (await startBroker(world, "authorization { token: t }")).url };
  const cases: [object, RegExp][] = [
    [{}, /^Error: Cannot join .*Authorization Violation/],
    [{ servers: `nats://127.0.0.1:${(await freePorts(1))[0]}` }, /^Error: Cannot join .*refused/],
    [{ configPath: world.write("p.md", "---\nname: p\nvariant: high\n---\n") }, /^Error: .*variant/],
  ];
  for (const [particular, cause] of cases) {
    const run = await manager.launch({ ...opts, ...particular });
    expect([await run.exitCode, run.lastLine()]).toEqual([1, expect.stringMatching(cause)]);
  }
  expect((await world.json(["status", "--all"])).seats).toEqual([]);
});
