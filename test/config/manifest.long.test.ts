import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { obedient, useTool } from "../mesh/support/obedient.ts";
import { testWorld } from "../support/test-world.ts";

test("up runs a manifest's Pi agents with their instructions, prompts and rights, and names the others", async () => {
  const world = await testWorld();
  world.script = obedient;
  world.write("cotal.yaml", readFileSync(join(import.meta.dirname, "samples", "cotal.yaml")));
  world.write("lead.md", '---\nallowPublish: [">"]\n---\nThe words of the persona.');
  const { stdout, exitCode } = await world.cli(["up", "cotal.yaml"]);
  expect([exitCode, stdout]).toEqual([0, expect.stringMatching(/started +lead, scout\nskipped +reviewer: .*claude/)]);
  const { system } = await world.untilRequest("Say hello");
  expect([system.includes("Plan the week."), system.includes("words of the persona")]).toEqual([true, false]);

  const [peer, lead] = [await world.peer(), await world.untilSeat("lead", "idle")];
  expect(await useTool(world, peer, lead, "cotal_channel_info", { channel: "general" })).toContain(
    "Everyone talks here",
  );
  await useTool(world, peer, lead, "cotal_send", { channel: "review", text: "refused" });
  await useTool(world, peer, lead, "cotal_send", { channel: "general", text: "allowed" });
  expect(peer.posts.map(({ channel }) => channel)).toEqual(["general"]);
  expect((await world.json(["up", "cotal.yaml"])).seats.map(({ action }: { action: string }) => action)).toEqual([
    "unchanged",
    "unchanged",
    "skipped",
  ]);
  expect((await world.json(["down", "cotal.yaml"])).stopped.toSorted()).toEqual(["lead", "scout"]);
});
