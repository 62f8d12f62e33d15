// How `send --wait` learns that a seat on another host has read a message. It is asked, and never stored.
import { setImmediate } from "node:timers/promises";
import type { Msg } from "@nats-io/nats-core";
import * as v from "valibot";
import { describe } from "../../base/errors.ts";
import { pause } from "../../base/time.ts";
import { isDenial } from "../advice.ts";
import type { Connection } from "../connection.ts";
import type { Wire } from "../dial.ts";

const ROUND_MS = 1000;
const ANSWER_MS = 5000;
const ROUNDS_PER_SEARCH = 5;
const MAX_OPEN_QUESTIONS = 1000;
const Names = v.pipe(v.string(), v.parseJson(), v.array(v.string()));

function receiptSubject({ space }: Wire): string {
  return `cotalpi.${space.token}.readers`;
}

/** Only creds say what they grant. For any other user the broker's refusal comes before its answer to a flush. */
export async function mayAskHosts(wire: Wire): Promise<boolean> {
  if (!wire.mayPublish(receiptSubject(wire))) return false;
  const asked = wire.nc.request(receiptSubject(wire), "", { timeout: ROUND_MS });
  const flushed = wire.nc.flush().then(() => setImmediate());
  return Promise.race([asked, flushed]).then(
    () => true,
    (error: unknown) => !isDenial(error),
  );
}

/** Asks all hosts until one names a seat that has read the message. Empty if `signal` ends the wait. */
export async function readersOnMesh(connection: Connection, messageId: string, signal: AbortSignal): Promise<string[]> {
  const answered = new AbortController();
  const over = AbortSignal.any([signal, answered.signal]);
  let names: string[] = [];
  let deniedOn: Wire | undefined;
  const hear = (answer: Msg): void => {
    const { success, output } = v.safeParse(Names, answer.string());
    if (!success || output.length === 0) return;
    names = output;
    answered.abort();
  };
  while (!over.aborted) {
    const { wire } = connection;
    // Any other failure only means that no host has answered in this round.
    if (wire && wire !== deniedOn && wire.mayPublish(receiptSubject(wire)))
      wire.nc
        .request(receiptSubject(wire), messageId, { timeout: ANSWER_MS })
        .then(hear, (error: unknown) => isDenial(error) && (deniedOn = wire));
    await pause(ROUND_MS, over);
  }
  return names;
}

/** One host's answers. A question that it cannot answer yet is kept, so that the answer needs no further round. */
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
    if (!id) return;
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
