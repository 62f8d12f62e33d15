import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { completeIdentity } from "../../src/api/identity.ts";
import { changeFor, select } from "../../src/mail/set-aside.ts";
import { Spool } from "../../src/mail/spool.ts";
import { testStore } from "../support/state.ts";
import { until } from "../support/until.ts";
import { PostOffice } from "./post-office.ts";

const office = new PostOffice();
const REASON = "The provider refuses it: forbidden words";
const noticesOf = (id: string) => office.peer.dms.filter(({ replyTo }) => replyTo === id);

async function take(ada: Awaited<ReturnType<PostOffice["open"]>>, text: string, fields = {}) {
  const id = await office.peer.dm(ada, text, fields);
  expect((await ada.mailbox.next("idle"))?.keys).toEqual([id]);
  return id;
}

test("neither the broker nor the sender hears of a parked message until it is on the disk", async () => {
  const store = new Spool(testStore(), "ada");
  const [asked, disk] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  store.sync = () => (asked.resolve(), disk.promise);
  const ada = await office.open({ store });
  const verdicts: string[] = [];
  office.peer.nc.subscribe("$JS.ACK.>", { callback: (_, message) => void verdicts.push(message.string()) });
  const id = await take(ada, "forbidden words");
  const parking = ada.mailbox.park([id], REASON, "refused");
  await asked.promise;
  await ada.mailbox.peer.connection.wire!.nc.flush();
  expect([await office.peer.unacked(ada), verdicts, noticesOf(id)]).toEqual([1, [], []]);

  disk.resolve();
  await parking;
  await until(async () => (await office.peer.unacked(ada)) === 0 && noticesOf(id).length > 0);
  expect(verdicts).toEqual(["+TERM"]);
  expect(noticesOf(id)[0]!.parts[0]!.text).toMatch(/parked unread.*The provider refuses it\. /);
  expect(JSON.stringify(noticesOf(id))).not.toContain("forbidden");
  expect(readFileSync(store.inbox.setAside.get(id)!.file!, "utf8")).toBe("forbidden words");
});

test("the next mailbox finishes what a killed one owed, and never counts the message as read", async () => {
  const identity = completeIdentity();
  const state = testStore();
  const store = new Spool(state, "ada");
  const first = await office.open({ identity, store });
  const id = await take(first, `${"long ".repeat(1000)}end`);
  store.sync = () => Promise.reject(new Error("Killed"));
  await expect(first.mailbox.park([id], REASON)).rejects.toThrow("Killed");
  await first.mailbox.close();
  expect([await office.peer.unacked(first), noticesOf(id)]).toEqual([1, []]);

  const { mailbox } = await office.open({ identity, store: new Spool(state, "ada") });
  mailbox.open({ inFlight: [id], committed: [] });
  expect(mailbox.leaveOut).toEqual([id]);
  mailbox.markRead([id]);
  await until(async () => (await office.peer.unacked(first)) === 0 && !mailbox.inbox.setAside.get(id)!.owesNotice);
  expect([mailbox.inbox.finished.has(id), await until(() => noticesOf(id).length)]).toEqual([false, 1]);

  mailbox.record(...select(mailbox.inbox, { ids: [id] }).map((entry) => changeFor("release", entry)));
  expect((await mailbox.next("idle"))?.text).toContain("long end");
  expect(new Spool(state, "ada").inbox.setAside.size).toBe(0);
});

test("a notice that is parked, or the answer to one, gets no notice", async () => {
  const ada = await office.open();
  const ids: string[] = [];
  for (const fields of [{ id: "parked-1" }, { replyTo: "parked-2" }, {}]) {
    ids.push(await take(ada, "forbidden words", fields));
    await ada.mailbox.park(ids.slice(-1), REASON);
  }
  await until(() => noticesOf(ids[2]!).length > 0);
  expect(ids.map((id) => noticesOf(id).length)).toEqual([0, 0, 1]);
});

test("a peer that answers each notice with the same refused words is held as a loop", async () => {
  const ada = await office.open({ maxRepeats: () => 4 });
  for (let round = 0; round < 2; round++) {
    const id = await take(ada, "forbidden words");
    await ada.mailbox.park([id], REASON);
    await until(() => noticesOf(id).length > 0);
  }
  const id = await office.peer.dm(ada, "forbidden words");
  await until(() => ada.mailbox.inbox.setAside.has(id) || ada.mailbox.inbox.held.has(id));
  expect(ada.mailbox.inbox.setAside.get(id)?.outcome).toBe("looping");
});
