import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { startCluster } from "../mesh/support/cluster.ts";
import { useCurrentBroker } from "../support/broker.ts";
import { requires } from "../support/requirements.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { contextOf } from "../support/world.ts";
import { container, exampleFile, imageEnv, natsValues } from "./kubernetes-files.ts";

const TOKEN = "t9e5abc";

/** What the chart makes of a `merge` block, less its outer braces. */
function natsSettings(merge: object) {
  return JSON.stringify(merge, null, 1)
    .replace(/"<< (.*?) >>"/g, "$1")
    .slice(1, -1);
}

test("the StatefulSet's command and probes work, on three nodes with the chart's settings, through a new pod", async () => {
  const world = await testWorld();
  requires("currentBroker");
  useCurrentBroker(world);
  const { merge, jetstream } = natsValues.config;
  world.env.TOKEN = TOKEN;
  const nodes = await startCluster(world, natsSettings(merge), natsSettings(jetstream.merge));
  // The image has no broker.
  rmSync(join(world.bin, "nats-server"));

  // The world's folder stands for the container's root.
  const placed = (text: string) => text.replace(/(?<=^|cwd: )\//gm, `${world.dir}/`);
  mkdirSync(placed("/state"));
  world.write("../etc/cotal-pi/team.yaml", placed(exampleFile("team.yaml")));
  for (const [name, value] of Object.entries(imageEnv)) world.env[name] = placed(value);
  for (const { name, value = TOKEN } of container.env) world.env[name] = value.replace("nats:4222", nodes[0]!.host);
  const run = ([program, ...args]: string[]) =>
    execa(program!, args.map(placed), { cwd: placed("/work"), env: world.env, extendEnv: false, reject: false });
  const probes = async () => {
    const results = await Promise.all(
      ["readiness", "liveness"].map((kind) => run(container[`${kind}Probe`].exec.command)),
    );
    return results.map(({ exitCode }) => exitCode);
  };
  const startPod = async (word: string) => {
    const pod = run(container.args);
    let output = "";
    for (const stream of [pod.stdout, pod.stderr]) stream.on("data", (text) => (output += text));
    await until(
      () => new RegExp(`^${word} +builder`, "m").test(output),
      () => `the team to be ${word}: ${output}`,
    );
    return { pod, output };
  };

  const first = await startPod("started");
  expect(first.output).toMatch(/peers may refuse.*event plane/);
  expect(await probes()).toEqual([0, 0]);
  const peer = await world.peer({ servers: nodes[0]!.url, token: TOKEN });
  const streams = await Array.fromAsync(peer.jsm.streams.list());
  expect(streams.length).toBeGreaterThanOrEqual(7);
  expect(streams.filter(({ config }) => config.num_replicas !== 3)).toEqual([]);
  await world.json(["send", "builder-1", "[before]", "--wait"]);

  first.pod.kill("SIGTERM");
  expect((await first.pod).exitCode).toBe(0);
  await peer.dm((await world.seat("builder-1"))!, "[between pods]");
  await startPod("resumed");
  expect(contextOf(await world.untilRequest("[between pods]"))).toContain("[before]");

  const { stdout } = await world.cli(["up", placed("/etc/cotal-pi/team.yaml"), "--replicas", "1", "--dry-run"]);
  expect(stdout, "other replicas are no move").toMatch(/^updated +builder/m);
  await world.spawn("single", "--space", "plain");
  const { findings } = await world.json(["doctor", "--space", "plain"]);
  expect(JSON.stringify(findings)).toMatch(/only one node keeps CHAT_plain, DM_plain, [^.]*KV_cotalpi_hosts_plain/);

  world.script = () => ({ status: 401, error: "invalid x-api-key" });
  await world.json(["send", "builder-1", "[with a wrong key]"]);
  await world.untilSeat("builder-1", ({ needsPerson }) => needsPerson);
  expect(await probes()).toEqual([1, 0]);
}, 300_000);
