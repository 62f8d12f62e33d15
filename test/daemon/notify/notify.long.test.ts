import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { connect, type Notification } from "cotal-pi/client";
import { expect, test } from "vitest";
import { testWorld } from "../../support/test-world.ts";
import { until } from "../../support/until.ts";

// It notes each event, and then hangs or fails if a file tells it to.
const COMMAND = "cat >>events; if [ -e hang ]; then sleep 1000; fi; if [ -e fail ]; then echo no route >&2; exit 7; fi";

test("a command hears of each need once, and again only if it failed or its daemon was killed", async () => {
  const world = await testWorld({ model: { cost: { input: 100, output: 0, cacheRead: 0, cacheWrite: 0 } } });
  const client = await connect({ env: world.env, cwd: world.cwd });
  const file = (name: string) => join(world.cwd, name);
  const events = (): Notification[] =>
    existsSync(file("events"))
      ? readFileSync(file("events"), "utf8")
          .split("\n")
          .slice(0, -1)
          .map((line) => JSON.parse(line))
      : [];
  const copiesOf = (what: string) => events().filter(({ kind, type }) => (kind ?? type) === what);
  const isSleeping = () => world.processes().some(({ command }) => command === "sleep 1000");
  world.script = ({ news }) => {
    const dm = (text: string, outcome: string) => ({
      call: ["cotal_dm", { to: "operator", text, outcome }] as [string, object],
    });
    if (news.includes("Paint the shed")) return dm("Which colour?", "question");
    if (news.includes("Green, please")) return dm("It is green.", "done");
    return { say: "Done.", usage: { input: news.includes("Spend it all") ? 100_000 : 1, output: 1 } };
  };
  world.write("hang", "");
  await world.spawn("ada", "--role", "painter", "--subscribe", "shed", "--notify", COMMAND, "--max-cost", "5");

  // A command that hangs holds up no work, and the next daemon ends it and gives the same event again.
  const { id } = await client.send("@painter", "Paint the shed");
  await until(isSleeping);
  await client.send("#shed", "Hello, @ada", { wait: true });
  rmSync(file("hang"));
  process.kill(await world.pidOf("daemon"), "SIGKILL");
  const [first, again] = await until(() => copiesOf("question").length === 2 && copiesOf("question"));
  expect(first).toMatchObject({ type: "needsPerson", seat: "ada", taskId: id, text: "ada asks: Which colour?" });
  expect([again, isSleeping()]).toEqual([first, false]);
  await until(() => copiesOf("tasksEnded").length > 0);

  // One that fails shows as a warning until it works.
  world.write("fail", "");
  await client.send("ada", "Green, please");
  await world.untilSeat("ada", ({ warnings }) =>
    warnings.some((text) => /notify.*exited with 7\. no route/.test(text)),
  );
  expect((await client.report()).notes.map(({ text }) => text).join()).toContain("1 notification has not been given");
  rmSync(file("fail"));
  await world.untilSeat("ada", ({ warnings }) => warnings.length === 0);
  expect([...new Set(copiesOf("tasksEnded").map(({ text }) => text))]).toEqual([
    "Nothing more can happen without you. 1 task: 1 asking.",
    "Your last task has ended. 1 task: 1 done.",
  ]);

  // The last seat stops by itself, and the daemon stays until that has been told.
  await client.send("ada", "Spend it all");
  await until(() => world.processes().length === 0);
  expect(copiesOf("stopped")).toMatchObject([{ command: "cotal-pi restart ada --max-cost USD" }]);
  // Neither does a later daemon repeat what has been told.
  const told = events();
  await world.spawn("bob");
  await client.down();
  expect(events()).toEqual(told);
  expect(new Set(told.map((event) => event.id)).size).toBe(4);
});

test("run gives its notification, and leaves no daemon behind for it", async () => {
  const world = await testWorld();
  world.script = ({ news }) =>
    news.includes("Greet me")
      ? { call: ["cotal_dm", { to: "operator", text: "Hi", outcome: "done" }] }
      : { say: "Bye." };
  const { exitCode } = await world.cli(["run", "Greet me", "--notify", `sleep 0.5; ${COMMAND}`]);
  expect([exitCode, world.processes()]).toEqual([0, []]);
  expect(readFileSync(join(world.cwd, "events"), "utf8")).toContain("tasksEnded");
});

test("the notify command reaches the desktop and the variables that it names, and the agent does not", async () => {
  const world = await testWorld();
  const show = "env | grep -e DISPLAY -e DBUS -e HOOK | sort";
  world.script = ({ news }) =>
    news.includes("Look") ? { call: ["bash", { command: `${show}; echo seen` }] } : { say: "Done." };
  const env = { DISPLAY: ":7", DBUS_SESSION_BUS_ADDRESS: "unix:path=/nowhere", HOOK: "mine", OTHER_HOOK: "x" };
  await world.json(["spawn", "--name", "ada", "--notify", `: "\${HOOK}"; ${show} > tmp; mv tmp heard`], { env });
  await world.json(["send", "ada", "Look", "--task"]);
  await until(() => existsSync(join(world.cwd, "heard")));
  expect(readFileSync(join(world.cwd, "heard"), "utf8")).toBe(
    "DBUS_SESSION_BUS_ADDRESS=unix:path=/nowhere\nDISPLAY=:7\nHOOK=mine\n",
  );
  expect(world.requests[1]!.news.trim()).toBe("seen");
});
