import { JetStreamApiError } from "@nats-io/jetstream";
import { Failure } from "../../api/errors.ts";
import { completeIdentity, OPERATOR_NAME } from "../../api/identity.ts";
import { type MeshAddress, shownServers } from "../../api/mesh-address.ts";
import { describe } from "../../base/errors.ts";
import { dial, type Wire } from "../../mesh/dial.ts";
import { grantsHostBuckets, hostBucketName } from "../../mesh/hosts/buckets.ts";
import { readReplication, type Replication, warningsForAsked } from "../../mesh/streams.ts";
import { ensureSpace } from "../../mesh/topology.ts";

/** Leases and claims count too: with their node gone no seat starts, however many replicas the mail has. */
export function replicationOf(wire: Wire): Promise<Replication[]> {
  const { space, mayPublish } = wire;
  const ours = grantsHostBuckets(mayPublish, space)
    ? [hostBucketName(space, "hosts"), hostBucketName(space, "tasks")]
    : [];
  return readReplication(wire, ours);
}

const NOT_A_CLUSTER = 10074;

/**
 * Creates a space before its seats join, and gives what to warn of. Only a broker that can never do it is an error:
 * seats that exist must be able to start while their cluster is away, and they create the space when it is back.
 */
export async function replicateSpace(address: MeshAddress): Promise<string[]> {
  const { replicas = 1, space } = address;
  if (address.creds || address.needsCreds)
    return [`Replicas have no effect on space ${space}: its creds allow no streams to be created.`];
  let wire: Wire | undefined;
  try {
    wire = await dial(address, { name: OPERATOR_NAME, actor: completeIdentity().actor });
    await ensureSpace(wire);
    return warningsForAsked(await replicationOf(wire), replicas);
  } catch (cause) {
    if (cause instanceof JetStreamApiError && cause.code === NOT_A_CLUSTER)
      throw new Failure(
        "bad_mesh",
        `${shownServers(address).join(", ")} is a single broker, so it cannot keep ${replicas} replicas. Ask for none, or name a cluster.`,
        { cause },
      );
    // Each seat reports a failed connection in its own status.
    if (!wire) return [];
    return [
      `Space ${space} could not be set up with ${replicas} replicas (${describe(cause)}). That needs ${replicas} nodes that are up.`,
    ];
  } finally {
    await wire?.nc.close();
  }
}
