import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DECLARATIONS } from "../../../src/mail/tools/declarations.ts";
import { callTool } from "../../../src/mail/tools/tool-calls.ts";
import { ROOT } from "../../support/world.ts";

const RELEASED_CHARS = 3762;

test("the tools take no more room in a request than those of the first release", () => {
  expect(JSON.stringify(DECLARATIONS).length).toBeLessThan(RELEASED_CHARS);
});

test("a declaration is plain, closed JSON Schema", () => {
  expect(DECLARATIONS.find(({ name }) => name === "cotal_channel_mode")?.parameters).toEqual({
    type: "object",
    properties: { channel: { type: "string" }, mode: { type: "string", enum: ["normal", "quiet", "muted"] } },
    required: ["channel", "mode"],
    additionalProperties: false,
  });
});

test("a seat's extension holds the declarations, and no handler", () => {
  const built = readFileSync(join(ROOT, "dist/managed.mjs"), "utf8");
  expect(built).toContain("Give a request to one peer");
  expect(built).not.toMatch(/Queued for one holder|\$JS\.API/);
});

test.each([{ to: "bob" }, { to: "bob", text: 7 }, { to: "bob", text: "hi", cc: "eve" }, null])(
  "cotal_dm refuses %j before it touches the mailbox",
  (args) => expect(callTool(undefined as never, { name: "cotal_dm", args })).rejects.toThrow(/Nothing was done/),
);
