import { expect, test } from "vitest";
import { testWorld } from "../../support/test-world.ts";
import { until } from "../../support/until.ts";

test("a provider's wait outlasts the daemon and the Pi that heard of it, and send --reply says what it waits for", async () => {
  const world = await testWorld();
  world.script = () => ({ status: 429, error: "Slow down", headers: { "retry-after": "600" } });
  await world.spawn("ada");
  const hearsWhy = async (text: string) => {
    const sending = world.cli(["send", "ada", text, "--reply"]);
    let said = "";
    sending.stderr.on("data", (chunk) => (said += chunk));
    await until(() => /ada is waiting.*Slow down/.test(said));
    sending.kill();
  };
  await hearsWhy("before the wait");
  await world.json(["down"]);
  await world.json(["up"]);
  await world.untilSeat("ada", "waiting");
  await hearsWhy("during the wait");
  expect(world.requests).toHaveLength(1);
}, 180_000);
