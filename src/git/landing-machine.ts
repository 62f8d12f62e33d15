// The steps of landing one piece of work. Each state names what its runner does next, and each event is what came of that.
import type { Problem } from "../api/errors.ts";

/** `output` is the start and the end of what the command printed, and `file` has all of it. */
export interface CheckFailure {
  command: string;
  output: string;
  file: string;
  failedTests: string[];
}

/** A check that could not start says nothing about the commit. */
export type Checked = { kind: "passed"; wasFlaky: boolean } | ({ kind: "failed" | "unstarted" } & CheckFailure);

export type LandingResult =
  | { kind: "landed"; branch: string; commit: string; subject: string; wasFlaky: boolean }
  | { kind: "unchanged" }
  /** `isAgain`: the agent has had this tip already, or has not finished its last merge. A busy branch alone never sets it. */
  | { kind: "conflict"; files: string[]; isAgain: boolean }
  | ({ kind: "failed"; isTipRed: boolean } & CheckFailure)
  | { kind: "weakened"; files: string[]; commit: string }
  /** It is tried again later, with the same `intended`. After an error, nobody knows whether that has landed. */
  | { kind: "held"; problem: Problem; isError?: boolean }
  | { kind: "refused"; commit: string };

/** The work as one commit on top of a tip. */
export interface Candidate {
  branch: string;
  tip: string;
  commit: string;
  subject: string;
}

export type LandingState =
  /** `intended` may have landed already. */
  | { name: "merging"; intended: string | undefined; wasFlaky: boolean }
  | { name: "checking"; candidate: Candidate }
  /** The check runs with the protected files as the tip has them. */
  | { name: "guarding"; candidate: Candidate; wasFlaky: boolean }
  | { name: "asking"; candidate: Candidate; wasFlaky: boolean }
  | { name: "moving"; candidate: Candidate; wasFlaky: boolean }
  /** The tip is checked, because the candidate has failed or because nothing has changed. */
  | { name: "checkingTip"; tip: string; failure: Exclude<Checked, { kind: "passed" }> | undefined }
  | { name: "ended"; result: LandingResult };

export type LandingEvent =
  | { type: "merged"; candidate: Candidate }
  | { type: "foundLanded"; branch: string; commit: string; subject: string }
  | { type: "foundUnchanged"; tip: string }
  | { type: "conflicted"; files: string[]; isAgain: boolean }
  | { type: "checked"; verdict: Checked }
  /** The protected files without whose changes the check fails. */
  | { type: "guarded"; weakened: string[] }
  | { type: "answered"; mayMove: boolean }
  | { type: "moved" }
  /** A remote's answers: another host was quicker, or it will not take the commit for now. */
  | { type: "overtaken" }
  | { type: "turnedDown"; problem: Problem }
  | { type: "troubled"; problem: Problem; isError?: boolean };

export interface LandingMachine {
  state: LandingState;
  isAccepted: boolean;
  /** How often the compare-and-swap has failed. */
  misses: number;
}

const MAX_MISSES = 3;

export function startLanding(intended: string | undefined, isAccepted: boolean): LandingMachine {
  return { state: { name: "merging", intended, wasFlaky: false }, isAccepted, misses: 0 };
}

export function nextLanding(machine: LandingMachine, event: LandingEvent): LandingMachine {
  const { state, misses } = machine;
  // Someone else has moved the branch, or git was killed after it moved it. Only another look tells which.
  const isMiss = event.type === "troubled" && misses < MAX_MISSES;
  if (state.name === "moving" && (isMiss || event.type === "overtaken")) {
    const { candidate, wasFlaky } = state;
    return {
      ...machine,
      misses: misses + Number(isMiss),
      state: { name: "merging", intended: candidate.commit, wasFlaky },
    };
  }
  return { ...machine, state: nextState(machine, event) };
}

function nextState({ state, isAccepted }: LandingMachine, event: LandingEvent): LandingState {
  if (state.name === "ended") return state;
  if (event.type === "troubled") return end({ kind: "held", problem: event.problem, isError: event.isError });
  if (event.type === "turnedDown") return end({ kind: "held", problem: event.problem });
  switch (state.name) {
    case "merging":
      if (event.type === "merged") return { name: "checking", candidate: event.candidate };
      if (event.type === "foundUnchanged") return { name: "checkingTip", tip: event.tip, failure: undefined };
      if (event.type === "conflicted") return end({ kind: "conflict", files: event.files, isAgain: event.isAgain });
      if (event.type === "foundLanded") return landed(event, state.wasFlaky);
      break;
    case "checking": {
      if (event.type !== "checked") break;
      const [{ candidate }, { verdict }] = [state, event];
      if (verdict.kind !== "passed") return { name: "checkingTip", tip: candidate.tip, failure: verdict };
      return { name: isAccepted ? "asking" : "guarding", candidate, wasFlaky: verdict.wasFlaky };
    }
    case "guarding":
      if (event.type !== "guarded") break;
      return event.weakened.length > 0
        ? end({ kind: "weakened", files: event.weakened, commit: state.candidate.commit })
        : { ...state, name: "asking" };
    case "asking":
      if (event.type !== "answered") break;
      return event.mayMove ? { ...state, name: "moving" } : end({ kind: "refused", commit: state.candidate.commit });
    case "moving":
      if (event.type !== "moved") break;
      return landed(state.candidate, state.wasFlaky);
    case "checkingTip":
      if (event.type !== "checked") break;
      return end(blame(state.failure, event.verdict));
  }
  throw new Error(`A landing that is ${state.name} cannot take "${event.type}".`);
}

/** The agent is blamed for a check that cannot start only if its own change has caused that. */
function blame(failure: Exclude<Checked, { kind: "passed" }> | undefined, tip: Checked): LandingResult {
  const own = failure ?? tip;
  if (own.kind === "passed") return { kind: "unchanged" };
  if (own.kind === "unstarted" && tip.kind === "unstarted") return { kind: "held", problem: cannotStart(tip) };
  return { ...own, kind: "failed", isTipRed: tip.kind !== "passed" };
}

export function cannotStart({ command, output }: CheckFailure): Problem {
  return { code: "needs_person", message: `The check cannot start, so nothing can land: ${command}\n${output}` };
}

function landed({ branch, commit, subject }: Omit<Candidate, "tip">, wasFlaky: boolean): LandingState {
  return end({ kind: "landed", branch, commit, subject, wasFlaky });
}

function end(result: LandingResult): LandingState {
  return { name: "ended", result };
}
