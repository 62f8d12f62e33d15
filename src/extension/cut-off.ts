import { readFileSync } from "node:fs";
import type { ExtensionContext, SessionEntry } from "@earendil-works/pi-coding-agent";
import { stopTimePath } from "../api/stop-time.ts";
import { ifPresent } from "../base/files.ts";

// How Pi's own tools end their result when a signal makes it abort the turn.
const ABORTED = /\b(?:Command|Operation) (?:was )?aborted\.?\s*$/;

/** The session's entries without the results that only a stop gave, so that those calls count as cut off. */
export function finishedEntries(session: ExtensionContext["sessionManager"]): SessionEntry[] {
  const file = session.getSessionFile();
  const stoppedAt = Number(file && ifPresent(() => readFileSync(stopTimePath(file), "utf8")));
  let calledAt = Infinity;
  return session.getBranch().filter((entry) => {
    if (entry.type !== "message") return true;
    const { message } = entry;
    if (message.role === "assistant") calledAt = Date.parse(entry.timestamp);
    // This result acknowledges the mail that it shows.
    if (message.role !== "toolResult" || message.toolName === "cotal_inbox") return true;
    if (calledAt <= stoppedAt && stoppedAt <= message.timestamp) return false;
    return !(message.isError && message.content.some((part) => part.type === "text" && ABORTED.test(part.text)));
  });
}
