import { appendFileSync, readFileSync } from "node:fs";
import * as v from "valibot";
import { MIGRATIONS } from "../api/migrations.ts";
import { CodedError, describe } from "../base/errors.ts";
import { ifPresent, PRIVATE_FILE, replaceFile, syncFile } from "../base/files.ts";
import { decodeRecord, parseJsonLines, versionOf } from "../base/records.ts";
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
const RETRY_MS = 500;

/** A seat's inbox as an append-only file, rewritten whenever most of it is about finished mail. */
export class Spool implements InboxStore {
  readonly inbox = new Inbox();
  problem: string | undefined;
  readonly #path: string;
  #appendedBytes = 0;
  #snapshotBytes = 0;
  /** The file is missing, torn or behind the inbox, so appending to it would not be safe. */
  #stale: boolean;
  #retryAt = 0;

  constructor(path: string) {
    this.#path = path;
    const text = ifPresent(() => readFileSync(path, "utf8")) ?? "";
    const { entries, torn } = parseJsonLines(text);
    for (const entry of entries) {
      if (v.is(VersionLine, entry)) decodeRecord(path, FORMAT, entry);
      else this.inbox.apply(checkedLine(path, entry));
    }
    this.#appendedBytes = text.length;
    this.#stale = torn > 0 || !text.endsWith("\n");
  }

  record(changes: Change[]): void {
    for (const change of changes) this.inbox.apply(change);
    if (this.#stale || this.#appendedBytes > COMPACT_AFTER_BYTES + this.#snapshotBytes) return this.#rewrite();
    const text = toLines(changes);
    this.#appendedBytes += text.length;
    this.#attempt(() => appendFileSync(this.#path, text, PRIVATE_FILE));
  }

  async sync(): Promise<void> {
    if (this.#stale) this.#rewrite();
    if (this.problem) throw new Error(this.problem);
    await syncFile(this.#path);
  }

  #rewrite(): void {
    if (Date.now() < this.#retryAt) return;
    const text = toLines([{ version: versionOf(FORMAT) }, ...this.inbox.snapshot()]);
    this.#snapshotBytes = text.length;
    this.#appendedBytes = 0;
    this.#attempt(() => replaceFile(this.#path, text));
  }

  #attempt(write: () => void): void {
    try {
      write();
      this.#stale = false;
      this.problem = undefined;
    } catch (error) {
      this.#stale = true;
      this.#retryAt = Date.now() + RETRY_MS;
      this.problem = `Mail cannot be saved, so none is acknowledged: ${describe(error)}`;
    }
  }
}

/** A line that is whole but wrong was not torn by a crash. Skipping it could lose mail, or have some done twice. */
function checkedLine(path: string, entry: unknown): Change {
  const line = v.safeParse(SpoolLine, entry);
  if (line.success) return line.output;
  const field = v.getDotPath(line.issues[0]) ?? "type";
  throw new CodedError(
    "damaged_record",
    `${path} is damaged: a line's ${field} is missing or not valid. Mend or remove that line.`,
  );
}

function toLines(entries: object[]): string {
  return entries.map((entry) => `${JSON.stringify(entry)}\n`).join("");
}
