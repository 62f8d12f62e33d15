import * as v from "valibot";
import type { Identity } from "../api/identity.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { SeatSpec } from "../api/seat-spec.ts";
import type { Rest } from "./machine.ts";

export interface Crash {
  at: number;
  reason: string;
  stderr: string;
}

export interface Queue {
  queued: number;
  oldestQueuedAt?: number;
}

/** What is kept of a seat in its `seat.json`. Times are epoch milliseconds. */
export interface SeatRecord {
  /** The name of its folder. */
  id: string;
  spec: SeatSpec;
  identity: Identity;
  /** We minted its lifecycle UID, so nobody else has a claim on its DM consumer. */
  ownsInbox: boolean;
  sessionId: string;
  /** Its first start has not succeeded yet. Such a seat is removed, never revived. */
  provisional: boolean;
  /** A `spawn --foreground` runs it, for as long as that process holds the seat's lock. */
  foreground: boolean;
  wanted: Rest | "running";
  reason?: string;
  /** A person stopped or retired it, so its rest needs nobody's attention. */
  haltedByPerson: boolean;
  crashesInRow: number;
  restarts: number;
  crashes: Crash[];
  stoppedAsleep?: boolean;
  /** The mail in flight when it broke down for good. */
  suspects: string[];
  /** Suspects whose text the new session that is about to start must not be shown. */
  withhold?: string[];
  /** A prompt that has yet to reach the session. */
  prompt?: { text: string; at: number };
  /** The model as Pi reported it. */
  model?: string;
  costUsd: number;
  lastProgressAt?: number;
  /** As of the last write, for when no supervisor has its mailbox open. */
  queue: Queue;
}

export function isActive({ wanted }: SeatRecord): boolean {
  return wanted === "running" || wanted === "asleep";
}

export const SEAT_FORMAT = {
  schema: v.custom<SeatRecord>((record) => v.is(v.object({ spec: SeatSpec }), record)),
  migrations: MIGRATIONS.seat,
};
