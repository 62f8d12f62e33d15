import * as v from "valibot";
import { ErrorCode } from "./errors.ts";
import { Dialog, ProviderTrouble } from "./pi-link.ts";
import { describeRefusal, Refusal } from "./sandbox.ts";
import { SetAsideMail } from "./set-aside.ts";
import { Spent } from "./spent.ts";
import { SeatState } from "./status.ts";
import { shortId, STEP_WORDS, StepKind, TaskState } from "./task.ts";
import { Commit, describeCommit } from "./worktree.ts";

const Text = v.object({ text: v.string() });

/** The sort of a line in the log. Several types of event share one. */
export const LogKind = v.picklist([
  "seat",
  "crash",
  "mail",
  "prompt",
  "note",
  "reply",
  "tool",
  "result",
  "dialog",
  "error",
  "warning",
  "stderr",
]);
export type LogKind = v.InferOutput<typeof LogKind>;

export const Goal = v.picklist(["run", "stop", "retire", "purge"]);
export type Goal = v.InferOutput<typeof Goal>;

export const When = v.picklist(["now", "afterTurn"]);
export type When = v.InferOutput<typeof When>;

/** Who or what made a wish. `seat` is the seat itself or one of its policies, and `visit` is `attach --tui`. */
export const Author = v.picklist(["person", "down", "team", "persona", "seat", "visit"]);
export type Author = v.InferOutput<typeof Author>;

/** The `data` of each type of event. */
export const EVENT_DATA = {
  "seat.state": v.object({
    state: SeatState,
    reason: v.optional(v.string()),
    code: v.optional(ErrorCode),
    condition: v.optional(v.string()),
  }),
  "seat.wish": v.object({ goal: Goal, when: When, by: Author, generation: v.number() }),
  /** The wish of that generation has come true, or has been given up. */
  "seat.met": v.object({ generation: v.number() }),
  /** It needs a Pi, and asks for one of the places that `max-awake` allows. */
  "seat.queued": v.object({}),
  "seat.settings": v.object({}),
  "pi.started": v.object({
    pid: v.number(),
    model: v.optional(v.string()),
    sessionId: v.string(),
    takenOver: v.optional(v.boolean()),
    /** The task whose session it has open, and whether it has just turned to that session, or to the seat's own, from another. */
    taskId: v.optional(v.string()),
    changedSession: v.optional(v.boolean()),
    isFallback: v.optional(v.boolean()),
  }),
  "pi.crashed": v.object({ reason: v.string(), stderr: v.string() }),
  "pi.retrying": v.object({ attempt: v.number(), delayMs: v.number() }),
  "pi.compacted": v.object({}),
  "pi.notice": Text,
  "pi.error": Text,
  "pi.stderr": Text,
  /** A process of the seat's that was still running when its Pi ended. */
  "process.ended": v.object({ pid: v.number(), command: v.string() }),
  "provider.trouble": ProviderTrouble,
  /** The seat keeps a wait that its provider has asked of another seat. `until` is in epoch milliseconds. */
  "provider.held": v.object({ until: v.number(), reason: v.string() }),
  "provider.stalled": Text,
  /** To its fallback model, or back. */
  "model.moved": v.object({ from: v.string(), to: v.string(), reason: v.string() }),
  "mail.shown": v.object({ id: v.string(), route: v.string(), from: v.string(), text: v.string() }),
  "mail.read": v.object({ ids: v.array(v.string()) }),
  "mail.setAside": SetAsideMail,
  /** A person has decided on mail that was set aside. */
  "mail.decided": v.object({ id: v.string(), decision: v.picklist(["release", "dismiss"]) }),
  "turn.prompt": Text,
  "turn.note": Text,
  "turn.reply": Text,
  /** `outcomeText` is the text of a `cotal_dm` that has an outcome. */
  "tool.started": v.object({
    callId: v.string(),
    name: v.string(),
    text: v.string(),
    outcomeText: v.optional(v.string()),
  }),
  "tool.ended": v.object({ callId: v.string(), name: v.string(), isError: v.boolean(), text: v.string() }),
  "sandbox.refused": v.object({ refusals: v.array(Refusal) }),
  "dialog.opened": Dialog,
  "dialog.closed": v.object({ id: v.string(), question: v.string(), how: v.string() }),
  "cost.spent": v.object({ ...Spent.entries, totalUsd: v.number(), total: v.optional(Spent) }),
  /** A step in the story of a task that the seat holds, or of one that it sent and that no seat here holds. */
  "task.changed": v.object({
    id: v.string(),
    step: StepKind,
    state: TaskState,
    text: v.string(),
    byOperator: v.boolean(),
    needsPerson: v.boolean(),
  }),
  /** The seat's events belong to these tasks, from here until its next event of this type. */
  "task.focus": v.object({ ids: v.array(v.string()) }),
  "worktree.step": Text,
  /** New commits of the seat's own, and the tasks that it was working on. */
  "worktree.commits": v.object({ commits: v.array(Commit), taskIds: v.array(v.string()) }),
  warning: Text,
  /** A line of a text log, from before there was a journal. */
  "log.imported": v.object({ kind: LogKind, text: v.string() }),
  /** Events that should have come here were trimmed or lost. */
  "journal.gap": v.object({}),
};
export type EventType = keyof typeof EVENT_DATA;

/** Something that has happened to a seat. */
export type SeatEvent = {
  [Type in EventType]: { type: Type; data: v.InferOutput<(typeof EVENT_DATA)[Type]> };
}[EventType];

/** An event as the journal keeps it. `seat` is the seat's name, and `at` an ISO time. */
export type JournalEvent = { seq: number; at: string; seat: string; seatId: string } & SeatEvent;

/** An event that is worth a line in the log. */
export type LogEntry = JournalEvent & { kind: LogKind; text: string };

type Line = [LogKind, string];

const AFTER_THE_TURN: Record<Goal, string> = { run: "restarts", stop: "stops", retire: "retires", purge: "retires" };

/** What the agent says in an event. An outcome ends the turn, so its text is often the agent's last words. */
export function saidIn({ type, data }: SeatEvent): string | undefined {
  const text = type === "turn.reply" ? data.text : type === "tool.started" ? data.outcomeText : undefined;
  return text?.trim() || undefined;
}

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
      if (data.changedSession) {
        const session = data.taskId ? `the session of task ${shortId(data.taskId)}` : "its own session";
        return ["seat", `Opened ${session}, as pid ${data.pid}.`];
      }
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
