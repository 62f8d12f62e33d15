// Writes home-v1/ with release 0.1.0. Never run it to make a test pass: users have homes like the committed one.
//   sh bin/setup.sh node test/release/make-home.ts RELEASE_CHECKOUT
import { readFileSync, realpathSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { copyFiles, filesIn, FIXTURE, PRICED } from "./home-fixture.ts";
import { inReleaseWorld } from "./release-world.ts";

const PERSONA = "---\nname: writer\nrole: author\nsubscribe: general\n---\nYou write in short sentences.\n";
// The extension's copy is large and is installed again at each start. Sockets are no files, and drop out by themselves.
const KEPT = /^(?:work\/|home\/(?!extensions\/))/;

await inReleaseWorld(PRICED, async (world, root) => {
  const expected = await live(world);
  await world.killAll();
  writeFileSync(join(world.dir, "expected.json"), `${JSON.stringify(expected, null, 2)}\n`);

  const { port, token } = JSON.parse(readFileSync(join(world.dir, "home/broker/broker.json"), "utf8"));
  const packages = realpathSync(join(root, "node_modules"));
  const files = ["expected.json", ...filesIn(world.dir).filter((file) => KEPT.test(file))];
  rmSync(FIXTURE, { recursive: true, force: true });
  copyFiles(world.dir, FIXTURE, files, (text) =>
    text
      .replaceAll(world.dir, "@WORLD@")
      .replaceAll(packages, "@PACKAGES@")
      .replaceAll(JSON.stringify(world.env.TMPDIR), '"@TMPDIR@"')
      .replaceAll(token, "@TOKEN@")
      .replaceAll(new RegExp(`(?<=127\\.0\\.0\\.1:|"port": ?)${port}\\b`, "g"), "@PORT@"),
  );
  for (const file of files) {
    const bytes = readFileSync(join(FIXTURE, file));
    const leak = [world.dir, root, packages, token].find((text) => bytes.includes(text));
    if (leak) throw new Error(`${file} still holds ${leak}`);
  }
});

/** Brings five seats to where the power cut finds them, and returns what the release says of them. */
async function live(world: World) {
  const steered = Promise.withResolvers<void>();
  world.script = async ({ news }) => {
    if (news.includes("<role request in flight>"))
      return steered.promise.then(() => ({ call: ["bash", { command: "true" }] }));
    if (news.includes("<dm in flight>")) return new Promise(() => {});
    if (news.includes("<cut off by the cap>")) return { call: ["bash", { command: "true" }] };
    const report = /<report (\w+)>/.exec(news)?.[1];
    return report ? { call: ["cotal_dm", { to: "operator", text: `Report ${report}:\n"naïve" ✓` }] } : { say: "Done." };
  };

  world.write("writer.md", PERSONA);
  const writer = await world.json(["spawn", "writer.md", "--env", "PROJECT_COLOUR=teal", "--max-cost", "50"]);
  const peer = await world.peer();
  const mail: Record<string, { finished: string[]; unread: string[] }> = {};
  const note = (name: string, kind: "finished" | "unread", text: string) => {
    (mail[name] ??= { finished: [], unread: [] })[kind].push(text);
    return text;
  };
  const finish = (name: string, text: string) => world.json(["send", name, note(name, "finished", text), "--wait"]);

  await finish("writer", "<report one>");
  await world.json(["send", "#general", note("writer", "finished", "<finished post>"), "--wait"]);
  // What a rotation does, without the 2 MB that it takes to cause one.
  const log = join(dirname(writer.sessionFile), "log.jsonl");
  renameSync(log, `${log}.1`);
  process.kill(writer.pid, "SIGKILL");
  await world.untilSeat("writer", ({ restarts, state }) => restarts === 1 && state === "idle");
  await finish("writer", "<report two>");

  world.write("sleeper.md", "---\nname: sleeper\nsubscribe: news\nquiet: news\n---\n");
  await world.json(["spawn", "sleeper.md", "--sleep-after", "1s"]);
  await finish("sleeper", "<finished before sleep>");
  await world.untilSeat("sleeper", "asleep");
  await peer.post("news", note("sleeper", "unread", "<quiet post>"));

  const retired = await world.spawn("retired");
  await finish("retired", "<finished before retiring>");
  await world.json(["retire", "retired"]);
  await peer.dm(retired, note("retired", "unread", "<sent after retiring>"));

  const capped = await world.spawn("capped", "--max-cost", "1.5");
  await finish("capped", "<finished under the cap>");
  await peer.dm(capped, note("capped", "unread", "<cut off by the cap>"));
  await world.untilSeat("capped", "stopped");
  await peer.dm(capped, note("capped", "unread", "<sent after the cap>"));

  const busy = await world.spawn("busy", "--role", "crew");
  await finish("busy", "<finished before the rush>");
  await world.json(["inbox"]);
  await finish("writer", "<report three>");
  await world.untilSeat("busy", "idle");
  await peer.anycast("crew", note("busy", "unread", "<role request in flight>"));
  await world.untilRequest("<role request in flight>");
  await peer.dm(busy, note("busy", "unread", "<dm in flight>"));
  await world.untilSeat("busy", ({ queued }) => queued === 2);
  steered.resolve();
  await world.untilRequest("<dm in flight>");
  await peer.dm(busy, note("busy", "unread", "<dm in the spool>"));
  await peer.dm(busy, `${note("busy", "unread", "<long dm in the spool>")}${" and so on".repeat(1601)} <its end>`);
  await world.untilSeat("busy", ({ queued }) => queued === 4);
  await peer.anycast("crew", note("busy", "unread", "<role request in the broker>"));

  const { messages } = await world.json(["inbox"]);
  const { seats } = await world.json(["status", "--all"]);
  const { entries } = await world.json(["logs"]);

  // With the daemon frozen, these reach no file but the broker's.
  process.kill(await world.pidOf("daemon"), "SIGSTOP");
  await peer.dm(busy, note("busy", "unread", "<dm in the broker>"));
  const { identity } = JSON.parse(readFileSync(join(world.dir, "home/operator/identity.json"), "utf8"));
  const text = "<uncollected by the operator>";
  const uncollected = { id: await peer.dm({ principal: `${identity.owner}.${identity.actor}` }, text), text };
  const store = join(world.dir, "home/broker/store");
  await until(() => filesIn(store).some((file) => readFileSync(join(store, file)).includes(text)));
  return { seats, mail, entries, messages, uncollected };
}
