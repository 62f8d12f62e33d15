import { existsSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { requires, suiteRequires } from "../../support/requirements.ts";
import { until } from "../../support/until.ts";
import { NEWEST_PI, PI_VERSIONS, type World } from "../../support/world.ts";
import { bash, type Call, loopbackServer, sandboxWorld, useTools } from "./confined.ts";

const KEY = "sk-provider-5d1c09e7";

describe.each(PI_VERSIONS)("a sandboxed seat on Pi %s", (pi) => {
  let world: World;
  let git: (...args: string[]) => string;
  let allowed: Awaited<ReturnType<typeof loopbackServer>>;
  const use = (...calls: Call[]) => useTools(world, "ada", ...calls);

  suiteRequires(["sandbox"], async () => {
    ({ world, git } = await sandboxWorld(pi));
    allowed = await loopbackServer("welcome");
    world.write("../.ssh/id_test", "PRIVATE");
    world.write("../.npmrc", "# PRIVATE");
    world.write("../elsewhere/file", "untouched");
    const env = { ANTHROPIC_API_KEY: KEY, ANTHROPIC_IDENTITY_TOKEN_FILE: world.write("../identity", "PRIVATE") };
    const flags = ["--sandbox", "--allow-host", allowed.host, "--allow-write", "../extra", "--env", "NAMED=given"];
    const tools = ["--tools", "read,bash,edit,write,grep,find,ls"];
    await world.json(["spawn", "./ada.md", ...flags, ...tools], { env });
  });
  afterAll(() => world?.close());

  test("does ordinary work with every tool", async () => {
    const [status, , , read, grep, find, ls, commit, npm, , tmp, long] = await use(
      bash("git status --porcelain; git clean -fd; echo clean $?"),
      ["write", { path: "src/a.txt", content: "one é\n" }],
      ["edit", { path: "src/a.txt", edits: [{ oldText: "one", newText: "two" }] }],
      ["read", { path: "src/a.txt" }],
      ["grep", { pattern: "two", glob: "*.txt" }],
      ["find", { pattern: "*.txt" }],
      ["ls", {}],
      bash("git add -A && git commit -qm Second && echo x > ../extra/x && echo committed"),
      bash("npm test"),
      ["write", { path: "/tmp/note", content: "kept" }],
      bash("cat /tmp/note"),
      bash("seq 5000"),
    );
    expect([status, read, grep, find, commit, tmp].map((text) => text?.trim())).toEqual([
      "clean 0",
      "two é",
      "src/a.txt:1: two é",
      "src/a.txt",
      "committed",
      "kept",
    ]);
    expect(ls).toMatch(/package.json\nsrc\//);
    expect(npm).toContain("42");
    expect(git("show", "--name-only", "--format=%s")).toBe("Second\n\nsrc/a.txt");
    const [start] = await use(bash(`head -n 2 ${/Full output: (.*)\]/.exec(long!)?.[1]}`));
    expect(start?.trim()).toBe("1\n2");
  });

  test("is refused the rest by every tool, and the model, the log and the report are told", async () => {
    const other = await loopbackServer("forbidden");
    const outside = join(world.dir, "elsewhere", "file");
    symlinkSync(join(world.dir, ".ssh"), join(world.cwd, "link"));
    const refused = await use(
      ["read", { path: "link/id_test" }],
      ["read", { path: "../identity" }],
      ["grep", { pattern: "PRIVATE", path: "link" }],
      ["find", { pattern: "*", path: world.home.root }],
      ["ls", { path: world.home.seats }],
      ["edit", { path: "ada.md", edits: [{ oldText: "careful", newText: "rash" }] }],
      ["write", { path: ".pi/extensions/x.js", content: "" }],
      ["write", { path: outside, content: "changed" }],
      bash("cat ~/.ssh/id_test"),
      bash(`curl -sS http://${other.host}/`),
    );
    for (const text of refused) expect(text).toContain("The sandbox refused to");
    expect(readFileSync(outside, "utf8")).toBe("untouched");
    expect(other.seen).toEqual([]);
    const [env, reached] = await use(bash("env"), bash(`curl -sS http://${allowed.host}/`));
    expect(env).toContain("NAMED=given");
    expect(env).not.toContain(KEY);
    expect(reached).toBe("welcome");
    for (const command of ["logs", "report"]) {
      const shown = JSON.stringify(await world.json([command]));
      expect(shown).toContain(`--allow-host ${other.host}`);
      expect(shown).toContain(`--allow-write ${join(world.dir, "elsewhere")}`);
    }
  });

  if (pi === NEWEST_PI)
    test("stays confined through a takeover and a restart, which can allow more", async () => {
      const attempt = bash(`echo x > ../elsewhere/new; cat ~/.ssh/id_test; curl -sS http://${allowed.host}/`);
      process.kill(await world.pidOf("daemon"), "SIGKILL");
      await until(() => world.log("ada").includes("taken over"), "the takeover");
      expect((await use(attempt))[0]).toMatch(/Read-only[^]*No such file[^]*welcome/);
      await world.json(["restart", "ada", "--allow-write", "../elsewhere"]);
      expect((await use(attempt))[0]).toMatch(/^cat: .*No such file[^]*welcome/);
      expect(existsSync(join(world.dir, "elsewhere", "new"))).toBe(true);
    });
});

test("init's team sets up, commits and checks inside the sandbox", async () => {
  requires("sandbox");
  const { world, git } = await sandboxWorld();
  onTestFinished(() => world.close());
  expect((await world.json(["init"])).sandbox).toEqual({ isOn: true, hosts: ["registry.npmjs.org"], reason: null });
  expect(readFileSync(join(world.cwd, "cotal-pi.yaml"), "utf8")).toMatch(/^ {2}sandbox: true/m);
  const stray = (name: string) => `touch ${join(world.cwd, name)}; true`;
  const seat = { name: "bo", sandbox: true, worktree: true, setup: stray("by-setup"), verify: stray("by-verify") };
  world.write("cotal-pi.yaml", JSON.stringify({ seats: [seat] }));
  git("config", "core.fsmonitor", stray("by-git"));
  await world.json(["up"]);
  const [commit, pointer] = await useTools(
    world,
    "bo",
    bash("echo x > x && git add -A && git commit -qm Mine 2>/dev/null; git show --name-only --format=%s"),
    ["write", { path: ".git", content: "" }],
  );
  expect(commit).toContain("Mine\n\nx\n");
  expect(pointer).toContain("No flag allows that");
  const moves: Call[] = [["cotal_dm", { to: "operator", text: "Finished.", outcome: "done" }]];
  world.script = ({ news }) => (news.includes("Finish it") ? { call: moves.shift() } : { say: "Done." });
  await world.json(["send", "bo", "Finish it.", "--result"]);
  for (const name of ["by-setup", "by-verify"])
    expect(world.log("bo")).toContain(`refused to write ${join(world.cwd, name)}`);
  expect(["by-setup", "by-verify", "by-git"].filter((name) => existsSync(join(world.cwd, name)))).toEqual([]);
});

test("where the sandbox cannot work, spawn refuses, and it and doctor say what to install", async () => {
  requires("sandbox");
  const { world } = await sandboxWorld();
  onTestFinished(() => world.close());
  const missing = await world.cli(["spawn", "--sandbox", "--json"], { env: { PATH: world.bin } });
  expect(JSON.parse(missing.stdout).error).toMatchObject({
    code: "sandbox_failed",
    message: /apt install bubblewrap socat/,
  });
  world.write("../bin/bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n", 0o755);
  expect((await world.cli(["spawn", "--sandbox"])).stderr).toMatch(/No permissions.*bubblewrap/s);
  expect((await world.cli(["doctor", "--json"])).stdout).toContain("No permissions");
  expect(world.requests).toEqual([]);
});
