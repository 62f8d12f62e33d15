import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { PI_VERSIONS } from "../support/world.ts";

test.each(PI_VERSIONS)("Pi %s: a seat has the mesh tools that are listed, or else all that it can use", async (pi) => {
  const world = await testWorld({ pi });
  const tools = async () => {
    await world.json(["send", "ada", "Hello", "--wait"]);
    return world.requests.at(-1)!.tools.flatMap(({ name }) => /^cotal_(.*)/.exec(name)?.[1] ?? []);
  };
  const refusal = async (...args: string[]) => {
    const { exitCode, stderr } = await world.cli(args);
    expect(exitCode).toBe(2);
    return stderr.replace(/\s+/g, " ");
  };
  const persona = world.write("ada.md", "---\nname: ada\n---\nI am ada.\n");
  expect(await refusal("spawn", "--mesh-tools", "cotal_dm,cotal_rooster")).toContain("Did you mean cotal_roster?");
  expect(await refusal("spawn", "--mesh-tools", "cotal_roster")).toContain("must have cotal_dm");
  expect(await refusal("spawn", persona, "--mesh-tools", "cotal_dm,cotal_send")).toContain("allowPublish");

  await world.json(["spawn", persona, "--mesh-tools", "cotal_dm"]);
  expect(await tools()).toEqual(["dm"]);
  expect(await refusal("restart", "ada", "--mesh-tools", "cotal_dm,cotal_join")).toContain("allowSubscribe");
  await world.json(["restart", "ada", "--mesh-tools", "all"]);
  expect((await tools()).sort()).toEqual(["anycast", "connection_status", "dm", "orientation", "roster", "status"]);
  await world.json(["restart", "ada", "--mesh-tools", "cotal_dm", "--mesh-tools", "cotal_anycast"]);
  expect((await tools()).sort()).toEqual(["anycast", "dm"]);
});
