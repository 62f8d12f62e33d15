// How mail leaves the context: as a suspect, as a culprit, or because the supervisor takes it away.
import { expect, test } from "vitest";
import { canSend, newLedger } from "../../src/extension/ledger/ledger.ts";
import { CHECK_NOTE, RETRY_NOTE } from "../../src/extension/ledger/notes.ts";
import type { LedgerEvent, Tracked } from "../../src/extension/ledger/state.ts";
import {
  ASKED,
  context,
  END,
  enter,
  error,
  LOOPED,
  OFFER,
  offer,
  play,
  playOn,
  playUnsupervised,
  replied,
  RETRY,
  SEEN,
  STARTED,
  STOP,
  TURN_ENDED,
} from "./moves.ts";

const REFUSED = error("400");
const EMPTY = replied("empty");
const STEER: LedgerEvent = { type: "steerWindow" };
const leftOut = (...keys: string[]): LedgerEvent => ({ type: "leftOut", keys });

/** So many runs in a row, each with these batches in its request and this reply. */
function runs(times: number, reply: LedgerEvent, ...ids: string[]): LedgerEvent[] {
  const run = [RETRY, STARTED, ...ids.map(enter), context(...ids), reply, TURN_ENDED, ...END];
  return Array.from({ length: times }, () => run).flat();
}
const SET_ASIDE = [OFFER, ...runs(3, REFUSED, "b")];
const CLEARED = [...SET_ASIDE, ...runs(1, STOP)];

test("mail that is refused three times is set aside, and parked if it alone is refused twice more", () => {
  const { ledger, effects } = play(...SET_ASIDE);
  expect(effects.slice(-3)).toEqual([
    { type: "withdraw", batchIds: ["b"] },
    { type: "isolate", keys: ["m"] },
    { type: "sendNote", text: CHECK_NOTE },
  ]);
  const parked = playOn(ledger, ...runs(1, STOP), offer("c", ["m"]), ...runs(2, REFUSED, "c"));
  expect(parked.effects.at(-1)).toEqual({
    type: "withdraw",
    batchIds: ["c"],
    park: { keys: ["m"], reason: "The provider refuses it: 400", cause: "refused" },
  });
  expect(parked.ledger).toMatchObject({ batches: [], withdrawn: ["b", "c"], trouble: undefined });
});

test.each<[string, LedgerEvent[]]>([
  ["it was never a suspect", [...runs(1, STOP), offer("c", ["m"])]],
  ["it came with other mail", [...CLEARED, offer("c", ["m", "n"])]],
  [
    "a person's prompt came first",
    [...CLEARED, { type: "prompted" }, { type: "addedToPrompt", batch: { id: "c", keys: ["m"], text: "" } }],
  ],
])("refused mail is not parked if %s", (_why, events) => {
  expect(playOn(play(...events).ledger, ...runs(3, REFUSED, "c")).did).toContain("withdraw isolate");
});

test("empty answers park a single message, and split several", () => {
  expect(play(OFFER, ...runs(3, EMPTY, "b")).effects.at(-1)).toMatchObject({
    park: { keys: ["m"], reason: expect.stringContaining("empty"), cause: "empty" },
  });
  expect(play(offer("b", ["m", "n"]), ...runs(3, EMPTY, "b")).did).toMatch(/withdraw isolate$/);
});

test("mail that the model has begun on is suspected last, and its work goes on", () => {
  const joined = [...SEEN, offer("c"), STEER];
  expect(play(...joined, ...runs(3, REFUSED, "b", "c")).effects).toContainEqual({ type: "isolate", keys: ["c"] });
  expect(play(...SEEN, ...runs(3, REFUSED, "b")).effects).toContainEqual({ type: "isolate", keys: ["m"] });
  for (const keys of [["c"], ["c", "d"]]) {
    const { did } = play(...SEEN, offer("c", keys), STEER, ...runs(3, EMPTY, "b", "c"));
    expect(did).toMatch(/withdraw (isolate )?sendNote$/);
  }
});

test("a session that is refused without any mail blames none of what waits", () => {
  expect(play(...SET_ASIDE, offer("c", ["m"]), ...runs(2, REFUSED)).effects.at(-1)).toMatchObject({
    fault: "refused",
    reason: expect.stringContaining("no message is the cause"),
  });
});

test("the check without mail outlasts a person's prompt, and an outage also with no supervisor", () => {
  const { ledger } = playUnsupervised(...SET_ASIDE, ...runs(1, error("500")));
  expect(playOn(ledger, RETRY).did).toBe("sendNote");
  expect(canSend(playOn(ledger, { type: "prompted" }).ledger)).toBe(false);
});

test("a suspect does not join a run, though other mail has come in between", () => {
  const other = [offer("other"), ...runs(1, STOP, "other")];
  expect(playOn(play(...CLEARED, ...other).ledger, STARTED, offer("c", ["m"]), STEER).did).toBe("");
});

test("a batch of several messages is no suspect, and joins a run like any other", () => {
  expect(playOn(play(...CLEARED).ledger, STARTED, offer("c", ["m", "n"]), STEER).did).toBe("send");
});

test("a supervisor that takes a session over does not begin its search again", () => {
  const begin: LedgerEvent = { type: "begin", retryDelayMs: 1, inquiry: { suspects: ["m"], isPiSound: false } };
  expect(play(...ASKED, begin).did).toBe("send");
});

function restarted(ids: string[], options: object) {
  const batches = ids.map((id): Tracked => ({ id, keys: [id], text: "", stage: "seen" }));
  const ledger = newLedger(true, { batches, abortedByPerson: false, withdrawn: [] });
  return playOn(ledger, { type: "begin", retryDelayMs: 1, note: "Go on.", ...options });
}

test("at a start, mail that is neither parked nor a suspect stays, and its work goes on", () => {
  expect(restarted(["b", "c"], { leaveOut: ["c"] }).effects).toEqual([
    { type: "withdraw", batchIds: ["c"] },
    { type: "release", keys: ["c"] },
    { type: "sendNote", text: RETRY_NOTE },
  ]);
  const maySend = (...suspects: string[]) =>
    canSend(restarted(["b"], { inquiry: { suspects, isPiSound: true } }).ledger);
  expect([maySend("c"), maySend("b", "c")]).toEqual([true, false]);
});

test("an aside goes with the note that wakes the model, and wakes none by itself", () => {
  expect(restarted([], { aside: "Psst." }).effects).toEqual([{ type: "sendNote", text: "Go on.\nPsst." }]);
  expect(restarted([], { aside: "Psst.", note: undefined }).effects).toEqual([]);
});

test("mail that is taken away is released with the rest of its batch, and ends no run that has not had it", () => {
  const { ledger } = play(...SEEN, offer("c", ["x", "y"]));
  expect(playOn(ledger, leftOut("unknown")).effects).toEqual([{ type: "release", keys: ["unknown"] }]);
  expect(playOn(ledger, leftOut("x")).effects).toEqual([
    { type: "withdraw", batchIds: ["c"] },
    { type: "release", keys: ["x", "y"] },
  ]);
  expect(playOn(ledger, leftOut("x", "m")).did).toBe("withdraw release abort");
  expect(playOn(ledger, { type: "runEnded" }, leftOut("m")).did).toBe("withdraw release abort");
});

test("a turn whose mail is taken away is closed, or goes on with the mail that is left", () => {
  const aborted = [leftOut("m"), replied("aborted"), ...END];
  expect(play(...SEEN, ...aborted).effects.at(-1)).toEqual({ type: "markRead", keys: [] });
  const joined = [...SEEN, offer("c"), STEER, enter("c")];
  expect(play(...joined, ...aborted).did).toMatch(/abort sendNote$/);
  expect(play(...joined, { type: "personAborts" }, ...aborted).did).toMatch(/abort$/);
});

test("a failed turn is not tried again once all its mail is taken away", () => {
  const { ledger } = play(...SEEN, offer("c"), STEER, ...runs(1, error("500"), "b", "c"));
  expect(playOn(ledger, leftOut("m"), RETRY).did).toBe("withdraw release sendNote");
  expect(playOn(ledger, leftOut("m", "c"), RETRY).did).toBe("withdraw release");
});

test("a loop is forgotten with the mail that it held, and the run under way goes on", () => {
  const { ledger } = play(...LOOPED, ...END, STARTED, offer("c"), offer("d"));
  expect(playOn(ledger, leftOut("c")).ledger.loop).toBeDefined();
  const freed = playOn(ledger, leftOut("m"));
  expect([freed.did, freed.ledger.loop]).toEqual(["withdraw release", undefined]);
});

test("a loop is forgotten too when its mail is taken away together with that of the run under way", () => {
  const { ledger } = play(...LOOPED, ...END, offer("c"), STARTED, enter("c"));
  expect(playOn(ledger, leftOut("m", "c"), replied("aborted"), ...END).ledger.loop).toBeUndefined();
});
