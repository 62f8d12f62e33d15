import type { Subscription } from "@nats-io/nats-core";
import pLimit from "p-limit";
import { describe, inBackground, type Warn } from "../base/errors.ts";
import { pause, within } from "../base/time.ts";
import type { Backstop } from "./delivery-daemon.ts";
import type { Wire } from "./dial.ts";
import { decodeMessage, type Message, type RawMessage } from "./envelope.ts";
import type { Author } from "./publish.ts";
import { chatEnd, type Cursor, readChat } from "./pull.ts";
import { mayReplay, readRegistry, settingsOf } from "./registry.ts";
import { channelFilter } from "./subjects.ts";

export interface Listener {
  cursor: (channel: string) => Cursor | undefined;
  saveCursor: (channel: string, cursor: Cursor) => void;
  receive: (message: Message, lease: undefined, historical: boolean) => void;
  warn: Warn;
}

// A cursor is saved this long after it was read, so that every post before it has reached our subscription.
const CURSOR_LAG_MS = 1000;
const BACKSTOP_PATIENCE_MS = 3000;

/** The joined channels on one wire: live posts, the history on a first join, and the gap after an absence. */
export class ChannelFeed {
  readonly #wire: Wire;
  readonly #author: Author;
  readonly #listener: Listener;
  readonly #backstop: Backstop;
  readonly #signal: AbortSignal;
  readonly #subscriptions = new Map<string, Subscription>();
  readonly #oneAtATime = pLimit(1);
  /** Channels with posts past their saved cursor. */
  readonly #advanced = new Set<string>();
  #savingCursors = false;

  constructor(wire: Wire, author: Author, listener: Listener, backstop: Backstop, signal: AbortSignal) {
    this.#wire = wire;
    this.#author = author;
    this.#listener = listener;
    this.#backstop = backstop;
    this.#signal = signal;
    signal.addEventListener("abort", () => this.#subscriptions.forEach((subscription) => subscription.unsubscribe()));
  }

  /** With no saved cursor, the history begins after `floor`. */
  join(channel: string, floor = 0): Promise<void> {
    return this.#oneAtATime(async () => {
      if (this.#subscriptions.has(channel)) return;
      try {
        await this.#open(channel, floor);
      } catch (error) {
        this.#unsubscribe(channel);
        throw error;
      }
    });
  }

  leave(channel: string): Promise<void> {
    return this.#oneAtATime(async () => {
      await this.#backstop.leave(this.#wire, channel);
      this.#unsubscribe(channel);
    });
  }

  async #open(channel: string, floor: number): Promise<void> {
    const wire = this.#wire;
    const saved = this.#listener.cursor(channel);
    const [registry, start] = await Promise.all([readRegistry(wire), chatEnd(wire)]);
    this.#signal.throwIfAborted();

    // Live posts wait here until the older, stored ones have been handed on.
    let waiting: RawMessage[] | undefined = [];
    let denial: Error | undefined;
    const subscription = wire.nc.subscribe(channelFilter(wire.space, channel), {
      callback: (error, raw) => {
        if (error)
          this.#listener.warn(`The broker ended the subscription to #${channel}: ${describe((denial = error))}`);
        else if (waiting) waiting.push(raw);
        else this.#handOnLive(channel, raw);
      },
    });
    this.#subscriptions.set(channel, subscription);
    const end = await chatEnd(wire);
    if (denial) throw denial;
    await within(BACKSTOP_PATIENCE_MS, this.#backstop.join(wire, registry, channel, this.#signal));

    const from = saved ?? { created: end.created, seq: floor };
    const after = from.created === end.created && from.seq <= end.seq ? from.seq : 0;
    for await (const stored of readChat(wire, this.#author.identity, channel, after, end.seq)) {
      this.#signal.throwIfAborted();
      const message = decodeMessage(stored);
      if (typeof message === "string" || message.route.kind !== "channel") continue;
      if (!mayReplay(settingsOf(registry, message.route.channel), Date.now() - stored.time.getTime())) continue;
      this.#listener.receive(message, undefined, !saved && stored.seq <= start.seq);
    }
    this.#signal.throwIfAborted();
    if (saved?.seq !== end.seq || saved.created !== end.created) this.#listener.saveCursor(channel, end);
    for (const raw of waiting) this.#handOnLive(channel, raw);
    waiting = undefined;
  }

  #handOnLive(channel: string, raw: RawMessage): void {
    const message = decodeMessage(raw);
    if (message === "event-frame") return;
    if (typeof message === "string") this.#listener.warn(`Dropped a message on ${raw.subject}: ${message}`);
    else this.#listener.receive(message, undefined, false);
    this.#advanced.add(channel);
    if (!this.#savingCursors)
      inBackground(this.#saveCursors(), "Noting the place in the chat stream failed", this.#listener.warn);
  }

  async #saveCursors(): Promise<void> {
    this.#savingCursors = true;
    try {
      await pause(CURSOR_LAG_MS, this.#signal);
      while (this.#advanced.size > 0 && !this.#signal.aborted) {
        const channels = [...this.#advanced];
        this.#advanced.clear();
        const end = await chatEnd(this.#wire);
        await pause(CURSOR_LAG_MS, this.#signal);
        for (const channel of channels) {
          if (!this.#signal.aborted && this.#subscriptions.has(channel)) this.#listener.saveCursor(channel, end);
        }
      }
    } finally {
      this.#savingCursors = false;
    }
  }

  #unsubscribe(channel: string): void {
    this.#subscriptions.get(channel)?.unsubscribe();
    this.#subscriptions.delete(channel);
  }
}
