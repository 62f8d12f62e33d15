import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DECLARATIONS } from "../../../src/mail/tools/declarations.ts";
import { callTool } from "../../../src/mail/tools/tool-calls.ts";
import { ROOT } from "../../support/world.ts";

// 650 tokens, less the line that tells a seat its name.
const MAX_CHARS = 2540;

test("the tools take little room in a request, and none speaks of another, which a seat may lack", () => {
  expect(JSON.stringify(DECLARATIONS).length).toBeLessThan(MAX_CHARS);
  for (const { name, ...told } of DECLARATIONS) expect(JSON.stringify(told), name).not.toContain("cotal_");
});

test("a declaration is plain JSON Schema", () => {
  expect(DECLARATIONS.find(({ name }) => name === "cotal_channel_mode")?.parameters).toEqual({
    type: "object",
    properties: { channel: { type: "string" }, mode: { type: "string", enum: ["normal", "quiet", "muted"] } },
    required: ["channel", "mode"],
  });
});

test("a seat's extension holds the declarations, and no handler", () => {
  const built = readFileSync(join(ROOT, "dist/managed.mjs"), "utf8");
  expect(built).toContain("Give a task to a role");
  expect(built).not.toMatch(/Queued for one holder|\$JS\.API/);
});

test.each([{ to: "bob" }, { to: "bob", text: 7 }, { to: "bob", text: "hi", cc: "eve" }, null])(
  "cotal_dm refuses %j before it touches the mailbox",
  (args) => expect(callTool(undefined as never, { name: "cotal_dm", args })).rejects.toThrow(/Nothing was done/),
);
