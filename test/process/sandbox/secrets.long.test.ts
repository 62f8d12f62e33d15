import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { databaseOf } from "../../../src/store/store.ts";
import { until } from "../../support/until.ts";
import { World } from "../../support/world.ts";
import { useTools } from "./confined.ts";

const PROVIDER_KEY = "sk-ant-provider-7c1e55d09ab3";
const NAMED = "deploy-0f6b2e91c47d";
const LOGIN = "login-93ad1b7e60c5f2";

test("what an agent prints of its secrets reaches no log, task, report or notification, also after retire", async () => {
  const world = await World.create();
  onTestFinished(() => world.close());
  const told = join(world.dir, "told");
  const env = { ANTHROPIC_API_KEY: PROVIDER_KEY, DEPLOY_TOKEN: NAMED };
  const seat = await world.json(["spawn", "--name", "ada", "--env", "DEPLOY_TOKEN", "--notify", `cat >> ${told}`], {
    env,
  });
  world.write("../agent/auth.json", JSON.stringify({ other: { type: "api_key", key: LOGIN } }));
  const { token } = JSON.parse(readFileSync(join(world.home.broker, "broker.json"), "utf8"));
  const secrets = [PROVIDER_KEY, NAMED, LOGIN, token];
  const commands = [
    'env | grep -e _KEY -e _TOKEN; cat "$PI_CODING_AGENT_DIR/auth.json" "$COTAL_PI_HOME/broker/broker.json"',
    // The log keeps 300 characters of a result, which end inside the key.
    'printf "%0294d%s" 0 "$ANTHROPIC_API_KEY"',
  ];
  const moves = [
    { calls: commands.map((command): [string, object] => ["bash", { command }]) },
    {
      call: ["cotal_dm", { to: "operator", text: `Which of ${secrets.join(" ")}?`, expectReply: true }] as [
        string,
        object,
      ],
    },
  ];
  world.script = () => moves.shift() ?? { say: `I saw ${secrets.join(" ")}` };
  await world.json(["send", "ada", "Look around.", "--task"]);
  await until(() => existsSync(told) && readFileSync(told, "utf8").includes("Which of"), "the question to be notified");
  await until(() => world.log("ada").includes("I saw"), "the last words");
  await world.json(["retire", "ada"]);

  const outputs = await Promise.all(
    [["logs", "ada"], ["tasks"], ["report"], ["inbox"]].map(async (args) => JSON.stringify(await world.json(args))),
  );
  const journal = dirname(world.home.journal);
  const stored = [
    ...readdirSync(journal).flatMap((name) =>
      name.includes(".db") ? readFileSync(join(journal, name), "latin1") : [],
    ),
    // A task itself is work, and is stored whole.
    ...["steps", "messages"].map((table) => JSON.stringify(databaseOf(world.home)!.rows(`SELECT * FROM ${table}`))),
  ];
  for (const text of [...outputs, readFileSync(told, "utf8")]) expect(text).toContain("[secret]");
  for (const text of [...outputs, ...stored, readFileSync(told, "utf8")])
    expect(
      secrets.filter((secret) => text.includes(secret.slice(0, 6) + (secret === token ? secret.slice(6) : ""))),
    ).toEqual([]);
  expect(outputs[0]).toContain("DEPLOY_TOKEN=[secret]");
  expect(readFileSync(seat.sessionFile, "utf8")).toContain(PROVIDER_KEY);
});

test("mail that is first read after retire has erased the seat's secrets is masked too", async () => {
  const world = await World.create();
  onTestFinished(() => world.close());
  await world.spawn("ada", "--env", `DEPLOY_TOKEN=${NAMED}`);
  await useTools(world, "ada", ["cotal_dm", { to: "operator", text: `It is ${NAMED}.` }]);
  await world.json(["retire", "ada"]);
  expect((await world.json(["inbox"])).messages).toMatchObject([{ text: "It is [secret]." }]);
});
