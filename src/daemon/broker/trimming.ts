import { completeIdentity } from "../../api/identity.ts";
import { describeMesh, type MeshAddress } from "../../api/mesh-address.ts";
import { isRetired } from "../../api/seat-record.ts";
import { describe } from "../../base/errors.ts";
import { pause, runningTime } from "../../base/time.ts";
import { dial } from "../../mesh/dial.ts";
import { markAsOurs } from "../../mesh/streams.ts";
import { trimMail } from "../../mesh/trim.ts";
import type { Supervisor } from "../supervisor.ts";
import type { LocalBroker } from "./local-broker.ts";

const FIRST_MS = 5000;
const EVERY_MS = 60_000;
const LONGEST_GAP_MS = 3_600_000;
// A round works in bursts, and the next one waits so long that trimming takes a hundredth of the time.
const BURST_MS = 20;
const GAP_FACTOR = 100;
const NAME = "cotal-pi daemon";

/** Trims the read mail of every mesh that this home uses, now and then. Gives how to stop. */
export function startTrimming(broker: LocalBroker, supervisor: Supervisor): () => void {
  const stopped = new AbortController();
  void keepTrimming(broker, supervisor, stopped.signal);
  return () => stopped.abort();
}

async function keepTrimming(broker: LocalBroker, supervisor: Supervisor, signal: AbortSignal): Promise<void> {
  let failures = new Map<string, string>();
  for (await pause(FIRST_MS, signal); !signal.aborted;) {
    const { throttle, busyMs } = pacer(signal);
    const rounds = new Map<string, () => Promise<unknown>>();
    // All that is on the local broker is ours, also what a version without the mark made.
    for (const wire of broker.wires)
      rounds.set(`space ${wire.space.name}`, () => markAsOurs(wire).then(() => trimMail(wire, throttle)));
    for (const seat of supervisor.seats()) {
      const { record } = seat.status();
      const { mesh } = record.settings.spec;
      if (mesh.kind === "remote" && !mesh.address.creds && !isRetired(record))
        rounds.set(describeMesh(mesh), () => trimRemote(mesh.address, throttle));
    }
    const known = failures;
    failures = new Map();
    for (const [place, round] of rounds) {
      if (signal.aborted) return;
      await round().catch((error: unknown) => failures.set(place, describe(error)));
      if (failures.has(place) && !known.has(place) && !signal.aborted)
        console.error(`Read mail on ${place} is not trimmed for now: ${failures.get(place)}`);
    }
    await pause(Math.min(Math.max(EVERY_MS, busyMs() * GAP_FACTOR), LONGEST_GAP_MS), signal);
  }
}

async function trimRemote(address: MeshAddress, throttle: () => Promise<void>): Promise<void> {
  const wire = await dial(address, { name: NAME, actor: completeIdentity().actor });
  await trimMail(wire, throttle).finally(() => wire.nc.close());
}

/** `throttle` pauses for as long as the last request took, so that trimming does not slow down mail. */
function pacer(signal: AbortSignal): { throttle: () => Promise<void>; busyMs: () => number } {
  let [since, total] = [runningTime(), 0];
  const throttle = async (): Promise<void> => {
    signal.throwIfAborted();
    const burst = runningTime() - since;
    if (burst < BURST_MS) return;
    total += burst;
    await pause(burst, signal);
    since = runningTime();
  };
  return { throttle, busyMs: () => total };
}
