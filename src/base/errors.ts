/** An error that a program can tell from others by its `code`, whatever its message says. */
export class CodedError<Code extends string = string> extends Error {
  readonly code: Code;
  /** Plain data about it, which crosses a call channel with it. */
  readonly details: unknown;

  constructor(code: Code, message: string, options?: ErrorOptions & { details?: unknown }) {
    super(message, options);
    this.code = code;
    this.details = options?.details;
  }
}

/** What the user typed is wrong, as opposed to something having failed. The CLI exits 2. */
export class UsageError extends CodedError<"usage"> {
  constructor(message: string, options?: ErrorOptions) {
    super("usage", message, options);
  }
}

export type Warn = (message: string) => void;

export function describe(error: unknown): string {
  return error instanceof Error ? error.message || error.name : String(error);
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}

/** Lets work that nobody awaits report its failure, so that it neither vanishes nor ends the process. */
export function inBackground(work: Promise<unknown>, what: string, warn: Warn): void {
  work.catch((error: unknown) => warn(`${what}: ${describe(error)}`));
}

/** Turns what the work throws at once into a rejection, as `Promise.try` does from Node 23 on. */
export async function attempt<T>(work: () => T | Promise<T>): Promise<T> {
  return work();
}
