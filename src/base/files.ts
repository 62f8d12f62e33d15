import {
  closeSync,
  fsyncSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  readSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { open, rename, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { CodedError, hasCode } from "./errors.ts";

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

/** As `ifPresent`, also for a file that this user cannot read. */
export function ifReadable<T>(read: () => T): T | undefined {
  try {
    return ifPresent(read);
  } catch (error) {
    if (hasCode(error, "EISDIR", "EACCES", "ELOOP")) return undefined;
    throw error;
  }
}

/** As `ifReadable`, for work that must go on without descriptors, such as logging that there are none. */
export function ifReadableNow<T>(read: () => T): T | undefined {
  try {
    return ifReadable(read);
  } catch (error) {
    if (hasCode(error, "EMFILE", "ENFILE")) return undefined;
    throw error;
  }
}

export function listFolder(folder: string): string[] {
  return ifPresent(() => readdirSync(folder)) ?? [];
}

export function isFolder(path: string): boolean {
  return ifPresent(() => statSync(path).isDirectory()) ?? false;
}

/** Whether two paths lead to the same place, perhaps through symbolic links. */
export function isSamePath(a: string | undefined, b: string | undefined): boolean {
  const real = (path: string): string => ifPresent(() => realpathSync(path)) ?? path;
  return a === b || (a !== undefined && b !== undefined && real(a) === real(b));
}

/** Reads a file that a person wrote. The decoder drops a byte-order mark. */
export function readUserText(path: string, maxBytes: number): string {
  const stats = statSync(path);
  if (!stats.isFile()) throw new CodedError("bad_file", `${path} is not a file.`);
  if (stats.size > maxBytes)
    throw new CodedError("bad_file", `${path} is over the limit of ${maxBytes / 1024} KB. Shorten it.`);
  const bytes = readFileSync(path);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new CodedError("bad_file", `${path} is not UTF-8 text. Save it as UTF-8.`, { cause });
  }
}

/** Writes a private file aside and renames it, so that a reader or a crash finds all of the old text or all of the new. */
export function replaceFile(path: string, data: string | Uint8Array, { flush = true } = {}): void {
  const { target, draft } = prepareDraft(path);
  try {
    writeFileSync(draft, data, { ...PRIVATE_FILE, flush });
    renameSync(draft, target);
  } catch (error) {
    rmSync(draft, { force: true });
    throw error;
  }
}

export async function replaceFileAsync(path: string, data: string): Promise<void> {
  const { target, draft } = prepareDraft(path);
  try {
    await writeFile(draft, data, { ...PRIVATE_FILE, flush: true });
    await rename(draft, target);
  } catch (error) {
    rmSync(draft, { force: true });
    throw error;
  }
}

/** A symbolic link stays one, and the file that it leads to is replaced. */
function prepareDraft(path: string): { target: string; draft: string } {
  const existing = ifPresent(() => realpathSync.native(path));
  if (!existing) mkdirSync(dirname(path), PRIVATE_FOLDER);
  const target = existing ?? path;
  return { target, draft: `${target}.tmp-${process.pid}-${Math.random().toString(36).slice(2)}` };
}

export async function syncFile(path: string): Promise<void> {
  const file = await open(path, "r+");
  try {
    await file.datasync();
  } finally {
    await file.close();
  }
}

/** Renames a finished draft so that the change survives a power cut. */
export function putInPlace(draft: string, path: string): void {
  syncNow(draft);
  renameSync(draft, path);
  syncNow(dirname(path));
}

export function syncNow(path: string): void {
  const descriptor = openSync(path, "r");
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** The folder, and each one above it up to the root. */
export function ancestors(folder: string): string[] {
  const parent = dirname(folder);
  return parent === folder ? [folder] : [folder, ...ancestors(parent)];
}

/** Where a path leads, even if its end does not exist yet. */
export function realPlace(path: string): string {
  return ifReadable(() => realpathSync.native(path)) ?? join(realPlace(dirname(path)), basename(path));
}

/** The bytes of an open file from `start` up to `end`, or fewer if the file is shorter. */
export function readRange(file: number, start: number, end: number): Buffer {
  const buffer = Buffer.allocUnsafe(Math.max(end - start, 0));
  return buffer.subarray(0, readSync(file, buffer, 0, buffer.length, start));
}

/** The text of a plain file without the space around it, or "" for anything else. Reading a named pipe would never end. */
export function readTrimmed(path: string): string {
  return ifReadable(() => (statSync(path).isFile() ? readFileSync(path, "utf8").trim() : "")) ?? "";
}
