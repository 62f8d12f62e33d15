import { once } from "node:events";
import {
  createServer,
  type IncomingHttpHeaders,
  type IncomingMessage,
  type Server,
  type ServerResponse,
} from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import {
  chatCompletions,
  type ChatMessage,
  type Dialect,
  type ModelAnswer,
  type StreamEvent,
  type ToolDeclaration,
} from "./dialect.ts";

export interface ModelRequest {
  /** From `performance.now()`, when the request began to arrive. */
  at: number;
  model: string;
  headers: IncomingHttpHeaders;
  system: string;
  messages: ChatMessage[];
  /** What has come since the model last spoke. */
  news: string;
  tools: ToolDeclaration[];
  /** Settles when the answer is complete or the client has gone. */
  closed: Promise<unknown>;
}

type Call = [tool: string, args: object];
type WithHeaders = { headers?: Record<string, string> };

export type Move =
  /** With nothing to say and no call, the answer is empty. */
  | ({ say?: string; call?: Call; calls?: Call[]; finish?: string; usage?: ModelAnswer["usage"] } & WithHeaders)
  /** An `error` is wrapped as the API wraps its messages, and a `body` is sent as it is. */
  | ({ status: number } & ({ error: string } | { body: string }) & WithHeaders)
  /** These begin with a 200 and a few words. They then drop the connection, go silent, or send an error event. */
  | { stream: "cut" | "silent" }
  | { stream: "error"; error: string }
  /** This says a word ten times a second, and then ends well. */
  | { stream: "slow"; forMs: number };

export type Script = (request: ModelRequest) => Move | Promise<Move>;

const USAGE = { input: 100, output: 10 };
const WORD_MS = 100;

/** A provider on loopback that answers as a script says. */
export class ScriptedModel {
  script: Script;
  /** The API that it speaks. */
  dialect: Dialect<never> = chatCompletions;
  /** What was wrong with each history that it rejected. Such a request does not reach the script. */
  readonly rejections: string[] = [];
  readonly #server: Server;
  #calls = 0;

  constructor(script: Script) {
    this.script = script;
    this.#server = createServer((request, response) => {
      this.#serve(request, response).catch((error: Error) => response.destroy(error));
    });
  }

  /** Resolves with the provider's entry for Pi's `models.json`. */
  async listen(): Promise<Record<string, unknown>> {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    return this.entry();
  }

  entry(): Record<string, unknown> {
    const { port } = this.#server.address() as AddressInfo;
    return {
      baseUrl: `http://127.0.0.1:${port}/v1`,
      api: this.dialect.api,
      apiKey: "none",
      models: [{ id: "model", contextWindow: 1_000_000, maxTokens: 4000 }],
    };
  }

  close(): void {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const at = performance.now();
    const closed = once(response, "close");
    const { dialect } = this;
    const body = (await json(request)) as { model: string };
    const fault = dialect.findFault?.(body as never);
    if (fault) {
      this.rejections.push(fault);
      return this.#play({ status: 400, error: fault }, dialect, response);
    }
    const { messages: all, tools } = dialect.read(body as never);
    const messages = all.filter(({ role }) => role !== "system");
    const system = join(all.filter(({ role }) => role === "system"));
    const news = join(messages.slice(messages.findLastIndex(({ role }) => role === "assistant") + 1));
    const { headers } = request;
    const move = await this.script({ at, closed, headers, model: body.model, system, messages, news, tools });
    this.#play(move, dialect, response);
  }

  #play(move: Move, dialect: Dialect<never>, response: ServerResponse): void {
    if ("status" in move) {
      const body = "body" in move ? move.body : JSON.stringify(dialect.errorBody(move.status, move.error));
      response.writeHead(move.status, { "content-type": "application/json", ...move.headers }).end(body);
      return;
    }
    response.setHeader("content-type", "text/event-stream");
    if ("stream" in move) {
      const [content, end] = dialect.stream({ say: "Let me", calls: [], finish: "stop", usage: USAGE });
      response.write(asEvents(content), () => move.stream === "cut" && response.socket?.end());
      if (move.stream === "error") response.end(asEvents([dialect.errorBody(500, move.error)]));
      if (move.stream === "slow") void trickle(response, content.slice(-1), end, move.forMs);
      return;
    }
    const calls = [...(move.call ? [move.call] : []), ...(move.calls ?? [])].map(([name, args]) => ({
      id: `call_${++this.#calls}`,
      name,
      args,
    }));
    const { say = "", finish = calls.length > 0 ? "tool_calls" : "stop", usage = USAGE } = move;
    response.writeHead(200, move.headers).end(asEvents(dialect.stream({ say, calls, finish, usage }).flat()));
  }
}

async function trickle(
  response: ServerResponse,
  word: StreamEvent[],
  end: (StreamEvent | string)[],
  forMs: number,
): Promise<void> {
  for (let ms = 0; ms < forMs && !response.closed; ms += WORD_MS) response.write(await sleep(WORD_MS, asEvents(word)));
  response.end(asEvents(end));
}

function asEvents(events: (StreamEvent | string)[]): string {
  return events
    .map((event) =>
      typeof event === "string"
        ? `data: ${event}\n\n`
        : `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`,
    )
    .join("");
}

function join(messages: ChatMessage[]): string {
  return messages.map(({ text }) => text).join("\n");
}
