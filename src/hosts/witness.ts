/**
 * Measures another host's silence without its clock or the broker's. All beats are in one stream, so a beat with a
 * lower revision than one of ours is older than that one. Only the time in which our own beats got through counts, so
 * an outage of the broker makes nobody look away.
 */
export class Witness {
  #beats: { revision: number; witnessedMs: number }[] = [];
  #lastAt = 0;

  /** `at` is by any steady clock. A gap counts for at most `longestGapMs`, and beats are kept for `keepMs`. */
  note(revision: number, at: number, longestGapMs: number, keepMs: number): void {
    // The bucket has been made anew.
    if (revision <= (this.#beats.at(-1)?.revision ?? 0)) this.#beats = [];
    const witnessedMs = (this.#beats.at(-1)?.witnessedMs ?? 0) + Math.min(at - this.#lastAt, longestGapMs);
    this.#lastAt = at;
    this.#beats.push({ revision, witnessedMs });
    while (witnessedMs - (this.#beats[1]?.witnessedMs ?? witnessedMs) >= keepMs) this.#beats.shift();
  }

  /** For how long, at least, a host whose last beat has this revision has been silent. */
  silenceMs(revision: number): number {
    const next = this.#beats.find((beat) => beat.revision > revision);
    return next ? (this.#beats.at(-1)?.witnessedMs ?? 0) - next.witnessedMs : 0;
  }
}
