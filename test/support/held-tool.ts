import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { occurrences, until } from "./until.ts";
import type { World } from "./world.ts";

export const PRICED = { cost: { input: 10_000, output: 0, cacheRead: 0, cacheWrite: 0 } };

/** For a message with "hold" in it, the model runs a tool that lasts until `finish`. Each request costs $1 if `PRICED`. */
export function holdInTool(world: World) {
  const [runs, go] = [join(world.dir, "runs"), join(world.dir, "go")];
  const command = `echo begun >> '${runs}'; while [ ! -e '${go}' ]; do sleep 0.05; done; echo the tool finished`;
  const usage = { input: 100, output: 1 };
  writeFileSync(runs, "");
  world.script = ({ news }) =>
    /\bhold\b/.test(news) ? { call: ["bash", { command }], usage } : { say: "Done.", usage };
  const count = () => occurrences(readFileSync(runs, "utf8"), "begun");
  return {
    count,
    begun: (times = 1) => until(() => count() >= times),
    finish: () => writeFileSync(go, ""),
    holdAgain: () => rmSync(go),
  };
}
