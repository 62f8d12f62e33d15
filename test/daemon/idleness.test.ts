import { expect, test } from "vitest";
import { canGoOn } from "../../src/daemon/until-idle.ts";

const seat = (state, more = {}, observed = {}) => ({
  seat: {
    id: "ada",
    principal: "local.ada",
    role: "builder",
    state,
    needsPerson: false,
    connected: true,
    dialog: null,
    ...more,
  },
  forMs: 0,
  limits: { "retry-delay": 2000 },
  isOnLocalMesh: true,
  ...observed,
});
const task = (to, more = {}) => ({ stage: { name: "queued" }, to: { id: to, name: to }, ...more });
const held = (more) => task("@builder", { stage: { name: "working" }, holder: { seatId: "ada" }, ...more });

test.each([
  ["an idle team with no task", false, [seat("idle"), seat("asleep")], []],
  ["a seat at work", true, [seat("idle"), seat("working")], []],
  ["a seat between two starts", true, [seat("backoff")], []],
  ["a seat whose broker is away", true, [seat("idle", { connected: false })], []],
  ["a rate limit, however long", true, [seat("waiting", {}, { forMs: 1e9 })], []],
  ["a connection that has just failed", true, [seat("waiting", { needsPerson: true }, { forMs: 59_000 })], []],
  ["a key that stays wrong", false, [seat("waiting", { needsPerson: true }, { forMs: 61_000 })], [held()]],
  [
    "a dialog that will time out",
    true,
    [seat("waiting", { needsPerson: true, dialog: { expiresAt: "soon" } }, { forMs: 1e9 })],
    [],
  ],
  ["a dialog that never will", false, [seat("waiting", { dialog: { expiresAt: null } })], []],
  ["a request on its way to a sleeper", true, [seat("asleep")], [task("@builder")]],
  ["a task on its way to its seat", true, [seat("idle")], [task("local.ada")]],
  ["a request for a role that nobody has", false, [seat("idle")], [task("@biulder")]],
  ["the same on a shared mesh", true, [seat("idle", {}, { isOnLocalMesh: false })], [task("@biulder")]],
  ["a request for a seat at its cap", false, [seat("stopped", {}, { isOnLocalMesh: false })], [task("@builder")]],
  ["a task at the gate of a sleeper", true, [seat("asleep")], [held({ stage: { name: "gate" } })]],
  [
    "a hold that may just have been lifted",
    true,
    [seat("idle", { condition: "held" })],
    [held({ stage: { name: "gate" } })],
  ],
  [
    "a hold that lasts",
    false,
    [seat("idle", { condition: "held" }, { forMs: 6000 })],
    [held({ stage: { name: "gate" } }), task("@builder")],
  ],
  [
    "a seat that has only parked some mail",
    true,
    [seat("idle", { needsPerson: true }, { forMs: 6000 })],
    [task("@builder")],
  ],
  ["commits of a plain message at the gate", true, [seat("idle", {}, { isLanding: true })], []],
  ["a review on its way", true, [seat("asleep")], [held({ stage: { name: "reviewing" } }), task("@builder")]],
  ["a request to the peers of a home with no seats", true, [], [task("@builder", { mesh: "nats://hub (space main)" })]],
  ["a check that is running", true, [seat("idle")], [held({ stage: { name: "checking" } })]],
  [
    "a holder that waits for a question to be answered",
    false,
    [seat("idle")],
    [held(), task("local.ada", { stage: { name: "asking", question: {} } })],
  ],
])("%s: can go on is %s", (_, expected, seats, open) => expect(canGoOn(seats, open)).toBe(expected));
