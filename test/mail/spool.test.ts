import { globSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { locateHome } from "../../src/config/home.ts";
import { Inbox } from "../../src/mail/inbox.ts";
import { Spool } from "../../src/mail/spool.ts";
import { migrateHome } from "../../src/store/old-home.ts";
import { Store } from "../../src/store/store.ts";
import { ROOT } from "../support/world.ts";

/** Opens the mail of a seat whose home had it in a file. */
function open(text: string) {
  const home = locateHome({ COTAL_PI_HOME: mkdtempSync(join(tmpdir(), "cotal-pi-spool-")) });
  mkdirSync(join(home.seats, "ada"), { recursive: true });
  writeFileSync(join(home.seats, "ada", "seat.json"), "{}");
  writeFileSync(join(home.seats, "ada", "spool.jsonl"), text);
  migrateHome(home);
  const store = new Store(home);
  onTestFinished(() => store.close().then(() => rmSync(home.root, { recursive: true })));
  return new Spool(store, "ada");
}

test("the spools of the first release open with every field of every line", () => {
  const paths = globSync(join(ROOT, "test/release/home-v1/home/seats/*/spool.jsonl"));
  expect(paths).toHaveLength(5);
  for (const path of paths) {
    const unchecked = new Inbox();
    for (const line of readFileSync(path, "utf8").trim().split("\n").slice(1)) unchecked.apply(JSON.parse(line));
    expect(open(readFileSync(path, "utf8")).inbox.snapshot()).toEqual(unchecked.snapshot());
  }
});

test.each([
  ["null", "type"],
  ['{"type":"shred"}', "type"],
  ['{"type":"hold","mail":{"id":"a"}}', "mail.ts"],
  ['{"type":"finish","keys":"abc","shown":true}', "keys"],
])("the line %s is named as damage", (line, field) => {
  expect(() => open(`{"version":1}\n${line}\n`)).toThrow(
    expect.objectContaining({ code: "damaged_record", message: expect.stringContaining(`entry's ${field} is`) }),
  );
});

test("a line that a crash tore is skipped", () => {
  expect(open('{"version":1}\n{"type":"overflow","count":3}\n{"type":"ho').inbox.overflowed).toBe(3);
});
