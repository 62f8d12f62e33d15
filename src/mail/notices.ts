import { describe, hasCode, type Warn } from "../base/errors.ts";
import { doubling, pause } from "../base/time.ts";
import type { SetAside } from "./mail.ts";
import type { Mailbox } from "./mailbox.ts";
import { noticeFor } from "./set-aside.ts";

const MAX_RETRY_MS = 60_000;

/** Tells the senders of parked mail, for a Pi without a daemon. A seat has the outbox for that. */
export class Notices {
  readonly #mailbox: Mailbox;
  readonly #warn: Warn;
  readonly #closed = new AbortController();
  #isSending = false;

  constructor(mailbox: Mailbox, warn: Warn) {
    this.#mailbox = mailbox;
    this.#warn = warn;
  }

  async sendOwed(): Promise<void> {
    if (this.#isSending) return;
    this.#isSending = true;
    const { signal } = this.#closed;
    for (let failures = 0, entry = this.#next(); entry && !signal.aborted; entry = this.#next()) {
      try {
        await this.#tell(entry);
        failures = 0;
      } catch (error) {
        if (failures === 0 && !signal.aborted)
          this.#warn(`The sender of a parked message has not been told yet: ${describe(error)}`);
        await pause(doubling(500, failures++, MAX_RETRY_MS), signal);
      }
    }
    this.#isSending = false;
  }

  close(): void {
    this.#closed.abort();
  }

  #next(): SetAside | undefined {
    return this.#mailbox.inbox.setAside.values().find(({ owesNotice }) => owesNotice);
  }

  async #tell(entry: SetAside): Promise<void> {
    const { id, draft } = noticeFor(entry, this.#mailbox.principal);
    await this.#mailbox.sync();
    await this.#mailbox.send(draft, id).catch((error: unknown) => {
      if (!hasCode(error, "mesh_denied")) throw error;
      this.#warn(`The sender of a parked message cannot be told: ${describe(error)}`);
    });
    this.#mailbox.markNoticed(entry);
  }
}
