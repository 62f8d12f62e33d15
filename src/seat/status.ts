import { describeMesh } from "../api/mesh-address.ts";
import type { Home } from "../config/home.ts";
import { principalOf } from "../api/identity.ts";
import type { ConditionCode } from "../mesh/presence.ts";
import type { Dialog } from "../pi/dialog.ts";
import type { Queue, SeatRecord } from "./record.ts";
import { seatPaths } from "./store.ts";

export type SeatState = "starting" | "idle" | "working" | "waiting" | "backoff" | "asleep" | "stopped" | "retired";

/** A seat in `status --json`. Times are ISO 8601. */
export interface SeatStatus {
  id: string;
  name: string;
  role: string | null;
  state: SeatState;
  reason: string | null;
  needsPerson: boolean;
  warnings: string[];
  pid: number | null;
  foreground: boolean;
  sessionId: string;
  sessionFile: string;
  principal: string;
  lifecycleUid: string;
  space: string;
  mesh: string;
  connected: boolean;
  model: string | null;
  persona: string | null;
  cwd: string;
  tool: { name: string; since: string } | null;
  dialog: Dialog | null;
  restarts: number;
  crashes: { at: string; reason: string; stderr: string }[];
  queued: number;
  oldestQueuedAt: string | null;
  inFlight: string[];
  lastProgressAt: string | null;
  costUsd: number;
  maxCostUsd: number | null;
}

/** What only a running supervisor knows. */
export interface LiveFacts {
  state: SeatState;
  reason?: string;
  condition?: ConditionCode;
  warnings: string[];
  pid?: number;
  connected: boolean;
  tool?: { name: string; since: number };
  dialog?: Dialog;
  queue: Queue;
  inFlight: string[];
}

const PASSES_BY_ITSELF: (ConditionCode | undefined)[] = ["rate_limit", "overloaded", "server"];

export function statusOf(home: Home, record: SeatRecord, live: LiveFacts = storedFacts(record)): SeatStatus {
  const { spec, identity } = record;
  const { state } = live;
  const atRest = state === "stopped" || state === "retired";
  const stuck =
    (state === "waiting" && !PASSES_BY_ITSELF.includes(live.condition)) || (!live.connected && state !== "starting");
  return {
    id: record.id,
    name: spec.name,
    role: spec.overrides.role ?? spec.persona?.role ?? spec.fallbacks.role ?? null,
    state,
    reason: live.reason ?? null,
    needsPerson: atRest ? !record.haltedByPerson : stuck,
    warnings: live.warnings,
    pid: live.pid ?? null,
    foreground: record.foreground,
    sessionId: record.sessionId,
    sessionFile: seatPaths(home, record).session,
    principal: principalOf(identity),
    lifecycleUid: identity.lifecycleUid,
    space: spec.mesh.space,
    mesh: describeMesh(spec.mesh),
    connected: live.connected,
    model: record.model ?? null,
    persona: spec.persona?.path ?? null,
    cwd: spec.cwd,
    tool: live.tool ? { name: live.tool.name, since: iso(live.tool.since) } : null,
    dialog: live.dialog ?? null,
    restarts: record.restarts,
    crashes: record.crashes.map((crash) => ({ ...crash, at: iso(crash.at) })),
    queued: live.queue.queued,
    oldestQueuedAt: live.queue.oldestQueuedAt ? iso(live.queue.oldestQueuedAt) : null,
    inFlight: live.inFlight,
    lastProgressAt: record.lastProgressAt ? iso(record.lastProgressAt) : null,
    costUsd: record.costUsd,
    maxCostUsd: spec.limits["max-cost"] || null,
  };
}

function storedFacts({ wanted, reason, queue, suspects }: SeatRecord): LiveFacts {
  return {
    state: wanted === "running" ? "starting" : wanted,
    reason,
    warnings: [],
    connected: false,
    queue,
    inFlight: suspects,
  };
}

function iso(time: number): string {
  return new Date(time).toISOString();
}
