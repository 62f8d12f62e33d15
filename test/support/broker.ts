import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { until } from "./until.ts";
import type { World } from "./world.ts";

/** Distinct ports, since all are held until the last has been chosen. */
export async function freePorts(count: number) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

export type Broker = Awaited<ReturnType<typeof startBroker>>;

/** A real nats-server on loopback that is not the daemon's own. It ends with the world. */
export async function startBroker(world: World, config = "", port?: number) {
  port ??= (await freePorts(1))[0]!;
  const file = world.write(
    `../brokers/${port}.conf`,
    `server_name: n${port}\nlisten: "127.0.0.1:${port}"\njetstream { store_dir: "${join(world.dir, "brokers", String(port))}" }\n${config}\n`,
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
