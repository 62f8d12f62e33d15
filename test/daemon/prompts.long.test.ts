import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { occurrences } from "../support/until.ts";
import { contextOf, PI_VERSIONS, ROOT } from "../support/world.ts";

test.each(PI_VERSIONS)("on Pi %s, a prompt that meets the end of a turn is not lost to sleep", async (pi) => {
  const world = await testWorld({ pi });
  const { connect } = await import(`${ROOT}/dist/bundle/client/index.js`);
  const client = await connect({ env: world.env });
  await world.spawn("ada", "--sleep-after", "1ms");
  const attachment = await client.attach("ada");
  world.onClose(attachment.detach);
  const texts = Array.from({ length: 60 }, (_, index) => `prompt-${index}.`);
  let asked = Promise.withResolvers<void>();
  world.script = () => (asked.resolve(), { say: "Done." });
  for (const [index, text] of texts.entries()) {
    asked = Promise.withResolvers();
    await attachment.prompt(text);
    // Polling alone would come too late for the turn's end.
    await Promise.race([asked.promise, world.untilRequest(text)]);
    // Each prompt aims a little later at the end of the turn before it.
    await sleep(index % 20);
  }
  await world.untilSeat("ada", "asleep");
  const context = contextOf(world.requests.at(-1));
  expect(texts.filter((text) => occurrences(context, text) !== 1)).toEqual([]);
});
