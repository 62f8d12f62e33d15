import { expect, test } from "vitest";
import { composeProfile } from "../../src/config/profile.ts";
import { Inbox } from "../../src/mail/inbox.ts";
import { admit } from "../../src/mail/intake.ts";
import { isSameConsumer, type Lease } from "../../src/mesh/lease.ts";

// The first two are what nats-server 2.9.10 said of one consumer, before and after its first restart.
const BEFORE = "2026-12-26T06:43:43.257924321Z";
const AFTER = "2026-12-26T06:43:43.258095572Z";
const RECREATED = "2026-12-26T06:43:43.5Z";

function leaseAt(created: string, seq: number, storedAt = "1798267426175893082"): Lease {
  return { source: "inbox", created, handle: `$JS.ACK.DM_main.dm_ada.1.${seq}.${seq}.${storedAt}.0` };
}

function inboxAfter(id: string, leases: Lease[]) {
  const inbox = new Inbox();
  const recipient = { principal: "local.ada", profile: composeProfile("ada", []), inbox, inFlight: new Set<string>() };
  const route = { kind: "dm" as const, to: recipient.principal };
  const message = { id, ts: 0, from: { id: "local.bob", name: "bob" }, route, text: "Hello", mentions: [] };
  for (const lease of leases)
    for (const change of admit({ message, lease, historical: false, now: 0 }, recipient)) inbox.apply(change);
  return inbox;
}

test("a consumer is the same after the broker's restart, and another once it is recreated", () => {
  expect([AFTER, RECREATED].map((created) => isSameConsumer({ created: BEFORE }, { created }))).toEqual([true, false]);
});

test("a DM without an id is held once across a restart, and is not taken for its successor in a recreated stream", () => {
  expect(inboxAfter("", [leaseAt(BEFORE, 1), leaseAt(AFTER, 1)]).held.size).toBe(1);
  expect(inboxAfter("", [leaseAt(BEFORE, 1), leaseAt(RECREATED, 1, "1798267426175893083")]).held.size).toBe(2);
});

test("a second stored copy that arrives after a restart is acknowledged, and the first keeps its lease", () => {
  const [first, second] = [leaseAt(BEFORE, 1), leaseAt(AFTER, 2)];
  const inbox = inboxAfter("twice", [first, second]);
  expect([inbox.held.get("twice")?.lease, inbox.finishedLeases]).toEqual([first, [second]]);
});
