import { globSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { Inbox } from "../../src/mailbox/inbox.ts";
import { Spool } from "../../src/mailbox/spool.ts";
import { ROOT } from "../support/world.ts";

const folder = mkdtempSync(join(tmpdir(), "cotal-pi-spool-"));
afterAll(() => rmSync(folder, { recursive: true }));

function open(text: string) {
  writeFileSync(join(folder, "spool.jsonl"), text);
  return new Spool(join(folder, "spool.jsonl"));
}

test("the spools of the first release open with every field of every line", () => {
  const paths = globSync(join(ROOT, "test/release/home-v1/home/seats/*/spool.jsonl"));
  expect(paths).toHaveLength(5);
  for (const path of paths) {
    const unchecked = new Inbox();
    for (const line of readFileSync(path, "utf8").trim().split("\n").slice(1)) unchecked.apply(JSON.parse(line));
    expect(new Spool(path).inbox.snapshot()).toEqual(unchecked.snapshot());
  }
});

test.each([
  ["null", "type"],
  ['{"type":"shred"}', "type"],
  ['{"type":"hold","mail":{"id":"a"}}', "mail.ts"],
  ['{"type":"finish","keys":"abc","shown":true}', "keys"],
])("the line %s is named as damage", (line, field) => {
  expect(() => open(`{"version":1}\n${line}\n`)).toThrow(
    expect.objectContaining({ code: "damaged_record", message: expect.stringContaining(`line's ${field} is`) }),
  );
});

test("a line that a crash tore is skipped", () => {
  expect(open('{"version":1}\n{"type":"overflow","count":3}\n{"type":"ho').inbox.overflowed).toBe(3);
});
