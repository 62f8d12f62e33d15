// The rules of the task machine for a role request on a shared mesh, which says who holds it and how it ends.
import { expect, test } from "vitest";
import { NOTHING } from "../../src/api/spent.ts";
import type { NewTask, TaskEvent } from "../../src/tasks/machine/machine.ts";
import { ASKED, BEGUN, CANCEL, conclude, hear, play, READ, reply, seatId } from "./moves.ts";
import { holderNamed } from "./samples.ts";

const mesh = (type: "claimed" | "unclaimed" | "recorded" | "told"): TaskEvent => ({ type, seatId });
const LOST: TaskEvent = { type: "lost", seatId, to: "far" };
const GAVE_BACK: TaskEvent = { type: "gaveBack", seatId };
const HELD = [BEGUN, mesh("claimed"), READ];
const CONCLUDED = [...HELD, conclude("done")];
const RECORDED = [...CONCLUDED, mesh("recorded")];
const FROM_AFAR: Partial<NewTask> = { origin: "elsewhere" };

test("nobody sees an outcome until the mesh has recorded it", () => {
  expect(play([...HELD, ASKED, conclude("done")])).toMatchObject({
    state: "working",
    question: undefined,
    stage: { name: "recording" },
    owed: [],
  });
  const { steps, state, answer, story, owed } = play([BEGUN, READ, conclude("done")]);
  expect(play([...RECORDED, mesh("recorded")])).toMatchObject({ steps, state, answer, story, owed });
});

test("an outcome that awaits its record is not changed by the holder, a person or the cap", () => {
  const late: TaskEvent[] = [
    reply("P.S."),
    CANCEL,
    { type: "spent", seatId, added: { ...NOTHING, usd: 2 }, caps: { usd: 1 } },
  ];
  expect(play([...CONCLUDED, ...late, mesh("recorded")])).toMatchObject({ state: "done", story: "begun ended" });
});

test("a request that its holder parks does not end as parked if another host has it by then", () => {
  const parked: TaskEvent[] = [...HELD, { ...CANCEL, state: "parked", toldAs: "notice" }];
  expect(play([...parked, mesh("recorded")]).state).toBe("parked");
  expect(play([...parked, LOST, hear({ outcome: "done" })])).toMatchObject({
    state: "done",
    story: "begun lost ended",
  });
});

test("it goes with a task that is given back", () => {
  expect(play([...CONCLUDED, GAVE_BACK])).toMatchObject({
    state: "queued",
    story: "begun gaveBack",
  });
});

test.each<[string, TaskEvent[], boolean]>([
  ["once it is read", HELD, false],
  ["while the task is open", [...HELD, mesh("told")], false],
  ["once the outcome is recorded", RECORDED, false],
  ["once it is withdrawn from its holder", [...HELD, CANCEL], false],
  ["until its sender is told", [...RECORDED, mesh("told")], true],
  ["or its holder leaves after the end", [...RECORDED, GAVE_BACK], true],
  ["or it is withdrawn with no holder", [...HELD, GAVE_BACK, CANCEL], true],
])("the broker keeps a claimed request %s", (_when, events, isDelivered) => {
  expect(play(events).isDelivered).toBe(isDelivered);
});

test("a task that has ended is not claimed, and one that is not claimed cannot be lost", () => {
  expect(play([...RECORDED, mesh("told"), mesh("claimed")]).stage.name).toBe("ended");
  expect(play([BEGUN, LOST]).story).toBe("begun");
});

test("when the mesh ceases to keep claims, a task goes on as if it never had one", () => {
  const unclaimed = mesh("unclaimed");
  expect(play([BEGUN, mesh("claimed"), unclaimed])).toMatchObject({ decidedBy: "home", isDelivered: false });
  expect(play([...HELD, unclaimed])).toMatchObject({ state: "working", isDelivered: true });
  expect(play([...CONCLUDED, unclaimed])).toMatchObject({ state: "done", owed: [{ id: "last" }] });
});

test.each<[string, Partial<NewTask>]>([
  ["the operator", {}],
  ["a seat", { origin: "seat", from: holderNamed("lead") }],
])("a lost task from %s of this home stays open, and its holder is told to leave it", (_from, more) => {
  expect(play([BEGUN, mesh("claimed"), reply("Half."), conclude("done"), LOST], more)).toMatchObject({
    state: "queued",
    answer: undefined,
    stage: { name: "queued" },
    unread: [],
    formerHolders: [{ seatId }],
    story: "begun replied lost",
    owed: [{ kind: "aside", seatId, text: expect.stringContaining("it went to far") }],
  });
});

test("a lost task from another home ends here, and opens again only if it comes back", () => {
  expect(play([...HELD, LOST, hear()], FROM_AFAR)).toMatchObject({
    state: "cancelled",
    reason: "It has moved on to far.",
    owed: [{ kind: "aside" }],
  });
  expect(play([...HELD, LOST, BEGUN], FROM_AFAR)).toMatchObject({
    state: "working",
    reason: undefined,
    endedAt: undefined,
  });
});

test("a request from another home that is given back does not stay queued here, where its end is never heard", () => {
  expect(play([...HELD, GAVE_BACK], FROM_AFAR)).toMatchObject({ stage: { name: "movedOn" }, isDelivered: false });
  expect(play([...HELD, GAVE_BACK, BEGUN], FROM_AFAR).state).toBe("working");
});

test("a task that is lost after its end keeps that end, and its holder is told nothing more", () => {
  const { state, holder, story, owed } = play([...HELD, CANCEL, LOST]);
  expect([state, holder, story, owed.length]).toEqual(["cancelled", undefined, "begun ended lost", 1]);
});

test("an outcome from another seat is the recorded one, and takes the task from its holder", () => {
  expect(play([...CONCLUDED, hear({ outcome: "failed" })])).toMatchObject({
    state: "failed",
    answer: "Heard.",
    story: "begun lost ended",
  });
  for (const event of [hear(), hear({}), hear({ outcome: "question" }), hear({ outcome: "done" }, seatId)])
    expect(play([...HELD, event]).story).toBe("begun");
});

test("a recorded outcome counts even from a former holder", () => {
  expect(play([...HELD, GAVE_BACK, hear({ outcome: "done" }, seatId)]).state).toBe("done");
});

test("a task from another home that hears another seat's outcome ends here once, as moved on", () => {
  expect(play([...HELD, hear({ outcome: "done" })], FROM_AFAR)).toMatchObject({
    state: "cancelled",
    story: "begun lost ended",
  });
});
