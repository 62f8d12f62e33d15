import { type ChatMessage, type Content, type Dialect, textOf } from "../../src/terminal/demo/dialect.ts";

interface Block {
  type: string;
  text?: string;
  id?: string;
  tool_use_id?: string;
  content?: Content;
}

interface Body {
  system?: Content;
  messages: { role: string; content: string | Block[] }[];
  tools?: { name: string; input_schema: unknown }[];
}

const STOP_REASONS: Record<string, string> = {
  stop: "end_turn",
  tool_calls: "tool_use",
  length: "max_tokens",
  content_filter: "refusal",
};
const ERROR_TYPES: Record<number, string> = {
  400: "invalid_request_error",
  401: "authentication_error",
  429: "rate_limit_error",
  529: "overloaded_error",
};

/** Anthropic's Messages API. */
export const anthropicMessages: Dialect<Body> = {
  api: "anthropic-messages",
  read: ({ system, messages, tools = [] }) => ({
    messages: [{ role: "system", text: textOf(system) }, ...messages.flatMap(readMessage)],
    tools: tools.map(({ name, input_schema: parameters }) => ({ name, parameters })),
  }),
  findFault,
  stream: ({ say, calls, finish, usage }) => {
    const blocks = [
      ...(say ? [{ start: { type: "text", text: "" }, delta: { type: "text_delta", text: say } }] : []),
      ...calls.map(({ id, name, args }) => ({
        start: { type: "tool_use", id, name, input: {} },
        delta: { type: "input_json_delta", partial_json: JSON.stringify(args) },
      })),
    ];
    const message = {
      id: "msg_scripted",
      role: "assistant",
      content: [],
      usage: { input_tokens: usage.input, output_tokens: 0 },
    };
    const content = blocks.flatMap(({ start, delta }, index) => [
      { type: "content_block_start", index, content_block: start },
      { type: "content_block_delta", index, delta },
      { type: "content_block_stop", index },
    ]);
    const delta = { stop_reason: STOP_REASONS[finish] ?? finish };
    return [
      [{ type: "message_start", message }, ...content],
      [{ type: "message_delta", delta, usage: { output_tokens: usage.output } }, { type: "message_stop" }],
    ];
  },
  errorBody: (status, message) => ({ type: "error", error: { type: ERROR_TYPES[status] ?? "api_error", message } }),
};

function readMessage({ role, content }: Body["messages"][number]): ChatMessage[] {
  if (role === "assistant") return [{ role, text: textOf(content) }];
  return blocksOf(content).map((block) =>
    block.type === "tool_result" ? { role: "tool", text: textOf(block.content) } : { role, text: block.text ?? "" },
  );
}

function findFault({ messages }: Body): string | undefined {
  if (messages[0]?.role !== "user") return 'messages: the first message must have the "user" role';
  if (messages.at(-1)?.role === "assistant") return "messages: the conversation must end with a user message";
  // The service joins neighbours that have the same role.
  const turns: { role: string; blocks: Block[] }[] = [];
  for (const [index, { role, content }] of messages.entries()) {
    const blocks = blocksOf(content);
    if (blocks.length === 0) return `messages.${index}: content must not be empty`;
    if (blocks.some(({ type, text }) => type === "text" && !text?.trim()))
      return `messages.${index}: text content blocks must be non-empty`;
    const last = turns.at(-1);
    if (last?.role === role) last.blocks.push(...blocks);
    else turns.push({ role, blocks: [...blocks] });
  }
  const allCalls = turns.flatMap(({ blocks }) => callIds(blocks));
  const odd = firstDuplicate(allCalls) ?? allCalls.find((id) => !/^[\w-]+$/.test(id));
  if (odd !== undefined) return `tool_use ids must be unique and plain: ${odd}`;
  for (const [index, { blocks }] of turns.entries()) {
    const calls = callIds(turns[index - 1]?.blocks ?? []);
    const results = resultIds(blocks);
    const stray = results.find((id) => !calls.includes(id)) ?? firstDuplicate(results);
    if (stray !== undefined) return `unexpected tool_use_id in a tool_result block: ${stray}`;
    const leading = resultIds(blocks.slice(0, calls.length));
    const unanswered = calls.find((id) => !leading.includes(id));
    if (unanswered !== undefined) return `a tool_use has no tool_result immediately after it: ${unanswered}`;
  }
  return undefined;
}

function blocksOf(content: string | Block[]): Block[] {
  return typeof content === "string" ? [{ type: "text", text: content }] : content;
}

function callIds(blocks: Block[]): string[] {
  return blocks.flatMap(({ type, id = "" }) => (type === "tool_use" ? id : []));
}

function resultIds(blocks: Block[]): string[] {
  return blocks.flatMap(({ type, tool_use_id: id = "" }) => (type === "tool_result" ? id : []));
}

export function firstDuplicate(ids: string[]): string | undefined {
  const seen = new Set<string>();
  return ids.find((id) => seen.has(id) || !seen.add(id));
}
