import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { MIGRATIONS, SQL_STEPS } from "../api/migrations.ts";
import { OperatorMessage } from "../api/operator-message.ts";
import { ring } from "../base/bell.ts";
import { type Database, inTransaction, openDatabase } from "../base/database.ts";
import { masked } from "../base/masking.ts";
import { decodeRecord, parseJsonLines, versionOf } from "../base/records.ts";

/** `key` tells a second copy of a message from a new one. Without one, every copy is kept. */
export interface Arrival {
  key: string | undefined;
  message: OperatorMessage;
}

export interface InboxFilter {
  after: number;
  since: number;
  unread: boolean;
}

const MESSAGE = { schema: OperatorMessage, migrations: MIGRATIONS.operatorMessage };
const Writers = v.array(v.object({ id: v.string(), name: v.string() }));

/** The messages to the operator. Unlike the seats' history they are never trimmed, and survive a power cut. */
export class OperatorInbox {
  readonly #folder: string;
  readonly #database: Database;

  constructor(folder: string) {
    this.#folder = folder;
    this.#database = openDatabase(join(folder, "inbox.db"), { steps: SQL_STEPS.operatorInbox, durable: true });
    this.#importTextFile(join(folder, "inbox.jsonl"));
  }

  add(arrivals: readonly Arrival[]): void {
    inTransaction(this.#database, () => this.#insert(arrivals));
    ring(this.#folder);
  }

  /** The messages that have come after the one numbered `after`, which count as read from now on. */
  read({ after, since, unread }: InboxFilter): { messages: OperatorMessage[]; last: number } {
    const where = `WHERE seq > ? AND at >= ? ${unread ? "AND is_read = 0" : ""}`;
    return inTransaction(this.#database, () => {
      const messages = this.#select(`${where} ORDER BY seq`, after, since);
      this.#database.prepare(`UPDATE messages SET is_read = 1 ${where} AND is_read = 0`).run(after, since);
      return { messages, last: Number(this.#database.prepare("SELECT max(seq) AS seq FROM messages").get()?.seq) };
    });
  }

  /** For a message that another command has shown. */
  markRead(id: string): void {
    inTransaction(this.#database, () =>
      this.#database.prepare("UPDATE messages SET is_read = 1 WHERE key = ?").run(id),
    );
  }

  get unreadCount(): number {
    return Number(this.#database.prepare("SELECT count(*) AS count FROM messages WHERE is_read = 0").get()?.count);
  }

  firstReplyTo(id: string): OperatorMessage | undefined {
    return this.#select("WHERE reply_to = ? ORDER BY seq LIMIT 1", id)[0];
  }

  repliesTo(id: string): OperatorMessage[] {
    return this.#select("WHERE reply_to = ? ORDER BY seq", id);
  }

  /** Everyone who has ever written from a space. */
  writers(space: string): { id: string; name: string }[] {
    return v.parse(Writers, this.#database.prepare("SELECT id, name FROM writers WHERE space = ?").all(space));
  }

  close(): void {
    this.#database.close();
  }

  #insert(arrivals: readonly Arrival[]): void {
    const insert = this.#database.prepare(
      "INSERT OR IGNORE INTO messages (key, at, reply_to, body) VALUES (?, ?, ?, ?)",
    );
    const note = this.#database.prepare("INSERT OR REPLACE INTO writers VALUES (?, ?, ?)");
    for (const { key, message: whole } of arrivals) {
      const message = masked(whole);
      const body = JSON.stringify({ version: versionOf(MESSAGE), ...message });
      insert.run(key ?? null, Date.parse(message.at) || 0, message.replyTo ?? null, body);
      note.run(message.space, message.from.id, message.from.name);
    }
  }

  #select(clauses: string, ...values: (string | number)[]): OperatorMessage[] {
    return this.#database
      .prepare(`SELECT body FROM messages ${clauses}`)
      .all(...values)
      .map(({ body }) => decodeRecord(this.#database.location() ?? "", MESSAGE, JSON.parse(String(body))));
  }

  /** The inbox began as a file of JSON lines. That file stays, and whatever is appended to it is still taken in. */
  #importTextFile(path: string): void {
    const bytesRead = (): number =>
      Number(this.#database.prepare("SELECT bytes_read FROM old_inbox").get()?.bytes_read);
    if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) <= bytesRead()) return;
    inTransaction(this.#database, () => {
      const bytes = readFileSync(path);
      const { entries } = parseJsonLines(bytes.toString("utf8", bytesRead()));
      const messages = entries.map((entry) => decodeRecord(path, MESSAGE, entry));
      this.#insert(messages.map((message) => ({ key: message.id || undefined, message })));
      this.#database.prepare("UPDATE old_inbox SET bytes_read = ?").run(bytes.length);
    });
  }
}
