import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { freePorts } from "../support/broker.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, ROOT, sessionOf, type World } from "../support/world.ts";
import { copyFiles, filesIn, FIXTURE, PRICED } from "./home-fixture.ts";

type Seat = Awaited<ReturnType<World["spawn"]>>;

/** What the release said of the home just before the power cut. */
interface Expected {
  seats: Seat[];
  mail: Record<string, { finished: string[]; unread: string[] }>;
  entries: { at: string; seat: string; kind: string; text: string }[];
  messages: object[];
  uncollected: object;
}

const LASTING: (keyof Seat)[] = [
  "id",
  "name",
  "role",
  "model",
  "persona",
  "cwd",
  "foreground",
  "space",
  "principal",
  "lifecycleUid",
  "sessionId",
  "sessionFile",
  "restarts",
  "crashes",
  "costUsd",
  "maxCostUsd",
  "state",
  "needsPerson",
];

function lastingFacts(seat: Seat) {
  // The end of a tool call is progress, but the release stored that only with the next reply.
  const fields = seat.state === "working" ? LASTING : [...LASTING, "lastProgressAt" as const];
  return Object.fromEntries(fields.map((field) => [field, seat[field]]));
}

async function unpack(world: World): Promise<Expected> {
  const values: Record<string, string> = {
    WORLD: world.dir,
    PACKAGES: join(ROOT, "node_modules"),
    TMPDIR: world.env.TMPDIR!,
    TOKEN: randomUUID(),
    PORT: String((await freePorts(1))[0]),
  };
  copyFiles(FIXTURE, world.dir, filesIn(FIXTURE), (text) =>
    text.replaceAll(/@([A-Z]+)@/g, (whole, name) => values[name] ?? whole),
  );
  return JSON.parse(readFileSync(join(world.dir, "expected.json"), "utf8"));
}

test("a home that 0.1.0 left in a power cut opens whole, and finishes its mail once", async () => {
  const world = await testWorld(PRICED);
  const { seats, mail, entries, messages, uncollected } = await unpack(world);
  const seat = Object.fromEntries(seats.map((each) => [each.name, each]));
  // Held back at first, so that costs and states are still the release's.
  const opened = Promise.withResolvers<void>();
  world.script = async ({ news }) => {
    await opened.promise;
    if (news.includes("<your colour>")) return { call: ["bash", { command: 'echo "colour=$PROJECT_COLOUR"' }] };
    return news.includes("<read the news>") ? { call: ["cotal_inbox", {}] } : { say: "Done." };
  };

  // Any command brings the seats back.
  expect((await world.json(["status"])).problems).toEqual([]);
  await until(() => world.requests.length > 0, "the interrupted turn to go on");
  for (const { name, state, connected } of seats)
    await world.untilSeat(name, (now) => now.state === state && now.connected === connected);
  expect((await world.json(["status", "--all"])).seats).toMatchObject(seats.map(lastingFacts));
  expect(world.requests).toHaveLength(1);

  const expectHistory = async () => {
    const logged: Expected["entries"] = (await world.json(["logs"])).entries;
    const times = new Set(entries.map(({ at }) => at));
    const old = logged.filter(({ at }) => times.has(at));
    expect(old).toMatchObject(entries);
    expect((await world.json(["inbox"])).messages).toMatchObject([...messages, uncollected]);
  };
  await expectHistory();

  opened.resolve();
  const peer = await world.peer();
  // A copy of each seat's first message, as a broker that forgot the ack would bring it.
  for (const each of seats) {
    const [, id] = /"ids":\["([^"]+)"/.exec(sessionOf(each))!;
    await peer.dm(each, mail[each.name]!.finished[0]!, { id });
  }
  await world.json(["restart", "retired"]);
  await world.json(["restart", "capped", "--max-cost", "50"]);
  await peer.dm(seat.sleeper!, "<read the news>");
  await peer.post("general", "<your colour>");
  expect((await world.untilRequest("colour=teal")).system).toContain("You write in short sentences.");

  const lastContext = (name: string) =>
    contextOf(world.requests.findLast((request) => contextOf(request).includes(mail[name]!.finished[0]!)));
  for (const each of seats) {
    const { name } = each;
    await until(
      () => mail[name]!.unread.every((text) => lastContext(name).includes(text)),
      () => `${name} to be shown its mail. It saw: ${lastContext(name)}`,
    );
    await until(async () => (await peer.unacked(each)) === 0, `${name} to acknowledge its DMs`);
    await world.untilSeat(name, ({ state, queued }) => queued === 0 && (state === "idle" || state === "asleep"));
  }
  // A role request leaves its stream when it is acknowledged.
  await until(async () => (await peer.jsm.streams.info("TASK_main")).state.messages === 0, "the role's queue to empty");

  await world.json(["down"]);
  for (const each of seats) {
    const texts = [...mail[each.name]!.finished, ...mail[each.name]!.unread];
    const counts = (within: string) => texts.map((text) => [text, occurrences(within, text)]);
    const once = texts.map((text) => [text, 1]);
    expect(counts(sessionOf(each))).toEqual(once);
    expect(counts(lastContext(each.name))).toEqual(once);
  }
  const body = lastContext("busy").match(new RegExp(`${world.dir}/\\S*bodies/[\\w.-]*\\w`))?.[0];
  expect(readFileSync(body!, "utf8")).toMatch(/^<long dm in the spool>.{16000,}<its end>/);
  // Whatever the first opening converted, a second one must not convert again.
  await expectHistory();
});
