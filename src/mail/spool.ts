import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { decodeRecord, parseJsonLines } from "../base/records.ts";
import type { Store } from "../store/store.ts";
import { type Change, Inbox } from "./inbox.ts";
import { SpoolLine } from "./spool-lines.ts";

/** An inbox and the means of keeping it. */
export interface InboxStore {
  readonly inbox: Inbox;
  /** Why changes are only in memory for now. */
  readonly problem?: string;
  record: (changes: Change[]) => void;
  /** Resolves once everything recorded would survive a power cut. */
  sync: () => Promise<void>;
}

const FORMAT = { schema: v.object({}), migrations: MIGRATIONS.spool };
const VersionLine = v.looseObject({ version: v.number() });
const COMPACT_AFTER_BYTES = 256 * 1024;

/** A seat's inbox, stored as the list of its changes. The list is rewritten whenever most of it is about finished mail. */
export class Spool implements InboxStore {
  readonly inbox: Inbox;
  readonly #store: Store;
  readonly #seatId: string;
  #appendedBytes: number;
  #snapshotBytes = 0;

  constructor(store: Store, seatId: string) {
    this.#store = store;
    this.#seatId = seatId;
    store.flush();
    if (store.problem) throw new Failure(store.problem.code, store.problem.message);
    const lines = store.database
      .rows("SELECT change FROM mail WHERE seat_id = ? ORDER BY seq", seatId)
      .map(({ change }) => String(change));
    this.inbox = inboxOf(`The mail of ${seatId} in ${store.home.state}`, parseJsonLines(lines.join("\n")).entries);
    this.#appendedBytes = bytesOf(lines);
  }

  get problem(): string | undefined {
    const { problem } = this.#store;
    return problem && `Mail cannot be saved, so none is acknowledged: ${problem.message}`;
  }

  record(changes: Change[]): void {
    for (const change of changes) this.inbox.apply(change);
    const isRewrite = this.#appendedBytes > COMPACT_AFTER_BYTES + this.#snapshotBytes;
    const lines = (isRewrite ? this.inbox.snapshot() : changes).map((change) => JSON.stringify(change));
    if (isRewrite) [this.#snapshotBytes, this.#appendedBytes] = [bytesOf(lines), 0];
    else this.#appendedBytes += bytesOf(lines);
    const [{ database }, seatId] = [this.#store, this.#seatId];
    this.#store.changeSoon(() => {
      if (isRewrite) database.run("DELETE FROM mail WHERE seat_id = ?", seatId);
      for (const line of lines) database.run("INSERT INTO mail (seat_id, change) VALUES (?, ?)", seatId, line);
    });
  }

  sync(): Promise<void> {
    return this.#store.synced();
  }
}

/** For a seat that arrives from another host. */
export function replaceMail(store: Store, seatId: string, inbox: Inbox): void {
  store.change(() => {
    store.run("DELETE FROM mail WHERE seat_id = ?", seatId);
    for (const change of inbox.snapshot())
      store.run("INSERT INTO mail (seat_id, change) VALUES (?, ?)", seatId, JSON.stringify(change));
  });
}

/** What stored changes add up to. One that is wrong is not skipped, since that could lose mail or have some done twice. */
export function inboxOf(source: string, entries: readonly unknown[]): Inbox {
  const inbox = new Inbox();
  for (const entry of entries) {
    if (v.is(VersionLine, entry)) {
      decodeRecord(source, FORMAT, entry);
      continue;
    }
    const line = v.safeParse(SpoolLine, entry);
    if (!line.success) {
      const field = v.getDotPath(line.issues[0]) ?? "type";
      throw new Failure("damaged_record", `${source} is damaged: an entry's ${field} is missing or not valid.`);
    }
    inbox.apply(line.output);
  }
  return inbox;
}

function bytesOf(lines: readonly string[]): number {
  return lines.reduce((sum, line) => sum + line.length, 0);
}
