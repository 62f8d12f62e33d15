import { flushCompileCache } from "node:module";
import { locateHome } from "../config/home.ts";
import { startDaemon } from "./daemon.ts";
import { awaitPredecessor, closeInherited, parseRevival, startKeeper } from "./keeper.ts";
import { logError } from "./log.ts";

const SAVE_COMPILED_MS = 1000;

process.title = "cotal-pi daemon";
// One seat's mishap, or a log on a full disk, must not end every seat.
process.on("unhandledRejection", logError);
process.on("uncaughtException", crash);
main().catch(crash);

async function main(): Promise<void> {
  closeInherited();
  await awaitPredecessor();
  const daemon = await startDaemon(locateHome(), () => startKeeper(parseRevival(process.argv.slice(2))));
  if (!daemon) return;
  // Node would save it only at the exit, and the daemon that follows a kill is the one that seats wait for.
  setTimeout(flushCompileCache, SAVE_COMPILED_MS).unref();
  for (const signal of ["SIGTERM", "SIGINT"] as const) process.on(signal, () => void daemon.leave());
  await daemon.ended;
  process.exit(0);
}

function crash(error: unknown): void {
  logError(error);
  process.exit(1);
}
