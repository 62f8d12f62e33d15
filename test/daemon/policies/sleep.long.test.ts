import { expect, test } from "vitest";
import { testWorld } from "../../support/test-world.ts";
import { occurrences, until } from "../../support/until.ts";
import { contextOf, sessionOf } from "../../support/world.ts";

test("numbered DMs and posts each arrive once through 30 sleep and wake cycles", { timeout: 300_000 }, async () => {
  const world = await testWorld();
  const seat = await world.spawn("ada", "--subscribe", "general", "--sleep-after", "1ms");
  const peer = await world.peer();
  const sent: string[] = [];
  const send = (kind: "dm" | "post") => {
    const text = `${kind}-${sent.length}.`;
    sent.push(text);
    return kind === "dm" ? peer.dm(seat, text) : peer.post("general", text);
  };
  for (let cycle = 0; cycle < 30; cycle++) {
    await world.untilSeat("ada", "asleep");
    await send(cycle % 2 ? "dm" : "post");
    await send(cycle % 2 ? "post" : "dm");
    await world.untilRequest(sent.at(-1)!);
    // Every third cycle also aims at the moment of falling asleep.
    if (cycle % 3 > 0) continue;
    await world.untilSeat("ada", ({ state, queued }) => state !== "working" && queued === 0);
    await Promise.all([send("dm"), send("post")]);
    await Promise.all(sent.slice(-2).map((text) => world.untilRequest(text)));
  }
  expect(await world.untilSeat("ada", "asleep")).toMatchObject({
    sessionId: seat.sessionId,
    restarts: 0,
    pid: null,
    queued: 0,
  });
  const context = contextOf(world.requests.at(-1));
  expect(sent.filter((text) => occurrences(context, text) !== 1 || occurrences(sessionOf(seat), text) !== 1)).toEqual(
    [],
  );
  expect(await peer.unacked(seat)).toBe(0);
});

test("a sleeping seat stays on the roster, keeps quiet posts, wakes for a role request or a prompt, and waits for its jobs", async () => {
  const world = await testWorld();
  world.write("ada.md", "---\nname: ada\nrole: crew\nsubscribe: news\nquiet: news\n---\n");
  world.script = ({ news }) => {
    if (news.includes("read the news")) return { call: ["cotal_inbox", {}] };
    return news.includes("start a job")
      ? { call: ["bash", { command: "sleep 9000 >/dev/null 2>&1 &" }] }
      : { say: "Done." };
  };
  const seat = await world.json(["spawn", "ada.md", "--sleep-after", "50ms"]);
  const peer = await world.peer();
  await world.untilSeat("ada", "asleep");
  await peer.post("news", "a quiet post");
  const asleepAt = Date.now();
  await until(async () => (await peer.presence(seat.principal))?.ts > asleepAt + 100);
  expect([await world.seat("ada"), await peer.presence(seat.principal)]).toMatchObject([
    { state: "asleep", connected: true },
    { status: "idle" },
  ]);

  await world.json(["down"]);
  await world.json(["up"]);
  expect([(await world.seat("ada"))?.state, world.requests]).toEqual(["asleep", []]);
  await world.json(["send", "@crew", "read the news"]);
  await world.untilRequest("a quiet post");
  await world.untilSeat("ada", "asleep");

  await world.cli(["attach", "ada"], { input: "start a job\n" });
  const job = await until(() => world.processes().find(({ command }) => command === "sleep 9000"));
  const { pid } = await world.untilSeat(
    "ada",
    ({ state, lastProgressAt }) => state === "idle" && Date.now() - Date.parse(lastProgressAt!) > 1000,
  );
  expect(pid).not.toBeNull();
  process.kill(job.pid, "SIGKILL");
  await world.untilSeat("ada", "asleep");
});
