import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import * as fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import type { JournalEvent, SeatEvent } from "../../../src/api/events.ts";
import { removeDatabase } from "../../../src/base/database.ts";
import { locateHome } from "../../../src/config/home.ts";
import { belongsToTask, JournalReader } from "../../../src/store/journal/reader.ts";
import { JournalStore, MAX_SEAT_BYTES } from "../../../src/store/journal/store.ts";
import { JournalWriter } from "../../../src/store/journal/writer.ts";
import { migrateHome } from "../../../src/store/old-home.ts";

function newJournal() {
  const root = mkdtempSync(join(tmpdir(), "cotal-pi-test-"));
  const place = locateHome({ COTAL_PI_HOME: root });
  const writer = new JournalWriter(place, () => undefined);
  onTestFinished(() => {
    writer.close();
    rmSync(root, { recursive: true });
  });
  const say = (seat: string, ...texts: string[]) => {
    for (const text of texts) writer.append(`${seat}-id`, seat, { type: "turn.reply", data: { text } });
    writer.flush();
  };
  return { place, writer, say, reader: (hasPlace = false) => new JournalReader(place, { after: 0 }, hasPlace) };
}

const textsOf = (reader: JournalReader) =>
  [...reader.read()].map(({ type, data }) => ("text" in data ? data.text : type));
const numbered = (count: number, padding = "") => Array.from({ length: count }, (_, n) => `${n}${padding}`);

test("a follower gets every event once and in order, however far it falls behind", async () => {
  const { say, reader } = newJournal();
  const seen: JournalEvent[] = [];
  async function* changes() {
    while (seen.length < 5001) yield;
    say("bob", "last");
  }
  say("ada", "first");
  for await (const event of reader().follow(changes())) if (seen.push(event) === 1) say("ada", ...numbered(5000));
  expect(seen.map(({ data }) => "text" in data && data.text)).toEqual(["first", ...numbered(5000), "last"]);
  expect(seen.map(({ seq }) => seq)).toEqual(seen.map((_, index) => index + 1));
});

test("a seat's history is bounded without touching another's, and only a reader that was overtaken is told of a gap", () => {
  const { say, reader } = newJournal();
  say("bob", "quiet");
  const overtaken = reader();
  expect(textsOf(overtaken)).toEqual(["quiet"]);
  const flood = numbered(3000, " ".repeat(3900));
  say("ada", ...flood);
  const [gap, ...rest] = textsOf(overtaken);
  expect([gap, rest.join("").length < MAX_SEAT_BYTES]).toEqual(["journal.gap", true]);
  expect(rest).toEqual(flood.slice(-rest.length));
  expect(textsOf(reader())).toEqual(["quiet", ...rest]);
});

test("a journal that is deleted or damaged makes way for a new one, and its follower is told", () => {
  vi.spyOn(console, "error").mockImplementation(() => undefined);
  const { place, writer, say, reader } = newJournal();
  say("ada", "one", "two");
  const follower = reader();
  expect(textsOf(follower)).toEqual(["one", "two"]);
  rmSync(dirname(place.journal), { recursive: true });
  say("ada", "three");
  expect(textsOf(follower)).toEqual(["journal.gap", "three"]);

  follower.close();
  writer.close();
  writeFileSync(place.journal, "not a database ".repeat(100));
  say("ada", "four");
  expect(writer.problem).toContain("The log is not being written.");
  writer.flush();
  expect([writer.problem, textsOf(reader())]).toEqual([undefined, ["four"]]);
});

test("a text log is taken in once, also when it has a torn line or the migration is begun again", () => {
  const { place, reader } = newJournal();
  const line = (second: number, text: string) =>
    `${JSON.stringify({ at: `2026-01-01T00:00:0${second}.000Z`, seat: "ada", kind: "reply", text })}\n`;
  const log = join(place.seats, "ada-id", "log.jsonl");
  mkdirSync(join(log, ".."), { recursive: true });
  writeFileSync(`${log}.1`, line(1, "older"));
  writeFileSync(log, `{"at":"2026\n${line(2, "newer")}`);
  migrateHome(place);
  expect(textsOf(reader())).toEqual(["older", "newer"]);
  // This is what a kill leaves that comes before the database is in its place.
  removeDatabase(place.state);
  migrateHome(place);
  expect(textsOf(reader())).toEqual(["older", "newer"]);
});

test("a task's events are found by an index, and are those that reading everything finds", async () => {
  const { place, reader } = newJournal();
  const store = new JournalStore(place, "write");
  onTestFinished(() => store.close());
  const ids = ["a", 'a"b', "c"];
  const id = fc.constantFrom(...ids);
  const step = { step: "begun", state: "working", text: "a", byOperator: true, needsPerson: false } as const;
  const event = fc.oneof<fc.Arbitrary<SeatEvent>[]>(
    fc.subarray(ids).map((some) => ({ type: "task.focus", data: { ids: some } })),
    id.map((each) => ({ type: "task.changed", data: { id: each, ...step } })),
    id.map((each) => ({ type: "mail.shown", data: { id: each, route: "dm", from: "bob", text: "a" } })),
    fc
      .record({ taskId: id, changedSession: fc.boolean() })
      .map((data) => ({ type: "pi.started", data: { pid: 1, sessionId: "s", ...data } })),
    fc.constantFrom("asleep", "idle").map((state) => ({ type: "seat.state", data: { state } })),
  );
  await fc.assert(
    fc.property(fc.array(fc.tuple(fc.constantFrom("ada", "bob"), event), { size: "medium" }), id, (events, taskId) => {
      store.database.exec("DELETE FROM events");
      store.database.transaction(() =>
        store.append(events.map(([seat, each]) => ({ at: 1, seat, seatId: seat, ...each }))),
      );
      const all = reader();
      const found = all.readTask(taskId).toSorted((a, b) => a.seq - b.seq);
      expect(found).toEqual([...all.read()].filter(belongsToTask(taskId)));
      all.close();
    }),
  );
  const rows = vi.spyOn(store.database, "rows");
  store.naming("a");
  const plan = store.database.rows(`EXPLAIN QUERY PLAN ${rows.mock.calls[0]![0]}`);
  expect(plan[0]!.detail).toContain("USING INDEX events_by_task");
});

test("the pages of a log are in the order of time, and say where it was trimmed under a slow reader", () => {
  const { place, say, reader } = newJournal();
  say("ada", ...numbered(300));
  const store = new JournalStore(place, "write");
  store.append([{ at: 1, seat: "bob", seatId: "bob", type: "log.imported", data: { kind: "note", text: "old" } }]);
  store.close();
  const shown = (pages: Iterable<JournalEvent[]>) =>
    [...pages].flat().map(({ type, data }) => ("text" in data ? data.text : type));
  expect(shown(reader().readByTime())).toEqual(["old", ...numbered(300)]);
  const slow = reader().readByTime();
  slow.next();
  say("ada", ...numbered(3000, " ".repeat(3900)));
  expect(shown(slow)).toEqual(["journal.gap"]);
});
