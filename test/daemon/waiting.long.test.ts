import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { addOperatorMessage } from "../../src/store/operator.ts";
import { holdInTool } from "../support/held-tool.ts";
import { withState } from "../support/state.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";

const reading = (pid: number, counter: "rchar" | "syscr") =>
  Number(new RegExp(`${counter}: (\\d+)`).exec(readFileSync(`/proc/${pid}/io`, "utf8"))![1]);

test("send --reply reads no more beside an inbox of 20,000 messages than beside an empty one", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  await world.spawn("ada", "--prompt", "hold");
  await tool.begun();
  const bytesRead = async (queued: number) => {
    const waiting = world.cli(["send", "ada", "a question", "--reply"]);
    await world.untilSeat("ada", (seat) => seat.queued === queued);
    // It only waits from here on, so there is no condition to wait for.
    await sleep(1000);
    const bytes = reading(waiting.pid!, "rchar");
    waiting.kill();
    return bytes;
  };
  const withEmpty = await bytesRead(1);

  const message = {
    at: new Date().toJSON(),
    space: "main",
    from: { id: "local.a", name: "a" },
    text: "x".repeat(1000),
  };
  withState(world.home, (database) =>
    database.transaction(() => {
      for (let n = 0; n < 20_000; n++)
        addOperatorMessage(database, `m${n}`, { ...message, id: `m${n}`, replyTo: `r${n}` });
    }),
  );
  expect((await bytesRead(2)) - withEmpty).toBeLessThan(500_000);
});

test("a seat that is due to sleep watches its background job, and not every process", async () => {
  const world = await testWorld();
  world.script = ({ news }) =>
    news === "start a job" ? { call: ["bash", { command: "sleep 9000 >/dev/null 2>&1 &" }] } : { say: "Done." };
  await world.spawn("ada", "--sleep-after", "1ms", "--prompt", "start a job");
  await until(() => world.requests.length === 2);
  await world.untilSeat("ada", "idle");
  const daemon = await world.pidOf("daemon");
  // One scan of the processes takes more reads than this, so a quiet second shows that scans have stopped.
  await until(async () => {
    const before = reading(daemon, "syscr");
    await sleep(1000);
    return reading(daemon, "syscr") - before < 25;
  });
  expect(await world.seat("ada")).toMatchObject({ state: "idle" });
});
