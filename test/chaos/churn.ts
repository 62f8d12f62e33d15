import { readdirSync, readFileSync } from "node:fs";
import { connectTo } from "../../src/client/daemon-client.ts";
import { buildSpawnRequest } from "../../src/config/seat-spec.ts";
import { daemonSocket } from "../../src/daemon/protocol.ts";
import { World } from "../support/world.ts";

/** Spawns and retires seats on one daemon, and reads what that daemon holds at the start, half way and at the end. */
export async function churn(cycles: number) {
  const world = await World.create();
  try {
    await world.json(["link"]);
    const { api, pid, socket } = (await connectTo(daemonSocket(world.home)))!;
    const readings = [];
    for (let cycle = 0; cycle <= cycles; cycle++) {
      const { id } = await api.spawn(
        buildSpawnRequest({ name: "ada", role: "crew", subscribe: ["general"] }, world.env, world.cwd),
      );
      await api.retire({ id, drain: false, purge: cycle % 2 === 0 });
      if (cycle % (cycles / 2) > 0) continue;
      const rssMb = Math.round(Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))![1]) / 1024);
      readings.push({
        cycle,
        descriptors: readdirSync(`/proc/${pid}/fd`).length,
        processes: world.processes().length,
        rssMb,
      });
    }
    socket.destroy();
    return readings;
  } finally {
    await world.close();
  }
}
