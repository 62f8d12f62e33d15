// How `send --wait` learns that a seat on another host has read a message. It is asked, and never stored.
import { createInbox, type Msg } from "@nats-io/nats-core";
import * as v from "valibot";
import { describe } from "../base/errors.ts";
import { pause } from "../base/time.ts";
import type { Connection } from "../mesh/connection.ts";
import type { Wire } from "../mesh/dial.ts";

const ROUND_MS = 1000;
const ROUNDS_PER_SEARCH = 5;
const MAX_OPEN_QUESTIONS = 1000;
const Names = v.pipe(v.string(), v.parseJson(), v.array(v.string()));

export function receiptSubject({ space }: Wire): string {
  return `cotalpi.${space.token}.readers`;
}

/** Asks all hosts until one names a seat that has read the message. Empty if `signal` ends the wait. */
export async function readersOnMesh(connection: Connection, messageId: string, signal: AbortSignal): Promise<string[]> {
  const answered = new AbortController();
  const over = AbortSignal.any([signal, answered.signal]);
  let names: string[] = [];
  const callback = (_: unknown, answer: Msg | undefined): void => {
    const { success, output } = v.safeParse(Names, answer?.data?.length ? answer.string() : "");
    if (!success || output.length === 0) return;
    names = output;
    answered.abort();
  };
  while (!over.aborted) {
    const { wire } = connection;
    const reply = createInbox(wire?.inboxPrefix);
    const mayAsk = wire && !wire.nc.isClosed() && wire.mayPublish(receiptSubject(wire));
    const answers = mayAsk ? wire.nc.subscribe(reply, { callback }) : undefined;
    if (mayAsk) wire.nc.publish(receiptSubject(wire), messageId, { reply });
    await pause(ROUND_MS, over);
    answers?.unsubscribe();
  }
  return names;
}

/** One site's answers. A question that it cannot answer yet is kept, so that the answer needs no further round. */
export class Receipts {
  readonly #readersOf: (messageId: string) => Promise<string[]>;
  readonly #open = new Map<string, { question: Msg; rounds: number }>();
  #wire: Wire | undefined;

  constructor(readersOf: (messageId: string) => Promise<string[]>) {
    this.#readersOf = readersOf;
  }

  serve(wire: Wire): void {
    if (wire === this.#wire || !wire.mayPublish(receiptSubject(wire))) return;
    this.#wire = wire;
    this.#open.clear();
    wire.nc.subscribe(receiptSubject(wire), {
      callback: (error, question) =>
        void (error ? Promise.reject(error) : this.#hear(question)).catch((cause: unknown) =>
          console.error(`Other hosts cannot ask who has read a message: ${describe(cause)}`),
        ),
    });
  }

  read(messageIds: readonly string[], name: string): void {
    for (const id of messageIds) this.#answer(id, [name]);
  }

  async #hear(question: Msg): Promise<void> {
    const id = question.string().slice(0, 128);
    const rounds = this.#open.get(id)?.rounds ?? 0;
    this.#open.delete(id);
    this.#open.set(id, { question, rounds: rounds + 1 });
    for (const [oldest] of this.#open) if (this.#open.size > MAX_OPEN_QUESTIONS) this.#open.delete(oldest);
    // A seat that reads it from now on says so itself. Searching again is only for one that was still starting.
    if (rounds % ROUNDS_PER_SEARCH > 0) return;
    const names = await this.#readersOf(id);
    if (names.length > 0) this.#answer(id, names);
  }

  #answer(id: string, names: string[]): void {
    if (!this.#wire?.nc.isClosed()) this.#open.get(id)?.question.respond(JSON.stringify(names));
    this.#open.delete(id);
  }
}
