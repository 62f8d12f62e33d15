import { completeIdentity, OPERATOR_NAME } from "../api/identity.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { readCreds } from "../config/creds.ts";
import { explainRefusal } from "../mesh/advice.ts";
import { dial, type Wire } from "../mesh/dial.ts";
import { warningsForDoctor } from "../mesh/replicas.ts";
import { streamName } from "../mesh/subjects.ts";
import { unlessMissing } from "../mesh/topology.ts";
import { isOlder } from "../base/order.ts";
import { keepingOf } from "./keeping.ts";

// From 2.15 on a stream takes 1,000 by default, and does not report that limit.
const MANY_CONSUMERS = { from: 900, to: 1000 };

/** What `doctor` finds on a remote mesh, which it calls `name`. It changes nothing there. */
export async function examineMesh(
  address: MeshAddress,
  name: string,
): Promise<{ version: string; warnings: string[] }> {
  const { actor } = address.creds ? readCreds(address.creds) : completeIdentity();
  const wire = await dial(address, { name: OPERATOR_NAME, actor });
  try {
    const { version = "", jetstream, cluster } = wire.nc.info ?? {};
    const kept = await keepingOf(wire).catch((cause: unknown) => {
      if (jetstream || address.domain) throw new Error(`${name}: ${explainRefusal(cause)}`, { cause });
      throw new Error(
        `${name} has no JetStream. Start its nats-server with --jetstream, or if it is a leaf node, give --js-domain.`,
        { cause },
      );
    });
    // A leaf node calls itself a cluster too, but has no other nodes to advertise.
    const isCluster = cluster !== undefined && (wire.nc.info?.connect_urls?.length ?? 0) > 1;
    return { version, warnings: [...warningsForDoctor(kept, isCluster), ...(await consumerWarnings(wire, version))] };
  } finally {
    await wire.nc.close();
  }
}

async function consumerWarnings({ jsm, space, authenticated }: Wire, version: string): Promise<string[]> {
  if (authenticated || isOlder(version, "2.15.0")) return [];
  const count = (await unlessMissing(jsm.streams.info(streamName(space, "DM"))))?.state.consumer_count ?? 0;
  if (count < MANY_CONSUMERS.from || count > MANY_CONSUMERS.to) return [];
  return [
    `The space has ${count} inboxes, and this broker allows 1,000 unless its settings have: jetstream { limits { default_max_consumers: -1 } }`,
  ];
}
