import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { Desk } from "../mail/desk.ts";
import { until } from "../support/until.ts";
import { contextOf, NEWEST_PI, PI_VERSIONS, sessionOf } from "../support/world.ts";
import { readIn, QUICK_RETRIES, sendAsBatch } from "./provider-cases.ts";

const KILL_PI: Move = { call: ["bash", { command: "kill -9 $PPID" }] };

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  const desk = new Desk({ pi }, [...QUICK_RETRIES, "--max-restarts", "1"]);

  test("a message that keeps killing its reader is parked, and its batch-mates are read once", async () => {
    desk.rig.rule = (request) => contextOf(request).includes("KILLER") && KILL_PI;
    const ids = await sendAsBatch(desk, ["before it", "KILLER", "behind it"]);
    expect(await desk.restarts()).toBe(3);
    expect(readIn(sessionOf(desk.seat)).filter((id) => ids.includes(id))).toEqual([ids[0], ids[2]]);
    expect(desk.copies("KILLER")).toEqual([0, 1, 1, 0, 0, 1, 0]);
    expect(["before it", "behind it"].map((text) => desk.copies(text).at(-1))).toEqual([1, 1]);
    expect(desk.world.log("ada")).toMatch(new RegExp(`${ids[1]}.*keeps killing its reader`));
  });

  if (pi === NEWEST_PI)
    test("a Pi that crashes whatever it reads retires, and keeps its mail", async () => {
      desk.rig.rule = () => KILL_PI;
      const id = await desk.dm("innocent");
      expect(await desk.until("retired")).toMatchObject({ reasonCode: "crash_loop", inFlight: [id] });
      expect([desk.copies("innocent"), await desk.unacked()]).toEqual([[1, 1, 0], 1]);
      desk.rig.rule = undefined;
      await desk.world.json(["restart", "ada"]);
      await desk.drained();
      expect(readIn(sessionOf(desk.seat))).toContain(id);
    });
});

describe("on a slow disk", () => {
  const preload = `NODE_OPTIONS=--import ${new URL("../release/hold-syncs.js", import.meta.url).href}`;
  const desk = new Desk({}, [...QUICK_RETRIES, "--max-restarts", "1", "--env", preload, "--env", "HOLD_SYNCS=."]);

  test("a suspect is not shown until the one before it is marked as read, so its crash is its own", async () => {
    const hold = join(desk.world.cwd, "session");
    desk.rig.rule = (request) => {
      if (contextOf(request).includes("KILLER")) return KILL_PI;
      if (request.news.includes("before it")) desk.world.write("session", "");
      return false;
    };
    const [innocent] = await sendAsBatch(desk, ["before it", "KILLER"]);
    await until(() => existsSync(`${hold}.syncing`));
    // Pi confirms this prompt behind any call for more mail that did not wait.
    await desk.type("Still there?");
    expect(await desk.world.seat("ada")).toMatchObject({ restarts: 2, inFlight: [innocent] });
    rmSync(hold);
    expect(await desk.restarts()).toBe(3);
  });
});
