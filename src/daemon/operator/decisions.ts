// What a person decides about a task that exists: to accept, reject, cancel, retry or answer it.
import { type Handlers, OPERATOR_CALLS } from "../../api/calls.ts";
import { Failure } from "../../api/errors.ts";
import type { Cancelled } from "../../api/results.ts";
import { isAtGate, isLanding, stateOf, type TaskRecord } from "../../api/task-record.ts";
import { isOpen, type Need, shortId, type Task } from "../../api/task.ts";
import { masked } from "../../base/masking.ts";
import { pause, timeLimit } from "../../base/time.ts";
import { checkSize } from "../../mesh/publish.ts";
import type { TaskStore } from "../../tasks/store.ts";
import { needOfParked, noSuchTask, retriable, taskOf } from "../../tasks/view.ts";
import { sentBack } from "../../tasks/wording.ts";
import type { Supervisor } from "../supervisor.ts";
import type { Operator } from "./operator.ts";
import { operatorOn, type OperatorPeer } from "./peer.ts";
import type { Reverts } from "./reject.ts";

type DecisionCalls = Pick<Handlers<typeof OPERATOR_CALLS>, "reject" | "accept" | "cancel" | "retry" | "answerQuestion">;
type Retry = Parameters<DecisionCalls["retry"]>[0]["retries"][number];

const LANDING_PATIENCE_MS = 15_000;
const LANDING_POLL_MS = 20;

export function decisionCalls(supervisor: Supervisor, operator: Operator, reverts: Reverts): DecisionCalls {
  const { store, tasks } = supervisor;
  return {
    reject: async ({ ids }, hungUp) => ({ tasks: (await reverts.reject(ids, hungUp)).map(shownTask) }),
    accept: async ({ ids }) => {
      const accepted = store.change(() => ids.map((id) => accept(tasks, id)));
      await store.synced();
      return { tasks: accepted.map(shownTask) };
    },
    cancel: async (request) => {
      const { ids } = request;
      // It is too late for a task whose commit is just being put on the branch, and that takes only a moment.
      const isAnyLanding = (): boolean => ids.flatMap((id) => tasks.get(id) ?? []).some(isLanding);
      for (const patience = timeLimit(LANDING_PATIENCE_MS); isAnyLanding(); await pause(LANDING_POLL_MS))
        if (patience.aborted)
          throw new Failure(
            "superseded",
            "Nothing was cancelled, because a task may have landed already. That is settled once its seat runs, and can reach the remote if it pushes.",
          );
      const cancelled = cancel(tasks, request);
      await store.synced();
      await operator.withdrawRequests(cancelled.cancelled.flatMap(({ id }) => tasks.get(id) ?? []));
      return cancelled;
    },
    retry: async ({ retries, messages }) => {
      const joined = await Promise.all(retries.map(async (each) => ({ ...each, peer: await operator.join(each.on) })));
      const released = store.change(() => {
        for (const each of joined) retry(tasks, each, each.peer);
        return messages.map(({ id, as }) => retryParked(tasks, id, as));
      });
      await store.synced();
      await Promise.all(joined.map(({ as, peer }) => peer.confirmed(as)));
      return { tasks: retries.flatMap(({ as }) => tasks.get(as) ?? []).map(shownTask), messages: released };
    },
    answerQuestion: async ({ id, taskId, questionId, text, ...where }) => {
      const peer = await operator.join(where);
      checkSize(peer.connection, text);
      store.change(() => {
        const task = tasks.get(taskId);
        // This is a repeat of a call that has already stored its answer.
        if (task?.unread.includes(id)) return;
        const to = (task?.holder ?? task?.outsider)?.id;
        if (!task || !tasks.apply(taskId, { type: "answered", questionId, key: id, text }))
          throw new Failure(
            "no_dialog",
            `Nothing was sent: that question has just been answered, or its task has ended.`,
          );
        const { contextId } = task;
        tasks.owe({
          id,
          kind: "message",
          seatId: operatorOn(peer.mesh),
          taskId,
          to,
          text,
          replyTo: questionId,
          contextId,
        });
      });
      await peer.confirmed(id);
    },
  };
}

function retry(tasks: TaskStore, { id, as, to, note }: Retry, peer: OperatorPeer): void {
  const old = tasks.get(id);
  if (old?.retriedAs === as) return;
  const task = retriable(old, id);
  const { key, project, after, sessionKey, branch, repository } = task;
  const goesOn =
    note === undefined
      ? { text: task.text }
      : { text: sentBack(task, note), sessionKey, branch: task.landed === undefined ? branch : undefined, repository };
  checkSize(peer.connection, goesOn.text);
  tasks.apply(id, { type: "retried", as, takesBranch: goesOn.branch !== undefined });
  peer.sendTask(tasks, {
    ...goesOn,
    id: as,
    to,
    key,
    project,
    after: after?.filter((each) => tasks.get(each)),
    retryOf: id,
  });
}

function accept(tasks: TaskStore, id: string): TaskRecord {
  const task = tasks.apply(id, { type: "accepted" }) ?? tasks.get(id);
  if (!task) throw noSuchTask(id);
  if (tasks.story(task).steps.some(({ kind }) => kind === "accepted") && (isAtGate(task) || task.landed)) return task;
  throw new Failure(
    "no_dialog",
    `Task ${shortId(id)} is ${stateOf(task).state}, and has no change that waits to be accepted.`,
    { fix: { lead: "See:", command: "tasks", args: [shortId(id)] } },
  );
}

function retryParked(tasks: TaskStore, id: string, as: string): Need {
  const message = tasks.decideOnParked(id, as);
  if (message?.retriedAs === as) return needOfParked(message);
  throw new Failure("not_retriable", `Message ${shortId(id)} has already been sent again or dismissed.`);
}

/** With a `failure` the tasks have failed for that reason, and only what was handed on for them is cancelled. */
function cancel(
  tasks: TaskStore,
  { ids, wereOpen = [], waiting, failure }: Parameters<DecisionCalls["cancel"]>[0],
): Cancelled {
  /** What was handed on for a task goes with it, since nobody waits for that any more. */
  const withdraw = (id: string, isHandedOn: boolean): TaskRecord[] => {
    const reason = isHandedOn
      ? "The operator cancelled the task that it was part of."
      : (failure ?? "The operator cancelled it.");
    const state = failure === undefined || isHandedOn ? "cancelled" : "failed";
    const task = tasks.apply(id, { type: "stopped", state, reason, isSilent: isHandedOn });
    if (!task) return [];
    // Its message may not have left yet.
    tasks.removeOwed(task);
    return [task, ...tasks.children(id).flatMap((child) => withdraw(child.id, true))];
  };
  return tasks.change(() => {
    const others = tasks.needs().filter(({ id }) => ids.includes(id) && !tasks.get(id));
    const { dialog: dialogs = [], parked: messages = [] } = Object.groupBy(others, ({ kind }) => kind);
    for (const { id } of messages) tasks.decideOnParked(id);
    for (const { id } of dialogs) tasks.dismissDialog(id);
    for (const { sentAt: _, ...request } of waiting) tasks.add(request);
    const named = [...new Set(ids)].flatMap((id) => tasks.get(id) ?? []);
    const cancelled = named.filter(isOpen).flatMap(({ id }) => withdraw(id, false));
    const ended = named.filter((task) => !isOpen(task));
    const givenUp = ended.filter(({ id }) => !wereOpen.includes(id));
    const dismissed = givenUp.flatMap(({ id }) => tasks.apply(id, { type: "dismissed" }) ?? []);
    // Giving up a task that others wait for gives them up too. A set also visits what is added to it meanwhile.
    const blocked = new Set(givenUp.flatMap(({ id }) => tasks.blockedBy(id)));
    for (const id of blocked) {
      const reason = "The operator gave up a task that it waited for.";
      cancelled.push(...[tasks.apply(id, { type: "stopped", state: "cancelled", reason }) ?? []].flat());
      for (const next of tasks.blockedBy(id)) blocked.add(next);
    }
    const shownNow = (task: TaskRecord): Task => shownTask(tasks.get(task.id) ?? task);
    const unchanged = ended.filter(({ id }) => !dismissed.some((task) => task.id === id));
    return {
      cancelled: cancelled.map(shownNow),
      dismissed: dismissed.map(shownNow),
      unchanged: unchanged.map(shownTask),
      dialogs,
      messages,
    };
  });
}

function shownTask(task: TaskRecord): Task {
  return masked(taskOf(task));
}
