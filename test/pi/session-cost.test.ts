import { appendFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { afterAll, expect, test } from "vitest";
import { type Tally, totalWith } from "../../src/api/seat-record.ts";
import { NOTHING } from "../../src/api/spent.ts";
import { tallySession } from "../../src/pi/session-cost.ts";

const folder = mkdtempSync(join(tmpdir(), "cotal-pi-cost-"));
const path = join(folder, "session.jsonl");
afterAll(() => rmSync(folder, { recursive: true }));

const usage = (total: unknown) => ({ usage: { cost: { total } } });
const line = (entry: object) => `${JSON.stringify(entry)}\n`;
const reply = (total: unknown) => line({ type: "message", message: { role: "assistant", ...usage(total) } });

function meter(total = 0) {
  let last: Tally | undefined;
  return (sessionId = "one") => {
    const tally = tallySession(path, sessionId, last);
    if (tally) [total, last] = [totalWith({ ...NOTHING, usd: total }, last, tally).usd, tally];
    return total;
  };
}

test("every kind of entry that Pi counts is counted once, wherever the reads fall", async () => {
  const session = Buffer.from(
    [
      reply(1),
      line({ type: "message", message: { role: "toolResult", content: "é".repeat(900), ...usage(2) } }),
      line({ type: "compaction", ...usage(4) }),
      '{"type":"usage","usage":{"cost":{"tot\n',
      line({ type: "branch_summary", ...usage(8) }),
      line({ type: "custom", data: usage(100), ...usage(100) }),
      line({ type: "message", message: { role: "toolResult", details: usage(100), content: reply(100) } }),
      ...[-1, null, "7"].map(reply),
      line({ type: "usage", ...usage(16) }),
    ].join(""),
  );
  const property = fc.property(fc.array(fc.nat(session.length)), (cuts) => {
    const count = meter();
    for (const end of [...cuts.toSorted((a, b) => a - b), session.length]) {
      writeFileSync(path, session.subarray(0, end));
      count();
    }
    expect([count(), count()]).toEqual([31, 31]);
  });
  await fc.assert(property, { seed: 12, numRuns: 40 });
});

test("the total never falls, and goes on rising, through a mended, a shortened, a missing and a new session", () => {
  const count = meter();
  writeFileSync(path, `rubbish\n${reply(1)}${reply(2)}`);
  expect(count()).toBe(3);
  writeFileSync(path, reply(1) + reply(2) + reply(4));
  expect(count()).toBe(7);
  writeFileSync(path, reply(1));
  expect(count()).toBe(7);
  appendFileSync(path, reply(1));
  expect(count()).toBe(8);
  rmSync(path);
  expect(count()).toBe(8);
  writeFileSync(path, reply(1) + reply(1));
  expect([count(), count("two")]).toEqual([8, 10]);
});

test("a total from before tallies is raised to its session's, and not doubled", () => {
  writeFileSync(path, reply(5));
  expect([meter(2)(), meter(5)(), meter(9)()]).toEqual([5, 5, 9]);
});

test("a request without usage is estimated from its size, and a refused one costs nothing", () => {
  const message = (role: string, content: unknown, used: object = { input: 0, output: 0, cost: { total: 0 } }) =>
    line({ type: "message", message: { role, content, usage: used } });
  const tokens = (count: number) => "x".repeat(count * 4 - 2);
  let last: Tally | undefined;
  const after = (entry: string) => {
    appendFileSync(path, entry);
    return (last = tallySession(path, "one", last, { input: 1000, output: 2000 }));
  };
  writeFileSync(path, "");
  const reported = { input: 400, cacheRead: 500, output: 100, cost: { total: 1 } };
  expect(after(message("assistant", "Hello", reported))).toMatchObject({ usd: 1, tokens: 1000, estimatedTokens: 0 });
  after(message("toolResult", [tokens(800), { type: "image", data: tokens(90_000) }]));
  expect(after(message("assistant", []))).toMatchObject({ usd: 1, tokens: 1000 });
  expect(after(message("assistant", [tokens(500)]))).toMatchObject({ usd: 5, tokens: 4500, estimatedTokens: 3500 });
  const compaction = line({ type: "compaction", summary: tokens(500), tokensBefore: 9000 });
  expect(after(compaction)).toMatchObject({ usd: 15, estimatedTokens: 13_000 });
});
