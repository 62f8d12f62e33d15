import { once } from "node:events";
import { appendFileSync, readFileSync } from "node:fs";
import type { ExtensionAPI, ExtensionContext, SessionEntry } from "@earendil-works/pi-coding-agent";
import { stopTimePath } from "../api/pi-link.ts";
import { ifPresent, PRIVATE_FILE } from "../base/files.ts";
import { endsTurn } from "./session-facts.ts";

// How Pi's own tools end their result when a signal makes it abort the turn.
const ABORTED = /\b(?:Command|Operation) (?:was )?aborted\.?\s*$/;
// Only the latest stops matter. The model has already been told of earlier ones.
const STOPS_OF_INTEREST = 20;

/**
 * While extensions shut down, 0.79 goes on with its turn, and would show the model a killed tool as one that printed
 * nothing. This holds that request back, and notes the stop, since the daemon notes only the stops that it causes.
 */
export function holdTurnAtShutdown(pi: ExtensionAPI): void {
  let isQuitting = false;
  pi.on("session_shutdown", ({ reason }, ctx) => {
    isQuitting = reason === "quit";
    const file = ctx.sessionManager.getSessionFile();
    if (isQuitting && file && !ctx.isIdle()) appendFileSync(stopTimePath(file), `${Date.now()}\n`, PRIVATE_FILE);
  });
  pi.on("context", async (_event, { signal }) => {
    if (isQuitting && signal && !signal.aborted) await once(signal, "abort");
  });
}

/** The session's entries without the results that only a stop gave, so that those calls count as cut off. */
export function finishedEntries(session: ExtensionContext["sessionManager"]): SessionEntry[] {
  const file = session.getSessionFile();
  const lines = (file && ifPresent(() => readFileSync(stopTimePath(file), "utf8"))) || "";
  const stops = lines.split("\n").slice(-STOPS_OF_INTEREST).map(Number);
  let calledAt = Infinity;
  return session.getBranch().filter((entry) => {
    if (entry.type !== "message") return true;
    const { message } = entry;
    if (message.role === "assistant") calledAt = Date.parse(entry.timestamp);
    // These results acknowledge mail, and no stop can have given them.
    if (message.role !== "toolResult" || message.toolName === "cotal_inbox" || endsTurn(message)) return true;
    if (stops.some((at) => calledAt <= at && at <= message.timestamp)) return false;
    return !(message.isError && message.content.some((part) => part.type === "text" && ABORTED.test(part.text)));
  });
}
