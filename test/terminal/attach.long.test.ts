import { describe, expect, test } from "vitest";
import { runInTerminal } from "../cotal/support/stand-in-manager.ts";
import { holdInTool, PRICED } from "../support/held-tool.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { CLI, contextOf, PI_VERSIONS, sessionOf, type World } from "../support/world.ts";

async function attach(world: World, ...flags: string[]) {
  const env = { ...world.env, TERM: "xterm-256color" };
  const terminal = await runInTerminal(world, {
    command: process.execPath,
    args: [CLI, "attach", "ada", ...flags],
    env,
  });
  return {
    ...terminal,
    shows: (text: string) =>
      until(
        () => terminal.screen().includes(text),
        () => `"${text}" in: ${terminal.screen()}`,
      ),
  };
}

test("in attach a pasted block is one prompt, Escape aborts, and only a command that Pi has is sent", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  world.extension("ping", 'pi.registerCommand("ping", { handler: async (_, ctx) => ctx.ui.notify("pong") });');
  await world.spawn("ada", "--sleep-after", "1ms");
  const terminal = await attach(world);
  await terminal.shows("ada (asleep)>");
  for (const [typed, shown] of [
    ["/help", "A pasted block"],
    ["/stauts", "no command /stauts"],
    ["/ping", "pong"],
  ]) {
    terminal.type(`${typed}\r`);
    await terminal.shows(shown!);
  }

  terminal.type("\u001b[200~/etc/hosts is one\rtwo\r");
  await terminal.shows("two");
  terminal.type("three\u001b[201~\r");
  await world.untilRequest("three");
  terminal.type("unmarked\r\npaste");
  await terminal.shows("> paste");
  terminal.type(", then hold\r");
  await tool.begun();
  await terminal.shows("ada (working)>");
  terminal.type("\u001b");
  await world.untilSeat("ada", ({ tool: running }) => !running);
  expect(world.requests.map(({ news }) => news)).toEqual([
    "/etc/hosts is one\ntwo\nthree",
    "unmarked\npaste, then hold",
  ]);
  terminal.type("\u0003");
  expect(await terminal.exitCode).toBe(0);
});

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  test("attach --tui has the session to itself, mail waits, and the seat resumes however it ends", async () => {
    const world = await testWorld({ pi, model: PRICED });
    const tool = holdInTool(world);
    world.write("ada.md", "---\nname: ada\nmodel: scripted/other\n---\nYou are Ada.\n");
    world.extension("greet", 'pi.on("session_start", (_, ctx) => ctx.ui.notify(`greeting ${process.env.GIVEN}`));');
    const seat = await world.json(["spawn", "ada.md", "--env", "GIVEN=at-spawn", "--prompt", "hold"]);
    const pis = () => world.processes().filter(({ command }) => command === "pi").length;
    await tool.begun();
    let terminal = await attach(world, "--tui");
    await terminal.shows("Waiting for its turn");
    await world.untilSeat("ada", ({ afterTurn }) => afterTurn === "stop");
    tool.finish();
    await terminal.shows("greeting at-spawn");

    await world.json(["send", "ada", "mail that waits"]);
    expect(JSON.parse((await world.cli(["restart", "ada", "--json"])).stdout).error.code).toBe("session_in_use");
    process.kill(await world.pidOf("daemon"), "SIGKILL");
    expect([(await world.json(["status"])).seats, pis()]).toMatchObject([[{ state: "stopped", paused: true }], 1]);
    terminal.type("by hand\r");
    expect(await world.untilRequest("by hand")).toMatchObject({
      model: "other",
      system: expect.stringContaining("You are Ada."),
    });
    await until(() => sessionOf(seat).split('"Done."').length === 3);
    terminal.type("\u0004");
    expect([await terminal.exitCode, terminal.lastLine()]).toEqual([0, expect.stringContaining("ada has resumed.")]);
    expect(contextOf(await world.untilRequest("mail that waits"))).toContain("by hand");
    await world.untilSeat("ada", ({ state, costUsd }) => state === "idle" && costUsd === 4);

    // Only the command dies here, so its Pi would write on.
    terminal = await attach(world, "--tui");
    await terminal.shows("by hand");
    process.kill(terminal.pid, "SIGKILL");
    await world.untilSeat("ada", "idle");
    expect(pis()).toBe(1);
  });
});
