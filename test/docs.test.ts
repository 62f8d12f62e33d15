import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { testWorld } from "./support/test-world.ts";
import { PI_VERSIONS, ROOT } from "./support/world.ts";

test.each(PI_VERSIONS)("Pi %s knows every model that the manual and the examples name", async (pi) => {
  const world = await testWorld({ pi });
  const named = globSync(["README.md", "docs/*.md", "examples/**/*.{md,yaml}"], { cwd: ROOT }).flatMap(
    (file) => readFileSync(join(ROOT, file), "utf8").match(/anthropic\/[\w-]+/g) ?? [],
  );
  const { all } = await execa(join(world.bin, "pi"), ["--list-models"], {
    // Pi lists only the providers that it has a key for.
    env: { ...world.env, ANTHROPIC_API_KEY: "unused" },
    extendEnv: false,
    stdin: "ignore",
    all: true,
  });
  const known = all.split("\n").map((row) => row.split(/\s+/, 2).join("/"));
  expect(named).not.toEqual([]);
  expect(named.filter((model) => !known.includes(model))).toEqual([]);
});
