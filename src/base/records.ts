// `atomically` takes over the signals of any process that imports it, so nothing that Pi or Cotal loads may import this.
import { readFileSync } from "node:fs";
import { writeFile, writeFileSync } from "atomically";
import { describe } from "./errors.ts";
import { ifPresent, PRIVATE_FILE } from "./files.ts";

export const FORMAT_VERSION = 1;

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
