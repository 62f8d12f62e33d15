import { describe, hasCode, type Warn } from "../base/errors.ts";
import { doubling, pause } from "../base/time.ts";
import type { Draft } from "../mesh/envelope.ts";
import type { Mail, SetAside } from "./mail.ts";
import { noticeFor } from "./set-aside.ts";
import type { InboxStore } from "./spool.ts";

export interface NoticeHost {
  principal: string;
  store: InboxStore;
  sync: () => Promise<void>;
  send: (draft: Draft, id: string, about: Mail) => Promise<unknown>;
  warn: Warn;
}

const MAX_RETRY_MS = 60_000;

/** Tells the senders of parked mail. A notice stays owed in the spool until the broker has it. */
export class Notices {
  readonly #host: NoticeHost;
  readonly #closed = new AbortController();
  #isSending = false;

  constructor(host: NoticeHost) {
    this.#host = host;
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
          this.#host.warn(`The sender of a parked message has not been told yet: ${describe(error)}`);
        await pause(doubling(500, failures++, MAX_RETRY_MS), signal);
      }
    }
    this.#isSending = false;
  }

  close(): void {
    this.#closed.abort();
  }

  #next(): SetAside | undefined {
    return this.#host.store.inbox.setAside.values().find(({ owesNotice }) => owesNotice);
  }

  async #tell(entry: SetAside): Promise<void> {
    const { principal, store, sync, send, warn } = this.#host;
    const { id, draft } = noticeFor(entry, principal);
    await sync();
    await send(draft, id, entry.mail).catch((error: unknown) =>
      hasCode(error, "mesh_denied")
        ? warn(`The sender of a parked message cannot be told: ${describe(error)}`)
        : Promise.reject(error),
    );
    // By now the spool may belong to the next mailbox, or a person may have decided on the message.
    if (!this.#closed.signal.aborted && store.inbox.setAside.get(entry.mail.key) === entry)
      store.record([{ type: "setAside", entry: { ...entry, owesNotice: false } }]);
  }
}
