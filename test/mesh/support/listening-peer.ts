import { completeIdentity, type Identity, principalOf } from "../../../src/api/identity.ts";
import type { MeshAddress } from "../../../src/api/mesh-address.ts";
import type { ProfileLayer } from "../../../src/api/seat-spec.ts";
import { composeProfile } from "../../../src/config/profile.ts";
import { Connection } from "../../../src/mesh/connection.ts";
import type { Message } from "../../../src/mesh/envelope.ts";
import { Peer } from "../../../src/mesh/peer.ts";
import type { Cursor } from "../../../src/mesh/pull.ts";
import type { World } from "../../support/world.ts";

/** Our wire client with no Pi behind it. It notes and acknowledges all that it is handed. */
export async function listeningPeer(
  world: World,
  address: Pick<MeshAddress, "servers"> & Partial<MeshAddress>,
  layer: ProfileLayer = {},
  given: Partial<Identity> = {},
) {
  const identity = completeIdentity(given);
  const profile = composeProfile("bob", [layer]);
  const connection = new Connection(() => ({ space: "main", tls: false, ...address }), { name: "bob", ...identity });
  const heard: (Message & { historical?: boolean })[] = [];
  const warnings: string[] = [];
  const cursors = new Map<string, Cursor>();
  let roomForRequests = 1;
  const peer: Peer = new Peer(connection, identity, profile, {
    room: (source) => (source === "role" ? roomForRequests : 16),
    receive: (message, lease, historical) => {
      heard.push({ ...message, historical });
      if (lease) peer.settle(lease, "done");
    },
    leases: () => [],
    finished: () => [],
    channels: () => profile.subscribe,
    cursor: (channel) => cursors.get(channel),
    saveCursor: (channel, cursor) => void cursors.set(channel, cursor),
    warn: (message) => void warnings.push(message),
  });
  const close = () => peer.close(async () => undefined).then(() => connection.close());
  world.onClose(close);
  await peer.joined().catch(async (error: unknown) => {
    await close();
    throw error;
  });
  const becomeBusy = () => {
    roomForRequests = 0;
    peer.roomChanged();
  };
  return { peer, heard, becomeBusy, warnings, principal: principalOf(identity), lifecycleUid: identity.lifecycleUid };
}
