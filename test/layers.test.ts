import { execFileSync } from "node:child_process";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { ROOT } from "./support/world.ts";

// The table of docs/architecture.md.
const MAY_IMPORT: Record<string, string[]> = {
  config: [],
  mesh: ["config"],
  delivery: ["mesh", "config"],
  extension: ["delivery", "mesh", "config"],
  supervisor: ["delivery", "mesh", "config"],
  daemon: ["supervisor", "mesh", "config"],
  connector: ["config"],
  terminal: [],
  demo: [],
  cli: ["daemon", "terminal", "config"],
};

test("imports run one way, the terminal takes only types, and only the extension knows Pi", () => {
  const imports = globSync("src/*/*.ts", { cwd: ROOT }).flatMap((file) =>
    [
      ...readFileSync(join(ROOT, file), "utf8").matchAll(/^import (type )?[^;]*"(?:\.\.\/(\w+)\/|(@earendil-works))/gm),
    ].map(([, isType, folder, pi]) => ({ file, from: file.split("/")[1]!, to: folder ?? pi!, isType })),
  );
  expect(imports.length).toBeGreaterThan(100);
  const isAllowed = ({ from, to, isType }: (typeof imports)[number]) =>
    to === "@earendil-works" ? from === "extension" : (from === "terminal" && isType) || MAY_IMPORT[from]?.includes(to);
  expect(imports.filter((each) => !isAllowed(each))).toEqual([]);
});

test.each(["extension/managed.ts", "extension/standalone.ts", "connector/connector.ts"])(
  "%s leaves its host's signals alone",
  (entry) => {
    const url = pathToFileURL(join(ROOT, "src", entry)).href;
    const script = `await import("${url}"); console.log(process.eventNames().filter((name) => /^SIG/.test(String(name))))`;
    expect(execFileSync(process.execPath, ["--input-type=module", "-e", script], { encoding: "utf8" })).toBe("[]\n");
  },
);
