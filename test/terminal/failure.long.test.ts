import { expect, test } from "vitest";
import { wrapAroundCommand } from "../../src/terminal/failure.ts";
import { testWorld } from "../support/test-world.ts";

test("every mistake in a command line has one form, as text and as JSON, and exits with 2", async () => {
  const world = await testWorld();
  const cases = {
    nope: /^There is no command "nope"/,
    "up --budgte 3": /^Nonexistent flag: --budgte\. Did you mean --budget\?/,
    "up --budget x": /^--budget: must be/,
    "up --until 0s": /^--until: must be .* or off/,
    "logs --since x": /^--since: must be/,
    "send ada hello there": /^Unexpected argument: there\. A text of several words needs quotes\./,
  };
  for (const [line, wanted] of Object.entries(cases)) {
    const [text, json] = [await world.cli(line.split(" ")), await world.cli([...line.split(" "), "--json"])];
    const { error } = JSON.parse(json.stdout);
    expect(error).toEqual({ code: "usage", message: expect.stringMatching(wanted) });
    expect([text.stderr, text.exitCode, json.stderr, json.exitCode]).toEqual([`Error: ${error.message}`, 2, "", 2]);
  }
  for (const args of [
    ["attach", "ada", "--json"],
    ["--json", "status"],
  ])
    expect(JSON.parse((await world.cli(args)).stdout).error.code).toBe("usage");
});

test("logs and tasks take each other's name for -n", async () => {
  const world = await testWorld();
  expect(await world.json(["logs", "--limit", "1"])).toEqual({ entries: [] });
  expect(await world.json(["tasks", "--lines", "1"])).toMatchObject({ tasks: [] });
});

test("a long error is wrapped between words, and never inside a command", () => {
  const text =
    "The name is in use. Choose another, or free it with: cotal-pi retire ada\n  one two three four five six";
  expect(wrapAroundCommand(text, 26, "cotal-pi retire ada").split("\n")).toEqual([
    "The name is in use. Choose",
    "another, or free it with:",
    "cotal-pi retire ada",
    "  one two three four five",
    "  six",
  ]);
  const inProse = 'The name is in use. Try "cotal-pi status ada" first.';
  expect(wrapAroundCommand(inProse, 26)).toBe(inProse);
});
