import type { SeatSpec } from "../api/seat-spec.ts";
import { findCheckout } from "../config/checkout.ts";
import { chooseTools } from "../config/tool-choice.ts";

const NAMES_SHOWN = 5;
const WRITERS = ["bash", "edit", "write"];

/** One warning for each checkout in which one of the `named` seats can spoil another seat's work. */
export function sharingWarnings(specs: readonly SeatSpec[], named: ReadonlySet<string>): string[] {
  const byFolder = Map.groupBy(specs.filter(canWrite), ({ cwd }) => cwd);
  const byCheckout = Map.groupBy(byFolder, ([folder]) => findCheckout(folder));
  return [...byCheckout].flatMap(([checkout, folders]) => {
    const names = folders.flatMap(([, seats]) => seats.map(({ name }) => name)).sort();
    if (!checkout || names.length < 2 || !names.some((name) => named.has(name))) return [];
    const more = names.length > NAMES_SHOWN ? [`${names.length - NAMES_SHOWN} more`] : [];
    const who = new Intl.ListFormat("en-GB").format([...names.slice(0, NAMES_SHOWN), ...more]);
    return `${who} can write in the same checkout, ${checkout}, so one may commit or undo another's edits. Give each its own with "worktree: true".`;
  });
}

function canWrite(spec: SeatSpec): boolean {
  const { allowed = WRITERS, denied } = chooseTools(spec);
  return allowed.some((tool) => mayWrite(tool) && !denied.includes(tool));
}

/** Of a tool that we do not know, the worst is assumed. */
export function mayWrite(tool: string): boolean {
  return !/^(?:read|grep|find|ls|cotal_\w+)$/.test(tool);
}
