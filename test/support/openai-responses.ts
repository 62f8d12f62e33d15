import { randomUUID } from "node:crypto";
import {
  type ChatMessage,
  type Content,
  type Dialect,
  textOf,
  type ToolDeclaration,
} from "../../src/terminal/demo/dialect.ts";
import { firstDuplicate } from "./anthropic-messages.ts";

interface Item {
  type?: string;
  id?: string;
  role?: string;
  content?: Content;
  call_id?: string;
  output?: Content;
}

interface Body {
  instructions?: string;
  input: Item[];
  tools?: ToolDeclaration[];
}

const MAX_ID_LENGTH = 64;

/** OpenAI's Responses API. */
export const openAiResponses: Dialect<Body> = {
  api: "openai-responses",
  read: ({ instructions, input, tools = [] }) => ({
    messages: [...(instructions ? [{ role: "system", text: instructions }] : []), ...input.flatMap(readItem)],
    tools,
  }),
  findFault,
  stream: ({ say, calls, finish, usage }) => {
    const part = { type: "output_text", text: say, annotations: [] };
    const message = {
      type: "message",
      id: `msg_${randomUUID()}`,
      role: "assistant",
      status: "completed",
      content: [part],
    };
    const text = [
      { type: "response.output_item.added", item: { ...message, status: "in_progress", content: [] } },
      { type: "response.content_part.added", part: { ...part, text: "" } },
      { type: "response.output_text.delta", delta: say },
      { type: "response.output_item.done", item: message },
    ];
    const toolCalls = calls.map(({ id, name, args }) => {
      const item = { type: "function_call", id: `fc_${id}`, call_id: id, name, arguments: JSON.stringify(args) };
      return [
        { type: "response.output_item.added", item: { ...item, arguments: "" } },
        { type: "response.function_call_arguments.delta", delta: item.arguments },
        { type: "response.output_item.done", item },
      ];
    });
    const content = [...(say ? [text] : []), ...toolCalls].flatMap((events, index) =>
      events.map((event) => ({ ...event, output_index: index })),
    );
    const isComplete = finish === "stop" || finish === "tool_calls";
    const response = {
      id: "resp_scripted",
      status: isComplete ? "completed" : "incomplete",
      incomplete_details: isComplete ? null : { reason: finish === "length" ? "max_output_tokens" : finish },
      usage: { input_tokens: usage.input, output_tokens: usage.output, total_tokens: usage.input + usage.output },
    };
    return [
      [{ type: "response.created", response: { id: response.id, status: "in_progress" } }, ...content],
      [{ type: `response.${response.status}`, response }],
    ];
  },
  errorBody: (status, message) => ({
    error: { message, type: status >= 500 ? "server_error" : "invalid_request_error", param: null, code: null },
  }),
};

function readItem({ type, role, content, output }: Item): ChatMessage | [] {
  if (type === "function_call") return { role: "assistant", text: "" };
  if (type === "function_call_output") return { role: "tool", text: textOf(output) };
  return role ? { role: role === "developer" ? "system" : role, text: textOf(content) } : [];
}

function findFault({ input }: Body): string | undefined {
  if (input.length === 0) return "input must not be empty";
  const duplicate = firstDuplicate(input.flatMap(({ id }) => id ?? []));
  if (duplicate !== undefined) return `Duplicate item found with id ${duplicate}`;
  const called = new Set<string>();
  const open = new Set<string>();
  for (const [index, { type, id = "", call_id: callId = "", role, content }] of input.entries()) {
    if (Math.max(id.length, callId.length) > MAX_ID_LENGTH) return `input[${index}]: an id is too long`;
    if (role && (!content || content.length === 0)) return `input[${index}]: content must not be empty`;
    if (type === "function_call") {
      if (!callId || called.has(callId)) return `input[${index}]: call_id must be present and unique`;
      called.add(callId);
      open.add(callId);
    }
    if (type === "function_call_output" && !open.delete(callId))
      return `No tool call found for function call output with call_id ${callId}`;
  }
  const [unanswered] = open;
  return unanswered && `No tool output found for function call ${unanswered}`;
}
