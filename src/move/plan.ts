// What the importing command leaves for the daemon, beside the seats' new files.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { Owed } from "../api/task.ts";
import { Period } from "../api/team-limits.ts";
import type { Format } from "../base/records.ts";
import type { Home } from "../config/home.ts";
import { type SeatPaths, seatPaths } from "../seat/store.ts";
import { Claim } from "../worktree/claim.ts";
import { Snapshot } from "../worktree/snapshot.ts";
import { type CarriedTask, carriedTaskIn, CarriedWorktree, TASKS, Word } from "./manifest.ts";

export const PLAN = "plan.json";

/** How a worktree was before the import touched it. A branch that did not exist has an empty tip. */
export const Before = v.object({
  seatId: v.string(),
  repository: v.string(),
  tips: v.record(v.string(), v.string()),
  snapshot: v.optional(Snapshot),
  claim: v.optional(Claim),
});
export type Before = v.InferOutput<typeof Before>;

export const Plan = v.object({
  /** The archive's. */
  id: Word,
  seats: v.array(v.object({ id: Word, worktree: v.optional(CarriedWorktree) })),
  periods: v.array(Period),
  owed: v.array(Owed),
  /** Open tasks whose answers can no longer reach the seats that sent them. */
  cutOff: v.array(v.string()),
  undo: v.array(Before),
  /** Until this is stored, an import that is cut off is undone. From then on it is finished. */
  isCommitted: v.boolean(),
});
export type Plan = v.InferOutput<typeof Plan>;

export const PLAN_FORMAT: Format<Plan> = { schema: Plan, migrations: [] };

export function stagedPaths(home: Home, folder: string, id: string): SeatPaths {
  return seatPaths({ ...home, seats: join(folder, "seats") }, id);
}

export function readCarriedTasks(folder: string): CarriedTask[] {
  const lines = readFileSync(join(folder, TASKS), "utf8").split("\n").filter(Boolean);
  return lines.map(carriedTaskIn);
}

/** One period of two hosts counts what either has spent. Of two periods, the later holds. */
export function mergedPeriod(here: Period | undefined, arriving: Period): Period {
  if (!here || here.startedAt < arriving.startedAt) return arriving;
  const counted = { ...here.counted };
  let more = 0;
  for (const [id, total] of Object.entries(arriving.counted)) {
    more += Math.max(total - (counted[id] ?? total), 0);
    counted[id] = Math.max(total, counted[id] ?? 0);
  }
  const isSame = here.startedAt === arriving.startedAt;
  return { ...here, counted, spentUsd: isSame ? Math.max(here.spentUsd + more, arriving.spentUsd) : here.spentUsd };
}
