import { AckPolicy, JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { TimeoutError } from "@nats-io/nats-core";
import type { Wire } from "./dial.ts";
import { streamName } from "./subjects.ts";

/**
 * A consumer of the DM stream that reads nothing, and says that the stream is ours to trim. It ends with the stream. A mark
 * in the stream's own settings would make Cotal's peers refuse it, and 2.9 has no metadata.
 */
export const OUR_MARK = "cotal-pi-trims";

export async function markAsOurs({ jsm, space }: Wire): Promise<void> {
  const stream = streamName(space, "DM");
  if (await unlessMissing(jsm.consumers.info(stream, OUR_MARK))) return;
  const filter_subject = `${space.prefix}.inst.${OUR_MARK}`;
  await unlessMissing(
    jsm.consumers.add(stream, { durable_name: OUR_MARK, filter_subject, ack_policy: AckPolicy.Explicit }),
  );
}

export async function unlessMissing<T>(request: Promise<T>): Promise<T | undefined> {
  try {
    return await request;
  } catch (error) {
    const missing: number[] = [JetStreamApiCodes.StreamNotFound, JetStreamApiCodes.ConsumerNotFound];
    if (error instanceof JetStreamApiError && missing.includes(error.code)) return undefined;
    throw error;
  }
}

/** A cluster drops requests about a stream or consumer that has no leader yet, as when two hosts create it at once. */
export async function despiteElections<T>({ nc }: Wire, request: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof TimeoutError) || !nc.info?.cluster || tries === 3) throw error;
    }
  }
}
