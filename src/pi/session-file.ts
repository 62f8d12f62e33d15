import { closeSync, fstatSync, openSync, readSync, statfsSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { writeFileSync } from "atomically";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { ifPresent, isFolder, PRIVATE_FILE } from "../base/files.ts";

/** The seat cannot run until a person has put something right, so trying again would not help. */
export class CannotStart extends Failure {}

const Header = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({ type: v.literal("session"), id: v.string(), cwd: v.string() }),
);
const MAX_HEADER_BYTES = 16 * 1024;
const MIN_FREE_BYTES = 256 * 1024;
const NEW_SESSION = "Restore it, or keep the identity and unread mail with: cotal-pi restart --new-session";

/** Pi keeps a session that it made itself in memory until the first reply, and a crash before then loses it. */
export function createSession(path: string, id: string, cwd: string): void {
  writeFileSync(
    path,
    `${JSON.stringify({ type: "session", version: 3, id, timestamp: new Date().toISOString(), cwd })}\n`,
    PRIVATE_FILE,
  );
}

/** Pi would answer each of these faults by silently starting an empty session, or by losing history later. */
export function prepareSession(path: string, id: string, cwd: string): void {
  if (!isFolder(cwd))
    throw new CannotStart(
      "folder_missing",
      `The working directory ${cwd} is gone. Restore it, then run: cotal-pi restart`,
    );
  const file = ifPresent(() => openSync(path, "r+"));
  if (file === undefined)
    throw new CannotStart("session_damaged", `The session file ${path} is missing. ${NEW_SESSION}`);
  try {
    const read = (position: number, length: number): string => {
      const buffer = Buffer.alloc(length);
      return buffer.toString("utf8", 0, readSync(file, buffer, 0, length, position));
    };
    const header = v.safeParse(Header, read(0, MAX_HEADER_BYTES).split("\n")[0]);
    if (!header.success || header.output.id !== id)
      throw new CannotStart("session_damaged", `The header of the session file ${path} is damaged. ${NEW_SESSION}`);
    const { bavail, bsize } = statfsSync(dirname(path));
    if (bavail * bsize < MIN_FREE_BYTES)
      throw new Failure("disk_full", `ENOSPC: the disk that holds ${dirname(path)} is full`);
    const { size } = fstatSync(file);
    if (read(size - 1, 1) !== "\n") writeSync(file, "\n", size);
  } finally {
    closeSync(file);
  }
}
