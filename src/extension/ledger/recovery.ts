import { counted } from "../../base/text.ts";
import { label, plainText } from "../../mail/batch.ts";
import { CUT_OFF_NOTE, RELEASED_NOTE } from "./notes.ts";
import { isAnswer, type Reply, type Tracked } from "./state.ts";

const MAX_VALUE_CHARS = 100;

export interface Call {
  id: string;
  name: string;
  args: unknown;
}

/** What one entry of a session says about delivery. */
export type Fact =
  | { type: "batch"; batchId: string; keys: string[] }
  | { type: "seen" | "withdrawn" | "held"; batchIds: string[] }
  | { type: "reminder" | "note"; text: string }
  | { type: "markRead"; keys: string[] }
  | { type: "prompt"; at: number }
  | { type: "reply"; reply: Reply; calls: Call[] }
  | { type: "toolResult"; callId: string; keys: string[]; endsTurn?: boolean }
  | { type: "personAborted" | "compaction" };

export interface Recovery {
  batches: Tracked[];
  read: string[];
  /** Seen mail whose turn ended cleanly, but whose Pi died before it marked the mail as read. */
  dueToMarkRead: string[];
  withdrawn: string[];
  /** Who waited for an answer at the latest compaction. */
  reminder?: string;
  abortedByPerson: boolean;
  lastPromptAt: number;
  /** Wakes the model if its work was interrupted. */
  note?: string;
}

/** Reads a session, oldest entry first, for where the last process left off. */
export function recover(facts: Iterable<Fact>, supervised: boolean): Recovery {
  let batches: Tracked[] = [];
  let openCalls: Call[] = [];
  /** Whether all results of the last reply so far have asked Pi to end the turn. */
  let isEnding = false;
  const read: string[] = [];
  const withdrawn: string[] = [];
  let reminder: string | undefined;
  let wasHeld = false;
  let last: "finished" | "stopped" | "unfinished" = "finished";
  let abortedByPerson = false;
  let lastPromptAt = 0;

  for (const fact of facts) {
    if (fact.type === "batch" || fact.type === "prompt" || fact.type === "note") {
      last = "unfinished";
      abortedByPerson = false;
    }
    switch (fact.type) {
      case "batch": {
        // Mail that compaction dropped unseen comes again in a later batch, and only that later batch counts.
        const earlier = batches.filter(({ id }) => id !== fact.batchId).map((batch) => without(batch, fact.keys));
        const same = batches.find(({ id }) => id === fact.batchId);
        batches = [
          ...earlier.filter(hasMail),
          same ?? { id: fact.batchId, keys: fact.keys, text: "", stage: "entered" },
        ];
        break;
      }
      case "seen":
        batches = batches.map((batch) => (fact.batchIds.includes(batch.id) ? { ...batch, stage: "seen" } : batch));
        break;
      case "withdrawn":
        withdrawn.push(...fact.batchIds);
        batches = batches.filter(({ id }) => !fact.batchIds.includes(id));
        if (batches.length > 0) break;
        last = "finished";
        openCalls = [];
        break;
      case "held":
        // Other turns may end cleanly before this one is released, and their ends must not count for it.
        batches = batches.map((batch) => (fact.batchIds.includes(batch.id) ? { ...batch, stage: "entered" } : batch));
        wasHeld = true;
        break;
      case "reminder":
        reminder = fact.text;
        break;
      case "markRead":
        read.push(...fact.keys);
        batches = batches.map((batch) => without(batch, fact.keys)).filter(hasMail);
        last = "finished";
        break;
      case "reply":
        last = fact.reply.kind === "stop" || fact.reply.kind === "empty" ? "stopped" : "unfinished";
        if (isAnswer(fact.reply)) openCalls = fact.calls;
        isEnding = fact.reply.kind === "toolUse";
        break;
      case "toolResult":
        read.push(...fact.keys);
        openCalls = openCalls.filter(({ id }) => id !== fact.callId);
        isEnding &&= fact.endsTurn === true;
        if (isEnding && openCalls.length === 0) last = "stopped";
        break;
      case "compaction":
        batches = batches.map((batch) => ({ ...batch, displaced: true }));
        reminder = undefined;
        break;
      case "prompt":
        lastPromptAt = fact.at;
        break;
      case "personAborted":
        abortedByPerson = true;
        break;
      case "note":
        if (fact.text.includes(RELEASED_NOTE)) wasHeld = false;
    }
  }

  const due = last === "stopped" ? batches.filter(({ stage }) => stage === "seen") : [];
  const open = batches.filter((batch) => !due.includes(batch));
  const interrupted = !abortedByPerson && (open.length > 0 || (supervised && (last === "unfinished" || wasHeld)));
  const note = interrupted ? resumeNote(open.flatMap(({ keys }) => keys).length, openCalls, wasHeld) : undefined;
  return {
    batches: open,
    read,
    dueToMarkRead: due.flatMap(({ keys }) => keys),
    withdrawn,
    reminder,
    abortedByPerson,
    lastPromptAt,
    note,
  };
}

function resumeNote(openMessages: number, cutOff: Call[], wasHeld: boolean): string {
  return [
    "Pi was restarted while you were working. This is the same session: carry on where you left off.",
    ...(wasHeld ? [RELEASED_NOTE] : []),
    ...(cutOff.length > 0 ? [CUT_OFF_NOTE, ...cutOff.map(describeCall)] : []),
    ...(openMessages > 0
      ? [
          `Cotal mail above is still open (${counted(openMessages, "message")}). After a long outage a role request may also have reached another holder.`,
        ]
      : []),
  ].join("\n");
}

/** One line that is enough to tell the call from others. The model has the whole of it above. */
function describeCall({ name, args }: Call): string {
  const values = Object.entries(args ?? {}).map(([key, value]) => {
    const text = plainText(`${key}=${typeof value === "string" ? value : JSON.stringify(value)}`).replace(/\s+/g, " ");
    return text.length > MAX_VALUE_CHARS ? `${text.slice(0, MAX_VALUE_CHARS).toWellFormed()}…` : text;
  });
  return `- ${label(name)}${values.length > 0 ? `: ${values.join(", ")}` : ""}`;
}

function without(batch: Tracked, keys: string[]): Tracked {
  return { ...batch, keys: batch.keys.filter((key) => !keys.includes(key)) };
}

function hasMail({ keys }: Tracked): boolean {
  return keys.length > 0;
}
