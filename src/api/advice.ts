// A word as `commandLine` writes it, which a shell takes as it stands.
const WORD = String.raw`(?:[\p{L}\p{N}_.,/:@=-]|'[^'\n]*'|\\')+`;
const ADVICE = new RegExp(
  String.raw`^([^]*\.) ([\w ,]{1,60}:) (cotal-pi (?:restart|up|resume|tasks)(?: ${WORD})*)$`,
  "u",
);

/**
 * A reason often ends with a sentence that gives its own remedy, such as "Raise it with: cotal-pi restart ada". Part of a
 * reason can be a provider's or a tool's text, so only plain or quoted words are taken for a command.
 */
export function splitAdvice(reason: string): { why: string; lead?: string; command?: string } {
  const [, why, lead, command] = ADVICE.exec(reason) ?? [];
  return why ? { why, lead, command } : { why: reason };
}
