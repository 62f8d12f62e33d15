import { connect } from "cotal-pi/client";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf } from "../support/world.ts";

test("a pause waits for the turn, keeps mail and environment, and lasts through up, down and a power cut", async () => {
  const world = await testWorld();
  const client = await connect({ env: world.env, cwd: world.cwd });
  const team = (model: string) =>
    world.write("cotal-pi.yaml", `seats:\n  ada: { model: scripted/${model}, env: [COLOUR=teal] }\n`);
  const turn = Promise.withResolvers<{ say: string }>();
  world.script = ({ news }) => {
    if (news.includes("first job")) return turn.promise;
    return news.includes("second job") ? { call: ["bash", { command: "echo is-$COLOUR" }] } : { say: "Done." };
  };
  team("model");
  await client.up();
  await client.send("ada", "first job");
  await world.untilRequest("first job");

  const pausing = world.cli(["pause", "ada", "--reason", "Rebasing"]);
  await until(() => world.log("ada").includes("Finishing its turn"));
  await client.send("ada", "second job");
  expect(await world.seat("ada")).toMatchObject({ state: "working", paused: false });
  turn.resolve({ say: "Done." });
  expect((await pausing).stdout).toBe("Paused ada. Resume with: cotal-pi resume ada");
  const paused = { state: "stopped", paused: true, needsPerson: false, pid: null, queued: 1 };
  const reason = "Paused: Rebasing. Resume it with: cotal-pi resume ada";
  expect(await world.seat("ada")).toMatchObject({ ...paused, reason });

  team("other");
  expect((await client.up()).seats).toMatchObject([{ name: "ada", action: "paused" }]);
  await client.down();
  await client.up();
  await world.killAll();
  expect(await world.json(["up"], { cwd: world.dir })).toMatchObject({ seats: [{ action: "paused" }] });
  expect([await world.seat("ada"), world.requests.length]).toMatchObject([paused, 1]);

  expect((await world.cli(["resume", "--all"])).stdout).toBe("Resumed ada.");
  const last = await world.untilRequest("is-teal");
  expect([last.model, occurrences(contextOf(last), "first job")]).toEqual(["other", 1]);

  await client.retire("ada");
  await expect(client.pause("ada")).rejects.toMatchObject({ code: "not_running" });
  await expect(client.resume("ada")).rejects.toMatchObject({ code: "not_running" });
});
