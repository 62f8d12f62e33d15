import { describe } from "../base/errors.ts";
import { writeRecordAsync } from "../base/records.ts";
import { SEAT_FORMAT, type SeatRecord } from "./record.ts";

/** Keeps a file in step with a record that changes often, with one atomic write under way at a time. */
export class RecordWriter {
  problem: string | undefined;
  readonly #path: string;
  readonly #record: SeatRecord;
  #dirty = false;
  #writing: Promise<void> | undefined;
  #closed = false;

  constructor(path: string, record: SeatRecord) {
    this.#path = path;
    this.#record = record;
  }

  /** Never rejects. A failure stays in `problem` until a later save succeeds. */
  save(): Promise<void> {
    if (this.#closed) return Promise.resolve();
    this.#dirty = true;
    return (this.#writing ??= this.#writeUntilClean());
  }

  async saveOrThrow(): Promise<void> {
    await this.save();
    if (this.problem) throw new Error(this.problem);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#writing;
  }

  async #writeUntilClean(): Promise<void> {
    while (this.#dirty) {
      this.#dirty = false;
      this.problem = await writeRecordAsync(this.#path, SEAT_FORMAT, this.#record).then(
        () => undefined,
        (error: unknown) => `The seat's record cannot be saved: ${describe(error)}`,
      );
    }
    this.#writing = undefined;
  }
}
