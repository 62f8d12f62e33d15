import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { ROOT } from "../support/world.ts";
import { commandsOf, exportsOf, jsonOf, SNAPSHOTS, type Surface, variablesIn } from "./surface.ts";

const releases = SNAPSHOTS.map((file): Surface => JSON.parse(readFileSync(file, "utf8")));
// It bounded the wait for the daemon of 0.1.0, which could not hand its seats over.
delete releases[1]!.commands.reload!["--timeout"];
// These return as soon as there is an outcome. In that release the agent's last words came later, and now they are the outcome's.
for (const command of ["run", "send --result", "send --result, with a question"])
  releases[1]!.json[command]!["task.lastSaid"] = "string";
const lacking = (wanted: string[], found: string[] = []) => wanted.filter((name) => !found.includes(name));

test("every released command keeps its arguments and flags, and requires no more of them", () => {
  const { commands, required } = commandsOf(ROOT);
  for (const released of releases) {
    expect(commands).toMatchObject(released.commands);
    for (const [id, before] of Object.entries(released.required))
      expect(lacking(required[id]!, before), id).toEqual([]);
  }
});

test("every released export is still there", async () => {
  const exports = await exportsOf(ROOT);
  for (const released of releases)
    expect(exports).toMatchObject(
      Object.fromEntries(
        Object.entries(released.exports).map(([path, names]) => [path, expect.arrayContaining(names)]),
      ),
    );
});

test("the manual and the built code still name every released variable", () => {
  const variables = releases.flatMap((released) => released.variables);
  for (const files of ["{README.md,docs/**/*.md}", "dist/**/*.{js,cjs,mjs}"])
    expect(lacking(variables, variablesIn(globSync(join(ROOT, files)))), files).toEqual([]);
});

test("every released JSON field keeps its type, and every outcome its exit code", { timeout: 300_000 }, async () => {
  const json = await jsonOf(await testWorld());
  for (const released of releases) expect(json).toMatchObject(released.json);
});
