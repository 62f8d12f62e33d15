import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { listFolder, PRIVATE_FOLDER } from "../base/files.ts";
import { tryLock, withLock } from "../base/lock.ts";
import { type Home, prepareHome } from "../config/home.ts";

const PREFIX = "scratch-";
const ARRIVING = "arriving-";
const LOCK = "scratch.lock";

/** It holds the imports that are under way, a receipt for each that is done, and the folders of running commands. */
export function movesFolder(home: Home): string {
  return join(home.root, "moves");
}

export function receiptOf(home: Home, archiveId: string): string {
  return join(movesFolder(home), `imported-${archiveId}`);
}

export function arrivalFolder(home: Home, archiveId: string): string {
  return join(movesFolder(home), ARRIVING + archiveId);
}

/** The folders of the imports that a daemon has begun, and has neither finished nor undone. */
export function unsettledImports(home: Home): string[] {
  const moves = movesFolder(home);
  return listFolder(moves).flatMap((name) => (name.startsWith(ARRIVING) ? join(moves, name) : []));
}

/** Lends a private folder, which is deleted afterwards. One that a killed command has left goes first. */
export async function withScratch<T>(home: Home, work: (folder: string) => Promise<T>): Promise<T> {
  const moves = movesFolder(prepareHome(home));
  mkdirSync(moves, PRIVATE_FOLDER);
  await clearScratch(home);
  const { folder, unlock } = await withLock(join(moves, LOCK), async () => {
    const made = mkdtempSync(join(moves, PREFIX));
    return { folder: made, unlock: tryLock(join(made, LOCK)) };
  });
  try {
    return await work(folder);
  } finally {
    await withLock(join(moves, LOCK), async () => rmSync(folder, { recursive: true, force: true })).finally(unlock);
  }
}

/** Such a folder may hold secrets. */
export async function clearScratch(home: Home): Promise<void> {
  const moves = movesFolder(home);
  const left = (): string[] => listFolder(moves).filter((name) => name.startsWith(PREFIX));
  if (left().length === 0) return;
  await withLock(join(moves, LOCK), async () => {
    for (const name of left()) {
      const unlock = tryLock(join(moves, name, LOCK));
      if (unlock) rmSync(join(moves, name), { recursive: true, force: true });
      unlock?.();
    }
  });
}
