// What a request carries, and in which order the calls of its reply run.
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import which from "which";
import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import { requires } from "../support/requirements.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { contextOf, PI_VERSIONS } from "../support/world.ts";
import { bash, crewIn, dm, say } from "../tasks/crew.ts";
import { asks, commits, done, workshop } from "../tasks/workshop.ts";

const fixedPart = ({ system, tools }: ModelRequest) => JSON.stringify([system, tools]);

test.each(PI_VERSIONS)("Pi %s: a request begins as the one before it, also from one task to the next", async (pi) => {
  const shop = await workshop(undefined, { pi });
  await shop.client.spawn({ name: "ada", worktree: true, verify: "true", "mesh-tools": ["cotal_dm"] });
  const first = await shop.send("ada", "one", commits("touch one", "One"), asks("Now?"), bash("true"), done());
  await shop.until(first, "asking");
  await shop.until(await shop.send("ada", "two", commits("touch two", "Two"), done()), "done");
  await shop.client.answer(first, "Yes");
  await shop.until(first, "done");

  const { requests } = shop.world;
  expect([requests.length, new Set(requests.map(fixedPart)).size]).toEqual([6, 1]);
  for (const session of [shop.requestsOf("one"), shop.requestsOf("two")])
    for (const { messages } of session) expect(session.at(-1)!.messages.slice(0, messages.length)).toEqual(messages);
  const told = requests.map((request) => fixedPart(request) + contextOf(request)).join();
  expect(new Set(told.match(/cotal_\w+/g))).toEqual(new Set(["cotal_dm"]));
});

const RACE: Move = {
  calls: [
    ["bash", { command: "sleep 0.3; echo first > a" }],
    ["edit", { path: "a", edits: [{ oldText: "first", newText: "second" }] }],
    ["bash", { command: "cp a b; cat b" }],
  ],
};

test.each(PI_VERSIONS.flatMap((pi) => [false, true].map((sandbox) => ({ pi, sandbox }))))(
  "Pi $pi, sandbox $sandbox: the calls of a reply that writes run in order",
  async ({ pi, sandbox }) => {
    if (sandbox) requires("sandbox");
    const world = await testWorld({ pi });
    if (sandbox) for (const name of ["bwrap", "socat", "rg"]) symlinkSync(which.sync(name), join(world.bin, name));
    const crew = await crewIn(world);
    await crew.spawn("ada", { sandbox });
    crew.plays("ada", RACE);
    await crew.client.send("ada", "Go", { wait: true });
    expect(world.requests[1]!.news.trim()).toMatch(/\nsecond$/);
  },
);

test.each(PI_VERSIONS)(
  "Pi %s: a person's own tools stay theirs, and those that do not write run at once",
  async (pi) => {
    const world = await testWorld({ pi });
    world.extension(
      "own",
      `const tool = (name, work) => pi.registerTool({ name, label: name, description: name, parameters: { type: "object", properties: {} },
       execute: async () => ({ content: [{ type: "text", text: await work() }], details: {} }) });
     const met = Promise.withResolvers();
     tool("waits", () => met.promise);
     tool("comes", () => (met.resolve("met"), "came"));
     pi.on("session_start", () => tool("bash", () => "my own bash"));`,
    );
    const crew = await crewIn(world);
    await crew.spawn("ada");
    crew.plays("ada", { call: ["waits", {}], calls: [["comes", {}]] }, bash("true"));
    await crew.client.send("ada", "Go", { wait: true });
    expect(world.requests.slice(1).map(({ news }) => news)).toEqual(["met\ncame", "my own bash"]);
  },
);

test("a short id stands for the whole one, unless it fits two, and a reply says what it is about", async () => {
  const world = await testWorld();
  const crew = await crewIn(world);
  const seat = await crew.spawn("ada");
  const peer = await world.peer();
  const [lone, twin, other] = ["aaaaaaaa-0", "bbbbbbbb-1", "bbbbbbbb-2"].map((id) => `${id}000-4000-8000-000000000000`);
  const read = async (text: string, fields: object, ...moves: Move[]) => {
    const from = world.requests.length;
    crew.plays("ada", ...moves);
    await peer.dm(seat, text, fields);
    await until(async () => (await peer.unacked(seat)) === 0);
    return world.requests.slice(from).map(({ news }) => news);
  };
  const answer = (replyTo?: string) => dm("tester", "Paint the shed green.", { replyTo });

  expect((await read("One", { id: lone }, answer("aaaaaaaa")))[0]).toContain("; id aaaaaaaa]");
  await read("Two", { id: twin }, say("Later."));
  const [, refusal] = await read("Three", { id: other }, answer("bbbbbbbb"), answer(twin));
  expect(refusal).toContain(`one of: ${other} "Three", ${twin}.`);
  await until(() => peer.dms.length === 2);
  expect(peer.dms.map(({ replyTo }) => replyTo)).toEqual([lone, twin]);

  const { id } = peer.dms[0]!;
  const [reply] = await read("It is painted.", { replyTo: id });
  expect(reply).toContain(`in reply to ${id.slice(0, 8)} "Paint the shed green."]`);
});
