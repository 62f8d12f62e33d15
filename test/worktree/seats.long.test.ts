import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connect } from "cotal-pi/client";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { PI_VERSIONS, type World } from "../support/world.ts";
import { git, repository } from "./repository.ts";

const clientOf = (world: World) => connect({ env: world.env, cwd: world.cwd });

/** The model runs what a message has between backticks, and then answers. */
function obey(world: World) {
  world.script = ({ news }) => {
    const [, command] = /RUN `(.*)`/.exec(news) ?? [];
    if (command) return { call: ["bash", { command }] };
    const hasAnswered = answered;
    answered = !hasAnswered;
    return hasAnswered ? { say: "Done." } : { call: ["cotal_dm", { to: "operator", text: "Finished." }] };
  };
  let answered = false;
}

test("a seat works and commits in its worktree, which outlasts removal, retiring and a purge", async () => {
  const world = await testWorld();
  const client = await clientOf(world);
  repository(world.cwd, { "pkg/a.txt": "a", ".gitignore": "installed\n" });
  world.write("../bin/git", `#!/bin/sh\necho "$*" >> ${world.dir}/git-calls\nexec /usr/bin/git "$@"\n`, 0o755);
  const gitCalls = () => readFileSync(join(world.dir, "git-calls"), "utf8");
  obey(world);
  const { cwd, worktree, sessionId } = await world.spawn("Ada L", "--worktree", "--cwd=pkg", "--setup=touch installed");
  const branch = worktree!.branch!;
  expect([cwd, existsSync(join(cwd, "installed"))]).toEqual([join(worktree!.path, "pkg"), true]);

  await client.send("Ada L", "RUN `echo b > b.txt; git add -A; git commit -qm 'Add b'; echo c > c.txt`", {
    reply: true,
  });
  const worked = await world.untilSeat("Ada L", (seat) => seat.state === "idle" && seat.worktree?.changed === 2);
  expect(worked.worktree).toMatchObject({ ahead: 1, uncommitted: 1, files: ["pkg/b.txt", "pkg/c.txt"] });
  expect(git(world.cwd, "log", "-1", "--format=%an|%cn|%s", branch)).toBe("Ada L|Ada L|Add b");
  expect(git(world.cwd, "status", "--porcelain")).toBe("");
  expect(world.log("Ada L")).toMatch(/Committed \w+ Add b/);
  const calls = gitCalls();
  expect((await world.cli(["status"])).stdout).toMatch(new RegExp(`${branch} +1 +2 +1`));
  expect(gitCalls()).toBe(calls);

  rmSync(worktree!.path, { recursive: true });
  expect((await world.untilSeat("Ada L", "stopped")).reason).toMatch(/worktree .* is gone/);
  await client.retire("Ada L");
  expect(await client.restart("Ada L")).toMatchObject({ cwd, sessionId, worktree: { ahead: 1, uncommitted: 0 } });
  expect(["b.txt", "installed"].map((name) => existsSync(join(cwd, name)))).toEqual([true, true]);
  git(world.cwd, "merge", "-q", branch);
  await world.untilSeat("Ada L", (seat) => seat.worktree?.ahead === 0);

  await client.down();
  expect(await client.status()).toMatchObject({ supervisor: null, seats: [{ worktree: { branch, ahead: 0 } }] });
  writeFileSync(join(cwd, "draft.txt"), "draft");
  const { stdout } = await world.cli(["retire", "Ada L", "--purge"]);
  expect(stdout).toContain(`Kept the branch ${branch} and its worktree`);
  expect(readFileSync(join(cwd, "draft.txt"), "utf8")).toBe("draft");
});

test("a spawn that fails or is killed in its checkout or its setup leaves nothing in the way", async () => {
  const world = await testWorld();
  const client = await clientOf(world);
  repository(world.cwd, { "a.txt": "a", "z.slow": "z", ".gitattributes": "*.slow filter=slow\n" });
  const isLeftClean = () =>
    git(world.cwd, "branch", "--list", "cotal/*") === "" && !git(world.cwd, "worktree", "list").includes("\n");
  const failed = await world.cli(["spawn", "--name=ada", "--worktree", "--setup=echo no lock file; exit 7"]);
  expect([failed.exitCode, failed.stderr]).toEqual([1, expect.stringMatching(/no lock file\nIt exited with 7/)]);
  expect(isLeftClean()).toBe(true);

  const sleeper = () => world.processes().find(({ command }) => command === "sleep 600");
  const cutOff = async (setup: string, kill: () => Promise<unknown>) => {
    const spawning = world.cli(["spawn", "--name=ada", "--worktree", `--setup=${setup}`]);
    await until(sleeper);
    await kill();
    await spawning;
    await client.status();
    await until(async () => (await client.status(undefined, { all: true })).seats.length === 0 && isLeftClean());
    expect(sleeper()).toBeUndefined();
  };
  git(world.cwd, "config", "filter.slow.smudge", "sleep 600");
  await cutOff("true", () => world.killAll());
  git(world.cwd, "config", "--unset", "filter.slow.smudge");
  await cutOff("touch half; sleep 600", async () => process.kill(await world.pidOf("daemon"), "SIGKILL"));

  const { cwd, worktree } = await client.spawn({ name: "ada", worktree: true });
  expect([worktree?.changed, readFileSync(join(cwd, "z.slow"), "utf8")]).toEqual([0, "z"]);
  expect((await world.cli(["retire", "ada", "--purge"])).stdout).toBe("Purged ada.");
  expect(isLeftClean()).toBe(true);
});

test.each(PI_VERSIONS)("Pi %s loads a project's extensions in a worktree only if it trusts the project", async (pi) => {
  const world = await testWorld({ pi });
  const client = await clientOf(world);
  const extension = `import fs from "node:fs";\nexport default () => fs.writeFileSync("loaded", "");\n`;
  repository(world.cwd, { ".pi/extensions/gate.js": extension });
  world.write("../agent/trust.json", JSON.stringify({ [world.dir]: true, [world.cwd]: false }));
  const { cwd, warnings } = await client.spawn({ name: "ada", worktree: true });
  expect(warnings).toEqual([expect.stringContaining(`Pi does not trust ${world.cwd},`)]);
  expect(existsSync(join(cwd, "loaded"))).toBe(false);
  world.write("../agent/trust.json", JSON.stringify({ [world.cwd]: true }));
  expect((await client.restart("ada")).warnings).toEqual([]);
  expect(existsSync(join(cwd, "loaded"))).toBe(true);
});

test("up warns of a shared checkout, and moves each seat of a count into its own worktree", async () => {
  const world = await testWorld();
  const client = await clientOf(world);
  repository(world.cwd);
  const team = (more: string) => world.write("cotal-pi.yaml", `seats:\n  b: { count: 2, sleep-after: 1h${more} }\n`);
  team("");
  expect((await world.cli(["up"])).stderr).toContain(`b-1 and b-2 can write in the same checkout, ${world.cwd},`);
  team(", worktree: true");
  await world.untilSeat("b-1", "idle");
  const moved = await client.up();
  expect([moved.warnings, moved.seats.map(({ action }) => action)]).toEqual([[], ["replaced", "replaced"]]);
  expect((await client.up()).seats.map(({ action }) => action)).toEqual(["unchanged", "unchanged"]);
  const { seats } = await client.status();
  expect(seats.map(({ cwd }) => git(cwd, "branch", "--show-current"))).toEqual(["cotal/b-1", "cotal/b-2"]);
});
