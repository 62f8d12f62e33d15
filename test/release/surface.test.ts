import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { ROOT } from "../support/world.ts";
import { commandsOf, exportsOf, jsonOf, SNAPSHOT, type Surface, variablesIn } from "./surface.ts";

const released: Surface = JSON.parse(readFileSync(SNAPSHOT, "utf8"));
const lacking = (wanted: string[], found: string[] = []) => wanted.filter((name) => !found.includes(name));

test("every released command keeps its arguments and flags, and requires no more of them", () => {
  const { commands, required } = commandsOf(ROOT);
  expect(commands).toMatchObject(released.commands);
  for (const [id, before] of Object.entries(released.required)) expect(lacking(required[id]!, before), id).toEqual([]);
});

test("every released export is still there", async () => {
  expect(await exportsOf(ROOT)).toMatchObject(
    Object.fromEntries(Object.entries(released.exports).map(([path, names]) => [path, expect.arrayContaining(names)])),
  );
});

test("the manual and the built code still name every released variable", () => {
  for (const files of ["{README.md,docs/**/*.md}", "dist/**/*.{js,cjs,mjs}"])
    expect(lacking(released.variables, variablesIn(globSync(join(ROOT, files)))), files).toEqual([]);
});

test("every released JSON field keeps its type, and every outcome its exit code", { timeout: 300_000 }, async () => {
  expect(await jsonOf(await testWorld())).toMatchObject(released.json);
});
