import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import type { SeatSpec } from "../api/seat-spec.ts";
import { WorktreeStatus } from "../api/worktree.ts";
import { ifPresent } from "../base/files.ts";
import { worktreePath } from "../config/checkout.ts";

const StoredLook = v.object({ status: WorktreeStatus, stamp: v.string() });
export type StoredLook = v.InferOutput<typeof StoredLook>;
const File = v.pipe(v.string(), v.parseJson(), StoredLook);

export function lookFile(seatFolder: string): string {
  return join(seatFolder, "worktree.json");
}

/** What git last said of a seat's worktree. It can all be asked again, so a torn file counts as none. */
export function readLook(seatFolder: string, { name, worktree }: SeatSpec): StoredLook | undefined {
  if (!worktree) return undefined;
  const result = v.safeParse(
    File,
    ifPresent(() => readFileSync(lookFile(seatFolder), "utf8")),
  );
  return result.success && result.output.status.path === worktreePath(name, worktree) ? result.output : undefined;
}
