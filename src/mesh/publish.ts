import { randomUUID } from "node:crypto";
import { headers } from "@nats-io/nats-core";
import { Failure } from "../api/errors.ts";
import { type Identity, principalOf } from "../api/identity.ts";
import { describe } from "../base/errors.ts";
import { pause, startTimer, type Timer } from "../base/time.ts";
import { isDenial } from "./advice.ts";
import type { Connection } from "./connection.ts";
import { CHAIN_HEADER, type Draft, encodeMessage, OUTCOMES_HEADER, type Sender } from "./envelope.ts";
import { eventChannel, subjectFor } from "./subjects.ts";

export interface Author {
  identity: Identity;
  name: string;
  role?: string;
}

// Long enough for a cluster to elect a leader, and well inside the stream's two-minute duplicate window.
const PATIENCE_MS = 20_000;
const HEADER_BYTES = 160;
const ENVELOPE_BYTES = 2048;

export function senderOf({ identity, name, role }: Author): Sender {
  return { id: principalOf(identity), name, role };
}

/** Stores a message and returns its id. Retries are safe, since the broker drops a repeated id. */
export async function publish(
  connection: Connection,
  author: Author,
  draft: Draft,
  id: string = randomUUID(),
): Promise<string> {
  // Nothing else may publish on an event channel, since the frame writer relies on its sequence numbers.
  if (draft.route.kind === "channel" && draft.route.channel === eventChannel(author.identity))
    throw new Failure("mesh_denied", `#${draft.route.channel} is only for this agent's events. Post elsewhere.`);
  const patience = startTimer(PATIENCE_MS).unref();
  return publishWithin(patience, connection, author, draft, id).finally(patience.cancel);
}

async function publishWithin(
  patience: Timer,
  connection: Connection,
  author: Author,
  draft: Draft,
  id: string,
): Promise<string> {
  for (;;) {
    const { nc, js, space } = await connection.ready(Math.max(patience.leftMs(), 1));
    const body = encodeMessage(space, id, senderOf(author), draft);
    refuseOversize(body.length, nc.info?.max_payload);
    const extra = headers();
    if (draft.chain !== undefined) extra.set(CHAIN_HEADER, String(draft.chain));
    if (draft.task && draft.route.kind === "anycast") extra.set(OUTCOMES_HEADER, "1");
    try {
      await js.publish(subjectFor(space, author.identity, draft.route), body, {
        msgID: id,
        headers: extra,
        timeout: 3000,
      });
      return id;
    } catch (cause) {
      if (isDenial(cause)) {
        throw new Failure(
          "mesh_denied",
          "The broker does not let these creds publish there. Mint creds that allow it.",
          { cause },
        );
      }
      if (patience.leftMs() === 0)
        throw new Failure(
          "not_confirmed",
          `The broker did not confirm the message (${describe(cause)}). It may or may not be stored.`,
          {
            cause,
          },
        );
      await pause(200);
    }
  }
}

/** For a text that is stored now and sent later, when nobody could shorten it any more. */
export function checkSize({ wire }: Connection, text: string): void {
  refuseOversize(Buffer.byteLength(JSON.stringify(text)) + ENVELOPE_BYTES, wire?.nc.info?.max_payload);
}

function refuseOversize(bytes: number, maxPayload = Infinity): void {
  const limit = maxPayload - HEADER_BYTES;
  if (bytes > limit) {
    throw new Failure(
      "message_too_large",
      `The message is ${bytes} bytes, and the broker's max_payload allows ${limit}. Shorten it, or send a file's path.`,
    );
  }
}
