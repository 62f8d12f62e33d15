import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "cotal-pi/client";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { PI_VERSIONS, type World } from "../support/world.ts";
import { git, repository } from "./repository.ts";

const clientOf = (world: World) => connect({ env: world.env, cwd: world.cwd });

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
  world.write(".pi/extensions/uncommitted.js", extension.replace("loaded", "loaded too"));
  world.write("../agent/trust.json", JSON.stringify({ [world.dir]: true, [world.cwd]: false }));
  const { cwd, warnings } = await client.spawn({ name: "ada", worktree: true });
  expect(warnings).toEqual([expect.stringContaining(`Pi does not trust ${world.cwd},`)]);
  expect(existsSync(join(cwd, "loaded"))).toBe(false);
  world.write("../agent/trust.json", JSON.stringify({ [world.cwd]: true }));
  expect((await client.restart("ada")).warnings).toEqual([]);
  expect(["loaded", "loaded too"].map((name) => existsSync(join(cwd, name)))).toEqual([true, true]);
});

test("up warns of a shared checkout, and moves each seat of a count into its own worktree", async () => {
  const world = await testWorld();
  const client = await clientOf(world);
  repository(world.cwd);
  const team = (more: string) => world.write("cotal-pi.yaml", `seats:\n  b: { count: 2, sleep-after: 1h${more} }\n`);
  team("");
  expect((await world.cli(["up"])).stderr).toContain(`b-1 and b-2 can write in the same checkout, ${world.cwd},`);
  expect((await world.cli(["spawn", "--name", "c"])).stderr).toContain("b-1, b-2 and c can write in the same checkout");
  await client.retire("c");
  team(", worktree: true");
  await world.untilSeat("b-1", "idle");
  const moved = await client.up();
  expect([moved.warnings, moved.seats.map(({ action }) => action)]).toEqual([[], ["replaced", "replaced"]]);
  expect((await client.up()).seats.map(({ action }) => action)).toEqual(["unchanged", "unchanged"]);
  const { seats } = await client.status();
  expect(seats.map(({ cwd }) => git(cwd, "branch", "--show-current"))).toEqual(["cotal-seat/b-1", "cotal-seat/b-2"]);
});

test("a review that names nobody is reported before any task needs it", async () => {
  const world = await testWorld();
  const client = await clientOf(world);
  repository(world.cwd);
  const warningsFor = async (review: string) => {
    const seats = [`b: { count: 2, worktree: true, review: "${review}" }`, "rita: { role: reviewer }"];
    world.write("cotal-pi.yaml", `seats:\n  ${seats.join("\n  ")}\n`);
    return (await client.up(undefined, { "dry-run": true })).warnings;
  };
  expect([await warningsFor("rita"), await warningsFor("@reviewer")]).toEqual([[], []]);
  expect(await warningsFor("@reveiwer")).toEqual([
    expect.stringMatching(/has the role reveiwer\..*Did you mean.*@reviewer/),
  ]);
  expect(await warningsFor("reviewer")).toEqual([
    expect.stringMatching(/is named reviewer\..*Did you mean.*@reviewer/),
  ]);
  const { stderr } = await world.cli(["spawn", "--name", "ada", "--worktree", "--review", "ada"]);
  expect(stderr).toContain("no other seat here is named ada");
});
