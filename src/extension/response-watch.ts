import { subscribe, unsubscribe } from "node:diagnostics_channel";
import * as v from "valibot";
import type { ErrorAnswer } from "./provider-errors.ts";

export type ResponseHead = Omit<ErrorAnswer, "text">;

const CHANNEL = "undici:request:headers";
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
    subscribe(CHANNEL, this.#hear);
  }

  record(status: number, headers: Record<string, string>): void {
    const named = Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]);
    this.#head = { status, headers: Object.fromEntries(named) };
  }

  finish(): ResponseHead {
    unsubscribe(CHANNEL, this.#hear);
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
