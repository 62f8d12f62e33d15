import { isLanding, type TaskRecord } from "../api/task-record.ts";
import type { EndState } from "../api/task.ts";
import { masked } from "../base/masking.ts";
import { firstWords, idForModel, label } from "../mail/batch.ts";

export const MAX_CHECKS = 3;
export const MAX_UNRESOLVED = 3;
export const MAX_REVIEWS = 3;
const MAX_NAMED = 20;

export function reminder({ id, from, answer }: TaskRecord): string {
  const gap =
    answer === undefined
      ? `You have not answered task ${idForModel(id)}, and ${from.name} does not see your chat text.`
      : `Task ${idForModel(id)} is still open, because only an outcome ends it.`;
  return `${gap} Answer with cotal_dm, and set outcome to done, failed or question.`;
}

export function whyUnanswered({ holder, answer }: TaskRecord): string {
  return `${holder?.name} ended its turn without ${answer === undefined ? "answering" : "an outcome"}, also after a reminder.`;
}

export function checkFailed(
  { id, from, failedChecks }: TaskRecord,
  command: string,
  output: string,
  file?: string,
): string {
  return `Task ${idForModel(id)} is not done: the check "${command}" failed (try ${failedChecks} of ${MAX_CHECKS}). Fix that, and answer ${from.name} again with cotal_dm and an outcome. Its output:\n${output}${file ? `\nAll of it is in ${file}` : ""}`;
}

export function givenBack({ id, from }: TaskRecord): string {
  return `Task ${idForModel(id)} from ${from.name} is no longer yours: it went back to the queue of its role when you left. Do not carry on with it or answer it, unless it arrives again as new mail.`;
}

export function movedOn({ id, from }: TaskRecord, to: string): string {
  return `Task ${idForModel(id)} from ${from.name} is no longer yours: it went to ${to} while your host was away from the mesh. Do not carry on with it or answer it, unless it arrives again as new mail.`;
}

export function withdrawn({ id, from }: TaskRecord, reason: string): string {
  return `Task ${idForModel(id)} from ${from.name} has ended. ${reason} Do not carry on with it or answer it.`;
}

/** For the sender. It holds none of the holder's chat text, which no peer may see. */
export function endedWithoutAnswer({ id, from, to, text }: TaskRecord, state: EndState, reason: string): string {
  // A seat of ours gets this as a note, which has no heading to say what it is about.
  // The note is logged, and a secret that is cut short could no longer be masked there.
  const task = from.seatId ? `${idForModel(id)} ${firstWords(masked(text))}` : id;
  return `Task ${task} to ${to.name} has ended as ${state}. ${reason} No further answer will come.`;
}

export function takenOver(id: string, formerHolder: string): string {
  return `Task ${id} was begun by ${formerHolder}, who left it unfinished. Look at what is already done before you start.`;
}

export function named(items: readonly string[]): string {
  const more = items.length > MAX_NAMED ? ` and ${items.length - MAX_NAMED} more` : "";
  return items.slice(0, MAX_NAMED).map(label).join(", ") + more;
}

export function stillFails(command: string, failedTests: readonly string[] = []): string {
  return `${command} still fails after ${MAX_CHECKS} tries${failedTests.length > 0 ? `: ${named(failedTests)}` : ""}.`;
}

export function yourBranch(branch: string, verify: string | undefined): string {
  const check = verify === undefined ? "" : `, runs "${verify}"`;
  return `You are on the branch ${branch}. Commit your work there. When you say done, cotal-pi merges it${check} and lands it.`;
}

export function uncommitted({ id }: TaskRecord, files: readonly string[]): string {
  return `Task ${idForModel(id)} is not done: these files are not committed, and only commits land: ${named(files)}. Commit or remove them, and say done again.`;
}

export function nothingCommitted(branch: string, files: readonly string[]): string {
  return `Nothing was committed. Its changes to ${named(files)} are kept on ${branch}.`;
}

export function conflict({ id }: TaskRecord, landingBranch: string, files: readonly string[]): string {
  return `Task ${idForModel(id)} is not done: it conflicts with newer work on ${landingBranch}, which is now being merged into your branch. Resolve the conflict markers in ${named(files)}, keeping both sides' intent. Then commit, and say done again.`;
}

export function mergedWithConflicts(landingBranch: string, files: readonly string[]): string {
  return `${landingBranch} is being merged into your branch. Resolve the conflict markers in ${named(files)}, and commit.`;
}

export function unresolved(landingBranch: string, files: readonly string[]): string {
  return `Its conflict with ${landingBranch} is still not resolved after ${MAX_UNRESOLVED} tries: ${named(files)}.`;
}

export function mayLand(why: string, weakened: readonly string[]): string {
  return [why.trim(), ownEdits(weakened), "May it land?"].filter(Boolean).join(" ");
}

function ownEdits(files: readonly string[]): string {
  return files.length > 0 ? `The change passes its check only with its own edits to ${named(files)}.` : "";
}

export function noChange({ id }: TaskRecord): string {
  return `Task ${idForModel(id)} has no commit. If no change is right, say done again, and why. Otherwise make the change and commit it.`;
}

export function findings({ id }: TaskRecord, text: string): string {
  return `Task ${idForModel(id)} is not done: its reviewer asks for changes. Make them, commit, and say done again. The reviewer wrote:\n${text}`;
}

export function reviewRequest({ text }: TaskRecord, commit: string, diff: string, weakened: readonly string[]): string {
  const warning = weakened.length > 0 ? ` ${ownEdits(weakened)} Approve that only if the task calls for it.` : "";
  const request = `Review commit ${commit}, which has passed its check.${warning} Change nothing. Answer with cotal_dm: the outcome done lands it, and failed sends your text to its author.`;
  return [request, "The task:", text, "The change:", diff].join("\n\n");
}

export function sentBack({ text, landed, isRejected }: TaskRecord, note: string): string {
  const where = landed ? ` What was done for it ${isRejected ? "has been reverted" : "has landed"}.` : "";
  return `${text}\n\nThe operator sends this task back.${where} Their note:\n${note}`;
}

export function notAccepted(question: string): string {
  return `Your work has not landed. A person was asked this, and answers below: ${question}`;
}

export function deleted(task: TaskRecord, name: string): string {
  if (!isLanding(task)) return `${name} was deleted.`;
  return `${name} was deleted while it landed ${task.intended?.slice(0, 8)}, so the landing branch may have that commit.`;
}

export function tookTooLong(limitMs: number): string {
  return `It has been worked on for the ${limitMs / 1000} s that one task may take.`;
}

export function stalled({ id, holder, to }: TaskRecord, reason: string): string {
  return `Task ${idForModel(id)} cannot go on, because ${(holder ?? to).name} has stopped. ${reason} It waits for a person.`;
}
