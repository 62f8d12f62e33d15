import { cpSync, existsSync, lstatSync, readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { nanos } from "@nats-io/nats-core";
import { afterAll, beforeAll, expect, test } from "vitest";
import type { MeshStatus } from "../../../src/api/status.ts";
import { seatPaths } from "../../../src/seat/store.ts";
import { writeCopy } from "../../../src/store/backup.ts";
import { type Broker, startBroker } from "../../support/broker.ts";
import { holdInTool, PRICED } from "../../support/held-tool.ts";
import { withState } from "../../support/state.ts";
import { testWorld } from "../../support/test-world.ts";
import { until } from "../../support/until.ts";
import { World } from "../../support/world.ts";
import { bash, crewIn, dm } from "../../tasks/crew.ts";
import { cableTo, setAway } from "./fleet.ts";

const AWAY_SECONDS = 4;
const SECRET = "sk-not-for-the-mesh-123456";
let hub: World;
let broker: Broker;

beforeAll(async () => {
  hub = await World.create();
  broker = await startBroker(hub);
});
afterAll(() => hub.close());

async function space(name: string) {
  const peer = await hub.peer({ servers: broker.url }, { space: name });
  const bucket = await setAway(peer, AWAY_SECONDS, name);
  return { peer, bucket, flags: (server = broker.url) => ["--server", server, "--space", name] };
}

test("a home that joins by link makes a local mesh shared: each sees and waits for the other's seats, and names are taken once", async () => {
  const [laptop, server] = await Promise.all([testWorld({ model: PRICED }), testWorld()]);
  await laptop.spawn("ada", "--env", `MY_API_KEY=${SECRET}`);
  const peer = await laptop.peer();
  expect(await laptop.json(["status", "--mesh"])).toMatchObject({ source: "home", seats: [{ name: "ada" }] });
  expect(await peer.jsm.streams.names().next()).not.toContainEqual(expect.stringContaining("cotalpi"));

  const link = ["--link", (await laptop.json(["link"])).link];
  const clash = await server.cli(["spawn", "--name", "Ada", ...link, "--json"]);
  expect(JSON.parse(clash.stdout).error).toEqual({
    code: "name_in_use",
    message: expect.stringContaining(laptop.home.root),
  });

  const tool = holdInTool(laptop);
  const waiting = server.json(["send", "ada", `hold, with ${SECRET}`, "--task", "--wait", ...link]);
  await tool.begun();
  const seen = await until(async () => {
    const { seats }: MeshStatus = await server.json(["status", "--mesh", ...link]);
    return seats.find(({ task, costUsd }) => task && costUsd);
  });
  expect(seen).toMatchObject({ name: "ada", host: hostname(), home: laptop.home.root, state: "working", costUsd: 1 });
  expect(seen.tokens).toBe(101);
  expect(seen).toMatchObject({ needsPerson: false, task: { text: "hold, with [secret]" } });
  expect(Date.now() - Date.parse(seen.lastHeardAt!)).toBeLessThan(60_000);
  tool.finish();
  expect((await waiting).committedBy).toEqual(["ada"]);

  // A seat that is paused is on no roster, and still gets its mail.
  await laptop.json(["pause", "ada"]);
  await until(async () => (await peer.presence(seen.principal))?.status !== "idle");
  laptop.script = ({ news }) => (news.includes("Add") ? dm("operator", "42", { outcome: "done" }) : { say: "Bye." });
  const result = server.json(["send", "ada", "Add them", "--result", ...link]);
  await laptop.json(["resume", "ada"]);
  expect((await result).task).toMatchObject({ state: "done", answer: "42", seat: "ada" });
});

test("a copied home waits and names the holder, takes over from a host that stays away, and that one stops", async () => {
  const { peer, bucket, flags } = await space("copy");
  const [first, copy] = await Promise.all([testWorld(), testWorld()]);
  const cable = await cableTo(first, broker.port);
  const seat = await first.spawn("ada", ...flags(cable.url));
  await first.untilSeat("ada", "idle");
  const filter = (path: string) => !lstatSync(path).isFIFO() && !lstatSync(path).isSocket();
  cpSync(first.home.seats, copy.home.seats, { recursive: true, filter });
  // The copy has a line of its own, and its own model.
  withState(first.home, (database) => writeCopy(database, copy.home.state));
  withState(copy.home, (database) => {
    database.run("UPDATE seats SET body = replace(body, ?, ?)", cable.url, broker.url);
    database.run("UPDATE singles SET body = replace(body, ?, ?)", cable.url, broker.url);
  });
  const { env } = seatPaths(copy.home, seat.id);
  writeFileSync(env, readFileSync(env, "utf8").replaceAll(first.dir, copy.dir));
  await copy.cli(["up"]);
  const waiting = await copy.untilSeat("ada", "waiting");
  expect(waiting).toMatchObject({ pid: null, needsPerson: true, reason: expect.stringContaining(first.home.root) });

  // Neither a new daemon nor an idle seat is any news.
  process.kill(await first.pidOf("daemon"), "SIGKILL");
  await first.json(["status"]);
  await first.json(["reload"]);
  await peer.dm(seat, "For the first");
  await first.untilRequest("For the first");
  expect(await first.untilSeat("ada", "idle")).toMatchObject({ pid: seat.pid, restarts: 0 });
  const summaries = async () => {
    const entries = await Array.fromAsync(await bucket.history({ key: "seat.>" }));
    return entries.map((entry) => ({ revision: entry.revision, state: entry.json<{ state: string }>().state }));
  };
  const beats = async () => (await bucket.status()).streamInfo.state.last_seq;
  const afterBeats = async (count: number, from = beats()) => until(async () => (await beats()) > (await from) + count);
  await afterBeats(8);
  const before = await summaries();
  await afterBeats(8);
  expect(await summaries()).toEqual(before);
  expect(before.map(({ state }) => state).sort()).toEqual(["idle", "waiting"]);

  cable.cut();
  await copy.untilSeat("ada", "idle");
  expect(await first.seat("ada")).toMatchObject({ pid: seat.pid });
  cable.mend();
  const stopped = await first.untilSeat("ada", "stopped");
  expect(stopped).toMatchObject({ reasonCode: "identity_in_use", reason: expect.stringContaining(copy.home.root) });

  // A pause hands the lease over, though its host is still there.
  expect(await first.json(["restart", "ada"])).toMatchObject({ state: "waiting" });
  await copy.spawn("other", ...flags());
  await copy.json(["pause", "ada"]);
  await first.untilSeat("ada", "idle");
  await copy.json(["retire", "ada", "--purge"]);
  await peer.dm(seat, "After the purge");
  await first.untilRequest("After the purge");
});

test("a role request moves on from a host that is cut off, which asks its model no more, and has one outcome", async () => {
  const { peer, flags } = await space("roles");
  const [near, far] = await Promise.all([testWorld(), testWorld()]);
  const [ours, theirs] = await Promise.all([crewIn(near), crewIn(far)]);
  const cable = await cableTo(near, broker.port);
  await ours.spawn("ann", { role: "builder", server: cable.url, space: "roles" });
  await peer.jsm.consumers.update("TASK_roles", "svc_builder", { ack_wait: nanos(1000) });
  const answers = (id: string) => peer.dms.filter(({ replyTo }) => replyTo === id).map(({ parts }) => parts[0]?.text);
  const untilAcknowledged = () => until(async () => (await peer.jsm.streams.info("TASK_roles")).state.messages === 0);
  const begin = async (name: string, ...later: ReturnType<typeof dm>[]) => {
    ours.plays("ann", bash(`touch ${name}; until [ -e ${name}-go ]; do sleep 0.05; done`), ...later);
    const id = await peer.anycast("builder", `Do ${name}`);
    await until(() => existsSync(join(near.cwd, name)));
    return id;
  };
  const untilShown = (matches: (seat: MeshStatus["seats"][number]) => boolean) =>
    until(async () => ((await far.json(["status", "--mesh", ...flags()])) as MeshStatus).seats.find(matches));

  // An outage that nobody takes advantage of loses nothing.
  const kept = await begin("kept", dm("tester", "Kept by ann.", { outcome: "done" }));
  // A summary is written a moment after the change.
  await untilShown(({ task }) => task?.id === kept);
  cable.cut();
  expect(await untilShown(({ isHostAway }) => isHostAway)).toMatchObject({
    name: "ann",
    needsPerson: true,
    task: { id: kept },
  });
  near.write("kept-go", "");
  await near.untilSeat("ann", ({ tool }) => tool?.name !== "bash");
  expect((await ours.untilTask(kept, "working")).task.endedAt).toBeNull();
  cable.mend();
  await untilAcknowledged();
  expect(answers(kept)).toEqual(["Kept by ann."]);

  const lost = await begin("lost", dm("tester", "Too late.", { outcome: "done" }));
  theirs.plays("bob", dm("tester", "Done by bob.", { outcome: "done" }));
  await theirs.spawn("bob", { role: "builder", server: broker.url, space: "roles" });
  const copies = async () => (await peer.jsm.consumers.info("TASK_roles", "svc_builder")).delivered.consumer_seq;
  const [before, asked] = [await copies(), near.requests.length];
  cable.cut();
  await until(async () => (await copies()) > before);
  await theirs.untilTask(lost, "done");
  expect(far.requests[0]?.news).toContain("was begun by ann");
  near.write("lost-go", "");
  await near.untilSeat("ann", ({ reason }) => reason?.includes("may have moved on"));
  cable.mend();
  expect((await ours.untilTask(lost, "cancelled")).task.reason).toBe("It has moved on to bob.");
  const ann = await near.untilSeat("ann", ({ state, connected }) => state === "idle" && connected);
  expect(near.requests.length).toBe(asked);
  ours.plays("ann", dm("tester", "Too late.", { outcome: "done", replyTo: lost }));
  await peer.dm(ann, "Anything new?");
  expect((await near.untilRequest("Anything new?")).news).toContain("it went to bob");
  await near.untilRequest("Nothing was sent");
  await untilAcknowledged();
  expect(answers(lost)).toEqual(["Done by bob."]);

  // The broker keeps a request whose holder has ended its turn, so that one can move on too.
  await far.json(["pause", "bob"]);
  await near.untilSeat("ann", "idle");
  ours.plays("ann", dm("tester", "Which?", { outcome: "question" }));
  const asking = await peer.anycast("builder", "Do one of them");
  await ours.untilTask(asking, "asking");
  await near.untilSeat("ann", "idle");
  await near.killAll();
  theirs.plays("bob", dm("tester", "Did both.", { outcome: "done" }));
  await far.json(["resume", "bob"]);
  await untilAcknowledged();
  expect(answers(asking)).toEqual(["Which?", "Did both."]);
});

test("where the rights forbid our buckets, seats still work, and status falls back to the roster and says so", async () => {
  const [one, other] = await Promise.all([testWorld(), testWorld()]);
  const denied = `["$JS.API.STREAM.*.KV_cotalpi_hosts_main", "$JS.API.STREAM.*.KV_cotalpi_tasks_main", "cotalpi.>"]`;
  const { host } = await startBroker(
    one,
    `authorization { users: [{ user: u, password: pw, permissions: { publish: { deny: ${denied} } } }] }`,
  );
  const link = ["--link", `cotal://u:pw@${host}/main`];
  one.script = ({ news }) => (news.includes("Add") ? dm("operator", "42", { outcome: "done" }) : { say: "Bye." });
  expect(await other.json(["status", "--mesh", ...link])).toMatchObject({ source: "roster", seats: [] });
  await Promise.all([one.spawn("ada", "--role", "adder", ...link), other.spawn("ada", ...link)]);
  expect((await other.json(["send", "@adder", "Add them", "--result"])).task).toMatchObject({ answer: "42" });
  const unseen = await other.cli(["send", "@adder", "Hello", "--wait", "--timeout", "1ms"]);
  expect(unseen.stderr).toContain("--wait sees only the seats of this home");
  const { stdout, stderr, exitCode } = await other.cli(["status", "--mesh", "--check"]);
  expect(stdout.match(/^ada /gm)).toHaveLength(2);
  expect(stderr).toMatch(/This is its roster[^]*Several seats are named "ada"/);
  expect(exitCode).toBe(1);
});
