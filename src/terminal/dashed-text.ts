const FLAG = /^(?:-|--|--?[A-Za-z][\w-]*(?:=.*)?)$/s;

/** Moves a last argument like "- a list item" or "-5" behind a `--`, where it cannot be taken for a flag. */
export function withDashedTextLast(argv: string[]): string[] {
  const text = argv.findLastIndex((word) => word.startsWith("-") && !FLAG.test(word));
  return text === -1 || argv.includes("--") ? argv : [...argv.toSpliced(text, 1), "--", ...argv.slice(text, text + 1)];
}
