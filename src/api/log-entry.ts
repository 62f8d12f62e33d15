import type { Goal, JournalEvent, LogEntry, LogKind, SeatEvent } from "./events.ts";
import { describeRefusal } from "./sandbox.ts";
import { shortId, STEP_WORDS } from "./task.ts";
import { describeCommit } from "./worktree.ts";

type Line = [LogKind, string];

const AFTER_THE_TURN: Record<Goal, string> = { run: "restarts", stop: "stops", retire: "retires", purge: "retires" };

/** The log is a view of the journal that leaves out what only programs care for. */
export function logEntryOf(event: JournalEvent): LogEntry | undefined {
  const line = lineOf(event);
  return line && { ...event, kind: line[0], text: line[1] };
}

function lineOf({ type, data }: SeatEvent): Line | undefined {
  switch (type) {
    case "seat.state":
      if (data.state === "asleep") return ["seat", "Asleep."];
      return data.state === "stopped" || data.state === "retired"
        ? ["seat", `Now ${data.state}. ${data.reason}`]
        : undefined;
    case "seat.wish":
      if (data.by === "persona") return ["seat", "The persona has changed. It applies at the next idle moment."];
      return data.when === "afterTurn"
        ? ["seat", `Finishing its turn before it ${AFTER_THE_TURN[data.goal]}.`]
        : undefined;
    case "pi.started":
      if (data.takenOver) return ["seat", `A new daemon has taken over pid ${data.pid}.`];
      return ["seat", `Running as pid ${data.pid} with ${data.model}, in session ${data.sessionId}.`];
    case "model.moved":
      return ["seat", `Moved from ${data.from} to ${data.to}. ${data.reason}`];
    case "process.ended":
      return ["seat", `Ended process ${data.pid}: ${data.command}`];
    case "pi.crashed":
      return ["crash", data.reason];
    case "pi.retrying":
      return ["note", `Pi tries again in ${data.delayMs / 1000} s (try ${data.attempt}).`];
    case "pi.compacted":
      return ["note", "The context was compacted."];
    case "pi.notice":
    case "turn.note":
      return ["note", data.text];
    case "pi.error":
      return ["error", data.text];
    case "pi.stderr":
      return ["stderr", data.text];
    case "mail.shown":
      return ["mail", `${data.route} from ${data.from}: ${data.text}`];
    case "mail.setAside": {
      const what = `${data.outcome === "parked" ? "Parked" : "Held"} message ${data.id} from ${data.from}`;
      return ["warning", `${what}${data.file ? `, whose text is in ${data.file}` : ""}. ${data.reason}`];
    }
    case "mail.decided":
      return ["note", `${data.decision === "release" ? "Released" : "Dismissed"} message ${data.id}.`];
    case "turn.prompt":
      return ["prompt", data.text];
    case "turn.reply":
      return ["reply", data.text];
    case "tool.started":
      return ["tool", `${data.name} ${data.text}`];
    case "tool.ended":
      return [data.isError ? "error" : "result", data.text];
    case "sandbox.refused":
      return ["warning", data.refusals.map(describeRefusal).join("\n")];
    case "dialog.opened":
      return ["dialog", data.choices.length > 0 ? `${data.question} [${data.choices.join(" / ")}]` : data.question];
    case "dialog.closed":
      return ["dialog", `${data.question} (${data.how})`];
    case "task.changed":
      return ["note", `Task ${shortId(data.id)}: ${data.step === "ended" ? data.state : STEP_WORDS[data.step]}.`];
    case "worktree.step":
      return ["seat", data.text];
    case "worktree.commits":
      return ["note", data.commits.map((commit) => `Committed ${describeCommit(commit)}`).join("\n")];
    case "warning":
      return ["warning", data.text];
    case "log.imported":
      return [data.kind, data.text];
    case "journal.gap":
      return ["warning", "Part of the log is missing here: it was trimmed, or could not be written."];
    case "provider.trouble":
    case "provider.held":
    case "provider.stalled":
    case "seat.met":
    case "seat.queued":
    case "task.focus":
    case "seat.settings":
    case "mail.read":
    case "cost.spent":
      return undefined;
  }
}
