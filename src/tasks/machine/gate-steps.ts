// What a task does once its holder has said done: its check, its review and its landing.
import { OPERATOR_NAME } from "../../api/identity.ts";
import { isReverting, stateOf, type TaskRecord } from "../../api/task-record.ts";
import { FAILED_TESTS, shortId, whereLanded } from "../../api/task.ts";
import type { Commit } from "../../api/worktree.ts";
import type { LandingResult } from "../../git/landing-machine.ts";
import type { Kept } from "../../git/workspace.ts";
import * as words from "../wording.ts";
import {
  andThen,
  end,
  giveUp,
  noteForHolder,
  only,
  step,
  tellSender,
  type Transition,
  WORKING,
} from "./transitions.ts";

export type CheckedEvent = {
  type: "checked";
  passed: boolean;
  command: string;
  output: string;
  file?: string;
  failedTests?: string[];
  wasFlaky?: boolean;
};

/** The result of merging and checking the work up to `head`. */
export type Judged = {
  type: "judged";
  head: string;
  result: LandingResult;
  command: string | undefined;
  landingBranch: string;
  isBranchGone: boolean;
  /** The id for the review that it must have before it lands. */
  reviewId?: string;
};

export type ReviewEvent =
  | { type: "accepted" }
  | { type: "reviewed"; review: TaskRecord }
  | { type: "unreviewable"; id: string; why: string }
  | { type: "reviewable"; questionId: string };

/** A person wants its landed change taken out, and what came of that. */
export type RevertEvent = { type: "rejected" | "reverted" } | { type: "notReverted"; why: string };

/** What is not committed is never checked and never lands, so the agent hears of it once. */
export function kept(
  task: TaskRecord,
  { branch, head, hasCommits, uncommitted, repository = task.repository }: Kept & { repository?: string },
): Transition {
  if (uncommitted.length > 0 && !task.wasToldOfUncommitted) {
    const next = step(
      { ...task, branch, stage: WORKING, wasToldOfUncommitted: true },
      "uncommitted",
      words.named(uncommitted),
    );
    return noteForHolder(next, words.uncommitted(task, uncommitted));
  }
  if (uncommitted.length > 0 && !hasCommits && !commitOfOlderTask(task))
    return giveUp({ ...task, branch }, "failed", words.nothingCommitted(branch, uncommitted));
  if (!hasCommits && task.key !== undefined && !task.wasAskedOfNoChange)
    return noteForHolder(
      step({ ...task, branch, stage: WORKING, wasAskedOfNoChange: true }, "askedOfNoChange"),
      words.noChange(task),
    );
  const stage = { name: "gate", head, isAccepted: false } as const;
  return step({ ...task, branch, repository, protectedEdits: undefined, stage }, "checking");
}

function askToAccept(task: TaskRecord, head: string, text: string, lacksReviewer?: true): Transition {
  const id = `${shortId(task.id)}-gate-${task.steps}`;
  const question = { id, text, of: OPERATOR_NAME, isForPerson: true, head, lacksReviewer };
  return step({ ...task, stage: { name: "asking", question } }, "asked", text);
}

/** What a reviewer or a person has decided about the work. */
export function decided(task: TaskRecord, event: ReviewEvent): Transition | undefined {
  const { stage } = task;
  const toGate = (head: string, isAccepted: boolean): TaskRecord => ({
    ...task,
    approvedHead: head,
    stage: { name: "gate", head, isAccepted },
  });
  // The tip may have moved on, so the work is merged and checked again before its review.
  if (event.type === "reviewable")
    return stage.name === "asking" && stage.question.id === event.questionId && stage.question.head
      ? step({ ...task, stage: { name: "gate", head: stage.question.head, isAccepted: false } }, "checking")
      : undefined;
  if (event.type === "accepted")
    return stage.name === "asking" && stage.question.head
      ? step(toGate(stage.question.head, true), "accepted")
      : undefined;
  if (stage.name !== "reviewing" || stage.id !== (event.type === "reviewed" ? event.review.id : event.id))
    return undefined;
  const { head, weakened } = stage;
  if (event.type === "unreviewable") return askToAccept(task, head, words.mayLand(event.why, weakened), true);
  const { review } = event;
  const [{ state }, said] = [stateOf(review), review.answer ?? ""];
  // An approval covers the edits to protected files that the reviewer was told of.
  if (state === "done") return step(toGate(head, weakened.length > 0), "approved", said);
  const counted = { ...task, reviews: (task.reviews ?? 0) + 1 };
  const hasFindings = state === "failed" && review.reason === undefined;
  const next = hasFindings ? step(counted, "changesAsked", said) : step(counted, "noVerdict", review.reason);
  if (counted.reviews >= words.MAX_REVIEWS || state === "cancelled") {
    const why = hasFindings
      ? `After ${words.MAX_REVIEWS} reviews, the reviewer still says: ${said}`
      : `Its review has no verdict. ${review.reason ?? ""}`;
    return andThen(next, (now) => askToAccept(now, head, words.mayLand(why, weakened)));
  }
  if (!hasFindings) return { ...next, task: { ...next.task, stage: { name: "gate", head, isAccepted: false } } };
  return noteForHolder({ ...next, task: { ...next.task, stage: WORKING } }, words.findings(task, said));
}

export function onRevert(task: TaskRecord, event: RevertEvent): Transition | undefined {
  if (event.type === "rejected")
    return task.landed && !task.isRejected && !isReverting(task)
      ? step({ ...task, revert: { name: "wanted" } }, "reverting")
      : undefined;
  if (!isReverting(task)) return undefined;
  return event.type === "notReverted"
    ? step({ ...task, revert: { name: "failed", why: event.why } }, "notReverted", event.why)
    : step({ ...task, revert: undefined, isRejected: true }, "rejected");
}

export function judged(
  task: TaskRecord,
  { result, head, command, landingBranch, isBranchGone, reviewId }: Judged,
): Transition {
  if (reviewId && (result.kind === "refused" || result.kind === "weakened")) {
    const weakened = result.kind === "weakened" ? result.files : [];
    return step(
      {
        ...task,
        protectedEdits: weakened,
        stage: { name: "reviewing", id: reviewId, head, commit: result.commit, weakened },
      },
      "reviewAsked",
    );
  }
  switch (result.kind) {
    case "landed":
    case "unchanged": {
      const older = commitOfOlderTask(task);
      const earlier = older && { branch: landingBranch, commit: older.hash, subject: older.subject, wasFlaky: false };
      const commit = result.kind === "landed" ? result : earlier;
      const finished = {
        ...task,
        // Files that were left uncommitted are kept on the branch.
        branch: isBranchGone ? undefined : task.branch,
        landed: commit ? { branch: commit.branch, commit: commit.commit } : null,
        commits: commit ? [{ hash: commit.commit, subject: commit.subject }] : [],
        hasFlakyCheck: commit?.wasFlaky || undefined,
      };
      const passed = command === undefined ? only(finished) : step(finished, "checkPassed", command);
      const where = whereLanded({ landed: finished.landed, noChange: !commit });
      const next = andThen(commit ? andThen(passed, (now) => step(now, "landed", where)) : passed, (now) =>
        end(now, "done"),
      );
      return tellSender(next, `${task.answer ?? ""}\n\n${where}`, { outcome: "done" });
    }
    case "conflict": {
      const { all, repeated } = task.conflicts ?? { all: 0, repeated: 0 };
      const conflicts = { all: all + 1, repeated: repeated + Number(result.isAgain) };
      const next = step({ ...task, stage: WORKING, conflicts }, "conflict", words.named(result.files));
      // A branch that keeps moving is not the agent's fault, so only what it failed to resolve counts.
      if (conflicts.repeated >= words.MAX_UNRESOLVED)
        return andThen(next, (now) => giveUp(now, "failed", words.unresolved(landingBranch, result.files)));
      const told = noteForHolder(next, words.conflict(task, landingBranch, result.files));
      return { ...told, task: { ...told.task, conflictNote: told.owed.at(-1)?.id } };
    }
    case "failed": {
      const told = checked(task, { ...result, type: "checked", passed: false });
      return { ...told, task: { ...told.task, checkNote: told.task.unread.at(-1) } };
    }
    case "weakened":
      return askToAccept({ ...task, protectedEdits: result.files }, head, words.mayLand("", result.files));
    case "held":
    case "refused":
      return only(task);
  }
}

export function checked(
  task: TaskRecord,
  { passed, command, output, file, failedTests, wasFlaky }: CheckedEvent,
): Transition {
  if (passed) {
    const next = andThen(step({ ...task, hasFlakyCheck: wasFlaky || undefined }, "checkPassed", command), (now) =>
      end(now, "done"),
    );
    return tellSender(next, task.answer ?? "", { outcome: "done" });
  }
  const failedChecks = task.failedChecks + 1;
  const names = failedTests?.length ? `\n${FAILED_TESTS}${words.named(failedTests)}` : "";
  const next = step({ ...task, stage: WORKING, failedChecks }, "checkFailed", `${command}\n${output}${names}`);
  if (failedChecks < words.MAX_CHECKS) return noteForHolder(next, words.checkFailed(next.task, command, output, file));
  return andThen(next, (now) => giveUp(now, "failed", words.stillFails(command, failedTests)));
}

/** A task that an older release began has made its commits straight on the landing branch. */
function commitOfOlderTask({ sessionKey, commits }: TaskRecord): Commit | undefined {
  return sessionKey === undefined ? commits?.at(-1) : undefined;
}
