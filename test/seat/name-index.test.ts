import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { locateHome } from "../../src/config/home.ts";
import { NameIndex } from "../../src/seat/name-index.ts";
import { idPrefix, seatPaths } from "../../src/seat/store.ts";

test("the index of names follows the seats that another process adds and removes", () => {
  const home = locateHome({ COTAL_PI_HOME: mkdtempSync(join(tmpdir(), "cotal-pi-test-")) });
  onTestFinished(() => rmSync(home.root, { recursive: true }));
  const make = (id: string) => {
    mkdirSync(seatPaths(home, id).folder, { recursive: true });
    writeFileSync(seatPaths(home, id).record, "{}");
    return id;
  };
  const index = new NameIndex();
  expect(index.idsNamed(home, "ada")).toEqual([]);
  const ours = make(`${idPrefix("ada")}2`);
  index.add(home, ours);
  const theirs = make(`${idPrefix("Ada")}1`);
  make(`${idPrefix("ada-1")}1`);
  expect(index.idsNamed(home, "ada")).toEqual([theirs, ours]);
  rmSync(seatPaths(home, ours).folder, { recursive: true });
  expect(index.idsNamed(home, "ada")).toEqual([theirs]);
});
