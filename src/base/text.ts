import { diff } from "node:util";

/** Such as "1 seat" or "3 seats". */
export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`;
}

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

// Intl.Collator would do all this, but setting it up takes a tenth of the time of a whole command.

const DIGITS = 16;

/** A key that sorts as people expect: without regard to case or accents, and with "seat-9" before "seat-10". */
function naturalKey(text: string): string {
  return text
    .normalize("NFD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase()
    .replace(/\d+/g, (digits) => digits.padStart(DIGITS, "0"));
}

export function compareText(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}

export function sortedNaturally<T>(items: readonly T[], textOf: (item: T) => string): T[] {
  return items
    .map((item) => ({ item, key: naturalKey(textOf(item)) }))
    .sort((a, b) => compareText(a.key, b.key))
    .map(({ item }) => item);
}

export function isOlder(version: string, than: string): boolean {
  return naturalKey(version) < naturalKey(than);
}

/** The words as they would have to be typed in a shell. */
export function shellLine(words: readonly string[]): string {
  return words
    .map((word) => (/^[\p{L}\p{N}_.,/:@=-]+$/u.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
}

/** A short, stable stand-in for text that is too long or too free for a file name or a key. */
export function digest(text: string): string {
  // Loaded only now, since most commands never get here and the module is slow to load.
  const { createHash } = process.getBuiltinModule("node:crypto");
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}

export function clip(text: string, chars: number): string {
  return text.length > chars ? `${text.slice(0, chars - 1).toWellFormed()}…` : text;
}
