import * as v from "valibot";
import type { Mailbox } from "../mailbox.ts";

export interface ToolReply {
  text: string;
  /** Mail that the text shows. It counts as read once Pi has saved the tool's result. */
  keys?: string[];
  /** All the mail of this turn has had its outcome, so no further request is needed. */
  endsTurn?: boolean;
}

/** The description and the schema go out with every request, so each word in them is paid for again and again. */
export interface Tool {
  description: string;
  schema: v.GenericSchema;
  call: (mailbox: Mailbox, args: unknown, callId: string) => Promise<ToolReply>;
}

type Arguments<Entries extends v.ObjectEntries> = v.InferOutput<v.StrictObjectSchema<Entries, undefined>>;

/** `run` throws a refusal, with what the model can do instead. */
export function defineTool<Entries extends v.ObjectEntries>(tool: {
  description: string;
  takes: Entries;
  /** It sends a message with the id of its call, so replies to that belong in the session that called it. */
  sends?: boolean;
  run: (mailbox: Mailbox, args: Arguments<Entries>, callId: string) => string | ToolReply | Promise<string | ToolReply>;
}): Tool {
  const schema = v.strictObject(tool.takes);
  return {
    description: tool.description,
    schema,
    call: async (mailbox, args, callId) => {
      const checked = v.safeParse(schema, args);
      if (!checked.success) throw new Error(`Nothing was done: ${v.summarize(checked.issues)}`);
      if (tool.sends) mailbox.tasks?.sending(callId);
      const reply = await tool.run(mailbox, checked.output, callId);
      return typeof reply === "string" ? { text: reply } : reply;
    },
  };
}

export function described(description: string): v.GenericSchema<string> {
  return v.pipe(v.string(), v.description(description));
}
