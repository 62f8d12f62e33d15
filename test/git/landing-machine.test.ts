import * as fc from "fast-check";
import { expect, test } from "vitest";
import {
  type Checked,
  type LandingEvent,
  type LandingResult,
  type LandingState,
  nextLanding,
  startLanding,
} from "../../src/git/landing-machine.ts";

const PROBLEM = { code: "worktree_failed", message: "Git failed." } as const;
const verdictOf = (kind: Checked["kind"]): Checked =>
  kind === "passed" ? { kind, wasFlaky: false } : { kind, command: "check", output: "", file: "", failedTests: [] };

const mishap = fc.record({
  /** Git fails, or the daemon is killed, before or after the step has done its work. */
  fault: fc.constantFrom(...Array<"none">(12).fill("none"), "errorBefore", "errorAfter", "killBefore", "killAfter"),
  meanwhile: fc.constantFrom(...Array<"nothing">(12).fill("nothing"), "push", "push", "cancel"),
  merge: fc.constantFrom(...Array<"clean">(6).fill("clean"), "conflict", "unchanged"),
  verdict: fc.constantFrom(...Array<"passed">(6).fill("passed"), "failed", "unstarted"),
  weakens: fc.constantFrom(false, false, false, true),
});
type Mishap = typeof mishap extends fc.Arbitrary<infer T> ? T : never;
const CALM: Mishap = { fault: "none", meanwhile: "nothing", merge: "clean", verdict: "passed", weakens: false };

/** A branch, and the caller's store, which both outlast a kill. */
class Simulation {
  branch = ["start"];
  intended: string | undefined;
  isCancelled = false;
  readonly passed = new Set<string>();
  readonly guarded = new Set<string>();
  readonly allowed = new Set<string>();

  perform(state: Exclude<LandingState, { name: "ended" }>, { merge, verdict, weakens }: Mishap): LandingEvent {
    const tip = this.branch.at(-1)!;
    switch (state.name) {
      case "merging": {
        const names = { branch: "team", subject: "Do it" };
        if (state.intended && this.branch.includes(state.intended))
          return { type: "foundLanded", ...names, commit: state.intended };
        if (merge === "conflict") return { type: "conflicted", files: ["a"], isAgain: false };
        if (merge === "unchanged") return { type: "foundUnchanged", tip };
        return { type: "merged", candidate: { ...names, tip, commit: `task on ${tip}` } };
      }
      case "checking":
      case "checkingTip":
        if (verdict === "passed") this.passed.add(state.name === "checking" ? state.candidate.commit : state.tip);
        return { type: "checked", verdict: verdictOf(verdict) };
      case "guarding":
        if (!weakens) this.guarded.add(state.candidate.commit);
        return { type: "guarded", weakened: weakens ? ["test"] : [] };
      case "asking":
        if (!this.isCancelled) this.allowed.add((this.intended = state.candidate.commit));
        return { type: "answered", mayMove: !this.isCancelled };
      case "moving":
        if (tip !== state.candidate.tip) return { type: "troubled", problem: PROBLEM };
        this.branch.push(state.candidate.commit);
        return { type: "moved" };
    }
  }
}

test("whatever fails or is killed, work lands at most once, only as a checked commit, and its result says so", async () => {
  const seen = new Set<string>();
  const property = fc.property(
    fc.array(mishap, { minLength: 30, maxLength: 60 }),
    fc.boolean(),
    (mishaps, isAccepted) => {
      const world = new Simulation();
      let machine = startLanding(undefined, isAccepted);
      let result: LandingResult | undefined;
      for (let step = 0; !result; step++) {
        expect(step).toBeLessThan(mishaps.length + 20);
        const { state } = machine;
        if (state.name === "ended") {
          if (state.result.kind === "held") machine = startLanding(world.intended, isAccepted);
          else result = state.result;
          continue;
        }
        const now = mishaps[step] ?? CALM;
        if (now.meanwhile === "push") world.branch.push(`theirs ${step}`);
        if (now.meanwhile === "cancel") world.isCancelled = true;
        const event = now.fault.endsWith("Before") ? undefined : world.perform(state, now);
        if (now.fault.startsWith("kill")) machine = startLanding(world.intended, isAccepted);
        else
          machine = nextLanding(
            machine,
            event && now.fault === "none" ? event : { type: "troubled", problem: PROBLEM },
          );
      }
      seen.add(result.kind);
      const ours = world.branch.filter((commit) => commit.startsWith("task"));
      expect(ours).toEqual(result.kind === "landed" ? [result.commit] : []);
      for (const commit of ours) {
        expect(commit).toBe(`task on ${world.branch[world.branch.indexOf(commit) - 1]}`);
        expect([world.passed.has(commit), world.allowed.has(commit), isAccepted || world.guarded.has(commit)]).toEqual([
          true,
          true,
          true,
        ]);
      }
      if (result.kind === "unchanged") expect(world.branch.some((commit) => world.passed.has(commit))).toBe(true);
    },
  );
  await fc.assert(property, { seed: 23, numRuns: 2000 });
  expect([...seen].sort()).toEqual(["conflict", "failed", "landed", "refused", "unchanged", "weakened"]);
});

test("a branch that never holds still ends the landing as held", () => {
  const world = new Simulation();
  let machine = startLanding(undefined, false);
  for (let step = 0; machine.state.name !== "ended" && step < 100; step++) {
    world.branch.push(`theirs ${step}`);
    machine = nextLanding(machine, world.perform(machine.state, CALM));
  }
  expect(machine.state).toEqual({ name: "ended", result: { kind: "held", problem: PROBLEM } });
});
