import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "./support/world.ts";

test.each(["cli/main.cjs", "daemon/main.js"])("%s is all ASCII, or V8 would keep it at twice the size", (file) => {
  const text = readFileSync(join(ROOT, "dist/bundle", file), "utf8");
  expect(text.match(/.{0,20}[\u0080-\uffff]/g)).toBeNull();
});

test("no command but add reads the libraries for backlogs", () => {
  const text = readFileSync(join(ROOT, "dist/bundle/cli/main.cjs"), "utf8");
  expect(text.match(/CSV_QUOTE_NOT_CLOSED|bullet_list_open/)).toBeNull();
});
