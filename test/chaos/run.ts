import { closeWorldsOnInterrupt } from "../support/interrupt.ts";
import { churn } from "./churn.ts";
import { soak } from "./soak.ts";

closeWorldsOnInterrupt();
const seed = Number(process.argv[2] ?? 1);
const result = await soak({ seed, seats: 5, messages: 5000, kills: { pi: 200, daemon: 10, broker: 10 } });
console.log({ seed, ...result });
const readings = await churn(100);
console.table(readings);

const leaked = readings.some(
  ({ descriptors, processes }) => descriptors > readings[0]!.descriptors || processes > readings[0]!.processes,
);
process.exitCode = result.lost || result.doubledInASession || result.processesLeft || leaked ? 1 : 0;
