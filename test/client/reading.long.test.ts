import { afterAll, beforeAll, expect, test } from "vitest";
import { type Client, connect } from "cotal-pi/client";
import { until } from "../support/until.ts";
import { World } from "../support/world.ts";

let world: World;
let client: Client;
const warnings: string[] = [];
const texts = async (options?: Parameters<Client["inbox"]>[0]) =>
  (await client.inbox(options)).messages.map(({ text }) => text);

beforeAll(async () => {
  world = await World.create();
  world.script = ({ news }) => {
    const [, text] = /Say (\w+)/.exec(news) ?? [];
    // These two are asked of a role, and so are tasks.
    const outcome = text === "three" || text === "four" ? "done" : undefined;
    return text ? { say: `Saying ${text}.`, call: ["cotal_dm", { to: "operator", text, outcome }] } : { say: "Done." };
  };
  client = await connect({ env: world.env, cwd: world.cwd, onWarning: (text) => warnings.push(text) });
  await client.spawn({ name: "ada", role: "speaker", subscribe: ["team.>"] });
});
afterAll(() => world.close());

/** Runs a command that keeps printing, and gives the JSON lines so far. */
function follow(...args: string[]) {
  const command = world.cli([...args, "--follow", "--json"]);
  let output = "";
  command.stdout!.on("data", (text) => (output += text));
  return {
    stop: () => command.kill(),
    lines: () =>
      output
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line).text as string),
  };
}

test("a message is unread until a command has shown it", async () => {
  await client.send("ada", "Say one", { wait: true });
  expect((await client.send("ada", "Say two", { reply: true })).reply?.text).toBe("two");
  expect(await texts({ since: Date.now() + 60_000 })).toEqual([]);
  expect(await texts({ unread: true })).toEqual(["one"]);
  expect((await world.cli(["inbox", "--unread"])).stdout).toBe("No unread messages.");
  expect(await texts()).toEqual(["one", "two"]);
});

test("a post warns only if nobody has joined its channel, and a person can read it either way", async () => {
  await client.send("#team.web", "Heard", { wait: true });
  expect(warnings).toEqual([]);
  await client.send("#taem", "Unheard");
  expect(warnings).toEqual([expect.stringContaining("has joined #taem")]);
  expect(await Promise.all([texts({ channel: "#taem" }), texts({ channel: "team.web" })])).toEqual([
    ["Unheard"],
    ["Heard"],
  ]);
  await expect(client.inbox({ channel: "#taem", unread: true })).rejects.toMatchObject({ code: "usage" });
});

test("logs gives the last lines, or those of one task", async () => {
  const { id } = await client.send("@speaker", "Say three", { wait: true });
  await client.send("@speaker", "Say four", { wait: true });
  await until(async () => (await client.report()).counts.done === 2);
  const ofTask = (await client.logs(undefined, { task: id.slice(0, 6) })).entries.map(({ text }) => text).join("\n");
  expect(ofTask).toMatch(/Say three[^]*Saying three\.[^]*: done\./);
  expect(ofTask).not.toMatch(/four|two|Heard/);
  expect((await world.json(["logs", "ada", "-n", "3"])).entries).toEqual((await client.logs()).entries.slice(-3));
  await expect(client.logs(undefined, { task: "nope" })).rejects.toMatchObject({ code: "no_such_task" });
  expect((await world.cli(["logs", "-n", "-1"])).exitCode).toBe(2);
});

test("--follow prints each new message, post and line once, across a kill of the broker, and does not undo a down", async () => {
  const [mail, posts, log] = [follow("inbox", "--unread"), follow("inbox", "#taem"), follow("logs", "-n", "1")];
  await until(() => mail.lines().length === 2 && posts.lines().length === 1 && log.lines().length === 1);
  const broker = await world.pidOf("broker");
  process.kill(broker, "SIGKILL");
  await until(async () => (await world.pidOf("broker")) !== broker);
  await client.send("#taem", "Again");
  await client.send("ada", "Say five", { wait: true });
  await until(
    () => mail.lines().includes("five") && posts.lines().includes("Again") && log.lines().includes("Saying five."),
  );
  expect([mail.lines(), posts.lines()]).toEqual([
    ["three", "four", "five"],
    ["Unheard", "Again"],
  ]);
  expect(log.lines().join()).not.toContain("Saying four");
  const [stop, seen] = [new AbortController(), [] as unknown[]];
  const following = client.inbox({ onMessage: (message) => seen.push(message), signal: stop.signal });
  await until(() => seen.length === 5);
  await client.down();
  await until(() => warnings.some((text) => text.startsWith("Waiting for")));
  stop.abort();
  await following;
  await until(() => !world.processes().some(({ command }) => /nats-server|cotal-pi daemon/.test(command)));
  for (const { stop } of [mail, posts, log]) stop();
});
