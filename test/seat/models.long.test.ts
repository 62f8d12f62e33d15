import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { QUICK_RETRIES, SETTINGS } from "../extension/provider-cases.ts";
import { Desk } from "../mail/desk.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { PI_VERSIONS } from "../support/world.ts";

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  const desk = new Desk({ pi, settings: SETTINGS }, [...QUICK_RETRIES, "--fallback-model", "scripted/other"]);
  const models = () => desk.rig.requests.map(({ model }) => model);
  const settings = () => readFileSync(join(desk.world.agent, "settings.json"), "utf8");

  test("an outage moves the seat to its fallback model and back, in one session, with Pi's settings untouched", async () => {
    const before = settings();
    desk.rig.rule = ({ model }) => model === "model" && { status: 503, error: "Service unavailable" };
    await desk.dm("during the outage");
    await until(() => desk.world.log("ada").includes("Moved from scripted/other to scripted/model"));
    expect(desk.world.log("ada")).toMatch(/Moved from scripted\/model to scripted\/other.*Service unavailable/);
    expect(models().filter((model) => model === "other")).toHaveLength(1);
    desk.rig.reset();
    await desk.flush();
    expect([models(), desk.copies("during the outage")]).toEqual([["model"], [1]]);
    expect(await desk.drained()).toMatchObject({ sessionId: desk.seat.sessionId, restarts: 0, warnings: [] });
    expect(settings()).toBe(before);
  });

  test("a spent quota moves it at once, it stays there through a crash, and restart takes it back", async () => {
    desk.rig.moves.push({ status: 429, error: "Usage limit reached", headers: { "retry-after": "7200" } });
    await desk.dm("over quota");
    expect(await desk.drained()).toMatchObject({
      model: "scripted/other",
      needsPerson: false,
      warnings: [expect.stringMatching(/fallback model.*Usage limit reached/)],
    });
    await desk.kill();
    await desk.flush();
    expect(models()).toEqual(["model", "other", "other"]);
    await desk.world.json(["restart", "ada"]);
    await desk.flush();
    expect(models().slice(3)).toEqual(["model"]);
  });
});

test("a seat keeps its model when Pi's default changes, restart --model changes it, and a lost model stops it", async () => {
  const world = await testWorld();
  const { sessionId, pid } = await world.spawn("ada");
  world.write("../agent/settings.json", JSON.stringify({ defaultProvider: "scripted", defaultModel: "other" }));
  process.kill(pid!, "SIGKILL");
  expect((await world.untilSeat("ada", ({ restarts, state }) => restarts && state === "idle")).model).toBe(
    "scripted/model",
  );

  for (const flag of ["--model", "--fallback-model"]) {
    const refused = await world.cli(["restart", "ada", flag, "scripted/typo", "--json"]);
    expect(JSON.parse(refused.stdout).error).toMatchObject({
      code: "model_unavailable",
      message: expect.stringMatching(/typo.*scripted\/other/),
    });
    expect((await world.untilSeat("ada", "idle")).model).toBe("scripted/model");
  }
  const changed = await world.json(["restart", "ada", "--model", "scripted/other"]);
  expect(changed).toMatchObject({ sessionId, model: "scripted/other", warnings: [] });

  // Pi would take this one for a loose match.
  const models = [{ id: "other-and-dearer" }];
  world.write("../agent/models.json", JSON.stringify({ providers: { scripted: { ...world.provider, models } } }));
  process.kill(changed.pid, "SIGKILL");
  expect(await world.untilSeat("ada", "stopped")).toMatchObject({
    reasonCode: "model_unavailable",
    reason: expect.stringMatching(/other-and-dearer.*restart ada --model/),
  });
});
