// Finds an item's key, and the keys that it waits for, in what a person has written.
import { MAX_ITEMS, plainKey } from "../../api/backlog.ts";
import { digest } from "../../base/text.ts";

/** A key that an item waits for. */
export interface Mention {
  key: string;
  /** How many lines below the start of the text it stands. */
  lineOffset: number;
  /** "It broke after #12 was merged" may be history, so such a key need not be known. */
  isInPassing: boolean;
}

const MAX_SLUG_CHARS = 32;
// These look like a tracker's keys, and are none.
const STANDARDS = "UTF|UCS|SHA|MD|CRC|AES|RSA|ISO|RFC|IEEE|ECMA|PEP|CVE|CWE|GPT|HTTP|TLS|BSD|GPL|COVID";
const KEY = String.raw`(?:#\d+|T\d{3,4}|(?!(?:${STANDARDS})-)[A-Z][A-Z\d_]*(?:-[A-Z]+)*-\d+(?:\.\d+)*)(?![\p{L}\p{N}]|-\w)`;
const WHOLE_KEY = new RegExp(`^${KEY}$`, "u");
const LEADING_KEY = new RegExp(
  String.raw`^[*_\x60~[(]*(?:[Ii]ssue )?(${KEY})(?:\]\(\S*\))?[*_\x60\]):.]*(?:\s+[-–—:|])?\s*`,
  "u",
);
const TRAILING_KEY = new RegExp(String.raw`\s(?:[([]|\(\[)(${KEY})(?:\]\(\S*\))?[)\]]?\.?$`, "u");
const PHRASE =
  /(?<![\p{L}\p{N}])(?<!(?:not|n't|no longer) )(?:(after)|depends?[ -](?:up)?on|blocked[ -]by)(?!\p{L})/giu;
const ASIDE = /\s*[([]\s*(?:after|depends on|blocked by)\b[^)\]]*[)\]]/giu;
const RANGE =
  /(#|\b[A-Z][A-Z\d_]*-|\bT)(\d+)(?:(?:[-–—]|\.\.| (?:[-–—]|\.\.|to|through) )\1|(?<=#\d+)(?:[-–—]|\.\.))(\d+)\b/g;
const WORD = String.raw`(?:issues? )?(#?[\p{L}\p{N}]+(?:[._-][\p{L}\p{N}]+)*)(?:\]\(\S*?\))?`;
const NEXT_IN_LINE = new RegExp(String.raw`(?:[^\S\n]|[,:&+/*_\x60[\]]|and\b)*${WORD}`, "iuy");
const NEXT_IN_LIST = new RegExp(
  String.raw`(?:, (?=#\d|T\d|\w+-\d)|[^\n]*\n\s*[-*+] +(?:\[.\] +)?[*_\x60[]*)${WORD}`,
  "iuy",
);

/** Takes a key from the start of a title, or from brackets at its end. */
export function keyInTitle(title: string): { key?: string; title: string } {
  const [lead, leading] = LEADING_KEY.exec(title) ?? [];
  if (lead) return { key: leading, title: title.slice(lead.length) };
  const [tail, trailing] = TRAILING_KEY.exec(title.replace(ASIDE, "")) ?? [];
  return { key: trailing, title: tail ? title.replace(tail, "").trimEnd() : title };
}

/** A key for an item that has none. It stays the same when the item moves, or gains a body or a dependency. */
export function keyFromTitle(title: string): string {
  const plain = title.replace(ASIDE, "").normalize("NFKC").toLowerCase();
  const words = plain.replace(/['’]/g, "").match(/[\p{L}\p{N}][\p{L}\p{M}\p{N}]*|[+#<>=%$@]|\p{So}/gu) ?? [];
  const slug = words.filter((word) => /^[\p{L}\p{N}]/u.test(word)).join("-");
  const whole = words.join("-");
  if (slug === whole && slug.length <= MAX_SLUG_CHARS && /\p{L}/u.test(slug)) return slug;
  const start = slug.length <= MAX_SLUG_CHARS ? slug : slug.slice(0, MAX_SLUG_CHARS - 6).replace(/-[^-]*$/, "");
  return `${start.toWellFormed() || "item"}-${digest(whole).slice(0, 6)}`;
}

/** The keys that follow "after", "depends on" or "blocked by". `isKnown` tells other kinds of keys from mere words. */
export function mentionsIn(written: string, isKnown: (plain: string) => boolean): Mention[] {
  const text = written
    .replace(/^ *(```|~~~)[^]*?^ *\1|<!--[^]*?-->/gm, (code) => code.replace(/.+/g, ""))
    .replace(/[^\S\n]+/g, " ")
    .replace(
      RANGE,
      (range, start: string, first: string, last: string) => spelledOut(start, first, last, isKnown) ?? range,
    );
  return [...text.matchAll(PHRASE)].flatMap(({ 0: phrase, 1: after, index }) => {
    const before = text.slice(0, index);
    const opensClause = /(?:^|[\n.,;:([*_–—-]) ?$/.test(before.slice(-3));
    const isInPassing = after !== undefined && !opensClause && before.includes("\n");
    const isList = /^[:*_ ]*\n/.test(text.slice(index + phrase.length, index + phrase.length + 8));
    const next = isList ? NEXT_IN_LIST : NEXT_IN_LINE;
    const mentions: Mention[] = [];
    next.lastIndex = index + phrase.length;
    for (let found; (found = next.exec(text));) {
      const key = found[1] ?? "";
      // "After 3 tries" and "after login" name no items, even if some have those keys.
      const endsClause = /^ ?(?:$|[\n.,;)\]]|and )/.test(text.slice(next.lastIndex, next.lastIndex + 5));
      const mayBeKey = /\D[-\d]/.test(key) || (endsClause && (opensClause || after === undefined));
      if (!WHOLE_KEY.test(key) && !(mayBeKey && isKnown(plainKey(key)))) break;
      mentions.push({ key, lineOffset: text.slice(0, next.lastIndex).split("\n").length - 1, isInPassing });
    }
    return mentions;
  });
}

/** A tracker's numbers have gaps, so only the ends of a range must be known. */
function spelledOut(
  start: string,
  first: string,
  last: string,
  isKnown: (plain: string) => boolean,
): string | undefined {
  const steps = Number(last) - Number(first);
  if (steps <= 0 || steps > MAX_ITEMS) return undefined;
  const keyAt = (step: number): string => start + String(Number(first) + step).padStart(first.length, "0");
  const between = Array.from({ length: steps - 1 }, (_, index) => keyAt(index + 1));
  return [keyAt(0), ...between.filter((key) => isKnown(plainKey(key))), keyAt(steps)].join(", ");
}
