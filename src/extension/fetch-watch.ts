// Learns from Node's `fetch` what Pi does not tell its extensions about a provider's answer.
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import type { ResponseHead } from "./provider-errors.ts";

const CHUNK_CHANNEL = "undici:request:bodyChunkReceived";
const ChunkHeard = v.object({ request: v.object({ origin: v.unknown() }), chunk: v.instance(Buffer) });
// How Chat Completions, Responses and Messages all name a piece of an answer. What only keeps a connection open lacks it.
const PIECE = '"delta"';
const TELL_EVERY_MS = 250;

/**
 * Pi says nothing while a summary is streamed, and a slow model takes longer over one than a stall may last. So this
 * listens to what Node's `fetch` announces, and calls `onWords` while the provider is sending one.
 */
export function watchSummaries(pi: ExtensionAPI, onWords: () => void): void {
  let origin: string | undefined;
  let toldAt = -Infinity;
  const hear = (message: unknown): void => {
    if (performance.now() - toldAt < TELL_EVERY_MS || !v.is(ChunkHeard, message)) return;
    if (URL.parse(String(message.request.origin))?.origin !== origin || !message.chunk.includes(PIECE)) return;
    toldAt = performance.now();
    onWords();
  };
  const stop = (): void => void unsubscribe(CHUNK_CHANNEL, hear);

  pi.on("session_before_compact", (_event, { model }) => {
    stop();
    origin = URL.parse(model?.baseUrl ?? "")?.origin;
    subscribe(CHUNK_CHANNEL, hear);
  });
  // Pi 0.79 does not tell of a compaction that has failed, but any later request passes here.
  pi.on("context", stop);
  pi.on("session_compact", stop);
  pi.on("session_shutdown", stop);
}

const HEADERS_CHANNEL = "undici:request:headers";
const ErrorHeard = v.object({
  request: v.object({ method: v.literal("POST"), origin: v.unknown() }),
  response: v.object({ statusCode: v.pipe(v.number(), v.minValue(400)), headers: v.array(v.unknown()) }),
});

/**
 * The status and headers of the provider request under way. Pi 0.79 tells extensions nothing of an error's, so this
 * also listens to what Node's `fetch` announces. It only reads, and what it hears never counts as proof of delivery.
 */
export class ResponseWatch {
  #origin: string | undefined;
  #head: ResponseHead = {};

  start(baseUrl: string | undefined): void {
    this.finish();
    this.#origin = URL.parse(baseUrl ?? "")?.origin;
    subscribe(HEADERS_CHANNEL, this.#hear);
  }

  record(status: number, headers: Record<string, string>): void {
    const named = Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]);
    this.#head = { status, headers: Object.fromEntries(named) };
  }

  finish(): ResponseHead {
    unsubscribe(HEADERS_CHANNEL, this.#hear);
    const head = this.#head;
    this.#head = {};
    return head;
  }

  readonly #hear = (message: unknown): void => {
    if (!v.is(ErrorHeard, message) || URL.parse(String(message.request.origin))?.origin !== this.#origin) return;
    const flat = message.response.headers.map(String);
    const pairs = flat.flatMap((name, index) => (index % 2 === 0 ? [[name, flat[index + 1] ?? ""]] : []));
    this.record(message.response.statusCode, Object.fromEntries(pairs));
  };
}
