import { readFileSync, statSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { prepareSession } from "../../src/pi/session-file.ts";
import { testWorld } from "../support/test-world.ts";
import { contextOf, PI_VERSIONS } from "../support/world.ts";
import { barePi, obeyRun } from "./support/bare-pi.ts";

test.each(PI_VERSIONS)("Pi %s gets back the history before a damaged line", async (version) => {
  const world = await testWorld({ pi: version });
  obeyRun(world);
  const first = await barePi(world);
  for (const message of ["the word is heron", "run: echo $((6 * 7))-out", "and then"]) await first.turn(message);
  await first.pi.stop();
  const { session } = first;
  const { checkpoint, notice: none } = prepareSession(session, "s", { name: "ada", cwd: world.cwd });
  expect(none).toBeUndefined();
  const damaged = readFileSync(session, "utf8").replace('"type":"toolCall"', '"type":"toolCall ');
  const reopen = async () => {
    const { pi, turn } = await barePi(world);
    return turn("what was it?").finally(() => pi.stop());
  };

  writeFileSync(session, damaged);
  expect(contextOf(await reopen())).not.toContain("heron");

  writeFileSync(session, damaged);
  const backup = /kept at (.*)\.$/.exec(
    prepareSession(session, "s", { name: "ada", cwd: world.cwd }, checkpoint).notice ?? "",
  )![1]!;
  expect([readFileSync(backup, "utf8"), statSync(backup).mode & 0o777]).toEqual([damaged, 0o600]);
  const request = await reopen();
  expect(contextOf(request)).toMatch(/heron[^]*42-out[^]*and then/);
  expect(request.messages.map(({ role }) => role)).not.toContain("tool");
  expect(request.tools.map(({ name }) => name)).toContain("bash");
});
