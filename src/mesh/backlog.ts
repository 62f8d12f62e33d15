import { JetStreamApiCodes, JetStreamApiError, type StoredMsg } from "@nats-io/jetstream";
import type { Wire } from "./dial.ts";
import { decodeMessage, type Message } from "./envelope.ts";
import { streamName } from "./subjects.ts";
import { unlessMissing } from "./topology.ts";

/** The role requests that nobody has acknowledged, oldest first. Reading them takes none from its queue. */
export async function* readBacklog({ jsm, space }: Wire): AsyncGenerator<Message> {
  const next = (seq: number): Promise<StoredMsg | null | undefined> => {
    const query = { seq, next_by_subj: `${space.prefix}.svc.>` };
    return unlessMissing(jsm.streams.getMessage(streamName(space, "TASK"), query)).catch((error: unknown) =>
      error instanceof JetStreamApiError && error.code === JetStreamApiCodes.NoMessageFound
        ? undefined
        : Promise.reject(error),
    );
  };
  for (let stored = await next(1); stored; stored = await next(stored.seq + 1)) {
    const message = decodeMessage({ subject: stored.subject, data: stored.data, headers: stored.header });
    if (typeof message !== "string" && message.id) yield message;
  }
}
