import { alternate, ratioRow } from "./measure.ts";
import { barePi, bareStart } from "./rivals.ts";
import { withBench } from "./stopwatch.ts";

export const idle = () =>
  withBench(async ({ world, untilRequest }) => {
    const seat = await world.spawn("ada");
    const peer = await world.peer();
    const pi = barePi(world);
    await pi.ready();
    const samples = await alternate(
      41,
      () => untilRequest(() => peer.dm(seat, "Hello")),
      () => untilRequest(pi.prompt),
    );
    return [ratioRow("DM to request, idle seat", samples, "An RPC prompt to bare Pi", "ms", 1.3)];
  });

export const asleep = () =>
  withBench(async (bench) => {
    const { world, untilRequest } = bench;
    const seat = await world.spawn("ada", "--sleep-after", "100ms");
    const peer = await world.peer();
    const wake = async () => {
      const ms = await untilRequest(() => peer.dm(seat, "Hello"));
      await world.untilSeat("ada", "asleep");
      return ms;
    };
    await world.untilSeat("ada", "asleep");
    const samples = await alternate(11, wake, () => bareStart(bench));
    return [ratioRow("DM to request, sleeping seat", samples, "Bare Pi's start", "ms", 0.35)];
  });
