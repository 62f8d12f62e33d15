import type { ConsumerInfo } from "@nats-io/jetstream";
import type { Identity } from "../api/identity.ts";
import type { Listener } from "./channel-feed.ts";
import type { Wire } from "./dial.ts";
import type { Holder } from "./durable-reader.ts";
import { bindInbox } from "./topology.ts";

// It is kept with the places in channels, under a name that no channel can have.
const INBOX_CURSOR = "@inbox";

/** Binds a peer's inbox and remembers when it first had one, so that it misses no mail after the broker loses its store. */
export async function bindOwnInbox(
  wire: Wire,
  identity: Identity,
  memory: Pick<Listener, "cursor" | "saveCursor"> & Pick<Holder, "finished" | "leases">,
): Promise<ConsumerInfo> {
  const saved = memory.cursor(INBOX_CURSOR);
  // An earlier version left no cursor, but its leases are as old as their consumer.
  const joined = (saved ?? memory.finished()[0] ?? memory.leases()[0])?.created;
  const info = await bindInbox(wire, identity, joined === undefined ? undefined : Date.parse(joined));
  if (!saved) memory.saveCursor(INBOX_CURSOR, { created: joined ?? info.created, seq: 0 });
  return info;
}
