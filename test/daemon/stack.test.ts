import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { readableStack } from "../../src/daemon/log.ts";
import { ROOT } from "../support/world.ts";

test("a frame in the daemon's bundle is shown as its file and line in the source", () => {
  const [bundle, source] = [join(ROOT, "dist/bundle/daemon/main.js"), "src/daemon/team-sync.ts"];
  const words = '"Its team file no longer lists it."';
  const placeIn = (file: string) => {
    const before = readFileSync(file, "utf8").split(words)[0]!.split("\n");
    return [before.length, before.at(-1)!.length + 1].join(":");
  };
  const error = Object.assign(new Error("x"), {
    stack: `Error: x\n    at f (${pathToFileURL(bundle).href}:${placeIn(bundle)})`,
  });
  expect(readableStack(error)).toContain(`at f (${source}:${placeIn(join(ROOT, source))})`);
});
