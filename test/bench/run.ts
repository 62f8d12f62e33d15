// Prints the table of docs/benchmarks.md. Names given as arguments run only those benchmarks.
import { availableParallelism, cpus } from "node:os";
import { closeWorldsOnInterrupt } from "../support/interrupt.ts";
import * as backlog from "./backlog.ts";
import * as commands from "./commands.ts";
import * as footprint from "./footprint.ts";
import * as latency from "./latency.ts";
import * as recovery from "./recovery.ts";
import * as scale from "./scale.ts";
import * as stack from "./stack.ts";
import * as throughput from "./throughput.ts";
import * as tokens from "./tokens.ts";

const all = Object.entries({
  ...backlog,
  ...recovery,
  ...latency,
  ...footprint,
  ...tokens,
  ...scale,
  ...commands,
  ...stack,
  ...throughput,
});
const wanted = process.argv.slice(2);
const unknown = wanted.find((name) => !all.some(([known]) => known === name));
if (unknown) throw new Error(`There is no benchmark "${unknown}". They are: ${all.map(([name]) => name).join(", ")}.`);

closeWorldsOnInterrupt();
console.log(`${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.versions.node}\n`);
console.log("| What | cotal-pi | Beside | Result |\n| --- | --- | --- | --- |");
for (const [name, run] of all) {
  if (wanted.length > 0 && !wanted.includes(name)) continue;
  for (const { what, ours, beside, verdict, holds } of await run())
    console.log(`| ${what} | ${ours} | ${beside} | ${verdict}${holds === false ? ": **missed**" : ""} |`);
}
