import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import { CLI, World } from "../support/world.ts";
import { meshAddress, plugIn } from "./hosts-network.ts";

export const NUMBERS = [1, 2, 3];
export const SERVERS = NUMBERS.map((number) => `nats://${meshAddress(number)}:4222`);

export type Machine = Awaited<ReturnType<typeof machine>>;

/** One host of the soak: a network namespace, a home, a node of the cluster, and a model of its own. */
export async function machine(number: number, broker: string) {
  const name = `host${number}`;
  const world = await World.create({ keepRequests: false, settings: { compaction: { enabled: false } } });
  const newBoot = () => world.write("../boot_id", `${randomUUID()}\n`);
  const { enter, providerAddress, cut, mend, remove } = await plugIn(number, name, newBoot(), world.cwd);
  world.onClose(remove);
  const [nsenter = "", ...into] = enter;
  const baseUrl = await relay(world, providerAddress);
  world.write("../agent/models.json", JSON.stringify({ providers: { scripted: { ...world.provider, baseUrl } } }));
  const config = world.write(
    "../node.conf",
    [
      `server_name: ${name}`,
      `listen: "${meshAddress(number)}:4222"`,
      `http: "${meshAddress(number)}:8222"`,
      `log_file: "${join(world.dir, "node.log")}"`,
      `jetstream { store_dir: "${join(world.dir, "store")}" }`,
      `cluster { name: soak, listen: "${meshAddress(number)}:6222"`,
      `  routes: [${NUMBERS.map((other) => `"nats://${meshAddress(other)}:6222"`).join(", ")}] }`,
    ].join("\n"),
  );
  const page = (path: string) => fetch(`http://${meshAddress(number)}:8222/${path}`).catch(() => undefined);
  const run = (args: string[], reject = false) =>
    execa(nsenter, [...into, process.execPath, CLI, ...args], {
      cwd: world.cwd,
      env: world.env,
      extendEnv: false,
      timeout: 180_000,
      reject,
    });
  const cli = (...args: string[]) => run(args, true);
  return {
    name,
    world,
    cut,
    mend,
    run,
    cli,
    /** The cable goes first, since a host that loses its power closes no connection. It comes back as a new boot. */
    powerOff: async () => {
      await cut();
      await world.killAll();
      newBoot();
    },
    json: async (...args: string[]) => JSON.parse((await cli(...args, "--json")).stdout),
    startNode: () => void spawn(nsenter, [...into, broker, "-c", config], { env: world.env, stdio: "ignore" }),
    leadsAll: async () => {
      const { meta_cluster: meta } = JSON.parse((await (await page("jsz"))?.text()) ?? "{}");
      return meta?.replicas?.filter(({ current }: { current: boolean }) => current).length === NUMBERS.length - 1;
    },
  };
}

/** The scripted model listens on the switch's loopback, which no host can reach. */
async function relay(world: World, address: string) {
  const url = new URL(String(world.provider.baseUrl));
  const modelPort = Number(url.port);
  const server = createServer((near) => {
    const far = connect(modelPort, "127.0.0.1");
    near.on("error", () => far.destroy()).pipe(far);
    far.on("error", () => near.destroy()).pipe(near);
  });
  await once(server.listen(0, address), "listening");
  world.onClose(() => server.close());
  url.host = `${address}:${(server.address() as AddressInfo).port}`;
  return url.href;
}
