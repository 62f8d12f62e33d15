import type { EndState, TaskRecord } from "../api/task.ts";

export const MAX_CHECKS = 3;

export function reminder({ id, from, answer }: TaskRecord): string {
  const gap =
    answer === undefined
      ? `You have not answered task ${id}, and ${from.name} does not see your chat text.`
      : `Task ${id} is still open, because only an outcome ends it.`;
  return `${gap} Answer with cotal_dm, and set outcome to done, failed or question.`;
}

export function whyUnanswered({ holder, answer }: TaskRecord): string {
  return `${holder?.name} ended its turn without ${answer === undefined ? "answering" : "an outcome"}, also after a reminder.`;
}

export function checkFailed({ id, from, failedChecks }: TaskRecord, command: string, output: string): string {
  return `Task ${id} is not done: the check "${command}" failed (try ${failedChecks} of ${MAX_CHECKS}). Fix that, and answer ${from.name} again with cotal_dm and an outcome. The output ended:\n${output}`;
}

export function givenBack({ id, from }: TaskRecord): string {
  return `Task ${id} from ${from.name} is no longer yours: it went back to the queue of its role when you left. Do not carry on with it or answer it, unless it arrives again as new mail.`;
}

export function movedOn({ id, from }: TaskRecord, to: string): string {
  return `Task ${id} from ${from.name} is no longer yours: it went to ${to} while your host was away from the mesh. Do not carry on with it or answer it, unless it arrives again as new mail.`;
}

export function withdrawn({ id, from }: TaskRecord, reason: string): string {
  return `Task ${id} from ${from.name} has ended. ${reason} Do not carry on with it or answer it.`;
}

/** For the sender. It holds none of the holder's chat text, which no peer may see. */
export function endedWithoutAnswer({ id, to }: TaskRecord, state: EndState, reason: string): string {
  return `Task ${id} to ${to.name} has ended as ${state}. ${reason} No further answer will come.`;
}

export function takenOver(id: string, formerHolder: string): string {
  return `Task ${id} was begun by ${formerHolder}, who left it unfinished. Look at what is already done before you start.`;
}
