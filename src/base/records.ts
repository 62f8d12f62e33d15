import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import * as v from "valibot";
import { CodedError } from "./errors.ts";
import { ifPresent, replaceFile, replaceFileAsync } from "./files.ts";

type Stored = Record<string, unknown>;

/** Turns a record of one version into the next. It may throw if the record is not what its version promises. */
export type Migration = (stored: Stored) => Stored;

/** What one kind of stored file holds. Its version is one more than the number of its migrations. */
export interface Format<T> {
  schema: v.GenericSchema<unknown, T>;
  migrations: readonly Migration[];
}

export class DamagedRecord extends CodedError<"damaged_record"> {
  /** What is wrong, for a caller that has better advice. */
  readonly damage: string;

  constructor(damage: string, options: ErrorOptions) {
    super("damaged_record", `${damage} Restore or remove it.`, options);
    this.damage = damage;
  }
}

const Versioned = v.looseObject({ version: v.pipe(v.number(), v.integer(), v.minValue(1)) });

export function versionOf({ migrations }: Format<unknown>): number {
  return migrations.length + 1;
}

/** Checks a value that has a `version`, and brings it up to date. `path` is only for the error. */
export function decodeRecord<T>(path: string, format: Format<T>, stored: unknown): T {
  const { version, ...fields } = unlessDamaged(path, () => v.parse(Versioned, stored));
  if (version > versionOf(format))
    throw new CodedError(
      "newer_format",
      `${path} has format ${version}, which this cotal-pi cannot read. Upgrade cotal-pi.`,
    );
  return unlessDamaged(path, () =>
    v.parse(
      format.schema,
      format.migrations.slice(version - 1).reduce((record, migrate) => migrate(record), fields),
    ),
  );
}

export function parseRecord<T>(path: string, format: Format<T>, text: string): T {
  return decodeRecord(
    path,
    format,
    unlessDamaged(path, () => JSON.parse(text)),
  );
}

/** As a database keeps it. */
export function encodeRecord<T extends object>(format: Format<T>, record: T): string {
  return JSON.stringify({ ...record, version: versionOf(format) });
}

export function readRecord<T>(path: string, format: Format<T>): T | undefined {
  const text = ifPresent(() => readFileSync(path, "utf8"));
  return text === undefined ? undefined : parseRecord(path, format, text);
}

export function writeRecord<T extends object>(path: string, format: Format<T>, record: T): void {
  replaceFile(path, serialise(format, record));
}

export function writeRecordAsync<T extends object>(path: string, format: Format<T>, record: T): Promise<void> {
  return replaceFileAsync(path, serialise(format, record));
}

/** Parses an append-only file of JSON lines. A crash or a full disk can tear a line; those are counted. */
export function parseJsonLines(text: string): { entries: unknown[]; torn: number } {
  const entries: unknown[] = [];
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

function serialise<T extends object>(format: Format<T>, record: T): string {
  return `${JSON.stringify({ ...record, version: versionOf(format) }, null, 2)}\n`;
}

function unlessDamaged<T>(path: string, read: () => T): T {
  try {
    return read();
  } catch (cause) {
    // The parsers' own messages quote the text, which may hold a secret.
    const field = v.isValiError(cause) ? v.getDotPath(cause.issues[0]) : undefined;
    const why = field ? `its ${field} is missing or not valid` : "it is not a JSON record";
    throw new DamagedRecord(`${path} is damaged: ${why}.`, { cause });
  }
}

/** Equal as they would be stored, where a key that is undefined is no key. */
export function isSame(a: unknown, b: unknown): boolean {
  return a === b || isDeepStrictEqual(JSON.parse(JSON.stringify([a])), JSON.parse(JSON.stringify([b])));
}
