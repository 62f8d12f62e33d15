import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";

test("mail is acknowledged only after the session, and then the spool, has been synced", async () => {
  const world = await testWorld();
  const secondTurn = Promise.withResolvers<void>();
  world.script = async ({ news }) => {
    if (news.includes("<first>")) return { say: "Done." };
    // The second turn never ends, so that every sync and every ack belongs to the first message.
    if (!news.includes("<second>")) return new Promise(() => {});
    await secondTurn.promise;
    return { call: ["cotal_dm", { to: "tester", text: "Still here." }] };
  };
  // The daemon takes no NODE_OPTIONS from its caller, but one in the foreground does.
  const env = { NODE_OPTIONS: `--import ${new URL("hold-syncs.js", import.meta.url).href}`, HOLD_SYNCS: world.cwd };
  world.write("cotal-pi.yaml", "seats: { ada: { env: [NODE_OPTIONS, HOLD_SYNCS] } }");
  void world.cli(["up", "--foreground"], { env });
  const seat = await world.untilSeat("ada", "idle");
  const peer = await world.peer();
  const holds = { session: world.write("session", ""), spool: world.write("spool", "") };
  const syncing = (kind: keyof typeof holds) => {
    const copy = join(world.cwd, `${kind}.syncing`);
    return existsSync(copy) ? readFileSync(copy, "utf8") : "";
  };

  const id = await peer.dm(seat, "<first>");
  await until(async () => syncing("session") || syncing("spool") || (await peer.unacked(seat)) === 0);
  expect(syncing("session"), "the session's sync").toMatch(new RegExp(`"cotal-commit".*${id}`));
  // A message that has gone through the supervisor and Pi gives a commit that did not wait its time to show.
  await peer.dm(seat, "<second>");
  await world.untilRequest("<second>");
  expect([syncing("spool"), await peer.unacked(seat)]).toEqual(["", 2]);

  rmSync(holds.session);
  await until(async () => syncing("spool") || (await peer.unacked(seat)) < 2);
  expect(syncing("spool"), "the spool's sync").toMatch(new RegExp(`"finish".*${id}`));
  // This DM takes the same connection as an ack that did not wait, and comes after it.
  secondTurn.resolve();
  await until(() => peer.dms.length === 1 && world.requests.length === 3);
  expect(await peer.unacked(seat)).toBe(2);

  rmSync(holds.spool);
  await until(async () => (await peer.unacked(seat)) === 1, "the acknowledgement");
});
