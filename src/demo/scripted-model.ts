import { once } from "node:events";
import { createServer, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

export interface ChatMessage {
  role: string;
  text: string;
}

export interface ModelRequest {
  /** From `performance.now()`, when the request began to arrive. */
  at: number;
  model: string;
  system: string;
  messages: ChatMessage[];
  /** What has come since the model last spoke. */
  news: string;
  tools: { name: string; parameters: unknown }[];
  /** Settles when the answer is complete or the client has gone. */
  closed: Promise<unknown>;
}

export type Move =
  | { say?: string; call?: [tool: string, args: object]; finish?: string; usage?: { input: number; output: number } }
  | { status: number; error: string }
  /** Both begin with a 200 and a few words. One then drops the connection, and the other goes silent. */
  | { stream: "cut" | "silent" };

export type Script = (request: ModelRequest) => Move | Promise<Move>;

interface RequestBody {
  model: string;
  messages: { role: string; content?: string | { text?: string }[] | null }[];
  tools?: { function: ModelRequest["tools"][number] }[];
}

/** An OpenAI-compatible provider on loopback that answers as a script says. */
export class ScriptedModel {
  script: Script;
  readonly #server: Server;
  #calls = 0;

  constructor(script: Script) {
    this.script = script;
    this.#server = createServer((request, response) => {
      const at = performance.now();
      const closed = once(response, "close");
      json(request)
        .then((body) => this.script({ at, closed, ...digestRequest(body as RequestBody) }))
        .then((move) => this.#play(move, response))
        .catch((error: Error) => response.destroy(error));
    });
  }

  /** Resolves with the provider's entry for Pi's `models.json`. */
  async listen(): Promise<Record<string, unknown>> {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    const { port } = this.#server.address() as AddressInfo;
    return {
      baseUrl: `http://127.0.0.1:${port}/v1`,
      api: "openai-completions",
      apiKey: "none",
      models: [{ id: "model", contextWindow: 1_000_000, maxTokens: 4000 }],
    };
  }

  close(): void {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  #play(move: Move, response: ServerResponse): void {
    if ("status" in move) {
      response
        .writeHead(move.status, { "content-type": "application/json" })
        .end(JSON.stringify({ error: { message: move.error } }));
      return;
    }
    const chunk = (choice: object, rest: object = {}): string =>
      `data: ${JSON.stringify({ id: "scripted", choices: [{ index: 0, delta: {}, ...choice }], ...rest })}\n\n`;
    response.writeHead(200, { "content-type": "text/event-stream" });
    if ("stream" in move) {
      response.write(chunk({ delta: { content: "Let me" } }), () => move.stream === "cut" && response.socket?.end());
      return;
    }
    const { say, call, finish = call ? "tool_calls" : "stop", usage = { input: 100, output: 10 } } = move;
    const calls = call && [
      {
        index: 0,
        id: `call_${++this.#calls}`,
        type: "function",
        function: { name: call[0], arguments: JSON.stringify(call[1]) },
      },
    ];
    response.write(chunk({ delta: { role: "assistant", content: say, tool_calls: calls } }));
    response.end(
      `${chunk({ finish_reason: finish }, { usage: { prompt_tokens: usage.input, completion_tokens: usage.output } })}data: [DONE]\n\n`,
    );
  }
}

function digestRequest({ model, messages: raw, tools = [] }: RequestBody): Omit<ModelRequest, "at" | "closed"> {
  const all = raw.map(({ role, content }) => ({
    role,
    text: typeof content === "string" ? content : (content ?? []).map((part) => part.text ?? "").join("\n"),
  }));
  const isSystem = ({ role }: ChatMessage): boolean => role === "system" || role === "developer";
  const messages = all.filter((message) => !isSystem(message));
  const join = (some: ChatMessage[]): string => some.map(({ text }) => text).join("\n");
  const news = join(messages.slice(messages.findLastIndex(({ role }) => role === "assistant") + 1));
  return { model, system: join(all.filter(isSystem)), messages, news, tools: tools.map((tool) => tool.function) };
}
