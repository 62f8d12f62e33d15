import { globSync, readFileSync } from "node:fs";
import { SourceMap } from "node:module";
import { join } from "node:path";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { ROOT } from "./support/world.ts";

const read = (file: string) => readFileSync(join(ROOT, "dist", file), "utf8");

function librariesOf(mapFile: string): string[] {
  const { sources } = JSON.parse(read(mapFile));
  return sources.flatMap((source: string) => /^.*node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(source)?.[1] ?? []);
}

test.each(["standalone.js", "managed.mjs", "sandboxed.mjs", "bundle/connector/index.js"])(
  "%s carries the licence of each library that its source map names",
  (file) => {
    const credited = [...read(file).matchAll(/^\/\/ (\S+) \d+\.\d+\.\d+\S* \(.+\)$/gm)].map(([, name]) => name);
    expect(new Set(credited)).toEqual(new Set(["cotal-pi", ...librariesOf(`${file}.map`)]));
    expect(read(file)).toContain("// Permission is hereby granted");
  },
);

test("the standalone file has the text of the Apache licence, and its map leads back to the source", () => {
  expect(read("standalone.js")).toMatch(/^\/\/ +Apache License$/m);
  const code: string = runInNewContext(/compileFunction\((.*), \["module"/.exec(read("standalone.js"))![1]!);
  const before = code.slice(0, code.indexOf('"cotal-pi.extension"')).split("\n");
  const map = new SourceMap(JSON.parse(read("standalone.js.map")));
  expect(map.findEntry(before.length - 1, before.at(-1)!.length)).toMatchObject({
    originalSource: expect.stringMatching(/^\.\.\/src\/extension\//),
  });
});

test("the bill of materials and the licences name every bundled library", () => {
  const { components } = JSON.parse(read("sbom.cdx.json"));
  const names = components.map(({ name }: { name: string }) => name);
  const bundled = globSync("**/*.map", { cwd: join(ROOT, "dist") }).flatMap(librariesOf);
  expect(names).toEqual(expect.arrayContaining([...new Set(bundled), "markdown-it"]));
  expect(components).toContainEqual({
    type: "library",
    name: "@nats-io/kv",
    version: "3.4.0",
    purl: "pkg:npm/%40nats-io/kv@3.4.0",
    licenses: [{ expression: "Apache-2.0" }],
  });
  for (const { name, version, licenses } of components)
    expect(read("LICENSES.txt")).toContain(`${name} ${version} (${licenses[0].expression})`);
});
