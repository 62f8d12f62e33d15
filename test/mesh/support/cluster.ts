import { freePorts, startBroker } from "../../support/broker.ts";
import { until } from "../../support/until.ts";
import type { World } from "../../support/world.ts";

/** A cluster refuses or drops requests while it elects, so they are repeated. */
export function insist<T>(request: () => Promise<T>) {
  let failure: unknown;
  const attempt = () => request().catch((error: unknown) => void (failure = error));
  return until(attempt, () => `${String(request)}, which last gave ${String(failure)}`);
}

/** Three nodes that have a leader which knows them all. */
export async function startCluster(world: World, settings = "", jetstream = "") {
  const ports = await freePorts(9);
  const routes = ports.slice(3, 6).map((port) => `"nats://127.0.0.1:${port}"`);
  const nodes = await Promise.all(
    [0, 1, 2].map(async (index) => {
      const [port, route, monitor] = [ports[index], ports[index + 3], ports[index + 6]];
      const config = `http: "127.0.0.1:${monitor}"\ncluster { name: mesh, listen: "127.0.0.1:${route}", routes: [${routes.join(", ")}] }\n${settings}`;
      const page = async (name: string) => (await fetch(`http://127.0.0.1:${monitor}/${name}`)).text();
      return { ...(await startBroker(world, config, port, jetstream)), clients: () => page("connz"), page };
    }),
  );
  await until(async () => {
    const views = await Promise.all(nodes.map(async ({ page }) => JSON.parse(await page("jsz")).meta_cluster));
    return views.some((meta) => meta?.replicas?.filter(({ current }: { current: boolean }) => current).length === 2);
  }, "the cluster's leader");
  return nodes;
}
