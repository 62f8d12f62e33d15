/** The words as they would have to be typed in a shell. */
export function shellLine(words: readonly string[]): string {
  return words
    .map((word) => (/^[\p{L}\p{N}_.,/:@=-]+$/u.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
}
