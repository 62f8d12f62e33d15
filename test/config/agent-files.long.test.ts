import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { connect } from "cotal-pi/client";
import { expect, test } from "vitest";
import { installMcpServer } from "../pi/support/bare-pi.ts";
import { testWorld } from "../support/test-world.ts";
import { PI_VERSIONS, signalIfAlive, type World } from "../support/world.ts";

const toolsOf = (world: World) =>
  world.requests
    .at(-1)!
    .tools.map(({ name }) => name)
    .filter((name) => !name.startsWith("cotal_") || name === "cotal_dm")
    .toSorted();

test.each(PI_VERSIONS)("Pi %s: a read-only reviewer stays so, and is warned of what does not hold", async (pi) => {
  const world = await testWorld({ pi, model: { reasoning: true } });
  world.script = ({ news }) => (news.includes("Try") ? { call: ["bash", { command: "touch ran" }] } : { say: "Done." });
  installMcpServer(world, { exposure: "direct" });
  world.write(".pi/settings.json", '{"extensions": ["./guard.ts"]}');
  const persona = world.write(
    "ada.md",
    "---\ndescription: Use after a change. Examples: a fix\nmodel: inherit\ntools: Read, Grep, Glob, Write, WebFetch\ndisallowedTools: Write\nthinking: low\nmaxTurns: 3\n---\nReview.\n",
  );
  const settings = () => readFileSync(join(world.agent, "settings.json"), "utf8");
  const before = settings();
  const client = await connect({ cwd: world.cwd, env: world.env });
  const { pid, warnings, sessionFile } = await client.spawn({ persona });
  for (const named of [/grant nothing: WebFetch\./, /does not hold: maxTurns\./, /which loads \.\/guard\.ts/])
    expect(warnings).toContainEqual(expect.stringMatching(named));
  const tools = () => client.send("ada", "Try bash.", { wait: true }).then(() => toolsOf(world));
  expect(await tools()).toEqual(["cotal_dm", "find", "grep", "read"]);
  expect(readFileSync(sessionFile, "utf8")).toContain('"thinkingLevel":"low"');

  signalIfAlive(pid!, "SIGKILL");
  expect(await tools()).toEqual(["cotal_dm", "find", "grep", "read"]);
  expect(existsSync(join(world.cwd, "ran"))).toBe(false);

  await world.json(["restart", "ada", "--tools", "all"]);
  expect(await tools()).toEqual(expect.arrayContaining(["bash", "cotal_dm", "edit", "read"]));
  expect(toolsOf(world)).not.toContain("write");
  await client.restart("ada", { tools: ["ls", "mcp__docs__look-up"] });
  expect(await tools()).toEqual(
    pi === "0.79.10" ? ["cotal_dm", "ls"] : ["codemode", "cotal_dm", "ls", "mcp__docs__look_up"],
  );
  expect(settings()).toBe(before);
});

test("a bare alias lists its models, --unset-env takes a variable away, and send takes awkward input", async () => {
  const world = await testWorld();
  world.script = ({ news }) =>
    news.includes("Show") ? { call: ["bash", { command: "echo [$GONE$KEPT]" }] } : { say: "Done." };
  const client = await connect({ cwd: world.cwd, env: world.env });
  const alias = world.write("alias.md", "---\nmodel: sonnet\n---\n");
  const providers = { scripted: { ...world.provider, models: [{ id: "model" }, { id: "my-sonnet-4" }] } };
  world.write("../agent/models.json", JSON.stringify({ providers }));
  await expect(client.spawn({ persona: alias })).rejects.toThrow(/one of: scripted\/my-sonnet-4\.$/);

  await client.spawn({ name: "ada", env: ["GONE=a", "KEPT=b"] });
  const restarted = await world.cli(["restart", "ada", "--unset-env", "GONE", "--unset-env", "TYPO"]);
  expect([restarted.exitCode, restarted.stderr]).toEqual([0, "Warning: ada has no variable TYPO."]);
  await world.json(["send", "ada", "- Show them", "--wait"]);
  expect(world.requests[0]?.news).toContain("- Show them");
  expect(world.requests.at(-1)?.news).toContain("[b]");
  expect((await world.cli(["send", "ada", "-v"])).stderr).toContain("cotal-pi send -- ada");

  const endless = async function* () {
    for (;;) yield "y\n".repeat(4096);
  };
  const sending = world.cli(["send", "ada", "-", "--json"], { input: Readable.from(endless()) });
  expect(JSON.parse((await sending).stdout).error.code).toBe("message_too_large");
  await world.json(["send", "ada", "-"], { input: "é".repeat(200_000) });
});
