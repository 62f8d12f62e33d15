import { closeWorldsOnInterrupt } from "../support/interrupt.ts";
import { churn } from "./churn.ts";
import { hostsSoak } from "./hosts.ts";
import { landingPlan, landingSoak } from "./landing.ts";
import { soak } from "./soak.ts";
import { takeovers } from "./takeovers.ts";

if (process.argv[2] === "hosts") process.exit((await hostsSoak(process.argv.slice(3))) ? 0 : 1);
closeWorldsOnInterrupt();
if (process.argv[2] === "landing") {
  const result = await landingSoak(landingPlan(process.argv.slice(3)), console.log);
  console.log(result);
  process.exit(result.faults.length > 0 ? 1 : 0);
}
const seed = Number(process.argv[2] ?? 1);
const { sent, kills, cliKills, tasks, seconds, ...soakFaults } = await soak({
  seed,
  seats: 5,
  messages: 5000,
  kills: { pi: 200, daemon: 10, broker: 10 },
  commands: { reload: 10, downAndUp: 10, retireAndRestart: 10 },
  cliRounds: 90,
});
console.log({ seed, sent, kills, cliKills, tasks, seconds, ...soakFaults });
const {
  kills: daemonKills,
  reloads,
  tools,
  ...takeoverFaults
} = await takeovers({ seed, seats: 3, kills: 50, reloads: 50 });
console.log({ daemonKills, reloads, tools, ...takeoverFaults });
const readings = await churn(100);
console.table(readings);

const leaked = readings.some(
  ({ descriptors, processes }) => descriptors > readings[0]!.descriptors || processes > readings[0]!.processes,
);
process.exitCode = Object.values({ ...soakFaults, ...takeoverFaults, leaked }).some(Boolean) ? 1 : 0;
