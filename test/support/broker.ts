import { spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync, symlinkSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { until } from "./until.ts";
import { ROOT, type World } from "./world.ts";

/** Distinct ports, since all are held until the last has been chosen. */
export async function freePorts(count: number) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

export const CURRENT_BROKER = join(ROOT, ".tools", "nats-current", "bin", "nats-server");

/** Makes the world's nats-server a current one, for a test of what 2.9 does not have. */
export function useCurrentBroker(world: World) {
  rmSync(join(world.bin, "nats-server"));
  symlinkSync(CURRENT_BROKER, join(world.bin, "nats-server"));
}

export type Broker = Awaited<ReturnType<typeof startBroker>>;

/** A real nats-server on loopback that is not the daemon's own. It ends with the world. `jetstream` goes inside that block. */
export async function startBroker(world: World, config = "", port?: number, jetstream = "") {
  port ??= (await freePorts(1))[0]!;
  const file = world.write(
    `../brokers/${port}.conf`,
    `server_name: n${port}\nlisten: "127.0.0.1:${port}"\njetstream { store_dir: "${join(world.dir, "brokers", String(port))}"\n${jetstream}\n}\n${config}\n`,
  );
  const child = spawn(join(world.bin, "nats-server"), ["-c", file], {
    env: world.env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  await until(() => {
    if (child.exitCode !== null) throw new Error(`nats-server exited: ${log}`);
    return log.includes("Server is ready");
  });
  return {
    port,
    pid: child.pid!,
    host: `127.0.0.1:${port}`,
    url: `nats://127.0.0.1:${port}`,
    log: () => log,
    violations: () => log.split("\n").filter((line) => /violation/i.test(line)),
    kill: async () => {
      child.kill("SIGKILL");
      await once(child, "exit");
    },
  };
}
