import { expect, test } from "vitest";
import { churn } from "./churn.ts";
import { soak } from "./soak.ts";

test("a short soak loses nothing, doubles nothing and leaves nothing", { timeout: 400_000 }, async () => {
  const result = await soak({ seed: 7, seats: 2, messages: 300, kills: { pi: 8, daemon: 2, broker: 2 } });
  expect(result).toMatchObject({ sent: 300, lost: 0, doubledInASession: 0, unacknowledged: 0, processesLeft: 0 });
});

test("spawning and retiring leaves the daemon no descriptor and no process", async () => {
  const [first, , last] = await churn(6);
  expect(last).toMatchObject({ descriptors: first!.descriptors, processes: 3 });
});
