import { describe, expect, test } from "vitest";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { Desk } from "../mail/desk.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, NEWEST_PI, PI_VERSIONS, sessionOf } from "../support/world.ts";
import { readIn, growHistory, QUICK_RETRIES, REFUSAL, refusing, sendAsBatch, SETTINGS } from "./provider-cases.ts";

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  const desk = new Desk({ pi, settings: SETTINGS }, QUICK_RETRIES);

  test("no request goes out before Retry-After, not even Pi's own retry, and the seat says until when", async () => {
    desk.rig.moves.push({ status: 429, error: "Slow down", headers: { "Retry-After": "1.5" } });
    await desk.dm("wait for it");
    const waiting = await desk.until(({ reason }) => reason?.match(/Slow down.*next try at/));
    expect(waiting).toMatchObject({ state: "waiting", needsPerson: false });
    await desk.drained();
    const [first, second] = desk.rig.requests;
    expect(second!.at - first!.at).toBeGreaterThanOrEqual(1500);
    expect(desk.copies("wait for it")).toEqual([1, 1]);
  });

  if (pi === NEWEST_PI)
    test("a full disk at the provider is not taken for ours", async () => {
      const error = "ENOSPC: no space left on device, write";
      desk.rig.moves.push({ status: 500, error }, { stream: "error", error });
      await desk.dm("their disk");
      expect((await desk.drained()).pid).toBe(desk.seat.pid);
      expect(desk.copies("their disk")).toEqual([1, 1, 1]);
    });

  test("a refused message is parked, its batch-mates are read once, and it reaches no later request or summary", async () => {
    desk.rig.rule = refusing("POISON");
    const [before, poison, behind] = await sendAsBatch(desk, ["before it", "POISON", "behind it"]);
    await desk.drained();
    expect(readIn(sessionOf(desk.seat)).filter((id) => [before, poison, behind].includes(id))).toEqual([
      before,
      behind,
    ]);
    expect(desk.copies("POISON")).toEqual([0, 1, 1, 1, 0, 0, 1, 1, 0]);
    expect(["before it", "behind it"].map((text) => desk.copies(text).at(-1))).toEqual([1, 1]);
    expect(desk.world.log("ada")).toMatch(new RegExp(`Parked message ${poison}.*content filtering`));

    const from = desk.world.requests.length;
    await desk.kill();
    await growHistory(desk);
    await desk.type("/rig-compact");
    await desk.rig.event("compacted");
    const later = desk.world.requests.slice(from);
    expect(later.some((request) => request.tools.length === 0 && contextOf(request).includes("behind it"))).toBe(true);
    expect(later.map(contextOf).join()).not.toContain("POISON");
  });

  test("a message whose answer is blocked only after some work on it is parked too", async () => {
    desk.rig.rule = (request) =>
      contextOf(request).includes("the licence") &&
      (request.news.includes("the licence") ? { call: ["work", {}] } : REFUSAL);
    const id = await desk.dm("Write out the licence.");
    expect(await desk.restarts()).toBe(0);
    await desk.flush();
    expect(desk.copies("the licence")).toEqual([1, 1, 1, 1, 0, 1, 1, 1, 0]);
    expect(readIn(sessionOf(desk.seat))).not.toContain(id);
  });

  test("an empty first answer keeps the mail, and silence after a tool call ends the turn", async () => {
    desk.rig.moves.push({}, { say: " \n" }, { call: ["work", {}] }, {});
    const id = await desk.dm("say something");
    await desk.drained();
    expect(desk.copies("say something")).toEqual([1, 1, 1, 1]);
    expect(desk.rig.requests[1]!.news).toContain("answer was empty");
    expect(readIn(sessionOf(desk.seat))).toContain(id);
  });

  test("mail that only ever gets empty answers is parked", async () => {
    desk.rig.moves.push({}, {}, {});
    const id = await desk.dm("speechless");
    await desk.drained();
    await desk.flush();
    expect(desk.copies("speechless")).toEqual([1, 1, 1, 0]);
    expect(readIn(sessionOf(desk.seat))).not.toContain(id);
  });

  test("an overflow in words that Pi does not know is compacted, and the model is reminded who waits", async () => {
    await growHistory(desk);
    desk.rig.moves.push({ status: 400, error: "input length and `max_tokens` exceed context limit: 184915 + 20000" });
    const id = await desk.dm("too much");
    expect(await desk.restarts()).toBe(0);
    expect(desk.rig.events).toBe("compacted\n");
    expect(desk.rig.requests.map(contextOf)).toEqual([
      expect.anything(),
      expect.stringMatching(`not yet answered.*${id.slice(0, 8)}`),
    ]);
  });

  test("a rate limit that Pi takes for an overflow is not compacted", async () => {
    await growHistory(desk);
    desk.rig.moves.push({ status: 429, error: "Too many tokens, please wait before trying again." });
    await desk.dm("throttled");
    expect(await desk.restarts()).toBe(0);
    expect([desk.rig.events, desk.copies("throttled")]).toEqual(["", [1, 1]]);
  });

  if (pi === NEWEST_PI)
    test("a repeated call is warned of once and then held, other mail flows, and a restart releases it", async () => {
      const again: Move = { call: ["work", {}] };
      desk.rig.rule = (request) => contextOf(request).includes("go round") && again;
      const id = await desk.dm("go round");
      const held = await desk.until("waiting");
      expect(held).toMatchObject({
        needsPerson: true,
        reason: expect.stringContaining("work 20 times"),
        pid: desk.seat.pid,
      });
      const calls = desk.rig.requests.length;
      expect(occurrences(contextOf(desk.rig.requests.at(-1)), "times in a row")).toBe(1);
      expect(desk.rig.requests.at(-1)!.news).toContain("work 19 times in a row");

      const other = await desk.dm("other mail");
      await until(async () => readIn(sessionOf(desk.seat)).includes(other) && (await desk.unacked()) === 1);
      expect(await desk.until("waiting")).toMatchObject({ inFlight: [id], reason: held.reason });
      expect(desk.rig.requests).toHaveLength(calls + 1);

      desk.rig.rule = undefined;
      await desk.world.json(["restart", "ada"]);
      await desk.drained();
      expect(desk.copies("go round").slice(calls)).toEqual([0, 1]);
      expect(readIn(sessionOf(desk.seat))).toContain(id);
    });
});
