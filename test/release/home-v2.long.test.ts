import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { type Client, connect, type SeatStatus } from "cotal-pi/client";
import { expect, test } from "vitest";
import { git } from "../git/repository.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, sessionOf, type World } from "../support/world.ts";
import { bash, dm } from "../tasks/crew.ts";
import { type Expected, HOME_V2, unpack, unpackArchive } from "./fixture-v2.ts";
import { PRICED } from "./home-fixture.ts";

const LASTING = ["id", "name", "role", "principal", "lifecycleUid", "sessionId", "costUsd", "maxCostUsd"] as const;
const lastingFacts = (seat: SeatStatus) => Object.fromEntries(LASTING.map((field) => [field, seat[field]]));

test("a home that 0a2bfce left in a power cut opens whole, and finishes its work once", async () => {
  const world = await testWorld(PRICED);
  const expected = await unpack(HOME_V2, world);
  const client = await connect({ env: world.env, cwd: world.cwd });
  const letGo = scriptTheRest(world);

  // Any command brings the seats back.
  expect((await client.status()).problems).toEqual([]);
  await until(() => world.requests.length > 0, "the interrupted turn to go on");
  await expectWhole(world, client, expected, expected.seats);
  const times = new Set(expected.entries.map(({ at }) => at));
  expect((await client.logs()).entries.filter(({ at }) => times.has(at))).toMatchObject(expected.entries);
  const texts = async (unread: boolean) => (await client.inbox({ unread })).messages.map(({ text }) => text);
  const { read, unread, uncollected } = expected.inbox;
  expect(await texts(true)).toEqual([...unread, ...uncollected]);
  expect((await texts(false)).sort()).toEqual([...read, ...unread, ...uncollected].sort());

  const notified = world.write("../notified", "");
  letGo();
  await expectFinished(world, client, expected, ["<dm in the broker>"]);
  const given = () => readFileSync(notified, "utf8");
  await until(() => expected.notifications.every((id) => given().includes(id)), given);
  // What it had already noticed is no news to the new daemon.
  const questions = given()
    .split("\n")
    .filter((line) => line.includes("Which colour?"));
  expect(questions).toHaveLength(1);
});

test("an archive that 0a2bfce exported imports whole, and its seats finish their work once", async () => {
  const world = await testWorld(PRICED);
  const { archive, ...expected } = await unpackArchive(world);
  const client = await connect({ env: world.env, cwd: world.cwd });
  const letGo = scriptTheRest(world);

  await client.import(archive, { cwd: world.cwd });
  await until(() => world.requests.length > 0, "the interrupted turn to go on");
  const moved = expected.seats.filter(({ state }) => state !== "retired");
  await expectWhole(world, client, expected, moved);
  letGo();
  await expectFinished(world, client, expected, []);
});

/** The model ends each open task. It is held back at first, so that costs and states are still the release's. */
function scriptTheRest(world: World) {
  const opened = Promise.withResolvers<void>();
  const open = new Set(["<working>", "<queued by name>", "<queued by role>", "<green>"]);
  world.script = async (request) => {
    await opened.promise;
    if (request.news.includes("are not committed")) return bash("git commit -qam Edit && echo '<committed>'");
    if (request.news.trim() === "<committed>") return dm("operator", "Built.", { outcome: "done" });
    const next = [...open].find((text) => contextOf(request).includes(text));
    return next && open.delete(next)
      ? dm("operator", `Did ${next.slice(1, -1)}.`, { outcome: "done" })
      : { say: "Bye." };
  };
  return () => opened.resolve();
}

async function expectWhole(world: World, client: Client, expected: Expected, seats: SeatStatus[]) {
  const status = await client.status(undefined, { all: true });
  expect(status.seats).toMatchObject(seats.map(lastingFacts));
  expect(status.teams).toMatchObject([{ budgetUsd: 100, spentUsd: expected.spentUsd }]);
  expect(status.needs).toMatchObject(expected.needs.map(({ kind, id, seat, text }) => ({ kind, id, seat, text })));
  for (const { task, steps } of Object.values(expected.tasks)) {
    const story = await client.tasks(task.id);
    expect(story.tasks).toMatchObject([task]);
    // The gate needs no model to tell a task of its uncommitted files.
    expect(story.steps?.filter(({ kind }) => kind !== "uncommitted")).toMatchObject(
      steps.map(({ at, kind, text }) => ({ at, kind, text })),
    );
  }
  const { cwd } = status.seats.find(({ name }) => name === "cy")!;
  expect(git(world.cwd, "log", "--format=%s", "cotal/cy")).toBe("Add the feature\nBegin");
  expect(git(cwd, "status", "--porcelain")).toBe("M draft.txt\n?? loose.txt");
  expect(readFileSync(join(cwd, "draft.txt"), "utf8")).toBe("draft\nedited\n");
}

async function expectFinished(world: World, client: Client, expected: Expected, moreMail: string[]) {
  world.write("../pass", "");
  await client.answer("ada", "<green>");
  const taskOf = async (text: string) => (await client.tasks(expected.tasks[text]!.task.id)).tasks[0]!;
  // Its check names the file that it has edited.
  const checking = await until(async () => {
    const task = await taskOf("<checking>");
    return task.question?.includes("draft.txt") && task;
  });
  await world.json(["accept", checking.id]);
  const answers = {
    "<working>": "Did working.",
    "<queued by name>": "Did queued by name.",
    "<queued by role>": "Did queued by role.",
    "<asking>": "Did green.",
    "<checking>": "Built.",
  };
  for (const [text, answer] of Object.entries(answers)) {
    await until(async () => (await taskOf(text)).endedAt, `${text} to end`);
    expect(await taskOf(text)).toMatchObject({ state: "done", answer });
  }
  const { landed, branch } = await taskOf("<checking>");
  expect(landed).toEqual({ branch: "cotal/cy", commit: git(world.cwd, "rev-parse", "cotal/cy") });
  expect(git(world.cwd, "show", "cotal/cy:draft.txt")).toBe("draft\nedited");
  expect(git(world.cwd, "diff", "--name-only", "cotal/cy", branch!)).toBe("loose.txt");
  await client.retry(expected.parkedMessage);
  await world.untilRequest("<parked message>");

  const isAtRest = ({ state, queued }: SeatStatus) => state === "idle" && queued === 0;
  await world.untilSeat("ada", isAtRest);
  const mail = ["<working>", "<queued by name>", "<queued by role>", "<long dm in the spool>", ...moreMail];
  const lastContext = () => contextOf(world.requests.findLast((request) => contextOf(request).includes("<working>")));
  await until(() => mail.every((text) => lastContext().includes(text)), lastContext);
  const bo = await world.untilSeat("bo", isAtRest);
  for (const within of [sessionOf(bo), lastContext()]) {
    expect(mail.map((text) => [text, occurrences(within, text)])).toEqual(mail.map((text) => [text, 1]));
    expect(within).not.toContain("<cancelled>");
  }
  const [body = ""] = new RegExp(`${world.dir}/\\S*bodies/[\\w.-]*\\w`).exec(lastContext()) ?? [];
  expect(existsSync(body) && readFileSync(body, "utf8")).toMatch(/^<long dm in the spool>.{16000,}<its end>/);
  expect((await client.status()).teams).toMatchObject([{ spentUsd: expected.spentUsd + world.requests.length }]);
}
