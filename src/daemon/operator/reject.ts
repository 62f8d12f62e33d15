import type { Fix } from "../../api/command-line.ts";
import { Failure } from "../../api/errors.ts";
import { stateOf, type TaskRecord } from "../../api/task-record.ts";
import { isOpen, nameOf, shortId } from "../../api/task.ts";
import { isSamePath } from "../../base/files.ts";
import { branchOf, repositoryOf } from "../../config/checkout.ts";
import type { LandingResult } from "../../git/landing-machine.ts";
import type { Seat } from "../../seat/seat.ts";
import { noSuchTask } from "../../tasks/view.ts";
import { named } from "../../tasks/wording.ts";
import type { Supervisor } from "../supervisor.ts";

/** Reverts landed tasks, the latest first. It stops at the first that it must refuse, and those before it stay rejected. */
export async function reject(supervisor: Supervisor, given: readonly string[]): Promise<TaskRecord[]> {
  const { tasks, store } = supervisor;
  // An item that was sent back with a note may have landed more than once.
  const triesOf = (task: TaskRecord | undefined): TaskRecord[] =>
    task ? [task, ...triesOf(tasks.get(task.retryOf ?? ""))] : [];
  const ids = given.flatMap((id) => {
    const tries = triesOf(tasks.get(id));
    const landed = tries.some(isOpen) ? [] : tries.filter((task) => task.landed && !task.isRejected);
    return landed.length > 0 ? landed.map((task) => task.id) : id;
  });
  const chosen = [...new Set(ids)].map((id) => {
    const task = tasks.get(id);
    if (!task) throw noSuchTask(id);
    const { landed } = task;
    if (!landed)
      throw refusal(
        task,
        isOpen(task) ? `it is still ${stateOf(task).state}.` : "it has landed no change.",
        isOpen(task) ? { lead: "Withdraw it with:", command: "cancel", args: [shortId(id)] } : undefined,
      );
    const later = tasks
      .dependentsOf(id)
      .filter((each) => !ids.includes(each.id) && (isOpen(each) || (each.landed && !each.isRejected)));
    if (later.length > 0 && !task.isRejected)
      throw refusal(task, `later work depends on it: ${later.map(nameOf).join(", ")}. Reject or cancel that first.`);
    return { task, landed };
  });
  const rejected: string[] = [];
  for (const { task, landed } of chosen.toSorted((a, b) => (b.task.endedAt ?? 0) - (a.task.endedAt ?? 0))) {
    if (task.isRejected) continue;
    const seat = seatLandingOn(supervisor, task, landed.branch);
    const why = seat
      ? whyNotReverted(await seat.send({ type: "revert", id: task.id, commit: landed.commit }))
      : `no seat lands on ${landed.branch} any more, so nothing could check a revert.`;
    if (why)
      throw refusal(task, `${why}${rejected.length > 0 ? `\nThese have been rejected: ${rejected.join(", ")}.` : ""}`);
    tasks.apply(task.id, { type: "rejected" });
    rejected.push(nameOf(task));
    await store.synced();
  }
  return chosen.flatMap(({ task }) => tasks.get(task.id) ?? []);
}

/** The task's own seat comes first, since its check is the one that the task passed. */
function seatLandingOn(supervisor: Supervisor, { holder, repository }: TaskRecord, branch: string): Seat | undefined {
  const able = supervisor.seats().filter((seat) => {
    const { name, worktree } = seat.status().record.settings.spec;
    return (
      worktree &&
      (worktree.land ?? branchOf(name)) === branch &&
      (seat.id === holder?.seatId || isSamePath(repositoryOf(worktree.checkout) ?? "", repository ?? ""))
    );
  });
  return (
    able.find(({ id }) => id === holder?.seatId) ??
    able.find((seat) => seat.status().record.settings.spec.verify !== undefined) ??
    able[0]
  );
}

/** A revert that changes nothing has found the change gone already. */
function whyNotReverted(result: LandingResult): string | undefined {
  switch (result.kind) {
    case "landed":
    case "unchanged":
      return undefined;
    case "conflict":
      return `its revert conflicts with later work in ${named(result.files)}.`;
    case "failed":
      return `the branch fails its check without it.\n$ ${result.command}\n${result.output}`;
    case "held":
      return result.problem.message;
    case "weakened":
    case "refused":
      return "its revert was refused at the check.";
  }
}

function refusal(task: TaskRecord, why: string, fix?: Fix): Failure {
  return new Failure("not_rejectable", `${nameOf(task)} was not rejected: ${why}`, { fix });
}
