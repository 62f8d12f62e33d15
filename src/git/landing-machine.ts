// The line of work that is to land on one branch. Each state names what its runner does next, and each event is what came of that.
//
// Only the first in line is judged, and only it moves the branch. Those behind it make a trial: each is merged with the
// candidate ahead of it, and checked. What came of a trial counts only if that candidate has become the tip.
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
  | { name: "waiting" }
  /** Its trial is over, and `next` is how it goes on if that counts. One that met an error has none. */
  | { name: "tried"; next: LandingState | undefined }
  /** It is first, and finds out whether it has landed already, whether anything may land, and on which tip. */
  | { name: "looking"; next: LandingState | undefined; wasFlaky: boolean }
  | { name: "merging"; tip: string }
  | { name: "checking"; candidate: Candidate }
  /** The check runs with the protected files as the tip has them. */
  | { name: "guarding"; candidate: Candidate; wasFlaky: boolean }
  | { name: "asking"; candidate: Candidate; wasFlaky: boolean }
  | { name: "moving"; candidate: Candidate; wasFlaky: boolean }
  /** The tip is checked, because the candidate has failed or because nothing has changed. */
  | { name: "checkingTip"; tip: string; failure: Exclude<Checked, { kind: "passed" }> | undefined }
  | { name: "ended"; result: LandingResult };

export type LandingEvent =
  | { type: "looked"; tip: string }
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

export interface Arrival {
  id: number;
  /** It may make a trial among this many places at the front of the line. With one, it waits until it is first. */
  window: number;
  isAccepted: boolean;
  /** It will be refused this time, so nothing is built on it. */
  needsReview: boolean;
  /** A commit of it that may have landed already. */
  intended: string | undefined;
}

/** One piece of work in the line. */
export interface Entry extends Arrival {
  state: LandingState;
  /** The commit that it is built on. */
  tip: string | undefined;
  /** Whether that is only expected to be the tip. */
  isTrial: boolean;
  /** How often the compare-and-swap has failed. */
  misses: number;
}

/** An entry whose `state` is another object than before has to give up the step that it is in. */
export type Line = readonly Entry[];

const MAX_MISSES = 3;

export function joinLine(line: Line, arrival: Arrival): Line {
  return restack([...line, { ...arrival, state: { name: "waiting" }, tip: undefined, isTrial: false, misses: 0 }]);
}

export function nextLine(line: Line, id: number, event: LandingEvent): Line {
  return restack(line.map((entry) => (entry.id === id ? nextEntry(entry, event) : entry)));
}

/** For work that has ended, or is called off. */
export function leaveLine(line: Line, id: number): Line {
  const [first] = line;
  const tip = first?.id === id && first.state.name === "ended" ? tipAfter(first) : first?.tip;
  return restack(
    line.filter((entry) => entry.id !== id),
    { tip },
  );
}

/** Calls off each trial that stands on a commit which is no longer expected to land, and starts whatever can start. */
function restack(line: Line, { tip }: { tip: string | undefined } = { tip: line[0]?.tip }): Line {
  let ahead = tip;
  return line.map((given, place) => {
    const isStale = given.isTrial && given.tip !== ahead;
    const entry = started(
      isStale ? { ...given, state: { name: "waiting" }, tip: undefined, isTrial: false } : given,
      place,
      ahead,
    );
    ahead = tipAfter(entry);
    return entry;
  });
}

function started(entry: Entry, place: number, ahead: string | undefined): Entry {
  const { state } = entry;
  if (place === 0 && (state.name === "waiting" || state.name === "tried")) {
    const next = state.name === "tried" ? state.next : undefined;
    return { ...entry, state: { name: "looking", next, wasFlaky: false }, isTrial: false };
  }
  if (state.name !== "waiting" || place >= entry.window || ahead === undefined) return entry;
  return { ...entry, state: { name: "merging", tip: ahead }, tip: ahead, isTrial: true };
}

/** What the tip is expected to be once this entry has left, if that can be told yet. */
function tipAfter({ state: own, tip, needsReview }: Entry): string | undefined {
  if (tip === undefined || needsReview) return tip;
  const state = ("next" in own && own.next) || own;
  if (state.name === "merging") return undefined;
  if (state.name === "ended" && state.result.kind === "landed") return state.result.commit;
  return "candidate" in state ? state.candidate.commit : tip;
}

function nextEntry(entry: Entry, event: LandingEvent): Entry {
  const { state, misses } = entry;
  // Someone else has moved the branch, or git was killed after it moved it. Only another look tells which.
  const isMiss = event.type === "troubled" && misses < MAX_MISSES;
  if (state.name === "moving" && (isMiss || event.type === "overtaken")) {
    const looking = { name: "looking", next: undefined, wasFlaky: state.wasFlaky } as const;
    return {
      ...entry,
      state: looking,
      tip: undefined,
      intended: state.candidate.commit,
      misses: misses + Number(isMiss),
    };
  }
  if (state.name === "looking") {
    if (event.type !== "looked") return { ...entry, state: nextState(entry, event), tip: undefined };
    const { tip } = event;
    return { ...entry, state: (tip === entry.tip && state.next) || { name: "merging", tip }, tip };
  }
  const next = nextState(entry, event);
  if (!entry.isTrial || next.name === "checking" || next.name === "guarding") return { ...entry, state: next };
  return { ...entry, state: { name: "tried", next: event.type === "troubled" ? undefined : next } };
}

function nextState({ state, isAccepted }: Entry, event: LandingEvent): LandingState {
  if (event.type === "troubled") return end({ kind: "held", problem: event.problem, isError: event.isError });
  if (event.type === "turnedDown") return end({ kind: "held", problem: event.problem });
  switch (state.name) {
    case "waiting":
    case "tried":
    case "ended":
      break;
    case "looking":
      if (event.type !== "foundLanded") break;
      return landed(event, state.wasFlaky);
    case "merging":
      if (event.type === "merged") return { name: "checking", candidate: event.candidate };
      if (event.type === "foundUnchanged") return { name: "checkingTip", tip: event.tip, failure: undefined };
      if (event.type === "conflicted") return end({ kind: "conflict", files: event.files, isAgain: event.isAgain });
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
