import { expect, test } from "vitest";
import { freePorts, startBroker, useCurrentBroker } from "../support/broker.ts";
import { requires } from "../support/requirements.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { cableTo } from "./hosts/fleet.ts";
import { certify } from "./support/certificates.ts";
import { listeningPeer } from "./support/listening-peer.ts";
import { obedient, order } from "./support/obedient.ts";

const PING = order("cotal_dm", { to: "operator", text: "pong" });

async function refusal(world: World, ...flags: string[]) {
  const { exitCode, stderr } = await world.cli(["inbox", ...flags]);
  expect(exitCode).toBe(1);
  return stderr;
}

/** Two brokers with domains of their own, once the leaf has reached the hub. */
async function hubAndLeaf(world: World) {
  const [leafPort] = await freePorts(1);
  const hub = await startBroker(world, `leafnodes { listen: "127.0.0.1:${leafPort}" }`, undefined, "domain: hub");
  const cable = await cableTo(world, leafPort!);
  const leaf = await startBroker(world, `leafnodes { remotes: [{ url: "${cable.url}" }] }`, undefined, "domain: edge");
  const [atHub, atLeaf] = [await world.peer({ servers: hub.url }), await world.peer({ servers: leaf.url })];
  await until(() => atLeaf.nc.request("$JS.hub.API.INFO").catch(() => undefined));
  return { hub, leaf, cable, atHub, atLeaf };
}

test("one daemon joins over wss:// and with handshake_first, each with a client certificate", async () => {
  const world = await testWorld();
  requires("currentBroker");
  useCurrentBroker(world);
  world.script = obedient;
  const [server, client, [webPort]] = await Promise.all([
    certify(world, "server", "IP:127.0.0.1"),
    certify(world, "client", "DNS:client"),
    freePorts(1),
  ]);
  const mutual = `${server.settings}, ca_file: "${client.ca}", verify: true`;
  const broker = await startBroker(
    world,
    `tls { ${mutual}, handshake_first: true }\nwebsocket { listen: "127.0.0.1:${webPort}", tls { ${mutual} } }`,
  );
  const [tcp, web] = [`tls://${broker.host}`, `wss://127.0.0.1:${webPort}/nats`];
  const ca = ["--tls-ca", server.ca];
  const proof = ["--tls-cert", client.cert, "--tls-key", client.key];
  const team = `defaults: { tls-ca: ${server.ca}, tls-cert: ${client.cert}, tls-key: ${client.key} }
seats:
  ada: { server: "${tcp}", tls-first: true }
  bob: { server: "${web}" }`;
  await world.json(["up", world.write("../team.yaml", team)]);
  for (const name of ["ada", "bob"]) expect((await world.cli(["send", name, PING, "--reply"])).stdout).toBe("pong");
  expect((await world.seat("bob"))?.mesh).toBe(`${web} (space main)`);
  expect((await world.cli(["link", "--server", web, ...ca, ...proof])).stderr).toContain(`COTAL_SERVERS=${web}`);

  const strange = ["--tls-cert", server.cert, "--tls-key", server.key];
  const cases: [string[], RegExp][] = [
    [[tcp, ...ca, ...proof], /add --tls-first/],
    [[tcp, "--tls-first", ...ca], /asks for a client certificate/],
    [[tcp, "--tls-first", ...ca, ...strange], /refused the client certificate/],
    [[tcp, "--tls-first", ...ca, "--tls-cert", client.cert, "--tls-key", server.key], /as a client certificate/],
    [[web, ...ca], /asks for a client certificate/],
    [[web, ...proof], /--tls-ca/],
    [[web.replace("127.0.0.1", "localhost"), ...ca, ...proof], /host name/],
  ];
  const said = await Promise.all(cases.map(([flags]) => refusal(world, "--server", ...flags)));
  expect(said).toEqual(cases.map(([, words]) => expect.stringMatching(words)));

  await broker.kill();
  await world.untilSeat("bob", ({ connected }) => !connected);
  await startBroker(world, `websocket { listen: "127.0.0.1:${webPort}", tls { ${mutual} } }`, broker.port);
  await world.untilSeat("bob", ({ connected }) => connected);
});

test("through a leaf node, a domain puts all that a seat stores in the hub", async () => {
  const world = await testWorld();
  world.script = obedient;
  const { leaf, atHub, atLeaf } = await hubAndLeaf(world);

  const flags = ["--server", leaf.url, "--js-domain", "hub"];
  const seat = await world.spawn("ada", ...flags, "--role", "crew", "--subscribe", "general");
  expect((await world.cli(["send", "ada", PING, "--reply"])).stdout).toBe("pong");
  await atHub.anycast("crew", "[a request]");
  await atHub.post("general", "[a post]");
  for (const text of ["[a request]", "[a post]"]) await world.untilRequest(text);
  await until(async () => (await atHub.unacked(seat)) === 0);
  expect(await atHub.presence(seat.principal)).toMatchObject({ card: { name: "ada" } });
  expect(JSON.stringify(await world.json(["inbox", "#general"]))).toContain("[a post]");
  expect(await atLeaf.jsm.streams.names().next()).toEqual([]);
  expect((await world.cli(["doctor"])).stdout).not.toContain("cluster");
  const mistyped = await world.cli(["spawn", "--name", "bob", "--server", leaf.url, "--js-domain", "hob"]);
  expect(mistyped.stderr).toContain("--js-domain");
});

test("a role request that is between two brokers when its taker gets busy goes to another holder", async () => {
  const world = await testWorld();
  const { hub, leaf, cable, atHub } = await hubAndLeaf(world);
  const bob = await listeningPeer(world, { servers: [leaf.url], domain: "hub" }, { role: "crew" });
  // With a longer lease than the test, a request that is dropped on the way cannot come again in time.
  await atHub.jsm.consumers.update("TASK_main", "svc_crew", { ack_wait: 3600e9 });

  const stalled = cable.stallAt("[a request]");
  await atHub.anycast("crew", "[a request]");
  const resume = await stalled;
  bob.becomeBusy();
  await bob.peer.connection.wire!.nc.flush();
  resume();
  const other = await listeningPeer(world, { servers: [hub.url] }, { role: "crew" });
  await until(() => other.heard.length > 0);
  expect([other.heard.map(({ text }) => text), bob.heard]).toEqual([["[a request]"], []]);
});

test("a broker that allows pulls of two still gets all mail and history through", async () => {
  const world = await testWorld();
  const broker = await startBroker(world, "", undefined, "limits { max_request_batch: 2 }");
  const bob = await listeningPeer(world, { servers: [broker.url] });
  const peer = await world.peer({ servers: broker.url });
  const texts = ["one", "two", "three", "four", "five"];
  for (const text of texts) await Promise.all([peer.dm(bob, text), peer.post("general", text)]);
  await until(() => bob.heard.length === texts.length);
  expect([bob.heard.map(({ text }) => text), bob.warnings]).toEqual([texts, []]);
  const { messages } = await world.json(["inbox", "#general", "--server", broker.url]);
  expect(messages.map(({ text }: { text: string }) => text)).toEqual(texts);
});

test("a broker's refusals name the setting behind them", async () => {
  const world = await testWorld();
  requires("currentBroker");
  useCurrentBroker(world);
  const [few, noMemory] = await Promise.all([
    startBroker(world, "", undefined, "limits { default_max_consumers: 2 }"),
    startBroker(world, "", undefined, "max_memory_store: 0"),
  ]);
  const single = await world.cli(["spawn", "--server", few.url, "--replicas", "3", "--json"]);
  expect(JSON.parse(single.stdout).error).toEqual({
    code: "bad_mesh",
    message: expect.stringMatching(/single broker/),
  });
  await listeningPeer(world, { servers: [few.url] });
  await expect(listeningPeer(world, { servers: [few.url] })).rejects.toThrow(/default_max_consumers: -1/);
  await expect(listeningPeer(world, { servers: [noMemory.url] })).rejects.toThrow(/max_memory_store/);
});

test("a sleeping seat that is still joining its mesh needs nobody, until the attempt has failed", async () => {
  const world = await testWorld();
  const broker = await startBroker(world);
  await world.spawn("ada", "--server", broker.url, "--sleep-after", "100ms");
  await world.untilSeat("ada", "asleep");
  process.kill(broker.pid, "SIGSTOP");
  await world.json(["reload"]);
  expect(await world.seat("ada")).toMatchObject({ state: "asleep", connected: false, needsPerson: false });
  expect((await world.untilSeat("ada", ({ needsPerson }) => needsPerson)).reason).toContain("Disconnected.");
  process.kill(broker.pid, "SIGCONT");
  await world.untilSeat("ada", ({ connected, needsPerson }) => connected && !needsPerson);
});
