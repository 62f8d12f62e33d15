import { expect, test } from "vitest";
import { settingsOf, Simulation } from "./simulation.ts";

function seatWith(maxRestarts: number) {
  const seat = new Simulation(settingsOf("a", { "max-restarts": maxRestarts })).settle();
  const problem = { code: "pi_failed", message: "It died." } as const;
  const crash = (times: number, ...inFlight: string[]) => {
    for (let count = 0; count < times; count++) {
      seat.feed({ type: "failed", fault: { kind: "crash", problem, stderr: "", inFlight, at: 0, jitter: 0 } });
      seat.settle();
    }
  };
  const parkKiller = (key: string) => {
    crash(maxRestarts + 1, key);
    seat.feed({ type: "progress" });
    crash(1, key);
    expect(seat.record.inquiry?.culprit?.key).toBe(key);
    seat.feed({ type: "finished", keys: [key], wasRead: false });
  };
  return { seat, crash, parkKiller };
}

test("only the suspect that kills a sound Pi on its own is blamed, also across a daemon's death", () => {
  const { seat, crash } = seatWith(2);
  crash(2, "a", "b");
  expect(seat.record.inquiry).toBeUndefined();
  crash(1, "a", "b", "c");
  seat.feed({ type: "progress" });
  seat.command({ type: "finished", keys: ["a"], wasRead: true });
  seat.killDaemon(0);
  seat.settle();
  crash(1, "stranger");
  expect(seat.record.inquiry).toMatchObject({ suspects: ["b", "c"], isPiSound: true });
  expect(seat.record.inquiry?.culprit).toBeUndefined();
  crash(1, "b");
  expect(seat.record.inquiry?.culprit).toEqual({ key: "b", reason: "It keeps killing its reader: It died." });
  seat.feed({ type: "finished", keys: ["b"], wasRead: false });
  seat.feed({ type: "finished", keys: ["c"], wasRead: true });
  expect(seat.record).toMatchObject({ wish: { goal: "run" }, inquiry: undefined, crashesInRow: 0 });
});

test("a Pi that also dies without the mail retires, and the mail is named", () => {
  const { seat, crash } = seatWith(2);
  crash(3, "a");
  crash(1);
  expect(seat.record).toMatchObject({
    wish: { goal: "retire", code: "crash_loop" },
    suspects: ["a"],
    inquiry: undefined,
  });
});

test("a Pi that dies of one message after another retires, unless it reads some in between", () => {
  const { seat, crash, parkKiller } = seatWith(1);
  for (const key of ["a", "b"]) parkKiller(key);
  seat.feed({ type: "finished", keys: ["fine"], wasRead: true });
  for (const key of ["c", "d"]) parkKiller(key);
  expect(seat.record.wish.goal).toBe("run");
  crash(2, "e");
  expect(seat.record.wish.goal).toBe("retire");
});

test("with no restarts allowed there is no search", () => {
  const { seat, crash } = seatWith(0);
  crash(1, "a");
  expect(seat.record.wish.goal).toBe("retire");
});

test("a suspect that was not alone is not blamed", () => {
  const { seat, crash } = seatWith(1);
  crash(2, "a", "b");
  seat.feed({ type: "progress" });
  crash(1, "a", "b");
  expect(seat.record.inquiry?.culprit).toBeUndefined();
});

test("a Pi that dies of other mail before it was shown sound gets no second search", () => {
  const { seat, crash } = seatWith(1);
  crash(2, "a");
  crash(1, "b");
  expect(seat.record.wish).toMatchObject({ goal: "retire", reason: expect.stringContaining("In flight: b, a.") });
});

test("a culprit stays one until it is parked, and one search parks three at most", () => {
  const { seat, crash } = seatWith(1);
  crash(2, "a", "b", "c", "d");
  seat.feed({ type: "progress" });
  const culprits = ["a", "b", "c", "d"].map((key) => {
    crash(1, key);
    seat.feed({ type: "finished", keys: ["other"], wasRead: false });
    const culprit = seat.record.inquiry?.culprit?.key;
    seat.feed({ type: "finished", keys: [key], wasRead: false });
    return culprit;
  });
  expect(culprits).toEqual(["a", "b", "c", undefined]);
});

test("two culprits in a row leave room for one more search", () => {
  const { seat, crash } = seatWith(1);
  crash(2, "a", "b");
  seat.feed({ type: "progress" });
  for (const key of ["a", "b"]) {
    crash(1, key);
    seat.feed({ type: "finished", keys: [key], wasRead: false });
  }
  crash(2, "c");
  expect(seat.record).toMatchObject({ wish: { goal: "run" }, inquiry: { suspects: ["c"] } });
});
