import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { runInTerminal } from "./cotal/support/stand-in-manager.ts";
import { testWorld } from "./support/test-world.ts";
import { until } from "./support/until.ts";
import { ROOT } from "./support/world.ts";

/** Runs each command of a guide in a small project, and gives all that they printed. */
async function follow(guide: string) {
  const world = await testWorld();
  world.env.PATH += `:${dirname(process.execPath)}`;
  world.script = ({ news }) =>
    news.includes("Your operator:")
      ? { call: ["cotal_dm", { to: "operator", text: "It is done.", outcome: "done" }] }
      : { say: "All tidy." };
  const shell = (line: string) =>
    execa("sh", ["-c", line], { cwd: world.cwd, env: world.env, extendEnv: false, stdin: "ignore" });
  world.write("package.json", JSON.stringify({ scripts: { test: "true" } }));
  await shell("git init -q && git add . && git -c user.name=Test -c user.email=test@example.com commit -qm Begin");

  const blocks = readFileSync(join(ROOT, "docs", guide), "utf8").matchAll(/^```sh\n([^`]+)\n```$/gm);
  let printed = "";
  for (const line of [...blocks].flatMap(([, block]) => block!.split("\n"))) {
    if (!line.includes(" attach ")) {
      printed += `${(await shell(line)).stdout}\n`;
      continue;
    }
    const terminal = await runInTerminal(world, {
      command: "sh",
      args: ["-c", line],
      env: { ...world.env, TERM: "xterm" },
    });
    await until(() => terminal.screen().includes("All tidy."), terminal.screen);
    terminal.type("\u0004");
    expect(await terminal.exitCode).toBe(0);
    printed += terminal.screen();
  }
  return { world, printed };
}

test("the guide to a night's work", { timeout: 240_000 }, async () => {
  const { world, printed } = await follow("guide-night.md");
  expect([printed, world.processes()]).toEqual([expect.stringContaining("2 tasks: 2 done"), []]);
});

test("the guide to CI", { timeout: 240_000 }, async () => {
  const { world, printed } = await follow("guide-ci.md");
  expect([printed, world.processes()]).toEqual([expect.stringMatching(/^It is done\.\n[^]*Tasks: 1 done\./), []]);
  expect(readFileSync(join(world.cwd, "report.html"), "utf8")).toContain("Update the changelog");
});

test("the guide to taking over by hand", async () => {
  const { world, printed } = await follow("guide-by-hand.md");
  expect(printed).toContain("bea has resumed.");
  expect(await world.untilSeat("bea", "idle")).toMatchObject({ paused: false, restarts: 0 });
});
