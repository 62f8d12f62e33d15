import * as fc from "fast-check";
import { expect, test } from "vitest";
import {
  type Checked,
  type Entry,
  joinLine,
  type LandingEvent,
  type LandingResult,
  leaveLine,
  type Line,
  nextLine,
} from "../../src/git/landing-machine.ts";

const PROBLEM = { code: "worktree_failed", message: "Git failed." } as const;
const mostly = <const T>(usual: T, times: number, ...rare: T[]) =>
  fc.constantFrom(...Array<T>(times).fill(usual), ...rare);

const FLAWS = ["none", "conflicts", "unchanged", "failed", "unstarted", "weakens"] as const;
const piece = fc.record({
  window: fc.constantFrom(1, 3, 3, 3, 4),
  isAccepted: fc.boolean(),
  needsReview: mostly(false, 5, true),
  flaw: mostly<(typeof FLAWS)[number]>("none", 3, ...FLAWS),
  /** The flaw shows only on top of this piece, and else always. */
  beside: fc.constantFrom(undefined, 0, 1, 2),
});
const move = fc.record({
  who: fc.nat(100),
  /** Git fails, or the daemon is killed, before or after the step has done its work. */
  fault: mostly<string>("none", 50, "errorBefore", "errorAfter", "errorAfter", "killBefore", "killAfter"),
  meanwhile: mostly<string>("nothing", 40, "push", "cancel"),
});
type Piece = typeof piece extends fc.Arbitrary<infer T> ? T : never;
const GOOD: Piece = { window: 3, isAccepted: false, needsReview: false, flaw: "none", beside: undefined };
const CALM = { who: 0, fault: "none", meanwhile: "nothing" };

/** A branch and the callers' store, which outlast a kill, and a line, which does not. A commit's name is its history. */
class Simulation {
  tip = "start";
  line: Line = [];
  readonly pieces: Piece[];
  readonly results = new Map<number, LandingResult | { kind: "cancelled" }>();
  readonly intended = new Map<number, string>();
  /** The tip that each piece last found. */
  readonly looks = new Map<number, string>();
  readonly tips = new Set([this.tip]);
  readonly checks: string[] = [];
  readonly passed = new Set<string>();
  readonly guarded = new Set<string>();

  constructor(pieces: Piece[]) {
    this.pieces = pieces;
    this.restart();
  }

  get busy(): Entry[] {
    return this.line.filter(({ state }) => state.name !== "waiting" && state.name !== "tried");
  }

  restart() {
    this.line = [];
    for (const id of this.pieces.keys()) if (!this.results.has(id)) this.join(id);
  }

  join(id: number) {
    this.line = joinLine(this.line, { ...this.pieces[id]!, id, intended: this.intended.get(id) });
  }

  moveTo(commit: string) {
    this.tips.add((this.tip = commit));
  }

  flawOn(id: number, tip: string) {
    const { flaw, beside } = this.pieces[id]!;
    return beside === undefined || tip.includes(`/${beside}`) ? flaw : "none";
  }

  /** As with a task, it is too late once the branch may have moved. */
  cancel(id: number) {
    if (this.intended.has(id)) return;
    this.results.set(id, { kind: "cancelled" });
    this.line = leaveLine(this.line, id);
  }

  step(entry: Entry, fault = "none") {
    const { id, state } = entry;
    if (state.name === "ended") {
      this.line = leaveLine(this.line, id);
      return state.result.kind === "held" ? this.join(id) : void this.results.set(id, state.result);
    }
    const event = fault.endsWith("Before") ? undefined : this.perform(entry);
    if (fault.startsWith("kill")) return this.restart();
    this.line = nextLine(this.line, id, event && fault === "none" ? event : { type: "troubled", problem: PROBLEM });
  }

  /** Each verdict names the tip that it was made on, so that a result shows what it rests on. */
  perform({ id, state, intended, needsReview }: Entry): LandingEvent {
    const names = { branch: "team", subject: "Do it" };
    switch (state.name) {
      case "looking":
        if (intended && this.tips.has(intended)) return { type: "foundLanded", ...names, commit: intended };
        this.looks.set(id, this.tip);
        return { type: "looked", tip: this.tip };
      case "merging": {
        const [{ tip }, flaw] = [state, this.flawOn(id, state.tip)];
        if (flaw === "conflicts") return { type: "conflicted", files: [tip], isAgain: false };
        if (flaw === "unchanged") return { type: "foundUnchanged", tip };
        return { type: "merged", candidate: { ...names, tip, commit: `${tip}/${id}` } };
      }
      case "checking": {
        const [{ tip, commit }, kind] = [state.candidate, this.flawOn(id, state.candidate.tip)];
        const isBad = kind === "failed" || kind === "unstarted";
        this.checks.push(commit);
        if (!isBad) this.passed.add(commit);
        const failure = { command: "check", output: tip, file: "", failedTests: [] };
        const verdict: Checked = isBad ? { kind, ...failure } : { kind: "passed", wasFlaky: false };
        return { type: "checked", verdict };
      }
      case "checkingTip":
        expect(this.tips).toContain(state.tip);
        return { type: "checked", verdict: { kind: "passed", wasFlaky: false } };
      case "guarding": {
        const { tip, commit } = state.candidate;
        if (this.flawOn(id, tip) === "weakens") return { type: "guarded", weakened: [tip] };
        this.guarded.add(commit);
        return { type: "guarded", weakened: [] };
      }
      case "asking":
        if (!needsReview) this.intended.set(id, state.candidate.commit);
        return { type: "answered", mayMove: !needsReview };
      case "moving":
        if (this.tip !== state.candidate.tip) return { type: "troubled", problem: PROBLEM };
        this.moveTo(state.candidate.commit);
        return { type: "moved" };
      case "waiting":
      case "tried":
      case "ended":
        throw new Error(`There is nothing to do for one that is ${state.name}.`);
    }
  }

  /** Takes every step but the checks, and then ends all of those at once. Gives how many such rounds it took. */
  runInRounds() {
    for (let rounds = 0; ; rounds++) {
      for (let next; (next = this.busy.find(({ state }) => state.name !== "checking"));) this.step(next);
      if (this.line.length === 0) return rounds;
      for (const entry of this.busy.toReversed()) this.step(entry);
    }
  }
}

/** The commit on which the work was found wanting. */
function groundOf(result: LandingResult | { kind: "cancelled" }): string | undefined {
  if (result.kind === "conflict" || result.kind === "weakened") return result.files[0];
  if (result.kind === "refused") return result.commit.replace(/\/\d$/, "");
  return result.kind === "failed" ? result.output : undefined;
}

test("whatever fails or is killed, work lands at most once and as a checked commit, and is judged only on a real tip", async () => {
  const seen = new Set<string>();
  const [pieces, moves] = [
    fc.array(piece, { minLength: 1, maxLength: 6 }),
    fc.array(move, { minLength: 30, maxLength: 70 }),
  ];
  const property = fc.property(pieces, moves, (given, script) => {
    const world = new Simulation(given);
    for (let step = 0; world.line.length > 0; step++) {
      const { who, fault, meanwhile } = script[step] ?? CALM;
      const { busy, line } = world;
      const isOutOfTurn = ({ state, window }: Entry, place: number) =>
        place > 0 &&
        state.name !== "waiting" &&
        (place >= window || !/^(merging|checking|guarding|tried)$/.test(state.name));
      if (step > script.length + 100 || busy[0] !== line[0] || line.some(isOutOfTurn))
        expect.fail(JSON.stringify(line));
      if (meanwhile === "push") world.moveTo(`${world.tip}/theirs`);
      if (meanwhile === "cancel") world.cancel(line[who % line.length]!.id);
      else world.step(busy[who % busy.length]!, fault);
    }
    const faults = [...world.results].filter(([id, result]) => {
      seen.add(result.kind);
      const [ground, times] = [groundOf(result), world.tip.split(`/${id}`).length - 1];
      if (result.kind !== "landed") return times > 0 || (ground !== undefined && ground !== world.looks.get(id));
      const { commit } = result;
      const isChecked = world.passed.has(commit) && (given[id]!.isAccepted || world.guarded.has(commit));
      return !(times === 1 && isChecked && world.tips.has(commit) && world.intended.get(id) === commit);
    });
    expect([faults, world.results.size]).toEqual([[], given.length]);
  });
  await fc.assert(property, { seed: 26, numRuns: 1000 });
  expect([...seen].sort()).toEqual(["cancelled", "conflict", "failed", "landed", "refused", "unchanged", "weakened"]);
});

test("a window changes how long a line takes, and nothing of what comes of it", async () => {
  const property = fc.property(fc.array(piece, { maxLength: 8 }), (given) => {
    const [wide, narrow] = [new Simulation(given), new Simulation(given.map((each) => ({ ...each, window: 1 })))];
    expect(wide.runInRounds()).toBeLessThanOrEqual(narrow.runInRounds());
    expect([wide.tip, wide.results]).toEqual([narrow.tip, narrow.results]);
  });
  await fc.assert(property, { seed: 26, numRuns: 300 });
});

test.each<[string, Partial<Piece>, number, string]>([
  ["passes", {}, 1, "0 0/1 0/1/2"],
  ["fails", { flaw: "failed" }, 2, "0 0/1 0/1/2 0/2"],
  ["conflicts", { flaw: "conflicts" }, 1, "0 0/2"],
  ["needs a review", { needsReview: true }, 1, "0 0/1 0/2"],
  ["has no sandbox", { window: 1 }, 2, "0 0/1 0/1/2"],
])("no check is wasted or repeated when the second of three %s", (_, second, rounds, checks) => {
  const world = new Simulation([GOOD, { ...GOOD, ...second }, GOOD]);
  expect([world.runInRounds(), world.checks.sort().join(" ").replaceAll("start/", "")]).toEqual([rounds, checks]);
});

test("all that stood behind a failure is checked again at once", () => {
  const world = new Simulation([{ ...GOOD, flaw: "failed" }, GOOD, GOOD]);
  expect([world.runInRounds(), world.tip]).toEqual([2, "start/1/2"]);
});

test("a branch that never holds still ends the landing as held", () => {
  const world = new Simulation([GOOD]);
  for (let step = 0; world.line[0]!.state.name !== "ended" && step < 100; step++) {
    world.moveTo(`theirs ${step}`);
    world.step(world.line[0]!);
  }
  expect(world.line[0]!.state).toEqual({ name: "ended", result: { kind: "held", problem: PROBLEM } });
});
