import type { Wire } from "./dial.ts";
import { bucketName, type StreamKind, streamName } from "./subjects.ts";
import { isDenial } from "./advice.ts";
import { unlessMissing } from "./topology.ts";

/** How one stream or bucket of a space is kept. */
export interface Keeping {
  name: string;
  replicas: number;
  isOnCluster: boolean;
}

const KINDS: StreamKind[] = ["CHAT", "DM", "TASK", "INBOX", "DLV"];

const COTAL_AND_REPLICAS =
  "Cotal's own peers may refuse streams that have more replicas than the one that they create. Cotal's event plane needs the chat stream to have one replica, so agent events may not work in this space.";

/** Leaves out what does not exist, and what the creds may not ask about. `ours` names the buckets that Cotal does not have. */
export async function readKeeping({ jsm, space, authenticated }: Wire, ours: string[]): Promise<Keeping[]> {
  const streams = (authenticated ? (["CHAT", "TASK"] as const) : KINDS).map((kind) => streamName(space, kind));
  const buckets = [bucketName(space, "presence"), bucketName(space, "channels"), ...ours].map((name) => `KV_${name}`);
  const infos = await Promise.all(
    [...streams, ...buckets].map((name) =>
      unlessMissing(jsm.streams.info(name)).catch((error: unknown) =>
        isDenial(error) ? undefined : Promise.reject(error),
      ),
    ),
  );
  return infos.flatMap((info) =>
    info
      ? { name: info.config.name, replicas: info.config.num_replicas, isOnCluster: Boolean(info.cluster?.name) }
      : [],
  );
}

/** What a person who asked for `wanted` replicas should know of a space that is kept so. */
export function warningsForAsked(kept: Keeping[], wanted: number): string[] {
  const others = kept.filter(({ replicas }) => replicas !== wanted);
  const found = others.map(({ name, replicas }) => `${name} has ${replicas}`).join(", ");
  return [
    ...(others.length > 0 ? [`Replicas apply only to what is created, and ${found}. ${howToChange(wanted)}`] : []),
    ...(kept.some(({ replicas }) => replicas > 1) ? [COTAL_AND_REPLICAS] : []),
  ];
}

/** What `doctor` says of a space that is kept so. `isCluster` matters only while the space has no streams. */
export function warningsForDoctor(kept: Keeping[], isCluster: boolean): string[] {
  if (kept.length === 0)
    return isCluster
      ? ["This is a cluster, and the space has no streams yet. Start its first seat with --replicas 3."]
      : [];
  const single = kept.filter(({ replicas, isOnCluster }) => isOnCluster && replicas === 1).map(({ name }) => name);
  const risk = `This is a cluster, but only one node keeps ${single.join(", ")}. Losing that node stops the mail, or loses it.`;
  return [
    ...(single.length > 0 ? [`${risk} ${howToChange(3)} For a new space, give --replicas 3 to up or spawn.`] : []),
    ...(kept.some(({ replicas }) => replicas > 1) ? [COTAL_AND_REPLICAS] : []),
  ];
}

function howToChange(replicas: number): string {
  return `Change each with NATS's own tool: "nats stream edit NAME --replicas ${replicas}".`;
}
