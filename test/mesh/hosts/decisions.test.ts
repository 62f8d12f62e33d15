import * as fc from "fast-check";
import { expect, test } from "vitest";
import type { Settings } from "../../../src/api/seat-record.ts";
import type { SeatSummary } from "../../../src/api/status.ts";
import { stateOf } from "../../../src/api/task-record.ts";
import { type HostBuckets, type MeshHost, SilenceTimer } from "../../../src/mesh/hosts/host.ts";
import { releaseLease, takeLease } from "../../../src/mesh/hosts/leases.ts";
import { type ClaimAnswer, KEYS, type Place, type RoleClaim } from "../../../src/mesh/hosts/records.ts";
import { type HostView, nameClashes, seatsOf } from "../../../src/mesh/hosts/view.ts";
import { advance, created, type TaskEvent } from "../../../src/tasks/machine/machine.ts";
import { contest } from "../../../src/tasks/role-claims.ts";
import { holderNamed, request } from "../../tasks/samples.ts";

const placeOn = (host: string, boot = host): Place => ({ host, home: "/home", folder: host, boot });

/** Buckets in memory, whose every step waits for `turn`. The hosts in `away` have been silent for long enough. */
function mesh(turn: () => Promise<unknown> = async () => undefined) {
  const away = new Set<string>();
  const published: string[] = [];
  const shelf = () => {
    const entries = new Map<string, { value: unknown; revision: number }>();
    const at = (key: string) => entries.get(key) ?? { value: undefined, revision: 0 };
    const write = (key: string, value: unknown) => entries.set(key, { value, revision: at(key).revision + 1 }).size;
    return {
      read: (key: string) => turn().then(() => at(key)),
      put: (key: string, value: unknown) => turn().then(() => write(key, value)),
      swap: (key: string, value: unknown, revision: number) =>
        turn().then(() => (at(key).revision === revision ? write(key, value) : undefined)),
    };
  };
  const buckets = {
    wire: { nc: { info: { max_payload: 1000 } } },
    hosts: shelf(),
    tasks: shelf(),
  } as never as HostBuckets;
  const seat = (name: string, host: string, actor = name) => {
    const untilAway = async (_: HostBuckets, other: string) => ({ leftMs: away.has(other) ? 0 : 5000, revision: 1 });
    const site = { key: host, place: placeOn(host), run: host, untilAway } as never as MeshHost;
    const settings = { spec: { name }, identity: { owner: "local", actor }, ownsInbox: true } as never as Settings;
    let life = "";
    const bid = (outcome?: RoleClaim["outcome"]) =>
      contest(site, buckets, "task", { seat: { id: actor, name }, life, outcome }, async ({ text }: ClaimAnswer) =>
        published.push(text),
      );
    return {
      take: async () => {
        const taken = await takeLease(site, buckets, KEYS.name(name), settings);
        if ("life" in taken) life = taken.life;
        return "life" in taken ? "mine" : taken.holder.place.host;
      },
      release: (state: "released" | "retired") => releaseLease(site, buckets, settings, state, () => true),
      bid: () => bid(),
      end: (text: string) => bid({ state: "done", mark: text, answer: { id: text, text } }),
    };
  };
  return { seat, away, published };
}

test("a lease goes to another host only once it is released or its host is away, whatever the name's case", async () => {
  const { seat, away } = mesh();
  const [first, copy, namesake] = [seat("ada", "a"), seat("ada", "b"), seat("ADA", "c", "other")];
  expect([await first.take(), await copy.take(), await namesake.take()]).toEqual(["mine", "a", "a"]);
  await copy.release("retired");
  expect(await copy.take()).toBe("a");
  away.add("a");
  expect([await copy.take(), await first.take()]).toEqual(["mine", "b"]);
  await copy.release("released");
  expect(await namesake.take()).toBe("mine");
});

test("of hosts that race, one gets a lease and one an outcome, in any order of their steps", async () => {
  await fc.assert(
    fc.asyncProperty(fc.scheduler(), async (order) => {
      const { seat, away } = mesh(() => order.schedule(Promise.resolve()));
      const hosts = ["a", "b", "c"];
      const takers = await order.waitFor(Promise.all(hosts.map((host) => seat("ada", host).take())));
      expect(takers.filter((taker) => taker === "mine")).toHaveLength(1);
      // Each is free to take the request from the others.
      for (const host of hosts) away.add(host);
      const work = async (host: string) => {
        const own = seat(host, host);
        await own.take();
        await own.bid();
        return (await own.end(host)).kind;
      };
      expect((await order.waitFor(Promise.all(hosts.map(work)))).toSorted()).toEqual(["ended", "ended", "mine"]);
    }),
  );
});

test("a claim stays through a stop, follows its seat's move, and is freed by a retirement or an absence", async () => {
  const { seat, away } = mesh();
  const [ann, moved, bob, eve] = [seat("ann", "a"), seat("ann", "c"), seat("bob", "b"), seat("eve", "d")];
  for (const each of [ann, bob, eve]) await each.take();
  await ann.bid();
  await ann.release("released");
  expect(await bob.bid()).toEqual({ kind: "theirs", seat: "ann", leftMs: 5000 });
  await moved.take();
  away.add("a");
  expect((await bob.bid()).kind).toBe("theirs");
  await moved.release("retired");
  expect(await bob.bid()).toEqual({ kind: "mine", former: "ann" });
  away.add("b");
  expect(await eve.bid()).toEqual({ kind: "mine", former: "bob" });
  expect(await bob.end("Too late.")).toMatchObject({ kind: "theirs", seat: "eve" });
});

test.each([
  ["42", "42"],
  ["long ".repeat(300), "It ended as done. The answer was too long to be kept, and is on the host of ann."],
])("an outcome whose host is lost before it tells is published for it, once (%#)", async (answer, heard) => {
  const { seat, away, published } = mesh();
  const [ann, bob] = [seat("ann", "a"), seat("bob", "b")];
  for (const each of [ann, bob]) await each.take();
  await ann.end(answer);
  expect([(await bob.bid()).kind, published]).toEqual(["theirs", []]);
  away.add("a");
  expect([(await bob.bid()).kind, (await bob.bid()).kind, published]).toEqual(["ended", "ended", [heard]]);
  expect(await ann.end(answer)).toEqual({ kind: "mine", isTold: true });
});

test("a host's silence counts only while our own beats get through", () => {
  const silence = new SilenceTimer();
  const beat = (revision: number, second: number) => silence.note(revision, second * 1000, 10_000, 120_000);
  beat(10, 5);
  beat(12, 10);
  beat(13, 15);
  expect([9, 11, 14].map((revision) => silence.silenceMs(revision))).toEqual([10_000, 5000, 0]);
  // The broker was down for an hour.
  beat(14, 3615);
  expect(silence.silenceMs(11)).toBe(15_000);
  // Its store was lost.
  beat(2, 3620);
  expect(silence.silenceMs(1)).toBe(0);
});

test("a claimed task ends only once the mesh has recorded that, and one that was lost tells its sender nothing", () => {
  const seatId = "ann";
  const play = (...events: TaskEvent[]) => {
    let { task } = created(request("t", { origin: "elsewhere", from: { id: "local.far", name: "far" } }), 0);
    const owed: string[] = [];
    const concluded: TaskEvent[] = [
      { type: "begun", holder: holderNamed(seatId), key: "t" },
      { type: "claimed", seatId },
      { type: "concluded", seatId, messageId: "m", text: "42", outcome: "done", hasCheck: false },
    ];
    for (const event of [...concluded, ...events]) {
      const next = advance(task, event, 1);
      task = next?.task ?? task;
      owed.push(...(next?.owed ?? []).map(({ kind }) => kind));
    }
    return [stateOf(task).state, ...owed];
  };
  expect(play()).toEqual(["working"]);
  expect(play({ type: "recorded", seatId }, { type: "recorded", seatId })).toEqual(["done", "message"]);
  expect(play({ type: "unclaimed", seatId })).toEqual(["done", "message"]);
  expect(play({ type: "lost", seatId, to: "bob" }, { type: "recorded", seatId })).toEqual(["cancelled", "aside"]);
});

const siteOn = (place: Place, silentMs: number, ...seats: Partial<SeatSummary>[]): HostView => ({
  beat: { place, run: "", awayMs: 60_000 },
  silentMs,
  seats: seats.map((seat) => ({
    ...({ name: "ada", principal: "local.ada", role: null, state: "idle", reason: null } as const),
    needsPerson: false,
    task: null,
    costUsd: 0,
    tokens: 0,
    estimatedTokens: 0,
    isListPrice: false,
    ...seat,
  })),
});
const rows = (...sites: HostView[]) =>
  seatsOf(sites, 0).map(({ name, host, needsPerson }) => `${name} ${host}${needsPerson ? " !" : ""}`);

test("the view shows a seat where it runs, and a silent host's seats as needing a person unless they rest", () => {
  const [a, b] = [placeOn("a"), placeOn("b")];
  const bob = { name: "bob", principal: "local.bob", state: "stopped" } as const;
  expect(rows(siteOn(a, 19_000, {}))).toEqual(["ada a"]);
  expect(rows(siteOn(a, 21_000, {}, bob))).toEqual(["ada a !", "bob a"]);
  expect(rows(siteOn(a, 0, { state: "stopped" }), siteOn(b, 0, {}))).toEqual(["ada b"]);
  expect(rows(siteOn(a, 90_000, {}), siteOn(b, 0, {}))).toEqual(["ada b"]);
  expect(rows(siteOn(a, 90_000, bob), siteOn(placeOn("a", "rebooted"), 0, {}))).toEqual(["ada a"]);
  expect(rows(siteOn(a, 0, bob), siteOn(b, 0, { ...bob, tokens: 5 }))).toEqual(["bob b"]);
  const namesakes = seatsOf([siteOn(a, 0, {}), siteOn(b, 0, { name: "Ada", principal: "local.other" })], 0);
  expect(nameClashes(namesakes)).toEqual([expect.stringContaining("on a and b")]);
});
