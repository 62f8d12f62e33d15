/**
 * The file beside a session that has a line for each time that its Pi was stopped in mid-turn, in epoch milliseconds.
 * A tool that is told to end still gets a result, which may even look like success,
 * so the session alone cannot tell that it was cut off.
 */
export function stopTimePath(sessionFile: string): string {
  return `${sessionFile}.stopped`;
}
