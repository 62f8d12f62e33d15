import { headers } from "@nats-io/nats-core";
import { expect, test } from "vitest";
import { decodeFrame, decodeMessage } from "../../src/mesh/envelope.ts";
import { readRoster } from "../../src/mesh/presence.ts";
import { parseSubject } from "../../src/mesh/subjects.ts";
import { startBroker } from "../support/broker.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { listeningPeer } from "./support/listening-peer.ts";

// The test vectors of Cotal's specification.
const ALICE = `u_${"a".repeat(26)}.alice`;
const BOB = `u_${"b".repeat(26)}.bob`;
const OLD_STYLE_KEY = "UAQGWOEVJKMIO4WXSYOTLARXYOZTCXFK67JASEH6AFFFYK6FOPSKQCAD";
const POST = {
  id: "018f1d0a-0000-7000-9000-000000000001",
  ts: 1710000000000,
  space: "main",
  from: { id: ALICE, name: "alice", role: "planner" },
  channel: "team.backend",
  mentions: ["bob"],
  parts: [{ kind: "text", text: "Can you review this?" }],
  contextId: "ctx-1",
};
const DM = {
  id: "018f1d0a-0000-7000-9000-000000000002",
  ts: 1710000001000,
  space: "main",
  from: { id: ALICE, name: "alice" },
  to: BOB,
  parts: [{ kind: "text", text: "Direct note." }],
};
const POST_SUBJECT = `chat.${ALICE}.team.backend`;
const DM_SUBJECT = `inst.${BOB}.${ALICE}`;

function raw(subject: string, body: unknown, fields: Record<string, string> = {}) {
  const header = headers();
  for (const [name, value] of Object.entries(fields)) header.set(name, value);
  const data = Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body));
  return { subject: `cotal.main.${subject}`, data, headers: header };
}

test.each([
  [POST_SUBJECT, { sender: ALICE, route: { kind: "channel", channel: "team.backend" } }],
  [DM_SUBJECT, { sender: ALICE, route: { kind: "dm", to: BOB } }],
  [`svc.reviewer.${ALICE}`, { sender: ALICE, route: { kind: "anycast", role: "reviewer" } }],
  [`ctl.manager.${ALICE}`, undefined],
  [`chat.${ALICE}`, undefined],
  [
    `chat.${OLD_STYLE_KEY}.team.backend`,
    { sender: `${OLD_STYLE_KEY}.team`, route: { kind: "channel", channel: "backend" } },
  ],
])("subject vector %s", (subject, parsed) => {
  expect(parseSubject(`cotal.main.${subject}`)).toEqual(parsed);
});

test("the message vectors are accepted", () => {
  expect(decodeMessage(raw(POST_SUBJECT, POST))).toEqual({
    id: POST.id,
    ts: POST.ts,
    from: POST.from,
    route: { kind: "channel", channel: "team.backend" },
    text: "Can you review this?",
    mentions: ["bob"],
    contextId: "ctx-1",
  });
  expect(decodeMessage(raw(DM_SUBJECT, DM))).toEqual({
    id: DM.id,
    ts: DM.ts,
    from: DM.from,
    route: { kind: "dm", to: BOB },
    text: "Direct note.",
    mentions: [],
  });
});

test("the subject decides the kind, and what is unknown is ignored", () => {
  const parts = [{ kind: "com.example.chart", text: "no" }, { kind: "data", data: { a: 1 } }, ...DM.parts];
  expect(decodeMessage(raw(POST_SUBJECT, { ...DM, id: "", parts, novel: true }))).toMatchObject({
    id: "",
    route: { kind: "channel", channel: "team.backend" },
    text: '{"a":1}\nDirect note.',
  });
});

test.each([
  ["malformed-subject", raw(`chat.${ALICE}`, POST)],
  ["malformed-json", raw(DM_SUBJECT, Buffer.from("{"))],
  ["malformed-json", raw(DM_SUBJECT, Buffer.from(JSON.stringify({ ...DM, id: "é" }), "latin1"))],
  ["sender-mismatch", raw(`inst.${ALICE}.${BOB}`, DM)],
  ["sender-mismatch", raw(DM_SUBJECT, { ...DM, from: undefined })],
  ["bad-owner", raw(`chat.${OLD_STYLE_KEY}.team.backend`, { ...POST, from: { id: `${OLD_STYLE_KEY}.team` } })],
  ["bad-envelope", raw(DM_SUBJECT, null)],
  ["bad-envelope", raw(DM_SUBJECT, { ...DM, id: 7 })],
  ["stored-origin", raw(DM_SUBJECT, DM, { "nats-SEQUENCE": "" })],
])("a message is rejected as %s (%#)", (reason, message) => {
  expect(decodeMessage(message)).toBe(reason);
});

test("a backstop frame is accepted only in its exact form", () => {
  const frame = (change: object, fields: Record<string, string> = { "Cotal-Delivery-Frame": "1" }) =>
    decodeFrame(raw(`dlv.${BOB}.uid`, { version: 1, channel: POST.channel, msg: POST, ...change }, fields));
  expect(frame({})).toEqual(decodeMessage(raw(POST_SUBJECT, POST)));
  expect([
    frame({}, {}),
    frame({ version: 2 }),
    frame({ more: true }),
    frame({ channel: "other" }),
    frame({ channel: "team.*", msg: { ...POST, channel: "team.*" } }),
    frame({ msg: { ...POST, id: 7 } }),
  ]).toEqual(Array(6).fill("malformed-frame"));
});

test("the scenario: three kinds arrive as such, and a late joiner gets the post once, as history", async () => {
  const world = await testWorld();
  const servers = [(await startBroker(world)).url];
  const [owner, actor] = BOB.split(".");
  const bob = await listeningPeer(
    world,
    { servers },
    { role: "reviewer", subscribe: ["team.backend"] },
    { owner, actor },
  );
  const alice = await world.peer({ servers });
  const send = (subject: string, body: object) => alice.js.publish(`cotal.main.${subject}`, JSON.stringify(body));
  await send(`inst.${BOB}.local.mallory`, DM);
  await send(POST_SUBJECT, POST);
  await send(DM_SUBJECT, DM);
  await send(`svc.reviewer.${ALICE}`, { ...DM, id: "3", to: undefined, toService: "reviewer" });
  await until(async () => bob.heard.length === 3 && (await alice.unacked(bob)) === 0);
  expect(bob.heard.map(({ id, route, historical }) => `${id} ${route.kind} ${historical}`).sort()).toEqual([
    `${POST.id} channel false`,
    `${DM.id} dm false`,
    "3 anycast false",
  ]);
  expect(bob.warnings).toEqual([expect.stringContaining("sender-mismatch")]);

  const late = await listeningPeer(world, { servers }, { subscribe: ["team.>"] });
  const next = await alice.post("team.backend", "next");
  await until(() => late.heard.some(({ id }) => id === next));
  expect(late.heard).toMatchObject([
    { id: POST.id, historical: true },
    { id: next, historical: false },
  ]);
});

test("an open mesh gets the streams that Cotal's own peers expect, and one that its operator changed is left alone", async () => {
  const world = await testWorld();
  const servers = [(await startBroker(world)).url];
  const { jsm } = await world.peer({ servers });
  await jsm.streams.add({ name: "DLV_main", subjects: ["cotal.main.dlv.>"], max_msgs_per_subject: 5 });
  await listeningPeer(world, { servers }, { role: "crew" });
  const streams = (await jsm.streams.list().next())
    .map(({ config }) => config)
    .sort((a, b) => a.name.localeCompare(b.name));
  const common = {
    storage: "file",
    discard: "old",
    num_replicas: 1,
    max_age: 0,
    retention: "limits",
    duplicate_window: 120e9,
    allow_direct: false,
  };
  expect(streams).toMatchObject([
    { ...common, name: "CHAT_main", subjects: ["cotal.main.chat.>"], max_msgs_per_subject: 1000, allow_direct: true },
    { name: "DLV_main", max_msgs_per_subject: 5 },
    { ...common, name: "DM_main", subjects: ["cotal.main.inst.>"], max_msgs_per_subject: -1 },
    {
      ...common,
      name: "INBOX_main",
      subjects: ["cotal.main.dinbox.>"],
      max_msgs_per_subject: 1000,
      duplicate_window: 7200e9,
    },
    { name: "KV_cotal_channels_main", storage: "file", max_age: 0, max_msgs_per_subject: 1 },
    { name: "KV_cotal_presence_main", storage: "memory", max_age: 6e9, max_msgs_per_subject: 1 },
    { ...common, name: "TASK_main", subjects: ["cotal.main.svc.>"], retention: "workqueue" },
  ]);
  const { config } = await jsm.consumers.info("TASK_main", "svc_crew");
  const twin = await jsm.consumers.add("DM_main", { durable_name: "twin", ack_policy: "explicit", ack_wait: 60e9 });
  expect(config, "Cotal's peers add it again, with nothing but these").toEqual({
    ...twin.config,
    name: "svc_crew",
    durable_name: "svc_crew",
    filter_subject: "cotal.main.svc.crew.>",
  });
});

test("the roster drops rows that break the rules, and calls an old one offline", async () => {
  const world = await testWorld();
  const servers = [(await startBroker(world)).url];
  const bob = await listeningPeer(world, { servers });
  const { js } = await world.peer({ servers });
  const rows = {
    old: { ts: 0 },
    posing: { card: { id: bob.principal, name: "x" } },
    odd: { status: "away" },
    nulled: { condition: null },
  };
  for (const [name, change] of Object.entries(rows)) {
    const row = { card: { id: `local.${name}`, name }, status: "idle", ts: Date.now(), ...change };
    await js.publish(`$KV.cotal_presence_main.local.${name}`, JSON.stringify(row));
  }
  await js.publish("$KV.cotal_presence_main._cotal_ttl_reconcile", "not JSON");
  const roster = await readRoster(await bob.peer.connection.ready());
  expect(roster.map(({ card, status }) => `${card.name} ${status}`).sort()).toEqual(["bob idle", "old offline"]);
});
