// Writes home-v2/ and archive-v2/ with commit 0a2bfce. Never run it to make a test pass: users have files like the committed ones.
//   sh scripts/setup.sh node test/release/make-home-v2.ts RELEASE_CHECKOUT
import { mkdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Task } from "cotal-pi/client";
import { execa } from "execa";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { ARCHIVE_V2, type Expected, HOME_V2, NOTIFY, pack, VERIFY } from "./fixture-v2.ts";
import { filesIn, PRICED } from "./home-fixture.ts";
import { inReleaseWorld } from "./release-world.ts";

const TEAM = `budget: 100
notify: ${JSON.stringify(NOTIFY)}
seats:
  - { persona: ada.md, retry-delay: 10ms, max-cost: 50 }
  - { name: bo, role: builder }
  - { name: cy, worktree: true, verify: ${JSON.stringify(VERIFY)} }
`;
const WORK =
  "echo new > feature.txt && git add . && git commit -qm 'Add the feature' && echo edited >> draft.txt && echo loose > loose.txt";
// The extension's copy is large and is installed again at each start. A dump has what a write-ahead log holds.
const LEFT_OUT = /^home\/extensions\/|\.db-(?:wal|shm)$/;

await inReleaseWorld(PRICED, async (world, root) => {
  const expected = await live(world);
  // With the daemon frozen, these reach no file but the broker's.
  const peer = await world.peer();
  process.kill(await world.pidOf("daemon"), "SIGSTOP");
  await peer.dm(
    expected.seats.find(({ name }) => name === "bo")!,
    "<dm in the broker>",
  );
  const { identity } = JSON.parse(readFileSync(join(world.dir, "home/operator/identity.json"), "utf8"));
  const text = "<uncollected by the operator>";
  await peer.dm({ principal: `${identity.owner}.${identity.actor}` }, text);
  expected.inbox.uncollected.push(text);
  const store = join(world.dir, "home/broker/store");
  await until(() => filesIn(store).some((file) => readFileSync(join(store, file)).includes(text)));
  await world.killAll();
  save(world, root, expected, HOME_V2, /^(?:work|home)\//);
});

await inReleaseWorld(PRICED, async (world, root) => {
  const expected = await live(world);
  const [archive, folder] = [join(world.dir, "team.tar.gz"), join(world.dir, "archive")];
  await world.json(["export", "--all", "--now", "--output", archive]);
  await world.killAll();
  mkdirSync(folder);
  await execa("tar", ["-xzf", archive, "-C", folder]);
  // The new host has the project, but not the seat's branch.
  await execa("rm", ["-r", ".git/worktrees", ".git/refs/heads/cotal"], { cwd: world.cwd });
  await git(world, "prune", "--expire=now");
  save(world, root, expected, ARCHIVE_V2, /^(?:work|archive)\//);
});

function git({ cwd, env }: World, ...args: string[]) {
  const person = ["-c", "user.name=Person", "-c", "user.email=person@example.com"];
  return execa("git", [...person, ...args], { cwd, env, extendEnv: false });
}

function save(world: World, root: string, expected: Expected, fixture: string, kept: RegExp) {
  writeFileSync(join(world.dir, "expected.json"), `${JSON.stringify(expected, null, 2)}\n`);
  const { port, token } = JSON.parse(readFileSync(join(world.dir, "home/broker/broker.json"), "utf8"));
  const files = ["expected.json", ...filesIn(world.dir).filter((file) => kept.test(file) && !LEFT_OUT.test(file))];
  const PACKAGES = realpathSync(join(root, "node_modules"));
  pack(world, files, fixture, { PACKAGES, NODE: process.execPath, TOKEN: token, PORT: String(port) });
}

/** Gives a team a task in each state, and returns what the release says of it. */
async function live(world: World): Promise<Expected> {
  const dm = (text: string, outcome?: string): Move => ({ call: ["cotal_dm", { to: "operator", text, outcome }] });
  const moves: Record<string, Move | Promise<Move>> = {
    "<done>": dm('Result: "naïve" ✓', "done"),
    "<failed>": dm("It cannot be done.", "failed"),
    "<asking>": dm("Which colour?", "question"),
    "<report>": dm("<a plain reply>"),
    "<parked message>": {},
    "<parked task>": {},
    "<working>": new Promise(() => {}),
    "<checking>": { call: ["bash", { command: `${WORK} && echo work-$((6 * 7))` }] },
    "work-42": dm("Built.", "done"),
  };
  world.script = ({ messages, news }) => {
    // An empty answer is no reply, so the message that got it is still news at the next try.
    const text = news || messages.at(-1)!.text;
    return Object.entries(moves).find(([cue]) => text.includes(cue))?.[1] ?? { say: "Bye." };
  };
  world.write("cotal-pi.yaml", TEAM);
  world.write("ada.md", "---\nname: ada\n---\nYou write in short sentences.\n");
  world.write("draft.txt", "draft\n");
  await git(world, "init", "-qb", "main", "--template=");
  // A reflog would hold the machine's name.
  await git(world, "config", "core.logAllRefUpdates", "false");
  await git(world, "add", ".");
  await git(world, "commit", "-qm", "Begin");
  await world.json(["up"]);

  const ids: Record<string, string> = {};
  const story = async (id: string) => {
    const { tasks, steps } = await world.json(["tasks", id]);
    return { task: tasks[0] as Task, steps };
  };
  const send = async (to: string, text: string, state: string) => {
    const { id } = await world.json(["send", to, text, "--task"]);
    await until(async () => (await story(id)).task.state === state, `${text} to be ${state}`);
    return (ids[text] = id);
  };

  await send("ada", "<done>", "done");
  await send("ada", "<failed>", "failed");
  await send("ada", "<unanswered>", "unanswered");
  await send("ada", "<parked task>", "parked");
  const { id: parkedMessage } = await world.json(["send", "ada", "<parked message>"]);
  await until(async () => (await world.json(["status"])).needs.some(({ id }: Task) => id === parkedMessage));
  await send("ada", "<asking>", "asking");
  await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);

  await send("cy", "<checking>", "working");
  await until(() => world.processes().some(({ command }) => command.includes("$HOME/pass")), "the check");

  await send("bo", "<working>", "working");
  await send("bo", "<queued by name>", "queued");
  await send("@builder", "<queued by role>", "queued");
  await world.json(["cancel", await send("bo", "<cancelled>", "queued")]);
  const peer = await world.peer();
  const bo = await world.untilSeat("bo", "working");
  await peer.dm(bo, `<long dm in the spool>${" and so on".repeat(1601)} <its end>`);
  await world.untilSeat("bo", ({ queued }) => queued > bo.queued);

  const read = (await world.json(["inbox"])).messages.map(({ text }: { text: string }) => text);
  // This collects the reply into the operator's inbox, and shows only the reply to its own message.
  const { identity } = JSON.parse(readFileSync(join(world.dir, "home/operator/identity.json"), "utf8"));
  await peer.dm({ principal: `${identity.owner}.${identity.actor}` }, "<collected, not yet shown>");
  await world.spawn("di");
  await world.json(["send", "di", "<report>", "--wait", "--reply", "--timeout", "60s"]);
  await world.json(["retire", "di"]);

  const tasks: Expected["tasks"] = {};
  for (const [text, id] of Object.entries(ids)) tasks[text] = await story(id);
  const { seats, needs, teams } = await world.json(["status", "--all"]);
  const { entries } = await world.json(["logs"]);
  const { DatabaseSync } = process.getBuiltinModule("node:sqlite");
  const outbox = new DatabaseSync(join(world.dir, "home/operator/notifications.db"));
  const notifications = outbox
    .prepare("SELECT id FROM owed")
    .all()
    .map(({ id }) => String(id));
  outbox.close();
  const inbox = { read: [...read, "<a plain reply>"], unread: ["<collected, not yet shown>"], uncollected: [] };
  const { spentUsd } = teams[0];
  return { madeAt: Date.now(), seats, needs, spentUsd, tasks, parkedMessage, entries, inbox, notifications };
}
