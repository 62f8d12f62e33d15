import { randomUUID } from "node:crypto";
import { copyFileSync } from "node:fs";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf } from "../support/world.ts";
import { obedient, order, useTool } from "./support/obedient.ts";
import { type AuthMesh, recordMesh, standInCotalUp } from "./support/stand-in-cotal-up.ts";
import { standInDeliveryDaemon } from "./support/stand-in-delivery-daemon.ts";

async function authWorld(config?: string) {
  const world = await testWorld();
  world.script = obedient;
  return { world, ...(await standInCotalUp(world, config)) };
}

async function unsettled({ jsm }: AuthMesh["peer"], stream: string) {
  const consumers = await jsm.consumers.list(stream).next();
  return consumers.reduce((sum, { num_pending, num_ack_pending }) => sum + num_pending + num_ack_pending, 0);
}

test("a seat exchanges DMs, posts and role requests, and survives kills, within an agent's grants", async () => {
  const { world, broker, peer, mint } = await authWorld();
  const daemon = await standInDeliveryDaemon(peer);
  const ada = await mint("ada", { role: "crew", read: ["general", "team.>"], post: ["general"] });
  await peer.post("general", "from before the seat");
  const seat = await world.spawn("ada", ...ada.flags, "--subscribe", "general");
  expect(seat).toMatchObject({
    principal: ada.principal,
    lifecycleUid: ada.lifecycleUid,
    role: "crew",
    connected: true,
    warnings: [],
  });
  expect(await peer.presence(ada.principal)).toMatchObject({
    card: { id: ada.principal, role: "crew" },
    lifecycleUid: ada.lifecycleUid,
  });
  const use = (tool: string, args?: object) => useTool(world, peer, seat, tool, args);

  await use("cotal_dm", { to: "tester", text: "pong" });
  expect(peer.dms).toMatchObject([{ from: { id: ada.principal }, parts: [{ text: "pong" }] }]);
  await use("cotal_send", { text: "hello all" });
  expect(peer.posts.at(-1)).toMatchObject({ from: { id: ada.principal }, channel: "general" });
  expect(await use("cotal_send", { channel: "team.a", text: "no" })).toContain("You may not post");
  expect(await use("cotal_join", { channel: "secret" })).toContain("You may not read");
  expect(await use("cotal_anycast", { role: "cook", text: "lunch" })).toContain("Queued");
  expect(await use("cotal_inbox")).toContain("from before the seat");
  expect(await use("cotal_roster")).not.toContain("Cannot verify");
  expect(await use("cotal_channels")).toContain("#general: joined, normal, durable");
  expect(await use("cotal_join", { channel: "team.>" })).toContain("(durable)");
  expect([...daemon.members]).toEqual([`${ada.principal} general`, `${ada.principal} team.>`]);
  expect(await use("cotal_leave", { channel: "team.>" })).toContain("Left");
  expect(daemon.calls.at(-1)).toMatchObject({
    op: "durableLeave",
    args: { channel: "team.>", generation: 7, lifecycleUid: ada.lifecycleUid },
  });

  await peer.post("general", "both live and copied");
  const post = await until(() => peer.posts.find(({ parts }) => parts[0]?.text === "both live and copied"));
  const variant = (text: string) => ({ ...post, id: randomUUID(), parts: [{ kind: "text", text }] });
  await daemon.copy(ada, post);
  await daemon.copy(ada, variant("a bad frame"), { channel: "other" });
  await daemon.copy(ada, variant("only copied"));
  await world.untilRequest("only copied");
  await until(async () => (await unsettled(peer, "DLV_main")) === 0);

  daemon.cancelled.add("withdrawn");
  await peer.anycast("crew", "a cancelled request", { id: "withdrawn" });
  const request = await peer.anycast("crew", "a granted request");
  await world.untilRequest("a granted request");
  const claim = { from: { id: ada.principal, name: "ada" }, count: 1, epoch: daemon.epoch };
  expect(daemon.takes).toEqual([
    { ...claim, id: "withdrawn", seq: 2 },
    { ...claim, id: request, seq: 3 },
  ]);
  await until(
    async () => (await peer.jsm.streams.info("TASK_main")).state.messages === 2,
    "only the granted request to be acked",
  );
  // The model never answers it. Its reminder must not be the request that is held below.
  await until(async () =>
    (await world.json(["tasks"])).tasks.some(({ id, state }) => id === request && state === "unanswered"),
  );

  for (const victim of ["Pi", "the daemon"]) {
    const text = `held while ${victim} dies`;
    const killed = Promise.withResolvers<void>();
    world.script = () => killed.promise.then(() => ({ say: "Done." }));
    await peer.dm(seat, text);
    await world.untilRequest(text);
    world.script = obedient;
    process.kill(victim === "Pi" ? seat.pid! : await world.pidOf("daemon"), "SIGKILL");
    // Pi outlives its daemon, and still waits for this answer.
    killed.resolve();
    await until(async () => (await peer.unacked(seat)) === 0);
  }
  expect(await world.untilSeat("ada", "idle")).toMatchObject({
    sessionId: seat.sessionId,
    principal: ada.principal,
    restarts: 1,
  });
  const texts = [
    "both live and copied",
    "only copied",
    "a granted request",
    "held while Pi",
    "held while the daemon",
    "a bad frame",
    "a cancelled request",
  ];
  expect(texts.map((text) => occurrences(contextOf(world.requests.at(-1)), text))).toEqual([1, 1, 1, 1, 1, 0, 0]);

  await world.json(["retire", "ada", "--purge"]);
  expect(await peer.presence(ada.principal)).toMatchObject({ status: "offline" });
  expect(await peer.unacked(ada), "a provisioned inbox is not ours to delete").toBe(0);
  expect(broker.violations()).toEqual([]);
});

test("without the delivery daemon, status says what is missing and nothing is called durable", async () => {
  const { world, broker, peer, mint } = await authWorld();
  const ada = await mint("ada", { role: "crew", read: ["general", "other"] });
  const seat = await world.spawn("ada", ...ada.flags, "--subscribe", "general,other");
  const use = (tool: string, args?: object) => useTool(world, peer, seat, tool, args);
  expect(seat.warnings).toEqual(["#general is live only: Cotal's delivery daemon is not running."]);
  expect(await use("cotal_channels")).toContain("live only, backstop unavailable");
  expect(await use("cotal_leave", { channel: "other" })).toContain("Left");
  await peer.post("general", "a live post");
  await world.untilRequest("a live post");

  await peer.anycast("crew", "needs a take");
  await world.untilSeat("ada", ({ warnings }) => /role request is held unseen.*not running/.test(warnings.join()));
  expect(contextOf(world.requests.at(-1))).not.toContain("needs a take");

  const daemon = await standInDeliveryDaemon(peer);
  await peer.dm(seat, "a DM is not held up");
  await world.untilRequest("needs a take");
  await world.untilSeat("ada", ({ warnings, state }) => warnings.length === 0 && state === "idle");
  expect([...daemon.members]).toEqual([`${ada.principal} general`]);

  await daemon.stop();
  expect(await use("cotal_leave", { channel: "general" }), "a membership would be left behind").toContain(
    "not running",
  );
  expect(broker.violations()).toEqual([]);
});

test("expired creds are reported and read again, and another agent's are refused", async () => {
  const { world, peer, mint } = await authWorld();
  const daemon = await standInDeliveryDaemon(peer);
  const [ada, bob] = [await mint("ada", { read: ["general"] }), await mint("bob")];
  const seat = await world.spawn("ada", ...ada.flags, "--subscribe", "general");
  await world.json(["down"]);
  // The creds live for two seconds, and are renewed only until the seat has joined with them.
  await ada.renew(2);
  const resumed = world.cli(["up"]);
  await until(async () => (await ada.renew(2)) && daemon.calls.length > 1 && (await world.seat("ada"))?.connected);
  expect(await resumed).toMatchObject({ exitCode: 0 });
  await daemon.stop();
  const expired = await world.untilSeat("ada", ({ reason }) => reason?.includes("have expired"));
  expect(expired).toMatchObject({ connected: false, needsPerson: true, restarts: 0 });
  await peer.dm(seat, "sent while expired");

  copyFileSync(bob.creds, ada.creds);
  await world.untilSeat("ada", ({ reason }) => reason?.includes("for another key"));
  await ada.renew();
  await world.untilRequest("sent while expired");
  expect(await world.untilSeat("ada", ({ connected }) => connected)).toMatchObject({ restarts: 0 });
  expect(
    await useTool(world, peer, seat, "cotal_leave", { channel: "general" }),
    "a membership is remembered across connections",
  ).toContain("not running");
});

test("on a recorded mesh the mint command is printed, and the operator uses creds of its own", async () => {
  const { world, broker, peer, mint } = await authWorld();
  recordMesh(world, { space: "main", server: broker.url, root: world.cwd, mode: "auth" });
  const failure = (text: string) => ({ exitCode: 1, stderr: expect.stringContaining(text) });
  expect(await world.cli(["spawn", "--name", "ada", "--role", "crew", "--subscribe", "general,team.>"])).toMatchObject(
    failure("  cotal auth mint ada --provision --role crew --allow-subscribe '>' --allow-publish '>'\n"),
  );
  expect(await world.cli(["link"])).toMatchObject({
    stdout: `cotal://${broker.host}/main`,
    stderr: expect.stringContaining("its own creds"),
  });

  const ada = await mint("ada", { read: ["general"], post: ["general"] });
  const operator = await mint("operator", { read: ["general"], post: ["general", "blind"] });
  await world.spawn("ada", "--creds", ada.creds, "--subscribe", "general");
  expect(await world.cli(["send", "ada", "hi"])).toMatchObject(
    failure("cotal auth mint operator --provision --allow-subscribe '>' --allow-publish '>'"),
  );
  // With a seat's creds the operator would take that seat's mail.
  const copy = world.write("copy.creds", "");
  copyFileSync(ada.creds, copy);
  expect(await world.cli(["send", "ada", "hi", "--creds", copy])).toMatchObject(failure("creds of its own"));
  expect(await world.cli(["inbox", ...ada.flags])).toMatchObject(failure("creds of its own"));

  const send = (...args: string[]) => world.cli(["send", ...args, "--creds", operator.creds]);
  expect((await send("ada", order("cotal_dm", { to: "operator", text: "by DM" }), "--reply", "--wait")).stdout).toBe(
    "by DM",
  );
  expect(contextOf(world.requests.at(-1))).toContain("[Your operator: DM from operator;");
  expect((await send("#general", order("cotal_send", { text: "by post" }), "--reply")).stdout).toBe("by post");
  await peer.dm(operator, "while away");
  expect(await world.json(["inbox"], { env: { COTAL_CREDS: operator.creds } })).toMatchObject({
    messages: [{ text: "by DM" }, { text: "while away" }],
    warnings: [],
  });
  expect(broker.violations()).toEqual([]);

  expect(await send("#secret", "hi")).toMatchObject(failure("does not let these creds publish"));
  expect(await send("#blind", "unheard", "--reply", "--timeout", "2s")).toMatchObject(failure("may not read #blind"));
  expect(peer.posts.map(({ channel }) => channel)).not.toContain("blind");
});

test("creds that cannot work fail the spawn with the cause and the fix, and leave nothing", async () => {
  const { world, broker, mint } = await authWorld();
  const plain = await mint("plain");
  const stranger = await (await standInCotalUp(world)).mint("stranger");
  const cramped = await (await standInCotalUp(world, "max_control_line: 1024")).mint("cramped");
  const cases: [flags: string[], message: RegExp, env?: Record<string, string>][] = [
    [["--server", broker.url], /cotal auth mint ada --provision/],
    [["--server", broker.url, "--creds", stranger.creds], /minted for this mesh/],
    [cramped.flags, /max_control_line/],
    [(await mint("bare", { provision: false })).flags, /no consumer.*--provision/],
    [(await mint("stale", { expiresInSeconds: -60 })).flags, /have expired/],
    [[...plain.flags, "--role", "crew"], /creds do not allow.*--role/],
    [[...plain.flags, "--space", "other"], /creds do not allow.*space/],
    [plain.flags, /COTAL_ID is someone/, { COTAL_ID: "someone" }],
  ];
  for (const [flags, message, env] of cases) {
    expect
      .soft(await world.cli(["spawn", "--name", "ada", ...flags], { env }))
      .toMatchObject({ exitCode: 1, stderr: expect.stringMatching(message) });
  }
  expect(await world.json(["status", "--all"])).toMatchObject({ supervisor: null, seats: [] });
});
