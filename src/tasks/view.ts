import { commandLine, type Fix, fixLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { isReverting, isReview, openQuestion, stateOf, type TaskRecord } from "../api/task-record.ts";
import { isOpen, nameOf, type Need, type ParkedMessage, shortId, type Task } from "../api/task.ts";
import { iso } from "../base/time.ts";
import { isForRole } from "./machine/machine.ts";
import { outlookOf } from "./outlook.ts";

/** `answer SEAT` answers a seat's oldest question, so where a seat has several, each command names the task instead. */
export function needsOf(tasks: readonly TaskRecord[], keyOf?: (task: TaskRecord) => string | undefined): Need[] {
  const questions = Map.groupBy(
    tasks.filter((task) => task.stage.name === "asking" && task.stage.question.isForPerson),
    askerOf,
  );
  return tasks.flatMap((task) => needOf(task, (questions.get(askerOf(task))?.length ?? 0) > 1, keyOf?.(task)) ?? []);
}

function askerOf({ holder, outsider }: TaskRecord): string | undefined {
  return (holder ?? outsider)?.id;
}

function needOf(task: TaskRecord, asksMore: boolean, key: string | undefined): Need | undefined {
  const outlook = outlookOf(task);
  if (outlook.kind !== "needsPerson") return undefined;
  const kind = outlook.need;
  const seat = (task.holder ?? task.outsider ?? task.to).name;
  const about = { kind, id: task.id, seat, seatId: task.holder?.seatId, mesh: task.mesh, at: iso(task.changedAt) };
  const need = (text: string, fix: Fix): Need => ({ ...about, text, fix, command: fixLine(fix) });
  const byId = { args: [shortId(task.id)] };
  const byName = key ? { args: [key] } : byId;
  if (kind === "question" && openQuestion(task)?.head)
    return need(openQuestion(task)?.text ?? "", { command: "accept", ...byName });
  if (kind === "question")
    return need(openQuestion(task)?.text ?? "", {
      command: "answer",
      ...(asksMore ? byId : { seat }),
      takesText: true,
    });
  if (kind === "blocking") {
    const [waiting, them] = task.blocks === 1 ? ["1 task waits", "that one"] : [`${task.blocks} tasks wait`, "those"];
    const ended = `${nameOf(task)} ${task.isRejected ? "was rejected" : `ended as ${stateOf(task).state}`}, and ${waiting} for it.`;
    // The person did not want it, so doing it again is not the first thing to offer.
    if (task.isRejected || stateOf(task).state === "cancelled")
      return need(`${ended} Retry it, check it off in the backlog and add that again, or give ${them} up.`, {
        command: "cancel",
        ...byName,
      });
    return need(`${ended} ${task.reason ?? task.answer ?? ""}`.trim(), { command: "retry", ...byName });
  }
  if (task.revert?.name === "failed")
    return need(
      `${nameOf(task)} is still on ${task.landed?.branch}: ${task.revert.why.split("\n", 1)[0]} Keep it with cancel, have it mended with retry --note, or try again.`,
      { command: "reject", ...byName },
    );
  if (kind === "stranded") return need(task.text, { command: "restart", seat });
  return need((kind === "unanswered" ? (task.answer ?? task.lastSaid) : task.reason) ?? "", {
    command: "retry",
    ...byName,
  });
}

export function needOfParked({ id, seat, mesh, at, reason }: ParkedMessage): Need {
  const fix: Fix = { command: "retry", args: [shortId(id)] };
  return { kind: "parked", id, seat, mesh, at: iso(at), text: reason, fix, command: fixLine(fix) };
}

/** The one of a seat's tasks whose mail it is reading, or else one that is under way, or else its oldest open one. */
export function currentOf(held: readonly TaskRecord[], inFlight: readonly string[]): TaskRecord | undefined {
  const open = held.filter(isOpen);
  return (
    open.findLast(({ unread }) => unread.some((key) => inFlight.includes(key))) ??
    open.findLast((task) => stateOf(task).phase !== null || task.unread.length > 0) ??
    open[0]
  );
}

export function taskOf(task: TaskRecord): Task {
  return {
    id: task.id,
    key: task.key ?? null,
    after: task.after ?? [],
    ...stateOf(task),
    ...(isReverting(task) && { phase: "reverting" }),
    from: task.from.name,
    to: task.to.name,
    seat: (task.holder ?? task.outsider)?.name ?? null,
    seatId: task.holder?.seatId ?? null,
    text: task.text,
    answer: task.answer ?? null,
    parent: task.parent ?? null,
    costUsd: task.costUsd,
    tokens: task.tokens,
    estimatedTokens: task.estimatedTokens,
    totalCostUsd: task.costUsd + (task.foldedCostUsd ?? 0),
    createdAt: iso(task.createdAt),
    begunAt: task.begunAt === undefined ? null : iso(task.begunAt),
    endedAt: task.endedAt === undefined ? null : iso(task.endedAt),
    byOperator: task.origin === "operator",
    question: openQuestion(task)?.text ?? null,
    canAccept: openQuestion(task)?.head !== undefined,
    reason: task.reason ?? null,
    lastSaid: task.lastSaid ?? null,
    failedChecks: task.failedChecks,
    commits: task.commits ?? [],
    branch: task.branch ?? null,
    landed: task.landed ?? null,
    noChange: task.landed === null,
    hasFlakyCheck: task.hasFlakyCheck ?? false,
    protectedEdits: task.protectedEdits ?? [],
    rejected: task.isRejected ?? false,
    isReview: isReview(task),
    retryOf: task.retryOf ?? null,
    retriedAs: task.retriedAs ?? null,
    needsPerson: outlookOf(task).kind === "needsPerson",
  };
}

export function noSuchTask(start: string): Failure {
  return new Failure(
    "no_such_task",
    `No task has an id that starts with "${start}", or that key in this project. See ${commandLine("tasks")}.`,
  );
}

/** Throws why a task cannot be sent again. `start` is what a person has called it. */
export function retriable(task: TaskRecord | undefined, start: string): TaskRecord {
  if (!task) throw noSuchTask(start);
  const id = shortId(task.id);
  const refusal = isReverting(task)
    ? `it is still being reverted. Wait for that with: ${commandLine("wait", [], ["--until-idle"])}`
    : isOpen(task)
      ? `it is still ${stateOf(task).state}. Withdraw it first with: ${commandLine("cancel", [id])}`
      : task.retriedAs
        ? `it has already been sent again, as ${shortId(task.retriedAs)}.`
        : isReview(task)
          ? "it is a review. Send the task that it reviewed again."
          : task.holder?.id === task.from.id && !isForRole(task) && "it is a question to you.";
  if (refusal) throw new Failure("not_retriable", `Task ${nameOf(task)} cannot be sent again: ${refusal}`);
  return task;
}
