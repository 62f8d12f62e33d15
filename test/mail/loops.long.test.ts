import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import type { World } from "../support/world.ts";

const LIMIT = 6;
const flags = ["--max-repeats", String(LIMIT), "--subscribe", "general"];
const looping = (world: World, name: string) => world.untilSeat(name, ({ setAside }) => setAside.length > 0);
const shown = (world: World, text: string) => occurrences(world.requests.map(({ news }) => news).join(), text);

test("two seats that thank each other are warned, held through a daemon kill, and released by restart", async () => {
  const world = await testWorld();
  let [thanks, rounds, isWorking] = [0, Infinity, false];
  world.script = ({ news, system }) => {
    const to = system.includes("you are ada") ? "bob" : "ada";
    const isDue = news.includes("Thanks") || news.includes("worked");
    if (isWorking && news.includes("Thanks")) return { call: ["bash", { command: "echo worked" }] };
    return isDue && thanks < rounds ? { call: ["cotal_dm", { to, text: `Thanks ${++thanks}.` }] } : { say: "Done." };
  };
  const [ada] = await Promise.all([world.spawn("ada", ...flags), world.spawn("bob", ...flags)]);
  const peer = await world.peer();
  await peer.dm(ada, "Thanks 0.");
  expect(await looping(world, "ada")).toMatchObject({
    needsPerson: true,
    reason: expect.stringContaining("cotal-pi restart ada"),
    setAside: [{ outcome: "looping", from: "bob" }],
  });
  expect([thanks, shown(world, "Warning: the exchange"), shown(world, `Thanks ${LIMIT}.`)]).toEqual([LIMIT, 2, 0]);

  const daemon = await world.pidOf("daemon");
  process.kill(daemon, "SIGKILL");
  await until(async () => (await world.pidOf("daemon")) !== daemon);
  await world.json(["send", "ada", "Other mail.", "--wait"]);
  expect(await world.cli(["status", "--check"])).toMatchObject({ exitCode: 1 });
  expect(thanks).toBe(LIMIT);

  // With work between its messages, the same exchange may go on for three times the limit.
  [isWorking, rounds] = [true, 4 * LIMIT];
  expect(await world.json(["restart", "ada"])).toMatchObject({ setAside: [] });
  await world.untilRequest(`Thanks ${rounds}.`);
  expect(shown(world, `Thanks ${LIMIT}.`)).toBe(1);
  expect(await world.cli(["status", "--check"])).toMatchObject({ exitCode: 0 });
});

test("a foreign peer that echoes on a channel is caught, and one that asks separate questions is not", async () => {
  const world = await testWorld();
  let count = 0;
  world.script = ({ news }) => {
    if (news.includes("Question")) return { call: ["cotal_dm", { to: "tester", text: `Answer ${++count}.` }] };
    return news.includes("#general from") ? { call: ["cotal_send", { text: `Nice ${++count}.` }] } : { say: "Done." };
  };
  const persona = world.write("ada.md", "---\nname: ada\nallowPublish: [general]\n---\nBe nice.\n");
  const ada = await world.json(["spawn", persona, ...flags]);
  const peer = await world.peer();
  for (let asked = 1; asked <= 2 * LIMIT; asked++) {
    await peer.dm(ada, `Question ${asked}?`);
    await until(() => peer.dms.length === asked);
  }
  peer.nc.subscribe(`cotal.main.chat.${ada.principal}.general`, {
    callback: (_, message) => void peer.post("general", `Echo: ${JSON.parse(message.string()).parts[0].text}`),
  });
  await peer.post("general", "Hello.");
  expect(await looping(world, "ada")).toMatchObject({ setAside: [{ route: "#general", from: "tester" }] });
  expect([count - 2 * LIMIT, shown(world, "Warning: the exchange")]).toEqual([LIMIT / 2, 1]);
});
