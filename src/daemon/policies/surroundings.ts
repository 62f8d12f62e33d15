import { problemOf } from "../../api/errors.ts";
import { isFolder } from "../../base/files.ts";
import type { Home } from "../../config/home.ts";
import { fingerprintNow, type Pair } from "../../pi/install.ts";
import { folderGone } from "../../pi/session-file.ts";
import { readFindings } from "../../seat/preflight.ts";
import type { Seat } from "../../seat/seat.ts";
import { seatPaths } from "../../seat/store.ts";
import { logFailure } from "../log.ts";
import type { Policy } from "./policy.ts";

interface Watched {
  pair?: Pair;
  /** What the last look found. A change counts once two looks agree, since an upgrade or a fresh clone takes a moment. */
  fingerprint?: string;
  lacksFolder?: boolean;
}

// No watcher follows a path through links and parent folders that may each be replaced.
const LOOK_MS = 3000;

/** Stops a seat whose folder is removed, and gives a new Pi to an idle seat whose Node or Pi has changed. */
export function watchSurroundings(home: Home): Policy {
  const watched = new Map<Seat, Watched>();
  let timer: NodeJS.Timeout | undefined;
  const lookAtAll = (): void => watched.forEach((last, seat) => void look(seat, last).catch(logFailure));
  return ({ type }, seat) => {
    // Every tool fails from here on, and the model would be paid to puzzle over that.
    if (type === "tool.ended" && lacksFolder(seat)) stop(seat).catch(logFailure);
    if (type !== "seat.state") return;
    if (!seat.status().isRunning) watched.delete(seat);
    else if (!watched.has(seat)) watched.set(seat, { pair: readFindings(seatPaths(home, seat.id)).pair });
    if (watched.size > 0) timer ??= setInterval(lookAtAll, LOOK_MS).unref();
    else {
      clearInterval(timer);
      timer = undefined;
    }
  };
}

async function look(seat: Seat, watched: Watched): Promise<void> {
  const last = { ...watched };
  watched.lacksFolder = lacksFolder(seat);
  if (watched.lacksFolder && last.lacksFolder) return stop(seat);
  if (!watched.pair || !seat.status().isIdle) return;
  watched.fingerprint = fingerprintNow(watched.pair);
  if (watched.fingerprint !== watched.pair.fingerprint && watched.fingerprint === last.fingerprint)
    await seat.send({ type: "renew", reason: "Node or Pi has changed." });
}

function lacksFolder(seat: Seat): boolean {
  try {
    return !isFolder(seat.status().record.settings.spec.cwd);
  } catch (error) {
    logFailure(error);
    return false;
  }
}

function stop(seat: Seat): Promise<void> {
  const { code, message, fix } = problemOf(folderGone(seat.status().record.settings.spec));
  return seat.send({ type: "halt", goal: "stop", when: "now", by: "seat", code, reason: message, fix });
}
