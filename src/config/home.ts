import { chmodSync, existsSync, lstatSync, mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { Failure } from "../api/errors.ts";
import { PRIVATE_FOLDER } from "../base/files.ts";
import { digest } from "../base/text.ts";

export interface Home {
  root: string;
  seats: string;
  /** The folders of the exports and imports that are under way. */
  moves: string;
  broker: string;
  /** The files of the two databases. */
  state: string;
  journal: string;
  /** Whoever holds this lock is the only one who writes the home. */
  lock: string;
  sockets: string;
}

// macOS allows 104 bytes for a socket path, and the longest socket name takes 24 of them.
const MAX_SOCKET_FOLDER_BYTES = 78;

export function locateHome(env: NodeJS.ProcessEnv = process.env): Home {
  const state = env.XDG_STATE_HOME || join(homedir(), ".local", "state");
  const root = resolve(env.COTAL_PI_HOME || join(state, "cotal-pi"));
  const inside = join(root, "run");
  const fits = Buffer.byteLength(inside) <= MAX_SOCKET_FOLDER_BYTES;
  return {
    root,
    seats: join(root, "seats"),
    moves: join(root, "moves"),
    broker: join(root, "broker"),
    state: join(root, "state.db"),
    journal: join(root, "journal", "events.db"),
    lock: join(root, "daemon.lock"),
    sockets: fits ? inside : `/tmp/cotal-pi-${digest(root)}`,
  };
}

export function prepareHome(home: Home): Home {
  mkdirSync(home.root, PRIVATE_FOLDER);
  chmodSync(home.root, PRIVATE_FOLDER.mode);
  mkdirSync(home.sockets, PRIVATE_FOLDER);
  const sockets = lstatSync(home.sockets);
  if (!sockets.isDirectory() || sockets.uid !== process.getuid?.() || (sockets.mode & 0o077) !== 0) {
    throw new Failure(
      "bad_home",
      `${home.sockets} is not private to you. Remove it, or set COTAL_PI_HOME to a folder of your own.`,
    );
  }
  return home;
}

/** It is there from the start of a migration until the old files are gone. */
export function migrationMark({ root }: Home): string {
  return join(root, "migrating");
}

/** Whether the home has to be migrated before it can be read. Every home of format 1 or 2 has one of these folders. */
export function isOldHome(home: Home): boolean {
  if (existsSync(migrationMark(home))) return true;
  if (existsSync(home.state) || existsSync(`${home.state}.copy`)) return false;
  return ["seats", "operator", "tasks"].some((folder) => existsSync(join(home.root, folder)));
}
