import { type EndState, isOpen, type TaskPart, type TaskRecord } from "../api/task.ts";
import { lost, onClaim, untilRecorded } from "./claim-machine.ts";
import type { ClaimEvent, HolderEvent, NewTask, TaskEvent, Transition } from "./machine-types.ts";
import { end, mailKeyOf, only, owing, step, andThen, UNBEGUN } from "./transitions.ts";
import { needKindOf } from "./view.ts";
import { checkFailed, endedWithoutAnswer, givenBack, MAX_CHECKS, reminder, withdrawn } from "./wording.ts";

const MAX_COMMITS = 200;

export function created(task: NewTask, now: number): Transition {
  const blank = { formerHolders: [], cues: [], isDelivered: false, isDismissed: false, costUsd: 0, steps: 0 };
  return step({ ...task, ...UNBEGUN, ...blank, createdAt: now, changedAt: now }, "sent", task.text);
}

export function isForRole({ to }: Pick<TaskRecord, "to">): boolean {
  return to.id.startsWith("@");
}

export { mailKeyOf };

/** Takes in one event. One that comes twice, too late or from the wrong seat gives `undefined`. */
export function advance(task: TaskRecord, event: TaskEvent, now: number): Transition | undefined {
  const next =
    "seatId" in event ? (task.holder?.seatId === event.seatId ? atHolder(task, event) : undefined) : other(task, event);
  if (!next || next.steps.length === 0) return next;
  const begunAt = task.begunAt ?? (next.task.holder || next.task.outsider ? now : undefined);
  const endedAt = isOpen(next.task) ? undefined : (task.endedAt ?? now);
  return { ...next, task: { ...next.task, begunAt, endedAt, changedAt: now } };
}

function other(task: TaskRecord, event: Exclude<TaskEvent, HolderEvent>): Transition | undefined {
  if (event.type === "dismissed")
    return !isOpen(task) && needKindOf(task) ? step({ ...task, isDismissed: true }, "dismissed") : undefined;
  if (event.type === "retried")
    return isOpen(task) ? undefined : step({ ...task, retriedAs: event.as }, "retried", event.as);
  if (!isOpen(task) && !(task.hasMovedOn && event.type === "begun")) return undefined;
  if (task.ending && event.type !== "heard") return undefined;
  const { question, holder } = task;
  switch (event.type) {
    case "begun": {
      if (holder) return undefined;
      const begun = { ...UNBEGUN, state: "working", holder: event.holder, outsider: undefined } as const;
      return step({ ...task, ...begun, hasMovedOn: undefined, reason: undefined, cues: [event.key] }, "begun");
    }
    case "answered": {
      if (question?.id !== event.questionId) return undefined;
      // A question that belonged to no task was stored as one, and is over with its answer.
      if (question.id === task.id) return end({ ...task, answer: event.text }, "done");
      const cues = holder ? [...new Set([...task.cues, event.key])] : [];
      return step({ ...task, state: "working", question: undefined, cues }, "answered", event.text);
    }
    case "ignored":
      if (question?.id !== event.questionId || question.isForPerson) return undefined;
      return step({ ...task, question: { ...question, isForPerson: true } }, "ignored");
    case "heard":
      return heard(task, event);
    case "stranded":
      if (task.isStranded === event.isStranded) return undefined;
      return event.isStranded ? step({ ...task, isStranded: true }, "stranded") : only({ ...task, isStranded: false });
    case "stopped":
      return stop(task, event);
  }
}

function atHolder(task: TaskRecord, event: HolderEvent): Transition | undefined {
  // The turn that ends a task goes on for a moment, and still belongs to it.
  if (event.type === "read") {
    const cues = task.cues.filter((key) => !event.keys.includes(key));
    const isDelivered = task.isDelivered || (!task.isClaimed && event.keys.includes(mailKeyOf(task)));
    return cues.length < task.cues.length ? only({ ...task, cues, isDelivered }) : undefined;
  }
  if (event.type === "said") return only({ ...task, lastSaid: event.text });
  if (event.type === "committed") {
    const byHash = new Map([...(task.commits ?? []), ...event.commits].map((commit) => [commit.hash, commit]));
    return only({ ...task, commits: [...byHash.values()].slice(-MAX_COMMITS) });
  }
  if (event.type === "spent") {
    const charged = { ...task, costUsd: task.costUsd + event.usd };
    if (!isOpen(task) || task.ending || event.capUsd === 0 || charged.costUsd < event.capUsd) return only(charged);
    return stop(charged, {
      state: "failed",
      reason: `It cost $${charged.costUsd.toFixed(2)}, and one task may cost $${event.capUsd}.`,
    });
  }
  if (isAboutClaim(event)) return onClaim(task, event);
  if (!isOpen(task))
    return event.type === "gaveBack" && (task.cues.length > 0 || task.isClaimed)
      ? only({ ...task, cues: [], isDelivered: true, isClaimed: undefined })
      : undefined;
  if (task.ending && event.type !== "gaveBack") return undefined;
  if ("messageId" in event && event.messageId === task.lastMessageId) return undefined;
  const working = { ...task, state: "working", question: undefined } as const;
  switch (event.type) {
    case "cued":
      return only({ ...task, cues: [...new Set([...task.cues, event.key])], isAnswerFresh: false });
    case "replied": {
      // What follows a `done` that awaits its check is a postscript.
      const answer = task.awaitsCheck ? task.answer : event.text;
      const isAnswerFresh = task.state === "working";
      return step({ ...task, answer, isAnswerFresh, lastMessageId: event.messageId }, "replied", event.text);
    }
    case "asked": {
      const { messageId: id, text, of, isForPerson } = event;
      if (task.question?.id === id) return undefined;
      const asking = { state: "asking", isAnswerFresh: false, awaitsCheck: false } as const;
      return step({ ...task, ...asking, question: { id, text, of, isForPerson } }, "asked", text);
    }
    case "concluded": {
      const concluded = { ...working, answer: event.text, lastMessageId: event.messageId };
      if (event.outcome === "done" && event.hasCheck)
        return step({ ...concluded, awaitsCheck: true }, "replied", event.text);
      const told = tellSender(end(concluded, event.outcome), event.text, { outcome: event.outcome }, event.messageId);
      return untilRecorded(task, told);
    }
    case "rested":
      return task.state === "working" && task.cues.length === 0 && !task.awaitsCheck
        ? untilRecorded(task, rested(task, event.hasCheck))
        : undefined;
    case "checked":
      return task.awaitsCheck ? untilRecorded(task, checked({ ...task, awaitsCheck: false }, event)) : undefined;
    case "gaveBack": {
      if (!isForRole(task) || !task.holder) return undefined;
      const formerHolders = [...task.formerHolders, task.holder];
      const next = step({ ...task, ...UNBEGUN, cues: [], answer: undefined, formerHolders }, "gaveBack");
      return owing(next, { kind: "aside", seatId: event.seatId, text: givenBack(task) });
    }
  }
}

function isAboutClaim(event: HolderEvent): event is HolderEvent & ClaimEvent {
  return ["claimed", "unclaimed", "recorded", "told", "lost"].includes(event.type);
}

function rested(task: TaskRecord, hasCheck: boolean): Transition {
  if (!task.isAnswerFresh) {
    if (!task.isReminded) return cue(step({ ...task, isReminded: true }, "reminded"), reminder(task));
    return giveUp(task, "unanswered", `${task.holder?.name} ended its turn without answering, also after a reminder.`);
  }
  if (hasCheck) return only({ ...task, awaitsCheck: true });
  const done = end(task, "done");
  // The sender has the answer. Only cotal-pi in another home has no way to know that it was the last.
  return task.origin === "elsewhere" ? tellSender(done, task.answer ?? "", { outcome: "done", repeat: true }) : done;
}

function checked(task: TaskRecord, { passed, command, output }: HolderEvent & { type: "checked" }): Transition {
  if (passed) {
    const next = andThen(step(task, "checkPassed", command), (now) => end(now, "done"));
    return tellSender(next, task.answer ?? "", { outcome: "done" });
  }
  const failedChecks = task.failedChecks + 1;
  const next = step({ ...task, failedChecks, isAnswerFresh: false }, "checkFailed", `${command}\n${output}`);
  if (failedChecks < MAX_CHECKS) return cue(next, checkFailed(next.task, command, output));
  return andThen(next, (now) => giveUp(now, "failed", `${command} still fails after ${MAX_CHECKS} tries.`));
}

function heard(task: TaskRecord, event: TaskEvent & { type: "heard" }): Transition | undefined {
  const { from, messageId, text, part } = event;
  // On a shared mesh, only the outcome that was recorded is ever published, by whichever seat.
  const isRecorded = task.isClaimed && part?.outcome !== undefined && part.outcome !== "question";
  if (isRecorded && task.holder && task.holder.id !== from.id)
    return andThen(lost(task, from.name), (now) => (isOpen(now) && heard(now, event)) || only(now));
  const isFromHolder = isForRole(task)
    ? isRecorded || !task.formerHolders.some(({ id }) => id === from.id)
    : from.id === task.to.id;
  if (task.holder || !isFromHolder || messageId === task.lastMessageId) return undefined;
  const told = { ...task, outsider: from, lastMessageId: messageId };
  // A peer that knows nothing of outcomes can only ever reply.
  const outcome = part ? part.outcome : "done";
  if (outcome === "question") {
    const question = { id: messageId, text, of: task.from.id, isForPerson: task.origin === "operator" };
    return step({ ...told, state: "asking", question }, "asked", text);
  }
  if (outcome === "done" || outcome === "failed") return end({ ...told, answer: text }, outcome);
  if (outcome) return end(told, outcome, text);
  return step({ ...told, state: task.question ? "asking" : "working", answer: text }, "replied", text);
}

/** Ends a task over its holder's head. */
function stop(
  task: TaskRecord,
  { state, reason, toldAs, isSilent }: Omit<TaskEvent & { type: "stopped" }, "type">,
): Transition {
  const spent = { ...task, isDelivered: task.isDelivered || !(task.isClaimed && task.holder) };
  const next =
    toldAs || isSilent ? end({ ...spent, lastMessageId: toldAs }, state, reason) : giveUp(spent, state, reason);
  const seatId = task.holder?.seatId;
  return seatId && seatId !== task.from.seatId
    ? owing(next, { kind: "aside", seatId, text: withdrawn(task, reason) })
    : next;
}

/** Ends a task that has no final answer, and tells whoever waits for one. The operator sees it in the store. */
function giveUp(task: TaskRecord, state: EndState, reason: string): Transition {
  const next = end(task, state, reason);
  const text = endedWithoutAnswer(task, state, reason);
  const { seatId } = task.from;
  if (!seatId) return task.origin === "operator" ? next : tellSender(next, text, { outcome: state });
  const told = owing(next, { kind: "note", seatId, text, replyTo: task.id });
  return { ...told, task: { ...told.task, lastMessageId: told.owed.at(-1)?.id } };
}

function tellSender(next: Transition, text: string, part: TaskPart, id?: string): Transition {
  const { holder, from, contextId, id: replyTo } = next.task;
  if (!holder) return next;
  const told = owing(next, { kind: "message", seatId: holder.seatId, to: from.id, text, replyTo, contextId, part }, id);
  return { ...told, task: { ...told.task, lastMessageId: told.owed.at(-1)?.id } };
}

/** Wakes the holder with a note, which it must read before its turn counts as over. */
function cue(next: Transition, text: string): Transition {
  const told = owing(next, { kind: "note", seatId: next.task.holder?.seatId ?? "", text });
  return { ...told, task: { ...told.task, cues: [...told.task.cues, ...told.owed.slice(-1).map(({ id }) => id)] } };
}
