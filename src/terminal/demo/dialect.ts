export interface ChatMessage {
  /** `system`, `user`, `assistant` or `tool`, whatever the API calls them. */
  role: string;
  text: string;
}

export interface ToolDeclaration {
  name: string;
  parameters: unknown;
}

export interface ModelAnswer {
  say: string;
  calls: { id: string; name: string; args: object }[];
  /** In the words of Chat Completions: `stop`, `tool_calls`, `length` or `content_filter`. Any other is passed on. */
  finish: string;
  usage: { input: number; output: number };
}

export interface StreamEvent {
  type?: string;
  [field: string]: unknown;
}

/** One provider's API, as far as Pi uses it. */
export interface Dialect<Body> {
  /** Its name in Pi's `models.json`. */
  api: string;
  read: (body: Body) => { messages: ChatMessage[]; tools: ToolDeclaration[] };
  /** Why the real service would answer this history with a 400. */
  findFault?: (body: Body) => string | undefined;
  /** The events up to the last of the content, and those that close the answer. */
  stream: (answer: ModelAnswer) => [content: StreamEvent[], end: (StreamEvent | string)[]];
  errorBody: (status: number, message: string) => StreamEvent;
}

export type Content = string | { text?: string }[] | null | undefined;

export function textOf(content: Content): string {
  return typeof content === "string" ? content : (content ?? []).flatMap((part) => part.text ?? []).join("\n");
}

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
