import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { freePorts, startBroker } from "../support/broker.ts";
import { certify } from "./support/certificates.ts";
import { obedient, order, useTool } from "./support/obedient.ts";
import { recordMesh } from "./support/stand-in-cotal-up.ts";

const PING = order("cotal_dm", { to: "operator", text: "pong" });

async function refusal(world: World, ...flags: string[]) {
  const { exitCode, stderr } = await world.cli(["spawn", "--name", "refused", ...flags]);
  expect(exitCode).toBe(1);
  return stderr;
}

test("a link with a token joins its space and channels, and the seat outlives its broker", async () => {
  const world = await testWorld();
  world.script = obedient;
  const config = 'authorization { token: "s3/cr@t" }';
  const broker = await startBroker(world, config);
  const link = `cotal://s3%2Fcr%40t@${broker.host}/my%20team`;
  expect(await refusal(world, "--link", `cotal://wr0ng@${broker.host}/x`)).toMatch(/^(?![^]*wr0ng).*Check the token/);
  const seat = await world.spawn("ada", "--link", `${link}?channel=general`);
  expect(seat).toMatchObject({ space: "my team", mesh: `${broker.url} (space my team)` });
  expect((await world.cli(["link"])).stdout).toBe(link);
  const peer = await world.peer({ servers: broker.url, token: "s3/cr@t" }, { space: "my_team" });
  await peer.post("general", "on the link's channel");
  await world.untilRequest("on the link's channel");

  await broker.kill();
  await world.untilSeat("ada", ({ connected }) => !connected);
  await startBroker(world, config, broker.port);
  expect((await world.cli(["send", "ada", PING, "--reply"])).stdout).toBe("pong");
  expect(await world.untilSeat("ada", ({ connected }) => connected)).toMatchObject({ pid: seat.pid });
  const shown = [(await world.cli(["status", "--json"])).stdout, world.log("ada"), JSON.stringify(world.processes())];
  expect(shown.join()).not.toMatch(/cr(@|%40)t/);
});

test("a user and password come from COTAL_LINK, and never reach the agent's shell", async () => {
  const world = await testWorld();
  world.script = obedient;
  const broker = await startBroker(world, 'authorization { user: "me", password: "pa:55" }');
  expect(await refusal(world, "--link", `cotal://me:no@${broker.host}/main`)).toContain("Check the token or password");
  const seat = await world.json(["spawn", "--name", "ada"], {
    env: { COTAL_LINK: `cotal://me:pa%3A55@${broker.host}/main` },
  });
  const peer = await world.peer({ servers: broker.url, user: "me", pass: "pa:55" });
  const environment = await useTool(world, peer, seat, "bash", { command: "env" });
  expect(environment).toContain("PI_OFFLINE");
  expect(environment).not.toMatch(/pa(:|%3A)55/);
});

test("TLS with a private authority checks the certificate and the name, and is never downgraded", async () => {
  const world = await testWorld();
  world.script = obedient;
  const [right, misnamed] = await Promise.all([
    certify(world, "right", "IP:127.0.0.1"),
    certify(world, "misnamed", "DNS:localhost"),
  ]);
  const [secure, impostor, plain] = [
    await startBroker(world, right.config),
    await startBroker(world, misnamed.config),
    await startBroker(world),
  ];
  const link = `cotals://${secure.host}/main`;
  expect((await world.spawn("ada", "--link", link, "--tls-ca", right.ca)).mesh).toBe(
    `tls://${secure.host} (space main)`,
  );
  expect((await world.cli(["send", "ada", PING, "--reply"])).stdout).toBe("pong");
  expect((await world.cli(["link"])).stdout).toBe(link);
  await world.json([
    "send",
    "#general",
    "by name",
    "--link",
    `cotals://localhost:${impostor.port}/main`,
    "--tls-ca",
    misnamed.ca,
  ]);

  expect.soft(await refusal(world, "--link", link)).toMatch(/certificate.*--tls-ca/);
  expect.soft(await refusal(world, "--link", link, "--tls-ca", misnamed.ca)).toMatch(/certificate.*--tls-ca/);
  expect.soft(await refusal(world, "--link", link, "--tls-ca", "missing.pem")).toMatch(/missing\.pem.*--tls-ca/);
  expect
    .soft(await refusal(world, "--link", `cotals://${impostor.host}/main`, "--tls-ca", misnamed.ca))
    .toMatch(/does not match/);
  expect.soft(await refusal(world, "--link", `cotals://${plain.host}/main`)).toMatch(/offers TLS/);

  // The daemon is already running without this variable.
  const env = { NODE_EXTRA_CA_CERTS: right.ca };
  expect(await world.json(["spawn", "--name", "bob", "--server", `tls://${secure.host}`], { env })).toMatchObject({
    connected: true,
  });
});

test("a recorded open mesh is joined with no flags, and one that is down is named", async () => {
  const world = await testWorld();
  const [port] = await freePorts(1);
  recordMesh(world, { space: "lab", server: `nats://127.0.0.1:${port}`, root: world.cwd, mode: "open" });
  expect(await refusal(world)).toMatch(new RegExp(`Cannot join nats://127.0.0.1:${port}.*broker is running`));
  const broker = await startBroker(world, "", port);
  expect((await world.cli(["spawn", "--name", "ada"])).stdout).toContain(`on ${broker.url} (space lab)`);
  expect(await world.json(["send", "ada", "hello", "--wait"])).toMatchObject({ committedBy: ["ada"] });
  await world.json(["retire", "ada", "--purge"]);
  await until(() => world.processes().length === 1, "only the broker to be left");
});
