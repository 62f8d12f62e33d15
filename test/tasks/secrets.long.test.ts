import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { crewIn, dm } from "./crew.ts";

const ADDRESS = "postgres://db/shop";
const env = ["PGPASSWORD=postgres"];

test("a secret in a task reaches the agents whole, and never the operator, also after retire and a new daemon", async () => {
  const world = await testWorld();
  const { client, spawn, plays, requestsOf, untilTask } = await crewIn(world);
  const told = (name: string, from = 0) => JSON.stringify(requestsOf(name, from));
  // It fails twice, since a check that passes when it is run again is only flaky.
  const verify = `test -e twice || { test -e once && touch twice; touch once; echo "No answer from ${ADDRESS.replace("postgres", "$PGPASSWORD")}"; exit 1; }`;
  await spawn("ada", { env, verify });
  await spawn("lead");

  // The answer waits in the store for the check.
  const done = dm("lead", `Use ${ADDRESS} now.`, { outcome: "done" });
  plays("lead", dm("ada", "Which database?", { expectReply: true }));
  plays("ada", done, { say: "Said." }, done);
  await client.send("lead", "Ask ada.");
  await until(() => /Use \S+ now/.test(told("lead")), "the answer");
  expect(told("lead")).toContain(`Use ${ADDRESS} now.`);
  expect(told("ada")).toContain(`No answer from ${ADDRESS}`);

  plays("ada", dm("operator", `${ADDRESS} is down.`, { outcome: "failed" }));
  const { id } = await client.send("ada", `Migrate ${ADDRESS}.`, { task: true });
  await untilTask(id, "failed");
  await client.retire([], { all: true });
  await client.down();

  // Each command is a process of its own, which can learn the secret from no seat.
  const html = join(world.dir, "report.html");
  const shown = async (...args: string[]) => JSON.stringify(await world.json(args));
  const outputs = [await shown("tasks"), await shown("tasks", id), await shown("report", "--html", html)];
  outputs.push(readFileSync(html, "utf8"), await shown("cancel", id));

  await client.restart("ada", { "unset-env": ["PGPASSWORD"] });
  const before = world.requests.length;
  plays("ada", dm("operator", "Which schema?", { expectReply: true }));
  const { tasks } = await world.json(["retry", id]);
  await untilTask(tasks[0].id, "asking");
  expect(told("ada", before)).toContain(`id ${tasks[0].id.slice(0, 8)}`);
  expect(told("ada", before)).not.toContain("[secret]");
  outputs.push(JSON.stringify(tasks), await shown("status"), await shown("logs"));
  for (const output of outputs)
    expect([output.includes("[secret]://db/shop"), output.includes(ADDRESS)], output).toEqual([true, false]);
});

test("a secret in a post stays masked after its seat has retired", async () => {
  const world = await testWorld();
  const { client, spawn, plays } = await crewIn(world);
  await spawn("ada", { env, subscribe: ["general"] });
  const peer = await world.peer();
  plays("ada", { call: ["cotal_send", { channel: "general", text: `Use ${ADDRESS}.` }] });
  await client.send("ada", "Tell the others.", { wait: true });
  expect(JSON.stringify(peer.posts)).toContain(ADDRESS);
  await client.retire([], { all: true });
  await client.down();
  expect((await world.json(["inbox", "#general"])).messages).toMatchObject([{ text: "Use [secret]://db/shop." }]);
});

test("status shows no part of a secret that stands where a task's text is cut", async () => {
  const world = await testWorld();
  const { client, spawn, plays, untilTask } = await crewIn(world);
  await spawn("ada", { env });
  plays("ada", dm("operator", "Which one?", { outcome: "question" }));
  const { id } = await client.send("ada", `${"x".repeat(192)} ${ADDRESS}`, { task: true });
  await untilTask(id, "asking");
  expect((await client.status()).seats[0]?.task?.text).toBe(`${"x".repeat(192)} [secret`);
});
