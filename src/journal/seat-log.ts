import { appendFileSync, closeSync, fstatSync, openSync, readSync, renameSync, statSync } from "node:fs";
import { describe } from "../base/errors.ts";
import { ifPresent, PRIVATE_FILE } from "../base/files.ts";
import { parseJsonLines } from "../base/records.ts";

export type LogKind =
  | "seat"
  | "crash"
  | "mail"
  | "prompt"
  | "note"
  | "reply"
  | "tool"
  | "result"
  | "dialog"
  | "error"
  | "warning"
  | "stderr";

export interface LogEntry {
  at: string;
  seat: string;
  kind: LogKind;
  text: string;
}

const MAX_FILE_BYTES = 2 * 1024 * 1024;
const MAX_ENTRY_CHARS = 4000;

/** A seat's readable log, in two files of bounded size. Readers follow the files, so a slow one costs the seat nothing. */
export class SeatLog {
  readonly #path: string;
  readonly #seat: string;
  #size: number | undefined;
  #failing = false;

  constructor(path: string, seat: string) {
    this.#path = path;
    this.#seat = seat;
  }

  write(kind: LogKind, whole: string): void {
    const text = whole.length > MAX_ENTRY_CHARS ? `${whole.slice(0, MAX_ENTRY_CHARS)}…` : whole;
    const entry: LogEntry = { at: new Date().toISOString(), seat: this.#seat, kind, text };
    try {
      // A write before ours may have been torn, by a full disk or by a crash.
      const line = `${this.#size === undefined ? "\n" : ""}${JSON.stringify(entry)}\n`;
      this.#size ??= ifPresent(() => statSync(this.#path).size) ?? 0;
      if (this.#size > MAX_FILE_BYTES) {
        renameSync(this.#path, olderFile(this.#path));
        this.#size = 0;
      }
      appendFileSync(this.#path, line, PRIVATE_FILE);
      this.#size += Buffer.byteLength(line);
      this.#failing = false;
    } catch (error) {
      if (!this.#failing) console.error(`Cannot write ${this.#path}: ${describe(error)}`);
      this.#failing = true;
      this.#size = undefined;
    }
  }
}

/** Each `read` yields the entries written since the one before, across rotations. */
export class LogReader {
  readonly #path: string;
  #position: { inode: number; offset: number } | undefined;

  constructor(path: string) {
    this.#path = path;
  }

  read(): LogEntry[] {
    const current = ifPresent(() => statSync(this.#path));
    if (current && current.ino === this.#position?.inode)
      return current.size === this.#position.offset ? [] : this.#readOn(this.#path);
    return [...this.#readOn(olderFile(this.#path)), ...this.#readOn(this.#path)];
  }

  #readOn(path: string): LogEntry[] {
    const file = ifPresent(() => openSync(path, "r"));
    if (file === undefined) return [];
    try {
      const { ino: inode, size } = fstatSync(file);
      const offset = inode === this.#position?.inode && this.#position.offset <= size ? this.#position.offset : 0;
      const bytes = Buffer.alloc(size - offset);
      readSync(file, bytes, 0, bytes.length, offset);
      const wholeLines = bytes.lastIndexOf("\n") + 1;
      this.#position = { inode, offset: offset + wholeLines };
      return parseJsonLines(bytes.toString("utf8", 0, wholeLines)).entries as LogEntry[];
    } finally {
      closeSync(file);
    }
  }
}

function olderFile(path: string): string {
  return `${path}.1`;
}
