import { describe, expect, test } from "vitest";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { Desk } from "../mail/desk.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, PI_VERSIONS, sessionOf } from "../support/world.ts";

const OVERFLOW: Move = {
  status: 400,
  error: "This model's maximum context length is 1000 tokens. context_length_exceeded",
};

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  const settings = { retry: { maxRetries: 1, baseDelayMs: 10 }, compaction: { keepRecentTokens: 200 } };
  const desk = new Desk({ pi, settings }, ["--retry-delay", "30ms", "--restart-delay", "10ms"]);

  /** 0.79 counts no custom messages when it chooses what to keep, so the bulk is the model's own. */
  const growHistory = async () => {
    for (let turn = 0; turn < 2; turn++) {
      desk.rig.moves.push({ say: "Many words. ".repeat(200) });
      await desk.flush();
    }
    desk.rig.reset();
  };

  test("a compaction that fails in mid-turn leaves the seat neither deaf nor short of its mail", async () => {
    // First, because the session must be too small to compact.
    desk.rig.moves.push({ stream: "silent" });
    await desk.dm("too small");
    await desk.rig.request(0);
    await desk.type("/rig-compact");
    await desk.rig.event("compaction failed");
    await desk.drained();
    expect(desk.copies("too small")).toEqual([1, 1]);
  });

  test.each<[string, Move, string]>([
    ["an overflow", OVERFLOW, ""],
    ["an overflow by a batch too large to be kept", OVERFLOW, " padding".repeat(1000)],
    ["a length with a full window", { finish: "length", usage: { input: 1_000_000, output: 0 } }, ""],
  ])("%s is compacted, and the mail is acknowledged only after a request that held it", async (name, move, padding) => {
    await growHistory();
    desk.rig.moves.push(move);
    const summarise = desk.rig.hold(desk.rig.summaries);
    await desk.dm(`${name}.${padding}`);
    await until(() => desk.rig.summaries.length === 0);
    expect(await desk.unacked()).toBe(1);
    summarise({ say: "A summary." });
    await desk.drained();
    expect(desk.rig.events).toContain("compacted");
    expect(desk.copies(`${name}.`).filter(Boolean)).toEqual([1, 1]);
  });

  test("a length below the model's limit ends in one acknowledgement, however Pi treats it", async () => {
    await growHistory();
    desk.rig.moves.push({ say: "Half an ans", finish: "length", usage: { input: 100, output: 10 } });
    await desk.dm("short length");
    await desk.drained();
    expect(desk.copies("short length")).toEqual(pi === "0.79.10" ? [1] : [1, 1]);
  });

  test("mail that was seen and then compacted away is not pasted again", async () => {
    await growHistory();
    const bulk: Move = { say: "Many words. ".repeat(200), call: ["work", {}] };
    desk.rig.moves.push(bulk, bulk, OVERFLOW);
    const id = await desk.dm("seen and gone");
    await desk.drained();
    expect(desk.copies("seen and gone")).toEqual([1, 1, 1, 0]);
    const batches = sessionOf(desk.seat)
      .split("\n")
      .filter((line) => line.includes(`"cotal-inbox"`));
    expect(occurrences(batches.join(), `id ${id.slice(0, 8)}`)).toBe(1);
  });

  test.each<[string, Move]>([
    ["succeeds", { say: "A summary." }],
    ["fails", { status: 401, error: "No" }],
  ])("mail waits out a manual compaction that %s", async (name, summary) => {
    await growHistory();
    const summarise = desk.rig.hold(desk.rig.summaries);
    await desk.type("/rig-compact");
    await until(() => desk.rig.summaries.length === 0);
    const id = await desk.dm(`while it ${name}`);
    await desk.until(({ queued }) => queued === 1);
    expect(desk.rig.requests).toEqual([]);
    summarise(summary);
    expect(await desk.restarts()).toBe(0);
    expect(desk.copies(`while it ${name}`)).toEqual([1]);
    expect(sessionOf(desk.seat)).toContain(`id ${id.slice(0, 8)}`);
  });

  test("a manual compaction in mid-turn loses nothing", async () => {
    await growHistory();
    desk.rig.moves.push({ stream: "silent" });
    await desk.dm("vanished turn");
    await desk.rig.request(0);
    await desk.type("/rig-compact");
    await desk.drained();
    expect(occurrences(contextOf(desk.rig.requests.at(-1)), "vanished turn")).toBe(1);
    expect(desk.rig.requests.length).toBeGreaterThan(1);
  });
});
