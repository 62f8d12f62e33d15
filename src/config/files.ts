import { readdirSync, readFileSync, statSync } from "node:fs";
import { writeFile, writeFileSync } from "atomically";
import { describe, hasCode } from "./errors.ts";

export const FORMAT_VERSION = 1;
export const PRIVATE_FILE = { mode: 0o600 } as const;
export const PRIVATE_FOLDER = { recursive: true, mode: 0o700 } as const;

export function ifPresent<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (hasCode(error, "ENOENT", "ENOTDIR")) return undefined;
    throw error;
  }
}

export function listFolder(folder: string): string[] {
  return ifPresent(() => readdirSync(folder)) ?? [];
}

export function isFolder(path: string): boolean {
  return ifPresent(() => statSync(path).isDirectory()) ?? false;
}

/** Reads a file that a person wrote. The decoder drops a byte-order mark. */
export function readUserText(path: string, maxBytes: number): string {
  const stats = statSync(path);
  if (!stats.isFile()) throw new Error(`${path} is not a file.`);
  if (stats.size > maxBytes) throw new Error(`${path} is over the limit of ${maxBytes / 1024} KB. Shorten it.`);
  const bytes = readFileSync(path);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new Error(`${path} is not UTF-8 text. Save it as UTF-8.`, { cause });
  }
}

export function checkFormat(path: string, version: unknown): void {
  if (version === FORMAT_VERSION) return;
  throw new Error(`${path} has format ${String(version)}, which this cotal-pi cannot read. Upgrade cotal-pi.`);
}

export function readRecord<T extends object>(path: string): T | undefined {
  const text = ifPresent(() => readFileSync(path, "utf8"));
  if (text === undefined) return undefined;
  let stored: T & { version?: unknown };
  try {
    stored = JSON.parse(text);
  } catch (cause) {
    throw new Error(`${path} is damaged (${describe(cause)}). Restore or remove it.`, { cause });
  }
  checkFormat(path, stored.version);
  return stored;
}

export function writeRecord(path: string, record: object): void {
  writeFileSync(path, serialise(record), PRIVATE_FILE);
}

export function writeRecordAsync(path: string, record: object): Promise<void> {
  return writeFile(path, serialise(record), PRIVATE_FILE);
}

function serialise(record: object): string {
  return `${JSON.stringify({ ...record, version: FORMAT_VERSION }, null, 2)}\n`;
}

/** Parses an append-only file of JSON lines. A crash or a full disk can tear a line; those are counted. */
export function parseJsonLines<T>(text: string): { entries: T[]; torn: number } {
  const entries: T[] = [];
  let torn = 0;
  for (const line of text.split("\n")) {
    if (line === "") continue;
    try {
      entries.push(JSON.parse(line));
    } catch {
      torn++;
    }
  }
  return { entries, torn };
}
