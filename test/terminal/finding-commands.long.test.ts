import { globSync } from "node:fs";
import { basename } from "node:path";
import { Config } from "@oclif/core";
import { execa } from "execa";
import { expect, test } from "vitest";
import { prepareHome } from "../../src/config/home.ts";
import { buildSpawnRequest } from "../../src/config/seat-spec.ts";
import { addSeat } from "../../src/seat/admission.ts";
import { Store } from "../../src/store/store.ts";
import { choicesFor } from "../../src/terminal/completion.ts";
import { suggestionsFor } from "../../src/terminal/unknown-command.ts";
import { testWorld } from "../support/test-world.ts";
import { ROOT } from "../support/world.ts";

const IDS = globSync("commands/*.ts", { cwd: ROOT }).map((file) => basename(file, ".ts"));

test("--help lists every command once, so a new one needs its place in src/api/commands.ts", async () => {
  const { stdout } = await (await testWorld()).cli(["--help"]);
  const listed = [...stdout.slice(stdout.indexOf("GET STARTED")).matchAll(/^ {2}([a-z-]+) {2}/gm)].map(([, id]) => id);
  expect(listed.toSorted((a, b) => a!.localeCompare(b!))).toEqual(IDS.toSorted((a, b) => a.localeCompare(b)));
});

test("a mistyped command gets a suggestion, and is never run", async () => {
  const cases = {
    stauts: ["status"],
    log: ["logs"],
    SPAWN: ["spawn"],
    auto: ["autocomplete"],
    ps: ["status"],
    xyzzy: [],
  };
  for (const [typed, wanted] of Object.entries(cases)) expect(suggestionsFor(typed, IDS)).toEqual(wanted);
  const world = await testWorld();
  for (const args of [
    ["retier", "--all"],
    ["help", "retier"],
  ]) {
    const { exitCode, stderr } = await world.cli(args);
    expect([exitCode, stderr]).toEqual([2, expect.stringContaining('no command "retier". Did you mean retire')]);
  }
});

test("Tab offers commands, flags, their values and seat names, each in its place", async () => {
  const { commands } = await Config.load(ROOT);
  const cases = {
    stat: ["status"],
    "status ": ["ada", "bob"],
    "status ada ": [],
    "retire ada --purge ": ["bob"],
    "send --timeout 5m a": ["ada"],
    "send --timeout = 5m a": ["ada"],
    "send ada ": [],
    "spawn --name ": [],
    "spawn --workt": ["--worktree"],
    "autocomplete z": ["zsh"],
    "nonsense ": [],
  };
  for (const [line, wanted] of Object.entries(cases))
    expect([line, await choicesFor(line.split(" "), commands, async () => ["bob", "ada"])]).toEqual([line, wanted]);
});

test("in bash a seat's name stays one word of text, and no daemon starts", async () => {
  const world = await testWorld();
  const name = "a $(touch oops) b";
  const store = new Store(prepareHome(world.home));
  addSeat(store, buildSpawnRequest({ name }, world.env, world.cwd), {});
  await store.close();
  const script = `eval "$(cotal-pi autocomplete bash)"
COMP_WORDS=(cotal-pi logs --json 'a\\ '); COMP_CWORD=3; _cotal_pi
eval "printf '[%s]' \${COMPREPLY[*]}"`;
  const { stdout } = await execa("bash", ["-c", script], { env: world.env, extendEnv: false, cwd: world.cwd });
  expect(stdout).toBe(`[${name}]`);
  expect(world.processes()).toEqual([]);
});
