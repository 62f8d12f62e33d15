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
