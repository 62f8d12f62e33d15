import { shownName } from "../api/shown-name.ts";
import type { SeatStatus } from "../api/status.ts";
import { describeBranch, type WorktreeStatus } from "../api/worktree.ts";
import { fit, table } from "./layout.ts";
import { oneLine, paint } from "./style.ts";

const HEADINGS = ["BRANCH", "COMMITS AHEAD", "FILES CHANGED", "NOT COMMITTED"];
const FILES_SHOWN = 15;

/** A row for each seat that has a worktree, or nothing. */
export function branchTable(seats: readonly SeatStatus[], width: number): string[] {
  const rows = seats.flatMap((seat) => {
    const { name, worktree } = seat;
    if (!worktree) return [];
    const { branch, ahead, changed, uncommitted } = worktree;
    // An agent may have left the branch that bears its name, and another project may have a branch of the same name.
    const shown = shownName(seat);
    const space = shown === name ? "" : ` (${shown.slice(0, -name.length - 1)})`;
    const label = branch?.startsWith("cotal/") ? branch + space : `${shown}: ${branch ?? "no branch"}`;
    return [[fit(oneLine(label), Math.max(width - 48, 20)), ...[ahead, changed, uncommitted].map(String)]];
  });
  return rows.length > 0 ? table([HEADINGS.map((heading) => paint("dim", heading)), ...rows], width) : [];
}

export function worktreeFacts(worktree: WorktreeStatus | null): [label: string, text: string][] {
  if (!worktree) return [];
  const files = worktree.files.slice(0, FILES_SHOWN).map((file) => oneLine(file));
  const more = worktree.changed > files.length ? [`and ${worktree.changed - files.length} more`] : [];
  return [
    ["branch", describeBranch(worktree)],
    ["changed", [...files, ...more].join("\n")],
  ];
}
