import type { Identity } from "../api/identity.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import { withLock } from "../base/lock.ts";
import { pause } from "../base/time.ts";
import type { Connection } from "../mesh/connection.ts";
import { decodeMessage } from "../mesh/envelope.ts";
import { chatEnd, type Cursor, readChat } from "../mesh/history.ts";
import { channelFilter } from "../mesh/subjects.ts";
import { toOperatorMessage } from "./operator-mail.ts";

const LOOK_ANYWAY_MS = 5000;

/** Reads a channel's posts from the broker's store, each once and in order. */
export class ChannelReader {
  readonly #channel: string;
  readonly #lock: string;
  #cursor: Cursor | undefined;

  /** The operator has one consumer for history, so its commands take turns by way of the file `lock`. */
  constructor(channel: string, lock: string) {
    this.#channel = channel;
    this.#lock = lock;
  }

  /** The posts since the last read. */
  async read(connection: Connection, identity: Identity): Promise<OperatorMessage[]> {
    const wire = await connection.ready();
    const end = await chatEnd(wire);
    const after = this.#cursor?.created === end.created && this.#cursor.seq <= end.seq ? this.#cursor.seq : 0;
    const posts: OperatorMessage[] = [];
    await withLock(this.#lock, async () => {
      for await (const stored of readChat(wire, identity, this.#channel, after, end.seq)) {
        const message = decodeMessage(stored);
        if (typeof message !== "string") posts.push(toOperatorMessage(message, wire));
      }
    });
    this.#cursor = end;
    return posts;
  }

  /** A live post only says that it is time to read, so none is missed while the broker is away. */
  async *follow(connection: Connection, identity: Identity, signal: AbortSignal): AsyncGenerator<OperatorMessage> {
    let posted = new AbortController();
    const wire = await connection.ready();
    const subscription = wire.nc.subscribe(channelFilter(wire.space, this.#channel), {
      callback: () => posted.abort(),
    });
    try {
      while (!signal.aborted && connection.wire === wire) {
        posted = new AbortController();
        yield* await this.read(connection, identity);
        await pause(LOOK_ANYWAY_MS, AbortSignal.any([signal, posted.signal]));
      }
    } finally {
      subscription.unsubscribe();
    }
  }
}
