import { once } from "node:events";
import { existsSync } from "node:fs";
import { connect } from "node:net";
import { Failure } from "../api/errors.ts";
import { hasCode } from "../base/errors.ts";
import { tryLock } from "../base/lock.ts";
import { pause, timeLimit } from "../base/time.ts";
import { isOldHome, prepareHome } from "../config/home.ts";
import { daemonSocket } from "../daemon/protocol.ts";
import { type Caller, type Context, storedSeats } from "./daemon-client.ts";

const LOOK_MS = 50;
const OLD_SEATS_MS = 10_000;
const LOCK_MS = 120_000;

/**
 * Makes a home readable before a command reads it. One that a daemon of an older format runs cannot be, and that is an
 * error unless the command works between versions.
 */
export async function openHome(context: Context, worksBetweenVersions = false): Promise<void> {
  const { home, daemon } = context;
  if (isOldHome(home)) return migrate(context, worksBetweenVersions);
  // A daemon that runs looks after its database, and one that starts falls back to the copy.
  if (!(await isListening(daemonSocket(home))) && (await storedSeats()).isDamaged(home)) await daemon.api();
}

/** For a command that has failed. It may have met damage in a part of the database that the daemon has not read since. */
export async function reportDamage({ home, daemon }: Context, cause: unknown): Promise<never> {
  if (!hasCode(cause, "damaged_record") || !(await storedSeats()).isDamaged(home)) throw cause;
  await daemon.call((api) => api.checkStore());
  throw new Failure("damaged_record", `${home.state} was damaged, and its copy is now in use.`, {
    cause,
    fix: { lead: "Before you try again, see what was lost with:", command: "status" },
  });
}

/** A daemon that was killed leaves its socket's file behind. */
async function isListening(path: string): Promise<boolean> {
  if (!existsSync(path)) return false;
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    if (hasCode(error, "ENOENT", "ECONNREFUSED", "ECONNRESET")) return false;
    throw error;
  } finally {
    socket.destroy();
  }
}

/** Such a seat writes the old files for as long as it runs. */
export async function awaitOldForegroundSeats({ home, warn }: Caller): Promise<void> {
  const { oldForegroundSeats } = await import("../store/old-home.ts");
  const [seat] = oldForegroundSeats(home);
  if (seat === undefined) return;
  const why = `an older cotal-pi runs the seat ${seat} in the foreground`;
  warn(`Waiting to upgrade the home, because ${why}.`);
  for (const limit = timeLimit(OLD_SEATS_MS); oldForegroundSeats(home).length > 0; await pause(LOOK_MS))
    if (limit.aborted)
      throw new Failure(
        "locked",
        `The home cannot be upgraded while ${why}. Stop that spawn --foreground or run, and try again.`,
      );
}

async function migrate(context: Context, worksBetweenVersions: boolean): Promise<void> {
  const { home, daemon } = context;
  const { migrateHome } = await import("../store/old-home.ts");
  for (const limit = timeLimit(LOCK_MS); isOldHome(home); await pause(LOOK_MS)) {
    if (await daemon.ofAnyVersion()) {
      if (!worksBetweenVersions) await daemon.running();
      return;
    }
    await awaitOldForegroundSeats(context);
    const unlock = tryLock(prepareHome(home).lock);
    if (!unlock && limit.aborted)
      throw new Failure("locked", `Another cotal-pi has held ${home.lock} for two minutes. End it and try again.`);
    if (!unlock) continue;
    try {
      if (isOldHome(home)) migrateHome(home);
      return;
    } finally {
      unlock();
    }
  }
}
