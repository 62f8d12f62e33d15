import { subscribe, unsubscribe } from "node:diagnostics_channel";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";

const CHANNEL = "undici:request:bodyChunkReceived";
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
  const stop = (): void => void unsubscribe(CHANNEL, hear);

  pi.on("session_before_compact", (_event, { model }) => {
    stop();
    origin = URL.parse(model?.baseUrl ?? "")?.origin;
    subscribe(CHANNEL, hear);
  });
  // Pi 0.79 does not tell of a compaction that has failed, but any later request passes here.
  pi.on("context", stop);
  pi.on("session_compact", stop);
  pi.on("session_shutdown", stop);
}
