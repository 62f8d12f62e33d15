import { diff } from "node:util";

// A wrong letter and two swapped ones each count as two edits.
const MAX_EDITS = 2;
const MAX_CHARS = 40;
const MAX_OFFERED = 3;

/** The words that are the fewest edits away from what was typed, if any is close or begins with it. */
export function nearWords(typed: string, words: readonly string[]): string[] {
  const short = (word: string): string => word.toLowerCase().slice(0, MAX_CHARS);
  const edits = (word: string): number => diff(short(typed), short(word)).filter(([change]) => change !== 0).length;
  const near = words.filter((word) => edits(word) <= MAX_EDITS || (typed.length > 1 && word.startsWith(short(typed))));
  const fewest = near.reduce((least, word) => Math.min(least, edits(word)), Infinity);
  return near.filter((word) => edits(word) === fewest);
}

/** A sentence with a space in front, or nothing. */
export function offering(words: readonly string[]): string {
  const list = new Intl.ListFormat("en-GB", { type: "disjunction" }).format(words.slice(0, MAX_OFFERED));
  return list && ` Did you mean ${list}?`;
}

export function didYouMean(typed: string, words: readonly string[]): string {
  return offering(nearWords(typed, words));
}
