// Real bubblewrap and git under a seat's real policy, with no Pi.
import { chownSync, existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { buildSpawnRequest } from "../../../src/config/seat-spec.ts";
import { confine } from "../../../src/process/sandbox/confine.ts";
import { policyOf } from "../../../src/process/sandbox/policy.ts";
import { SEAT_MARKER } from "../../../src/process/table.ts";
import { markFor, reap } from "../../../src/process/tree.ts";
import { requires, suiteRequires } from "../../support/requirements.ts";
import { until } from "../../support/until.ts";
import { sandboxWorld } from "./confined.ts";

suiteRequires(["sandbox"]);

async function project() {
  const { world, git } = await sandboxWorld();
  onTestFinished(() => world.close());
  const run = async (command: string, given: string[] = []) => {
    const { spec, env } = buildSpawnRequest({ name: "ada", sandbox: true, env: given }, world.env, world.cwd);
    const policy = policyOf(spec, join(world.home.seats, "ada"), env)!;
    const confined = await confine(policy, ["/bin/sh", "-c", command], env, "shell");
    const { stdout } = await execa(confined.file, confined.args, {
      env: { ...confined.env, [SEAT_MARKER]: markFor(world.dir) },
      extendEnv: false,
      reject: false,
    });
    await confined.finish(stdout);
    return stdout;
  };
  return { world, git, run };
}

test("git's hooks and config are read-only wherever a config or a link puts them", async () => {
  const { world, git, run } = await project();
  const kept = ["a.cfg", "my b.cfg", "nested.cfg", "scripts/check", "team-hooks/pre-push"];
  for (const name of kept) world.write(name, "");
  world.write("my b.cfg", '[includeIf "gitdir:/"]\n\tpath = "nested.cfg" # shared\n');
  for (const name of ["a.cfg", "my b.cfg", "missing.cfg"]) git("config", "--add", "include.path", `../${name}`);
  git("config", "--global", "core.hooksPath", "team-hooks");
  git("config", "core.hooksPath", ".husky/_");
  symlinkSync("../../scripts/check", join(world.cwd, ".git/hooks/pre-commit"));
  git("add", "-A");
  git("commit", "-qm", "Second");
  const absent = [".husky/_/pre-commit", "missing.cfg"];
  await run(`mkdir -p .husky/_; for f in '${[...kept, ...absent].join("' '")}' free; do echo '# mine' >> "$f"; done`);
  const changed = [...kept, "free"].filter((name) => readFileSync(join(world.cwd, name), "utf8").includes("mine"));
  expect(changed).toEqual(["free"]);
  expect(absent.filter((name) => existsSync(join(world.cwd, name)))).toEqual([]);
  expect(await run("git clean -fdq && git status --porcelain && echo clean")).toBe("clean");
});

test("a user who signs commits can commit, git starts no upkeep, and --env has the last word", async () => {
  const { world, git, run } = await project();
  git("config", "--global", "gpg.format", "ssh");
  git("config", "--global", "user.signingKey", world.write("../.ssh/id_test", "PRIVATE"));
  git("config", "commit.gpgSign", "true");
  git("config", "tag.gpgSign", "true");
  const trace = await run("GIT_TRACE=1 git commit -q --allow-empty -m Mine && git tag -m One v1 && git describe");
  expect(trace).toMatch(/^v1$/m);
  expect(git("log", "-1", "--format=%s %D")).toBe("Mine HEAD -> main");
  expect(trace).not.toMatch(/maintenance|gc --auto/);
  const own = ["GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=gc.auto", "GIT_CONFIG_VALUE_0=7"];
  expect(await run("git config gc.auto; git config commit.gpgSign", own)).toBe("7\nfalse");
});

test("a command that is stopped gets SIGTERM, and time to clean up", async () => {
  const { world, run } = await project();
  const printed = run("trap 'sleep 0.2; echo cleaned; exit' TERM; (touch began; exec sleep 300) & wait");
  await until(() => existsSync(join(world.cwd, "began")));
  await reap(SEAT_MARKER, new Set([markFor(world.dir)]), 20_000);
  expect(await printed).toContain("cleaned");
  expect(world.processes()).toEqual([]);
});

test("an archive of another user's files unpacks", async () => {
  const { run } = await project();
  expect(await run("tar c --owner=1234 --group=1234 ada.md | tar x -C /tmp && echo unpacked")).toBe("unpacked");
});

test("root is told when it could not write in another user's folder", async () => {
  requires("root");
  const { world } = await project();
  const theirs = join(world.dir, "theirs");
  mkdirSync(theirs, 0o755);
  chownSync(theirs, 1234, 1234);
  const { spec, env } = buildSpawnRequest({ name: "ada", sandbox: true }, world.env, theirs);
  expect(() => policyOf(spec, join(world.home.seats, "ada"), env)).toThrow("belongs to user 1234");
});
