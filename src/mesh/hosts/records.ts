// What hosts keep in the two buckets. Another release may have written a record, so each is checked where it is read.
import { readFileSync, realpathSync, statSync } from "node:fs";
import { hostname } from "node:os";
import * as v from "valibot";
import { TaskPart } from "../../api/task-record.ts";
import { ifReadableNow } from "../../base/files.ts";
import { digest } from "../../base/text.ts";
import type { Home } from "../../config/home.ts";

export const DEFAULT_AWAY_MS = 60_000;
export const BEATS_UNTIL_AWAY = 12;

const Text = v.optional(v.string());
const Party = v.object({ id: v.string(), name: v.string() });

/** How long a host may be silent, in seconds. It is stored on the mesh, since all hosts must agree on it. */
export const AwaySeconds = v.pipe(v.number(), v.minValue(1), v.maxValue(86_400));

export const Place = v.object({
  host: v.string(),
  home: v.string(),
  /** The same for one folder on one machine, and another for a copy of that folder. */
  folder: v.string(),
  /** Tells the clones of a virtual machine or of a volume apart, and also changes with each reboot. */
  boot: v.string(),
});
export type Place = v.InferOutput<typeof Place>;

/** A daemon's heartbeat. All its leases and claims stay valid for as long as this one record is renewed. */
export const Beat = v.object({
  place: Place,
  /** The process that wrote it. */
  run: v.string(),
  awayMs: v.number(),
  hasLeft: v.optional(v.boolean()),
  /** Set by the host that found it silent: when the broker stored its last own beat. */
  silentSince: v.optional(v.number()),
});
export type Beat = v.InferOutput<typeof Beat>;

export const LeaseRecord = v.object({
  seat: Party,
  place: Place,
  /** The key under which the holder's host beats. */
  site: v.string(),
  run: v.string(),
  state: v.picklist(["held", "released", "retired"]),
  /** An id that survives stops and moves. Retiring ends it, which frees all of the seat's claims at once. */
  life: v.string(),
});
export type LeaseRecord = v.InferOutput<typeof LeaseRecord>;

export const ClaimAnswer = v.object({
  id: v.string(),
  to: Text,
  text: v.string(),
  replyTo: Text,
  contextId: Text,
  part: v.optional(TaskPart),
});
export type ClaimAnswer = v.InferOutput<typeof ClaimAnswer>;

export const Outcome = v.object({
  state: v.string(),
  /** Tells it from another outcome of the same holder. */
  mark: v.string(),
  /** Kept until it is published, so that another seat can do that if the holder's host is lost. */
  answer: v.optional(ClaimAnswer),
  isTold: v.optional(v.boolean()),
});
export type Outcome = v.InferOutput<typeof Outcome>;

/** Who has a role request, and how it ended. */
export const RoleClaim = v.object({ seat: Party, life: v.string(), outcome: v.optional(Outcome) });
export type RoleClaim = v.InferOutput<typeof RoleClaim>;

export const KEYS = {
  away: "away",
  now: "now",
  beat: (site: string): string => `beat.${site}`,
  summary: (site: string, seatId: string): string => `seat.${site}.${digest(seatId)}`,
  // Names are matched without case on the mesh.
  name: (name: string): string => `name.${digest(name.normalize().toLowerCase())}`,
  identity: (principal: string, lifecycleUid: string): string => `identity.${digest(`${principal} ${lifecycleUid}`)}`,
  // A peer chooses its own ids, so an id means one request only together with its sender and role.
  claim: (from: string, to: string, id: string): string => `${digest(`${from} ${to}`)}${digest(id)}`,
};

/** Nothing of it is stored in the home, because a copy would take that along. */
export function placeOf({ root }: Home): Place {
  const home = realpathSync(root);
  const boot = ifReadableNow(() => readFileSync("/proc/sys/kernel/random/boot_id", "utf8"));
  const { ino, dev } = statSync(home);
  return {
    host: hostname(),
    home,
    folder: digest(`${home} ${ino}`),
    // Containers on one machine share its boot, and their volumes can have the same path and inode.
    boot: digest(`${boot ?? hostname()} ${dev}`),
  };
}

/** Within one home, the home's lock already keeps a seat from running twice. */
export function isSamePlace(a: Place, b: Place): boolean {
  return a.folder === b.folder && a.boot === b.boot;
}

/** It may also be a clone of a virtual machine that still runs. */
export function looksRebooted(before: Place, now: Place): boolean {
  return before.folder === now.folder && before.host === now.host && before.boot !== now.boot;
}

export function describePlace({ host, home }: Place): string {
  return `${host} (home ${home})`;
}
