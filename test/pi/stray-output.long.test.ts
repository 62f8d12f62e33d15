import { expect, test } from "vitest";
import { splitLine } from "../../src/pi/process.ts";
import { testWorld } from "../support/test-world.ts";
import { PI_VERSIONS } from "../support/world.ts";

const message = { id: "1", type: "response", data: { type: "inner", text: '{"type":"quoted"}' } };
const line = JSON.stringify(message);

test.each(["", "x", "\0", "{", '{"', "\u001b]0;title\u0007", '{"type":"progress"}'])(
  "Pi's message is found behind %j",
  (stray) => expect(splitLine(stray + line)).toEqual({ stray, message }),
);

test.each(["hello", "null", '{"level":"info"}', line.slice(10)])("%j holds no message", (stray) =>
  expect(splitLine(stray)).toEqual({ stray }),
);

test.each(PI_VERSIONS)("on Pi %s a seat works while another extension writes to stdout with no newline", async (pi) => {
  const world = await testWorld({ pi });
  world.extension(
    "noisy",
    `fs.writeSync(1, "§");
    for (const event of ["session_start", "context", "turn_end"]) pi.on(event, () => void fs.writeSync(1, "."));`,
  );
  await world.spawn("ada");
  await world.json(["send", "ada", "hello", "--wait"]);
  expect(await world.untilSeat("ada", "idle")).toMatchObject({ restarts: 0 });
  expect(world.log("ada")).toContain("§");
});
