// What a task does on a mesh that other homes share, where the mesh decides who holds it and how it ends.
import { hasClaim, type Stage, type TaskRecord } from "../../api/task-record.ts";
import { isOpen } from "../../api/task.ts";
import * as words from "../wording.ts";
import { andThen, endStage, mailKeyOf, only, owing, step, type Transition, UNBEGUN } from "./transitions.ts";

/** The mesh has the claim, keeps claims no more, has the outcome, knows that the sender was told, or gave the task `to` another. */
export type ClaimEvent = { type: "claimed" | "unclaimed" | "recorded" | "told" } | { type: "lost"; to: string };

export function onClaim(task: TaskRecord, event: ClaimEvent): Transition | undefined {
  if (event.type === "claimed")
    return isOpen(task) && !hasClaim(task) ? only({ ...task, decidedBy: "mesh" }) : undefined;
  if (!hasClaim(task)) return undefined;
  const { stage } = task;
  const told = stage.name === "telling" ? { ...task, stage: { ...stage, name: "ended" as const } } : task;
  switch (event.type) {
    case "recorded":
      return recorded(task);
    case "told":
      return isOpen(task) ? undefined : only({ ...told, isDelivered: true });
    case "unclaimed": {
      const ours = { ...told, decidedBy: "home" as const, isDelivered: !task.unread.includes(mailKeyOf(task)) };
      return recorded(ours) ?? only(ours);
    }
    case "lost":
      return lost(task, event.to);
  }
}

/** Keeps the holder's outcome aside, so that nobody sees one that the mesh then refuses. */
export function untilRecorded(task: TaskRecord, next: Transition): Transition {
  const { stage, answer, reason, lastMessageId, failedChecks, branch, landed, commits, hasFlakyCheck } = next.task;
  if (stage.name !== "telling") return next;
  const proposal = { outcome: stage.outcome, answer, reason, steps: next.steps, owed: next.owed };
  return only({
    ...task,
    stage: { name: "recording", proposal },
    lastMessageId,
    failedChecks,
    branch,
    landed,
    commits,
    hasFlakyCheck,
  });
}

function recorded(task: TaskRecord): Transition | undefined {
  if (task.stage.name !== "recording") return undefined;
  const { outcome, answer, reason, steps, owed } = task.stage.proposal;
  const stage = endStage(task, outcome);
  return { task: { ...task, stage, answer, reason, steps: task.steps + steps.length }, steps, owed };
}

export function lost(task: TaskRecord, to: string): Transition {
  const { holder, stage } = task;
  const formerHolders = [...task.formerHolders, ...(holder ? [holder] : [])];
  const taken = { ...task, holder: undefined, unread: [], formerHolders, lastMessageId: undefined };
  if ("outcome" in stage)
    return step(
      { ...taken, stage: { ...stage, name: isSentFromHere(task) ? "ended" : "movedOn" } },
      "lost",
      `to ${to}`,
    );
  const moved = step({ ...taken, ...UNBEGUN, answer: undefined }, "lost", `to ${to}`);
  const next = owing(moved, { kind: "aside", seatId: holder?.seatId ?? "", text: words.movedOn(task, to) });
  return outOfSight(next, `It has moved on to ${to}.`);
}

/** Only its sender's home hears how a request ends on another host, so any other home closes its copy. */
export function outOfSight(next: Transition, reason: string): Transition {
  if (isSentFromHere(next.task)) return next;
  const stage: Stage = { name: "movedOn", outcome: "cancelled" };
  return andThen(next, (task) => step({ ...task, stage, reason }, "ended", reason));
}

function isSentFromHere({ origin, from }: TaskRecord): boolean {
  return origin === "operator" || from.seatId !== undefined;
}
