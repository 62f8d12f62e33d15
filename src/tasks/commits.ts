import type { Commit } from "../api/worktree.ts";
import type { TaskStore } from "./store.ts";

/** Commits that are found only after a crash or a kill have no tasks, and go to those whose turn was cut off. */
export function noteCommits(store: TaskStore, seatId: string, found: { commits: Commit[]; taskIds: string[] }): void {
  const cutOff = (): string[] => store.heldBy(seatId).flatMap(({ id, unread }) => (unread.length > 0 ? id : []));
  for (const id of found.taskIds.length > 0 ? found.taskIds : cutOff())
    store.apply(id, { type: "committed", seatId, commits: found.commits });
}
