// One seat's TaskService with a real broker and store, where the test plays the session.
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { completeIdentity } from "../../src/api/identity.ts";
import { stateOf } from "../../src/api/task-record.ts";
import { locateHome } from "../../src/config/home.ts";
import { composeProfile } from "../../src/config/profile.ts";
import { Mailbox } from "../../src/mail/mailbox.ts";
import { Spool } from "../../src/mail/spool.ts";
import { Connection } from "../../src/mesh/connection.ts";
import { Store } from "../../src/store/store.ts";
import { RoleClaims } from "../../src/tasks/role-claims.ts";
import { TaskService } from "../../src/tasks/service.ts";
import { TaskStore } from "../../src/tasks/store.ts";
import { totalsOf } from "../../src/tasks/summary.ts";
import type { Claims } from "../../src/tasks/task-mail.ts";
import type { BarePeer } from "../support/bare-peer.ts";
import { type Broker, startBroker } from "../support/broker.ts";
import { until } from "../support/until.ts";
import { World } from "../support/world.ts";

let world: World;
let broker: Broker;
let peer: BarePeer;

beforeAll(async () => {
  world = await World.create();
  broker = await startBroker(world);
  peer = await world.peer({ servers: broker.host });
});
afterAll(() => world.close());

const ignore = () => undefined;
const AS_TASK = {
  parts: [
    { kind: "text", text: "Do it" },
    { kind: "cotal-pi.task", expectReply: true },
  ] as never,
};

async function openSeat(role = "builder", claims: Claims = new RoleClaims(ignore, ignore)) {
  const identity = completeIdentity();
  const state = new Store(locateHome({ COTAL_PI_HOME: join(world.dir, identity.actor) }));
  const store = new TaskStore(state);
  const address = { space: "main", servers: [broker.url], tls: false };
  const connection = new Connection(() => address, { name: "ada", actor: identity.actor });
  const mailbox = new Mailbox({
    connection,
    identity,
    profile: composeProfile("ada", [{ role }]),
    store: new Spool(state, "ada"),
    bodyFolder: join(world.dir, identity.actor, "bodies"),
    warn: ignore,
  });
  const me = { seatId: "ada", name: "ada", id: mailbox.principal };
  const service = new TaskService(store, {
    settings: () => ({
      me,
      mesh: "local",
      sessionId: "s",
      hasTaskSessions: false,
      open: {},
      worktree: undefined,
      timeLimitMs: 0,
      hasCheck: false,
      caps: {},
      isOperator: () => false,
    }),
    standing: () => "present",
    isQuiet: () => true,
    checkMark: "",
    claims,
    check: ignore,
    breakdown: ignore,
    changeSession: ignore,
    leaveOut: ignore,
    setInDoubt: ignore,
    setFinishing: ignore,
    emit: ignore,
  });
  service.attach(mailbox);
  onTestFinished(async () => {
    await Promise.all([service.detach(), mailbox.close()]);
    service.close();
    store.close();
    await Promise.all([connection.close(), state.close()]);
  });
  await mailbox.peer.joined();
  mailbox.report({ status: "idle" });
  const seat = { principal: mailbox.principal, lifecycleUid: identity.lifecycleUid };
  const take = async () => (await mailbox.next("idle"))!.keys;
  return { state, store, mailbox, service, seat, take };
}

test("ten times the queued tasks are about ten times the rows to read", async () => {
  const rowsFor = async (count: number) => {
    const { state, store, mailbox, service, seat, take } = await openSeat();
    const rows = vi.spyOn(state.database, "rows");
    for (let sent = 0; sent < count; sent++) await peer.dm(seat, "", AS_TASK);
    await until(() => mailbox.inbox.held.size === count);
    for (let done = 0; done < count; done++) {
      const keys = await take();
      const to = { id: peer.id, name: "tester" };
      await service.sendLetter({ id: `re-${keys[0]}`, to, text: "Done.", outcome: "done", replyTo: keys[0] });
      mailbox.markRead(keys);
    }
    expect(totalsOf(store).counts.done).toBe(count);
    return rows.mock.results.reduce((sum, { value }) => sum + 1 + value.length, 0);
  };
  const [few, many] = [await rowsFor(15), await rowsFor(150)];
  expect(many / few).toBeLessThan(12);
});

test("that mail is read and what follows for its task are stored in one transaction", async () => {
  const { state, store, mailbox, seat, take } = await openSeat();
  const id = await peer.dm(seat, "", AS_TASK);
  const keys = await take();
  await state.synced();
  const seen: unknown[] = [];
  const stopListening = state.onCommit(() => {
    const finished = state.database.rows("SELECT 1 FROM mail WHERE change ->> 'type' = 'finish'");
    seen.push([finished.length, store.get(id)?.isReminded]);
  });
  mailbox.markRead(keys);
  stopListening();
  expect(seen).toEqual([[1, true]]);
});

test("an outcome from another host counts as it arrives, before the busy sender has read it", async () => {
  const { store, service, seat } = await openSeat();
  await service.sendRequest("handed-on", "painter", "Paint it");
  await peer.dm(seat, "Painted.", { replyTo: "handed-on" });
  await until(() => stateOf(store.get("handed-on")!).state === "done");
});

test.each([
  ["recorded", ["parked"]],
  ["lost", []],
] as const)("the notice about a parked request waits for the shared mesh, which says: %s", async (type, notices) => {
  let hasOutcome = false;
  const shared: Claims = {
    areInForce: true,
    follow: ignore,
    formerHolder: ignore,
    retain: ignore,
    isUndecided: () => false,
    mayHold: () => false,
    isInDoubt: () => false,
    mayTell: () => hasOutcome,
  };
  const { store, mailbox, service, take } = await openSeat(type, shared);
  const id = await peer.anycast(type, "forbidden words");
  await mailbox.park(await take(), "The provider refuses it.");
  await until(() => store.owedBy("ada").some(({ kind }) => kind === "message"));
  // The outbox sends in order, so whatever it was going to send of that request has gone before this.
  const heard = async () => {
    const marker = crypto.randomUUID();
    store.owe({ id: marker, kind: "message", seatId: "ada", taskId: "", to: peer.id, text: "Next." });
    service.changed();
    await until(() => peer.dms.some((dm) => dm.id === marker));
    return peer.dms.filter(({ replyTo }) => replyTo === id).map((dm) => dm.id.split("-")[0]);
  };
  expect(await heard()).toEqual([]);
  store.apply(id, { type, seatId: "ada", to: "far" });
  hasOutcome = true;
  expect(await heard()).toEqual(notices);
});
