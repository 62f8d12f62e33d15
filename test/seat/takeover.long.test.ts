import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { PRICED } from "../support/held-tool.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, PI_VERSIONS, type World } from "../support/world.ts";

const usage = { input: 100, output: 1 };
const HOLD = "echo begun >> runs; while [ ! -e go ]; do sleep 0.05; done; echo the tool finished";

/** Kills the daemon, and keeps the next one away until the returned function is called. */
async function killDaemon(world: World) {
  const [daemon, keeper] = [await world.pidOf("daemon"), await world.pidOf("keeper")];
  process.kill(keeper, "SIGSTOP");
  process.kill(daemon, "SIGKILL");
  await until(() => !world.processes().some(({ pid }) => pid === daemon));
  return () => void process.kill(keeper, "SIGCONT");
}

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  test("a tool, a request, a send and a dialog each go on through the daemon's death, and nothing is done twice", async () => {
    const world = await testWorld({ pi, model: PRICED });
    world.extension(
      "guard",
      `pi.on("tool_call", async ({ input }, ctx) =>
        input.command === "echo guarded" && !(await ctx.ui.confirm("Allow?", "")) ? { block: true } : undefined);`,
    );
    const slowAnswer = Promise.withResolvers<void>();
    world.script = async ({ news }) => {
      if (news.includes("do the job")) return { call: ["bash", { command: HOLD }], usage };
      if (news.includes("Stored for")) return { call: ["bash", { command: "echo guarded" }], usage };
      if (!news.includes("the tool finished")) return { say: "Done.", usage };
      await slowAnswer.promise;
      return { call: ["cotal_dm", { to: "operator", text: "the result" }], usage };
    };
    const seat = await world.spawn("ada");
    await world.json(["send", "ada", "do the job"]);
    await until(() => existsSync(join(world.cwd, "runs")));

    (await killDaemon(world))();
    expect(await world.untilSeat("ada", "working")).toMatchObject({ pid: seat.pid, tool: { name: "bash" } });

    // The tool ends with no supervisor there, which has also died halfway through a line each way.
    let letNextIn = await killDaemon(world);
    const pipes = join(dirname(seat.sessionFile), "pipes");
    writeFileSync(join(pipes, "stdin"), '{"type":"prompt","message":"half a li');
    writeFileSync(join(pipes, "stdout"), 'lf a line"}}\n');
    world.write("go", "");
    await until(() => readFileSync(seat.sessionFile, "utf8").includes('"toolResult"'));
    expect(world.requests).toHaveLength(1);
    letNextIn();
    await world.untilRequest("the tool finished");

    // The broker stores the answer, and the daemon dies before it hears so.
    await world.untilSeat("ada", ({ connected }) => connected);
    const [broker, peer] = [await world.pidOf("broker"), await world.peer()];
    const sent = peer.nc.subscribe("cotal.main.inst.>");
    await peer.nc.flush();
    process.kill(broker, "SIGSTOP");
    slowAnswer.resolve();
    await until(() => world.log("ada").includes("cotal_dm"));
    letNextIn = await killDaemon(world);
    process.kill(broker, "SIGCONT");
    await until(() => sent.getReceived() === 1);
    letNextIn();

    await world.untilSeat("ada", ({ dialog }) => dialog);
    (await killDaemon(world))();
    expect(await world.untilSeat("ada", "waiting")).toMatchObject({ dialog: { question: "Allow?" } });
    await world.json(["answer", "ada", "yes"]);
    await world.untilRequest("guarded");

    const done = await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
    expect(done).toMatchObject({ pid: seat.pid, restarts: 0, costUsd: 4 });
    expect([world.requests.length, readFileSync(join(world.cwd, "runs"), "utf8")]).toEqual([4, "begun\n"]);
    expect(occurrences(contextOf(world.requests.at(-1)), "do the job")).toBe(1);
    expect(sent.getReceived()).toBe(2);
    expect((await world.json(["inbox"])).messages).toMatchObject([{ text: "the result" }]);
    await until(async () => (await peer.unacked(seat)) === 0);

    // Its death is still noticed, though it is no child of this daemon.
    process.kill(seat.pid!, "SIGKILL");
    await world.untilSeat("ada", ({ state, restarts }) => state === "idle" && restarts === 1);
  });
});

test("a Pi that cannot be reached is restarted, and one that nobody takes over ends with all that it started", async () => {
  const world = await testWorld();
  world.extension(
    "hurry",
    "const real = setInterval; globalThis.setInterval = (tick, ms) => real(tick, ms === 30_000 && fs.existsSync('hurry') ? 20 : ms);",
  );
  world.script = ({ news }) =>
    /start a job|carry on/.test(news)
      ? { call: ["bash", { command: "setsid sleep 9000 >/dev/null 2>&1 & sleep 9001" }] }
      : { say: "Done." };
  const seat = await world.spawn("ada", "--prompt", "start a job");
  const jobs = () => world.processes().filter(({ command }) => /^(pi|sleep 900\d)$/.test(command));
  await until(() => jobs().length === 3);

  let letNextIn = await killDaemon(world);
  process.kill(seat.pid!, "SIGSTOP");
  world.write("hurry", "");
  letNextIn();
  const next = await world.untilSeat("ada", ({ pid, tool }) => pid !== seat.pid && tool);
  expect([next.restarts, world.log("ada")]).toEqual([0, expect.stringContaining("could not be taken over")]);
  await until(() => jobs().length === 3);

  letNextIn = await killDaemon(world);
  await until(() => jobs().length === 0);
  expect(world.requests).toHaveLength(2);
});
