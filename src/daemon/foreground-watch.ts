import { connect } from "node:net";
import type { Home } from "../config/home.ts";
import { foregroundSockets } from "./protocol.ts";

// The process that has just closed its socket may hold its seat's lock a moment longer.
const SETTLE_MS = 200;

/**
 * Gives a function that looks for new foreground processes, and calls back whenever one has ended, however it did. A
 * connection to it closes when it does.
 */
export function watchForegroundSeats(home: Home, onEnded: () => void): () => void {
  const known = new Set<string>();
  return () => {
    const paths = foregroundSockets(home);
    for (const path of known) if (!paths.includes(path)) known.delete(path);
    for (const path of paths.filter((each) => !known.has(each))) {
      known.add(path);
      // A socket that refuses was left by a process that is dead already, and "close" follows that too.
      connect(path)
        .on("error", () => undefined)
        .on("close", () => setTimeout(onEnded, SETTLE_MS))
        .resume();
    }
  };
}
