import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf } from "../support/world.ts";
import { insist, startCluster } from "./support/cluster.ts";

test("on three nodes with three replicas, killing the seat's node loses and doubles nothing", async () => {
  const world = await testWorld();
  const nodes = await startCluster(world);
  const urls = nodes.map(({ url }) => url);
  const flags = ["--server", urls.join(), "--replicas", "3", "--role", "crew", "--subscribe", "general"];
  const seat = await world.spawn("ada", ...flags);
  const hosting = await Promise.all(nodes.map(async ({ clients }) => (await clients()).includes("cotal:ada")));
  const doomed = nodes[hosting.indexOf(true)]!;
  // This one knows only the node that will die, and has to learn of the others from it.
  const lone = await world.spawn("bob", "--server", doomed.url);
  const peer = await world.peer({ servers: urls.filter((url) => url !== doomed.url), ignoreClusterUpdates: true });
  expect((await peer.inbox(seat)).cluster?.replicas).toHaveLength(2);

  const killed = Promise.withResolvers<void>();
  world.script = async ({ news }) => {
    if (!news.includes("[in flight]")) return { say: "Done." };
    await killed.promise;
    return { call: ["cotal_dm", { to: "tester", text: "answered across the outage" }] };
  };
  await peer.dm(seat, "[committed]");
  await until(async () => world.requests.length === 1 && (await peer.unacked(seat)) === 0);
  await peer.dm(seat, "[in flight]");
  await world.untilRequest("[in flight]");
  await peer.dm(seat, "[queued]");
  await doomed.kill();
  killed.resolve();
  await Promise.all([
    insist(() => peer.dm(seat, "[a DM]", { id: "dm" })),
    insist(() => peer.post("general", "[a post]", { id: "post" })),
    insist(() => peer.anycast("crew", "[a request]", { id: "request" })),
    insist(() => peer.dm(lone, "[for bob]", { id: "bob" })),
  ]);

  const texts = ["[committed]", "[in flight]", "[queued]", "[a DM]", "[a post]", "[a request]"];
  for (const text of [...texts, "[for bob]"]) await world.untilRequest(text);
  await insist(
    async () => (await peer.unacked(seat)) === 0 && (await peer.jsm.streams.info("TASK_main")).state.messages === 0,
  );
  const last = world.requests.map(contextOf).findLast((context) => context.includes("[committed]"))!;
  expect(texts.map((text) => occurrences(last, text))).toEqual(texts.map(() => 1));
  // The model never answers the role request, so its sender is told that, once, some time after the acknowledgement.
  const next_by_subj = `cotal.main.inst.${peer.id}.${seat.principal}`;
  const replies = await insist(async () => {
    const found: string[] = [];
    for (let seq = 1; ;) {
      const query = { seq, next_by_subj };
      const reply = await peer.jsm.streams.getMessage("DM_main", query);
      if (!reply) return found.some((text) => text.includes('"replyTo":"request"')) ? found : undefined;
      found.push(reply.string());
      seq = reply.seq + 1;
    }
  });
  expect(replies).toEqual([
    expect.stringContaining("answered across the outage"),
    expect.stringContaining('"outcome":"unanswered"'),
  ]);
  expect(await world.untilSeat("ada", ({ connected }) => connected)).toMatchObject({ pid: seat.pid, restarts: 0 });
});
