// The keys of tasks, and what `add` gives.
import * as v from "valibot";

export const MAX_ITEMS = 10_000;
export const MAX_BACKLOG_BYTES = 64 * 1024 * 1024;

/** A person's own name for a task. `#12` is the number of an issue, which the task's commit closes. */
export const TaskKey = v.pipe(
  v.string("must be text"),
  v.trim(),
  v.regex(/^#?[\p{L}\p{N}]\S{0,99}$/u, "must be one word of at most 100 characters, such as ABC-12 or '#12'"),
);

/** What two spellings of one key have in common. A shell would take `#12` for a comment, so `12` means it too. */
export function plainKey(key: string): string {
  return key.replace(/^#/, "").normalize().toLowerCase();
}

/** The line with which a task's commit closes its issue. */
export function closingTrailer({ key }: { key?: string | null }): string | undefined {
  return key && /^#\d+$/.test(key) ? `Closes ${key}` : undefined;
}

export interface AddedItem {
  /** Its task's id, or null in a dry run. */
  id: string | null;
  key: string;
  line: number;
  text: string;
  /** The keys of the items and tasks that it waits for. */
  after: string[];
}

export interface SkippedItem {
  key: string | null;
  line: number;
  title: string;
  /** `known` has been added before, and `repeated` stands in the file twice. A `note` is a line that is no item. */
  reason: "closed" | "known" | "repeated" | "note";
}

export interface Added {
  to: string;
  /** How the file was read, in words. */
  format: string;
  added: AddedItem[];
  skipped: SkippedItem[];
}
