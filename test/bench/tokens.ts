import type { ModelRequest } from "../../src/terminal/demo/scripted-model.ts";
import type { Row } from "./measure.ts";
import { barePi } from "./rivals.ts";
import { withBench } from "./stopwatch.ts";

// Pi's own estimate. Each provider's tokenizer gives another count.
const CHARS_PER_TOKEN = 4;
const TARGET = 650;

export const tokens = () =>
  withBench(async ({ world }): Promise<Row[]> => {
    const sizes: number[] = [];
    world.script = ({ system, tools }: ModelRequest) => {
      sizes.push(system.length + JSON.stringify(tools).length);
      return { say: "Done." };
    };
    await world.spawn("ada", "--role", "builder");
    await world.json(["send", "ada", "Hello", "--wait"]);
    await barePi(world).prompt();
    const [ours = 0, bare = 0] = sizes.map((chars) => Math.round(chars / CHARS_PER_TOKEN));
    return [
      {
        what: "Tokens of tools and instructions in each request",
        ours: String(ours),
        beside: `Bare Pi: ${bare}`,
        verdict: `${ours - bare} more, target ${TARGET}`,
        holds: ours - bare <= TARGET,
      },
    ];
  });
