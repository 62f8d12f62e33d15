import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { LANE_CAPS } from "../../src/mail/inbox.ts";
import { until } from "../support/until.ts";
import { PostOffice } from "./post-office.ts";

const office = new PostOffice();
const range = (length: number) => Array.from({ length }, (_, index) => index);

test("a broker that is slower with acks than with pulls is never asked for more than the cap", async () => {
  const ada = await office.open();
  await Promise.all(range(LANE_CAPS.direct + 50).map((n) => office.peer.dm(ada, `dm-${n}`)));
  await until(() => ada.mailbox.inbox.held.size === LANE_CAPS.direct);

  // The broker has one queue for acks and another for pulls. This stalls the first, as a busy machine does.
  const { nc } = ada.mailbox.peer.connection.wire!;
  const publish = nc.publish.bind(nc);
  const stalled: Parameters<typeof publish>[] = [];
  let awaitsBroker = false;
  nc.publish = (...call) => {
    awaitsBroker ||= Boolean(call[2]?.reply) && /^\$JS\.(ACK|API\.CONSUMER\.MSG\.NEXT)/.test(call[0]);
    if (call[0].startsWith("$JS.ACK.")) stalled.push(call);
    else publish(...call);
  };
  ada.mailbox.markRead([ada.mailbox.inbox.held.keys().next().value!]);
  await until(() => awaitsBroker);
  // Any report from the session makes the mailbox look for room again.
  ada.mailbox.report({ status: "working" });
  await setImmediate();
  await nc.flush();
  await until(async () => (await office.peer.inbox(ada)).num_waiting === 0);
  expect((await office.peer.inbox(ada)).num_ack_pending).toBe(LANE_CAPS.direct);

  nc.publish = publish;
  for (const call of stalled) publish(...call);
  await until(async () => (await office.peer.inbox(ada)).num_pending === 49);
  expect((await office.peer.inbox(ada)).num_ack_pending).toBe(LANE_CAPS.direct);
});

test("a long DM costs the same few writes however many came before it, and no scan of the inbox", async () => {
  const work = { calls: 0, bytes: 0, reads: 0 };
  for (const name of ["statSync", "readdirSync", "writeFileSync", "appendFileSync", "writeSync"] as const) {
    const real = fs[name] as (...args: unknown[]) => unknown;
    vi.spyOn(fs, name).mockImplementation(((...args: unknown[]) => {
      const result = real(...args);
      work.calls += Array.isArray(result) ? result.length : 1;
      if (name === "appendFileSync" || name === "writeFileSync") work.bytes += String(args[1]).length;
      return result;
    }) as never);
  }
  syncBuiltinESMExports();
  onTestFinished(() => (vi.restoreAllMocks(), syncBuiltinESMExports()));

  const cost = async (count: number) => {
    const ada = await office.open();
    const { held } = ada.mailbox.inbox;
    const values = held.values.bind(held);
    held.values = () => values().map((mail) => (work.reads++, mail)) as never;
    Object.assign(work, { calls: 0, bytes: 0, reads: 0 });
    for (const n of range(count)) await office.peer.dm(ada, `dm-${n}. ${"x".repeat(17_000)}`);
    await ada.readUntil(`dm-${count - 1}.`);
    return { ...work };
  };
  const [few, many] = [await cost(200), await cost(1000)];
  expect(few.calls).toBeGreaterThan(200);
  // At worst each has a batch of its own: a body, a line to hold it and a line to finish it, each of which nests calls.
  expect(many.calls / 1000).toBeLessThan(10);
  expect(many.bytes / few.bytes).toBeLessThan(6);
  // A full inbox is read a few times for each batch, and never for each message.
  expect(many.reads / 1000).toBeLessThan(LANE_CAPS.direct / 2);
});
