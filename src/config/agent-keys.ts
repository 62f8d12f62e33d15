import type { Persona } from "../api/seat-spec.ts";

/** Other tools' spellings of the keys that we honour, without case, `-` or `_`. */
const SPELLINGS = new Map([
  ["tools", "tools"],
  ["allowedtools", "tools"],
  ["disallowedtools", "disallowedTools"],
  ["excludetools", "disallowedTools"],
  ["thinking", "thinking"],
]);

/** Keys that only describe an agent. Any other that we do not apply might have been a limit, and is warned of. */
const DESCRIPTIVE =
  /^(?:colou?r|icon|emoji|avatar|theme|title|displayname|alias(?:es)?|authors?|version|licen[sc]e|category|keywords|source|created|updated|argumenthint|examples?|context|user|assistant|commentary)$/;

/** The key of ours that a key of an agent file stands for. */
export function ownSpelling(key: string): string {
  return SPELLINGS.get(lettersOf(key)) ?? key;
}

export function isDescriptive(key: string): boolean {
  return DESCRIPTIVE.test(lettersOf(key));
}

export function ignoredKeysWarning(persona: Persona | undefined): string | undefined {
  if (!persona?.ignored) return undefined;
  return `cotal-pi does not apply these keys of ${persona.path}, so any limit that they set does not hold: ${persona.ignored.join(", ")}.`;
}

function lettersOf(key: string): string {
  return key.toLowerCase().replace(/[-_]/g, "");
}
