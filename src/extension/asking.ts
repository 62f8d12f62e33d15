/** Questions to a supervisor that are still open, and that its successor has to be asked again. */
export class OpenQuestions {
  readonly #open = new Set<() => void>();

  /** Only the latest try may answer. `superseded` tells an earlier one that it no longer counts. */
  ask<T>(attempt: (superseded: AbortSignal) => Promise<T>): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    let latest: AbortController | undefined;
    const again = (): void => {
      latest?.abort();
      const { signal } = (latest = new AbortController());
      attempt(signal).then(
        (answer) => signal.aborted || resolve(answer),
        (error: unknown) => signal.aborted || reject(error),
      );
    };
    this.#open.add(again);
    again();
    return promise.finally(() => this.#open.delete(again));
  }

  askAgain(): void {
    for (const again of this.#open) again();
  }
}
