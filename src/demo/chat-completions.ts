import { type Content, type Dialect, type StreamEvent, textOf, type ToolDeclaration } from "./dialect.ts";

interface Body {
  messages: { role: string; content?: Content }[];
  tools?: { function: ToolDeclaration }[];
}

/** OpenAI's Chat Completions. It takes any history, as the many servers that copy it do. */
export const chatCompletions: Dialect<Body> = {
  api: "openai-completions",
  read: ({ messages, tools = [] }) => ({
    messages: messages.map(({ role, content }) => ({
      role: role === "developer" ? "system" : role,
      text: textOf(content),
    })),
    tools: tools.map((tool) => tool.function),
  }),
  stream: ({ say, calls, finish, usage }) => {
    const toolCalls = calls.map(({ id, name, args }, index) => ({
      index,
      id,
      type: "function",
      function: { name, arguments: JSON.stringify(args) },
    }));
    const delta = {
      role: "assistant",
      content: say || undefined,
      tool_calls: calls.length > 0 ? toolCalls : undefined,
    };
    const tokens = { prompt_tokens: usage.input, completion_tokens: usage.output };
    return [[chunk({ delta })], [{ ...chunk({ finish_reason: finish }), usage: tokens }, "[DONE]"]];
  },
  errorBody: (_status, message) => ({ error: { message } }),
};

function chunk(choice: object): StreamEvent {
  return { id: "scripted", choices: [{ index: 0, delta: {}, ...choice }] };
}
