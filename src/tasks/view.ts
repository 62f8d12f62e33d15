import { commandLine } from "../api/command-line.ts";
import { isOpen, type Need, shortId, type Task, type TaskRecord } from "../api/task.ts";

export function needKindOf(task: TaskRecord): Need["kind"] | undefined {
  if (isOpen(task)) return task.isStranded ? "stranded" : task.question?.isForPerson ? "question" : undefined;
  if (task.isDismissed || task.retriedAs) return undefined;
  if (task.state === "parked") return "parked";
  return task.state === "unanswered" && task.origin === "operator" ? "unanswered" : undefined;
}

/** A seat's name stands for its oldest question, so a seat that has several has each answered by its task's id. */
export function needsOf(tasks: readonly TaskRecord[]): Need[] {
  const questions = Map.groupBy(
    tasks.filter((task) => needKindOf(task) === "question"),
    askerOf,
  );
  return tasks.flatMap((task) => needOf(task, (questions.get(askerOf(task))?.length ?? 0) > 1) ?? []);
}

function askerOf({ holder, outsider }: TaskRecord): string | undefined {
  return (holder ?? outsider)?.id;
}

function needOf(task: TaskRecord, asksMore: boolean): Need | undefined {
  const kind = needKindOf(task);
  if (!kind) return undefined;
  const seat = (task.holder ?? task.outsider ?? task.to).name;
  const about = { kind, id: task.id, seat, seatId: task.holder?.seatId, mesh: task.mesh, at: iso(task.changedAt) };
  if (kind === "question") {
    const command = `${commandLine("answer", [asksMore ? shortId(task.id) : seat])} "…"`;
    return { ...about, text: task.question?.text ?? "", command };
  }
  if (kind === "stranded") return { ...about, text: task.text, command: commandLine("restart", [seat]) };
  const text = (kind === "unanswered" ? task.lastSaid : task.reason) ?? "";
  return { ...about, text, command: commandLine("retry", [shortId(task.id)]) };
}

export function taskOf(task: TaskRecord): Task {
  return {
    id: task.id,
    state: task.state,
    from: task.from.name,
    to: task.to.name,
    seat: (task.holder ?? task.outsider)?.name ?? null,
    seatId: task.holder?.seatId ?? null,
    text: task.text,
    answer: task.answer ?? null,
    parent: task.parent ?? null,
    costUsd: task.costUsd,
    createdAt: iso(task.createdAt),
    begunAt: task.begunAt === undefined ? null : iso(task.begunAt),
    endedAt: task.endedAt === undefined ? null : iso(task.endedAt),
    byOperator: task.origin === "operator",
    question: task.question?.text ?? null,
    reason: task.reason ?? null,
    lastSaid: task.lastSaid ?? null,
    failedChecks: task.failedChecks,
    commits: task.commits ?? [],
    retryOf: task.retryOf ?? null,
    retriedAs: task.retriedAs ?? null,
    needsPerson: needKindOf(task) !== undefined,
  };
}

export function iso(time: number): string {
  return new Date(time).toISOString();
}
