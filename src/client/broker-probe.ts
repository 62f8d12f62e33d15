import { Failure } from "../api/errors.ts";
import { completeIdentity, OPERATOR_NAME } from "../api/identity.ts";
import type { Home } from "../config/home.ts";
import { addressOf, brokerPids, readSettings } from "../daemon/broker-process.ts";
import { fullDiskProblem, lossNotices } from "../daemon/broker-store.ts";
import { diagnoseBroker } from "../mesh/store-probe.ts";

/** Throws what is wrong with the home's own broker. It starts nothing, and a broker that is not running is no fault. */
export async function probeLocalBroker(home: Home): Promise<void> {
  const problems = [fullDiskProblem(home) ?? (await faultOfProcess(home)) ?? [], lossNotices(home)].flat();
  if (problems.length > 0) throw new Failure("broker_failed", problems.join(" "));
}

async function faultOfProcess(home: Home): Promise<string | undefined> {
  const [pid] = await brokerPids(home);
  const settings = pid ? readSettings(home) : undefined;
  if (!settings) return undefined;
  const client = { name: OPERATOR_NAME, actor: completeIdentity().actor };
  const diagnosis = await diagnoseBroker(addressOf(settings, "main"), client);
  if (diagnosis.kind === "well") return undefined;
  const fault =
    diagnosis.kind === "frozen" ? "is frozen: it runs and does not answer" : `cannot store mail (${diagnosis.why})`;
  return `The local broker (nats-server, pid ${pid}) ${fault}. End it with "kill -9 ${pid}", and it is started again with its mail.`;
}
