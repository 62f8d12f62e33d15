// An outcome ends its turn with no further request, unless the turn has other work.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { until } from "../support/until.ts";
import { contextOf, PI_VERSIONS, World } from "../support/world.ts";
import { bash, crewIn, dm, say } from "./crew.ts";

const DONE = { outcome: "done" };
const together = (...moves: Move[]) => ({ calls: moves.flatMap((move) => ("call" in move ? [move.call!] : [])) });

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  let world: World;
  let crew: Awaited<ReturnType<typeof crewIn>>;
  let from = 0;
  const task = async (text: string) => (await crew.client.send("ada", text, { task: true })).id;
  /** What was new in each request since the last call, once the seat has nothing left to do. */
  const heard = async () => {
    await world.untilSeat("ada", (seat) => seat.state === "idle" && seat.queued + seat.inFlight.length === 0);
    return world.requests.slice(from, (from = world.requests.length)).map(({ news }) => news);
  };
  const onceQueued = (count: number, move: Move) => () =>
    world.untilSeat("ada", ({ queued }) => queued === count).then(() => move);

  beforeAll(async () => {
    world = await World.create({ pi });
    crew = await crewIn(world);
    await crew.spawn("ada");
  });
  afterAll(() => world.close());

  test("a task that waits behind another costs one request, and a restart takes neither up again", async () => {
    const peer = await world.peer();
    crew.plays("ada", onceQueued(2, dm("operator", "One.", DONE)), dm("operator", "Two.", { outcome: "failed" }));
    const [first, second] = [await task("First"), await task("Second")];
    await Promise.all([crew.untilTask(first, "done"), crew.untilTask(second, "failed")]);
    expect(await heard()).toEqual([expect.stringContaining("First"), expect.stringContaining("Second")]);
    const seat = await crew.client.restart("ada");
    await until(async () => (await peer.unacked(seat)) === 0);
    await crew.client.send("ada", "Anything?", { wait: true });
    expect(await heard()).toEqual([expect.stringContaining("Anything?")]);
    expect(contextOf(world.requests.at(-1))).not.toContain("restarted");
  });

  test("the turn goes on after an outcome that is refused, or is not for the task, and after work is handed on", async () => {
    const peer = await world.peer();
    await peer.dm((await world.seat("ada"))!, "Now you know me");
    await world.untilRequest("Now you know me");
    await heard();
    crew.plays(
      "ada",
      dm("nobody", "Lost.", DONE),
      dm(peer.id, "By the way.", DONE),
      dm(peer.id, "Do this", { expectReply: true }),
      dm(peer.id, "And this?", { outcome: "question" }),
      dm("operator", "Handed on.", DONE),
    );
    await crew.untilTask(await task("Hand it on"), "done");
    expect((await heard()).slice(1)).toEqual([
      expect.stringMatching(/^No peer/),
      ...Array(3).fill(expect.stringMatching(/^Stored for tester/)),
    ]);
  });

  test("mail that has had no outcome keeps the turn going, even if it has had a reply", async () => {
    const peer = await world.peer();
    crew.plays("ada", onceQueued(2, dm("tester", "On it.")), dm("operator", "Done.", DONE), dm("tester", "Mended."));
    await peer.dm((await world.seat("ada"))!, "Mend the roof");
    await world.untilRequest("Mend the roof");
    await crew.untilTask(await task("Meanwhile"), "done");
    expect(await heard()).toHaveLength(4);
    await until(() => peer.dms.at(-1)?.parts[0]?.text === "Mended.");
  });

  test("a short id leaves as the whole one, also in a message to a third peer", async () => {
    const peer = await world.peer();
    await peer.dm((await world.seat("ada"))!, "I am the third");
    await world.untilRequest("I am the third");
    await heard();
    crew.plays("ada", ({ news }) => dm(peer.id, "Passed on.", { replyTo: /; id (\w+)/.exec(news)![1] }));
    const { id } = await crew.client.send("ada", "Pass this on", { wait: true });
    await heard();
    expect((await until(() => peer.dms.find(({ parts }) => parts[0]?.text === "Passed on."))).replyTo).toBe(id);
  });

  test("a task does not cut short the work on a person's prompt", async () => {
    crew.plays("ada", onceQueued(1, bash("true")), dm("operator", "Done.", DONE), say("Now for your prompt."));
    const session = await crew.client.attach("ada");
    await session.prompt("My own work");
    session.detach();
    await world.untilRequest("My own work");
    await crew.untilTask(await task("Meanwhile"), "done");
    expect(await heard()).toHaveLength(3);
  });

  test("an outcome waits for the calls before it, whose results the model still sees", async () => {
    const isToldYet = `sleep 0.3; cotal-pi tasks --state working`;
    crew.plays("ada", together(bash(isToldYet), dm("operator", "Done.", DONE)));
    await crew.untilTask(await task("In one breath"), "done");
    expect((await heard())[1]).toMatch(/In one breath[^]*ended as done/);
  });
});
