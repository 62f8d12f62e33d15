import * as fc from "fast-check";
import { expect, test } from "vitest";
import { composeProfile } from "../../src/config/profile.ts";
import { canSend, newLedger, step } from "../../src/extension/ledger/ledger.ts";
import { type Fact, recover } from "../../src/extension/ledger/recovery.ts";
import type { LedgerEffect, LedgerEvent, Reply } from "../../src/extension/ledger/state.ts";
import { classify } from "../../src/extension/provider-errors.ts";
import { chooseBatch } from "../../src/mail/batch.ts";
import { Inbox } from "../../src/mail/inbox.ts";
import { admit } from "../../src/mail/intake.ts";
import type { Batch, TurnMoment } from "../../src/mail/mail.ts";

const KINDS = ["dm", "mention", "ambient", "quiet"] as const;
const error = (message: string): Reply => ({
  kind: "error",
  message,
  provider: "any",
  cause: classify({ text: message }, 0),
});
const FRESH = { batches: [], abortedByPerson: false, withdrawn: [] };
const ANSWERS: Reply[] = [{ kind: "stop" }, { kind: "toolUse" }, { kind: "length", hasOutput: true }];
const FAILURES: Reply[] = [
  { kind: "aborted" },
  { kind: "length", hasOutput: false },
  error("429"),
  error("context length exceeded"),
  error("400"),
  error("400"),
  { kind: "empty" },
  { kind: "other", message: "mystery" },
];

/** The real inbox, ledger and recovery, beside an observer that knows what the model has truly been shown. */
class Seat {
  readonly principal = "local.ada";
  readonly profile = composeProfile("ada", [{ subscribe: ["ambient", "mention", "quiet"], quiet: ["quiet"] }]);
  readonly inbox = new Inbox();
  readonly inFlight = new Set<string>();
  readonly sent: string[] = [];
  readonly acknowledged: string[] = [];
  readonly parked: string[] = [];
  ledger = newLedger(true, FRESH);
  readonly #isolated = new Set<string>();
  readonly #session: Fact[] = [];
  readonly #proved = new Set<string>();
  #queue: Batch[] = [];
  #context: Batch[] = [];
  #request: { batches: Batch[]; status: number } | undefined;
  #lastReply: Reply | undefined;
  #serial = 0;

  constructor() {
    this.crash();
  }

  arrive(kind: (typeof KINDS)[number], id = `${kind}-${this.#serial++}`) {
    const route = kind === "dm" ? { kind, to: this.principal } : { kind: "channel" as const, channel: kind };
    const from = { id: "local.bob", name: "bob" };
    const message = { id, ts: 0, from, route, text: id, mentions: kind === "mention" ? ["ada"] : [] };
    if (!this.sent.includes(id)) this.sent.push(id);
    for (const change of admit({ message, historical: false, now: 0 }, this)) this.inbox.apply(change);
  }

  redeliver(index: number) {
    const id = this.sent[index % this.sent.length];
    if (id)
      this.arrive(
        KINDS.find((kind) => id.startsWith(kind))!,
        id,
      );
  }

  fetch(moment: TurnMoment) {
    const keys = chooseBatch(this, moment, 0, this.#isolated).map(({ key }) => key);
    if (keys.length === 0) return;
    expect(keys.filter((key) => key.startsWith("quiet") || this.#proved.has(key))).toEqual([]);
    for (const key of keys) this.inFlight.add(key);
    const batch = { id: `batch-${this.#serial++}`, keys, text: "" };
    const rides = moment === "prompt" && this.ledger.run === "prompted" && canSend(this.ledger);
    if (rides) this.#queue.push(batch);
    this.tell({ type: rides ? "addedToPrompt" : "offered", batch });
  }

  enter() {
    for (const batch of this.#queue.splice(0)) {
      this.#context.push(batch);
      this.#session.push({ type: "batch", batchId: batch.id, keys: batch.keys });
      this.tell({ type: "entered", batchId: batch.id });
    }
  }

  request(stripped: boolean, status: number | undefined) {
    const batches = stripped ? [] : this.#context.filter(({ id }) => !this.ledger.withdrawn.includes(id));
    this.#request = { batches, status: status ?? 200 };
    this.tell({ type: "context", batchIds: this.#context.map(({ id }) => id) });
    this.tell({ type: "payload", batchIds: batches.map(({ id }) => id) });
    if (status) this.tell({ type: "response", status });
  }

  reply(reply: Reply) {
    if (ANSWERS.includes(reply) && this.#request?.status === 200)
      for (const key of this.#request.batches.flatMap(({ keys }) => keys)) this.#proved.add(key);
    this.#request = undefined;
    // Silence ends a turn like any other answer, but proves nothing.
    this.#lastReply = reply.kind === "empty" ? ANSWERS[0] : reply;
    this.tell({ type: "replied", reply });
    this.#session.push({ type: "reply", reply, calls: [] });
  }

  settle(aborted: boolean) {
    // When Pi gives up it drops what it had queued, and no answer is on its way.
    if (["prompted", "running", "ended"].includes(this.ledger.run)) this.#queue = [];
    if (["running", "ended"].includes(this.ledger.run)) this.#request = undefined;
    this.tell({ type: "settled", aborted });
  }

  failedRun(reply: Reply) {
    this.tell({ type: "retryDue" });
    this.tell({ type: "runStarted" });
    this.enter();
    this.request(false, 200);
    this.reply(reply);
    this.tell({ type: "runEnded" });
    this.settle(false);
  }

  compact(overflow: boolean) {
    this.tell({ type: "compactionStarted", overflow });
    this.#context = [];
    this.#session.push({ type: "compaction" });
    this.tell({ type: "compactionEnded", rewritten: true });
  }

  crash() {
    const recovery = recover(this.#session, true);
    const { batches, read, dueToMarkRead, note } = recovery;
    this.#queue = [];
    this.#request = undefined;
    this.ledger = newLedger(true, recovery);
    this.inFlight.clear();
    for (const key of batches.flatMap(({ keys }) => keys)) this.inFlight.add(key);
    this.#acknowledge(read.filter((key) => !this.inbox.finished.has(key)));
    if (dueToMarkRead.length > 0) this.#perform({ type: "markRead", keys: dueToMarkRead });
    this.tell({ type: "begin", retryDelayMs: 1, note });
  }

  /** With `dies`, the process ends between a commit's entry and its acknowledgement. */
  tell(event: LedgerEvent, dies = false) {
    const [ledger, effects] = step(this.ledger, event);
    this.ledger = ledger;
    for (const effect of effects) {
      if (effect.type === "markRead" && event.type === "turnEnded") expect(this.#lastReply?.kind).toBe("stop");
      if (effect.type === "markRead") expect(["turnEnded", "settled"]).toContain(event.type);
      this.#perform(effect, dies);
    }
    if (dies) this.crash();
  }

  healthyTurn() {
    if (this.ledger.faulted) this.crash();
    this.tell({ type: "ownCompactionEnded" });
    this.tell({ type: "runStarted" });
    this.enter();
    this.request(false, 200);
    this.reply(ANSWERS[0]!);
    this.tell({ type: "turnEnded", aborted: false });
    this.tell({ type: "runEnded" });
    this.settle(false);
  }

  #perform(effect: LedgerEffect, dies = false) {
    if (effect.type === "send") {
      expect(this.#queue, "one batch is outstanding at a time").toEqual([]);
      expect(effect.batch.keys.filter((key) => this.#proved.has(key))).toEqual([]);
      this.#queue.push(effect.batch);
    }
    if (effect.type === "sendNote") this.#session.push({ type: "note", text: effect.text });
    if (effect.type === "recordSeen") this.#session.push({ type: "seen", batchIds: effect.batchIds });
    if (effect.type === "recordAbort") this.#session.push({ type: "personAborted" });
    if (effect.type === "release" || effect.type === "isolate")
      for (const key of effect.keys) this.inFlight.delete(key);
    if (effect.type === "isolate") for (const key of effect.keys) this.#isolated.add(key);
    if (effect.type === "withdraw") {
      const keys = effect.park?.keys ?? [];
      expect(
        keys.filter((key) => this.inbox.finished.has(key)),
        "parked though it was read",
      ).toEqual([]);
      // Mail that has left the context has to be proved afresh.
      for (const fact of this.#session)
        if (fact.type === "batch" && effect.batchIds.includes(fact.batchId))
          for (const key of fact.keys) if (!this.inbox.finished.has(key)) this.#proved.delete(key);
      this.#session.push({ type: "withdrawn", batchIds: effect.batchIds });
      this.parked.push(...keys);
      this.inbox.apply({ type: "finish", keys, shown: false });
    }
    if (effect.type !== "markRead") return;
    expect(
      effect.keys.filter((key) => !this.#proved.has(key)),
      "marked as read without proof",
    ).toEqual([]);
    expect(ANSWERS, "marked as read without a boundary").toContain(this.#lastReply);
    this.#session.push({ type: "markRead", keys: effect.keys });
    if (!dies) this.#acknowledge(effect.keys);
  }

  #acknowledge(keys: string[]) {
    this.acknowledged.push(...keys);
    for (const key of keys) this.inFlight.delete(key);
    this.inbox.apply({ type: "finish", keys, shown: true });
  }
}

const rarely = fc.nat(4).map((n) => n === 0);
const act = <T>(weight: number, choice: fc.Arbitrary<T>, action: (seat: Seat, value: T) => void) => ({
  weight,
  arbitrary: choice.map((value) => ({
    on: (seat: Seat) => action(seat, value),
    toString: () => `\n${/seat\.(\w+)/.exec(String(action))?.[1]} ${JSON.stringify(value)}`,
  })),
});
const bare = <T extends string>(...types: T[]) => fc.constantFrom(...types).map((type) => ({ type }));
const anyAction = fc.oneof(
  act(4, fc.constantFrom(...KINDS), (seat, kind) => seat.arrive(kind)),
  act(1, fc.nat(), (seat, index) => seat.redeliver(index)),
  act(4, fc.constantFrom<TurnMoment>("idle", "boundary", "midrun", "prompt"), (seat, moment) => seat.fetch(moment)),
  act(4, fc.nat(), (seat) => seat.enter()),
  act(4, fc.tuple(rarely, fc.constantFrom(200, 200, 429, undefined)), (seat, request) => seat.request(...request)),
  act(4, fc.constantFrom(...ANSWERS, ...ANSWERS, ...FAILURES), (seat, reply) => seat.reply(reply)),
  act(3, fc.tuple(rarely, rarely), (seat, [aborted, dies]) => seat.tell({ type: "turnEnded", aborted }, dies)),
  act(3, rarely, (seat, aborted) => seat.settle(aborted)),
  act(7, bare("runStarted", "runEnded", "steerWindow"), (seat, event) => seat.tell(event)),
  act(2, bare("prompted", "personAborts", "retryDue", "watchdog", "ownCompactionEnded"), (seat, event) =>
    seat.tell(event),
  ),
  act(3, fc.constantFrom<Reply>(error("400"), { kind: "empty" }), (seat, reply) => seat.failedRun(reply)),
  act(1, fc.boolean(), (seat, overflow) => seat.compact(overflow)),
  act(1, fc.nat(), (seat) => seat.crash()),
);

test("through any order of events and crashes, mail is acknowledged once, after proof and a boundary, or parked unread", async () => {
  let acknowledgedAmidFaults = 0;
  let parked = 0;
  const property = fc.property(fc.array(anyAction, { maxLength: 300, size: "max" }), (actions) => {
    const seat = new Seat();
    for (const action of actions) action.on(seat);
    acknowledgedAmidFaults += seat.acknowledged.length;
    parked += seat.parked.length;
    const due = seat.sent.filter((id) => !id.startsWith("quiet") && !seat.parked.includes(id));
    for (let turn = 0; turn < 60 && seat.acknowledged.length < due.length; turn++) {
      seat.fetch("idle");
      seat.healthyTurn();
    }
    expect(seat.acknowledged.toSorted()).toEqual(due.toSorted());
    expect([...seat.inbox.held.keys()]).toEqual(seat.sent.filter((id) => id.startsWith("quiet")));
  });
  await fc.assert(property, { seed: 20_262, numRuns: 1000 });
  expect(acknowledgedAmidFaults, "the runs reach commits by themselves").toBeGreaterThan(500);
  expect(parked, "and park mail").toBeGreaterThan(20);
});

test("a failing provider is tried again after 2 s, doubling to 5 min, and a person's abort is not", () => {
  const failedRun: LedgerEvent[] = [
    { type: "runStarted" },
    { type: "replied", reply: error("429") },
    { type: "runEnded" },
    { type: "settled", aborted: false },
  ];
  let [ledger] = step(newLedger(true, FRESH), { type: "begin", retryDelayMs: 2000 });
  const delays = Array.from({ length: 10 }, () => {
    for (const event of [{ type: "retryDue" } as const, ...failedRun]) [ledger] = step(ledger, event);
    return ledger.trouble!.retryInMs! / 1000;
  });
  expect(delays).toEqual([2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
  [ledger] = step(ledger, { type: "personAborts" });
  expect(step(ledger, { type: "retryDue" })[1]).toEqual([]);
});
