import { execa } from "execa";
import { describe, expect, test } from "vitest";
import type { Dialect } from "../../src/terminal/demo/dialect.ts";
import { Desk } from "../mail/desk.ts";
import { anthropicMessages } from "../support/anthropic-messages.ts";
import { openAiResponses } from "../support/openai-responses.ts";
import { occurrences, until } from "../support/until.ts";
import { NEWEST_PI, PI_VERSIONS, sessionOf, type World } from "../support/world.ts";
import { readIn, growHistory, QUICK_RETRIES, REFUSAL, refusing, SETTINGS } from "./provider-cases.ts";

const LONG_WAIT = { status: 429, error: "Slow down", headers: { "retry-after": "600" } };

const speaking = (dialect: Dialect<never>) => (world: World) => {
  world.model.dialect = dialect;
  world.write("../agent/models.json", JSON.stringify({ providers: { scripted: world.model.entry() } }));
};

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  describe.each<Dialect<never>>([anthropicMessages, openAiResponses])("through $api", (dialect) => {
    const desk = new Desk({ pi, settings: SETTINGS }, QUICK_RETRIES, speaking(dialect));

    test("the history stays well formed through a parked message, a crash in a tool and every odd answer", async () => {
      // First, so that the parked message is the start of the session.
      desk.rig.rule = refusing("POISON");
      const poison = await desk.dm("POISON");
      await desk.drained();

      desk.rig.set("work");
      const reply = ["cotal_dm", { to: desk.peer.id, text: "the answer" }] as [string, object];
      desk.rig.moves.push(
        { status: 429, error: "Slow down", headers: { "retry-after": "1" } },
        {},
        { stream: "cut" },
        { finish: "content_filter" },
        {
          say: "On it.",
          calls: [
            ["cotal_roster", {}],
            ["work", {}],
          ],
        },
        { call: reply },
        {},
      );
      const from = desk.rig.requests.length;
      const task = await desk.dm("the task");
      await desk.rig.event("held at work");
      await desk.kill();
      await desk.drained();
      await desk.flush();

      const requests = desk.rig.requests.slice(from);
      expect(requests[1]!.at - requests[0]!.at).toBeGreaterThanOrEqual(1000);
      expect(requests[5]!.news).toContain("may have half run");
      expect(desk.copies("  the task").slice(from)).toEqual(Array(8).fill(1));
      expect(desk.peer.dms).toMatchObject([{ replyTo: poison }, { replyTo: task }]);
      expect(readIn(sessionOf(desk.seat))).not.toContain(poison);
      expect(desk.world.model.rejections).toEqual([]);
    });
  });

  describe("with quick retries", () => {
    const desk = new Desk({ pi, settings: SETTINGS }, [...QUICK_RETRIES, "--stall-timeout", "2s"]);

    test("an overflow whose compaction meets an outage is compacted later", async () => {
      await growHistory(desk);
      let overflows = 0;
      desk.rig.rule = ({ tools }) =>
        tools.length > 0
          ? !desk.rig.events.includes("compacted") && { status: 400, error: `prompt is too long (${++overflows})` }
          : overflows < 2 && { status: 503, error: "Service unavailable" };
      await desk.dm("overflow in an outage");
      expect((await desk.drained()).pid).toBe(desk.seat.pid);
      expect(desk.copies("overflow in an outage")).toEqual([1, 1, 1]);
    });

    test("if no message is the cause of a refusal the seat stops, and keeps all its mail", async () => {
      desk.rig.rule = () => REFUSAL;
      const id = await desk.dm("innocent");
      const stopped = await desk.until("stopped");
      expect(stopped).toMatchObject({
        needsPerson: true,
        reasonCode: "provider_refused",
        reason: expect.stringMatching(/no message is the cause.*filtering/),
      });
      expect([desk.copies("innocent"), await desk.unacked()]).toEqual([[1, 1, 1, 0, 0], 1]);
      desk.rig.rule = undefined;
      await desk.world.json(["restart", "ada"]);
      await desk.drained();
      expect(readIn(sessionOf(desk.seat))).toContain(id);
      expect(desk.copies("innocent").at(-1)).toBe(1);
    });

    test("a seat has its tools back after a visit by plain Pi", async () => {
      await desk.flush();
      const tools = () =>
        desk.rig.requests
          .at(-1)!
          .tools.map(({ name }) => name)
          .toSorted();
      const before = tools();
      await desk.world.json(["down"]);
      const { env, cwd } = desk.world;
      const args = ["--session", desk.seat.sessionFile, "--tools", "read", "-p", "Hello"];
      await execa("pi", args, { env, cwd, extendEnv: false, stdin: "ignore" });
      expect(tools()).toEqual(["read"]);
      await desk.world.json(["restart", "ada"]);
      await desk.flush();
      expect(tools()).toEqual(before);
    });

    if (pi === NEWEST_PI)
      test("seats share a provider's wait, which is no stall", async () => {
        const bob = await desk.world.spawn("bob");
        desk.rig.moves.push({ ...LONG_WAIT, headers: { "retry-after": "6" } });
        await desk.dm("first seat");
        expect((await desk.world.untilSeat("bob", "waiting")).reason).toMatch(/Slow down.*next try at/);
        await desk.peer.dm(bob, "second seat");
        const held = await desk.world.untilRequest("second seat");
        expect(held.at - desk.rig.requests[0]!.at).toBeGreaterThanOrEqual(6000);
        expect(await desk.restarts()).toBe(0);
      });

    test("a person can abort a wait, and another model need not keep it", async () => {
      desk.rig.moves.push(LONG_WAIT);
      desk.rig.set("turns");
      await desk.dm("held back");
      const untilTurn = (count: number) => until(() => occurrences(desk.rig.events, "turn_start") === count);
      await untilTurn(2);
      await desk.type("/abort");
      await desk.until(({ reason }) => reason?.includes("Aborted by a person"));
      await desk.dm("also held");
      await untilTurn(3);
      expect(desk.rig.requests).toHaveLength(1);
      await desk.type("/rig-use hookless");
      expect(await desk.restarts()).toBe(0);
      expect(desk.rig.requests.map(({ model }) => model)).toEqual(["model", "hookless"]);
    });
  });

  describe("with an hour between retries", () => {
    const desk = new Desk({ pi, settings: SETTINGS }, ["--retry-delay", "1h", "--dispatch-timeout", "2s"]);

    test("a bad key needs a person, and the seat carries on once auth.json has a good one", async () => {
      desk.rig.rule = ({ headers }) => headers.authorization !== "Bearer good" && { status: 401, error: "Bad key" };
      await desk.dm("locked out");
      const waiting = await desk.until(({ reason }) => reason?.includes("next try at"));
      expect(waiting).toMatchObject({ needsPerson: true, reason: expect.stringContaining("A person must log in") });
      desk.world.write("../agent/auth.json", JSON.stringify({ scripted: { type: "api_key", key: "good" } }));
      expect((await desk.drained()).pid).toBe(desk.seat.pid);
      expect(desk.copies("locked out")).toEqual([1, 1]);
    });

    // Only newer Pis compact between being given mail and starting its turn.
    if (pi === NEWEST_PI)
      test("a compaction may take longer than the dispatch timeout", async () => {
        await growHistory(desk);
        desk.rig.moves.push({ say: "Full.", usage: { input: 990_000, output: 10 } });
        desk.rig.rule = ({ tools }) => tools.length === 0 && { status: 400, error: "Not now" };
        await desk.flush();
        desk.rig.reset();
        const summarise = desk.rig.hold(desk.rig.summaries);
        await desk.dm("behind a slow summary");
        await until(() => desk.rig.summaries.length === 0);
        setTimeout(summarise, 3000);
        expect(await desk.restarts()).toBe(0);
        expect([desk.rig.events, desk.copies("behind a slow summary")]).toEqual(["compacted\n", [1]]);
      });
  });
});
