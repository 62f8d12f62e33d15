import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import { plainName } from "../config/checkout.ts";

/** Names the seat in its commits, with no change to any git config. The committer too, since a server may have none. */
export function authorEnv({ name, worktree }: SeatSpec): SeatEnv {
  if (!worktree) return {};
  // Git refuses a name that is all punctuation.
  const author = /[\p{L}\p{N}]/u.test(name) ? name : plainName(name);
  const email = `${plainName(name)}@cotal-pi.invalid`;
  return { GIT_AUTHOR_NAME: author, GIT_AUTHOR_EMAIL: email, GIT_COMMITTER_NAME: author, GIT_COMMITTER_EMAIL: email };
}
