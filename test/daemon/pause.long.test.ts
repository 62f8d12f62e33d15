import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { signalIfAlive } from "../support/world.ts";

const TIMEOUT = "15s";
const PAUSE_MS = 17_000;

test("a pause of the whole machine that is longer than every timeout ends none of them", async () => {
  const world = await testWorld();
  world.extension(
    "guard",
    `pi.on("tool_call", async ({ input }, ctx) => input.command !== "touch allowed" || await ctx.ui.confirm("Run it?", "") ? undefined : { block: true });
     pi.on("context", async ({ messages }) => { if (!JSON.stringify(messages).includes("dawdle")) return; fs.writeFileSync("dawdling", ""); while (!fs.existsSync("go")) await new Promise((done) => setTimeout(done, 50)); });`,
  );
  const answer = Promise.withResolvers<{ say: string }>();
  world.script = ({ news }) => {
    if (news.includes("think")) return answer.promise;
    if (news.includes("build"))
      return { call: ["bash", { command: "until [ -e go ]; do sleep 0.1; done; touch built" }] };
    return news.includes("ask first") ? { call: ["bash", { command: "touch allowed" }] } : { say: "Done." };
  };
  const seats = { thinker: "stall", builder: "tool", asker: "dialog", dawdler: "dispatch" };
  const [, builder, asker, dawdler] = await Promise.all(
    Object.entries(seats).map(([name, kind]) => world.spawn(name, `--${kind}-timeout`, TIMEOUT)),
  );
  const peer = await world.peer();
  const sending = world.cli(["send", "thinker", "think", "--wait", "--timeout", TIMEOUT]);
  await world.untilRequest("think");
  await Promise.all([peer.dm(builder!, "build"), peer.dm(asker!, "ask first"), peer.dm(dawdler!, "dawdle")]);
  await world.untilSeat("builder", ({ tool }) => tool);
  await world.untilSeat("asker", ({ dialog }) => dialog);
  await until(() => existsSync(join(world.cwd, "dawdling")));

  const paused = world.processes();
  for (const { pid } of paused) signalIfAlive(pid, "SIGSTOP");
  await sleep(PAUSE_MS);
  for (const { pid } of paused) signalIfAlive(pid, "SIGCONT");

  expect((await world.cli(["answer", "asker", "yes"])).stderr).toBe("");
  world.write("go", "");
  answer.resolve({ say: "Done." });
  expect(await sending).toMatchObject({ exitCode: 0 });
  for (const name of Object.keys(seats)) {
    const seat = await world.untilSeat(name, ({ state, queued }) => state === "idle" && queued === 0);
    expect(seat).toMatchObject({ restarts: 0, crashes: [] });
    expect(world.log(name).match(/Pi .*started|pid \d+/g)).toHaveLength(1);
  }
  expect(["built", "allowed"].map((name) => existsSync(join(world.cwd, name)))).toEqual([true, true]);
  expect(world.requests).toHaveLength(6);
});
