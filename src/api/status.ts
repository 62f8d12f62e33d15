import * as v from "valibot";
import { Advice } from "./command-line.ts";
import { ErrorCode, Problem } from "./errors.ts";
import { Dialog } from "./pi-link.ts";
import { SetAsideMail } from "./set-aside.ts";
import { TOKEN_FIELDS } from "./spent.ts";
import { type Need, TaskState } from "./task.ts";
import type { TeamStatus } from "./team-limits.ts";
import { WorktreeStatus } from "./worktree.ts";

const Maybe = v.nullable(v.string());

export const SeatState = v.picklist([
  "starting",
  "idle",
  "working",
  "waiting",
  "backoff",
  "asleep",
  "stopped",
  "retired",
]);
export type SeatState = v.InferOutput<typeof SeatState>;

/** A seat in `status --json`. Times are ISO 8601. */
export const SeatStatus = v.object({
  id: v.string(),
  name: v.string(),
  /** What means this seat in any folder: its name, or `SPACE/NAME` or its id if another seat has that name too. */
  ref: v.string(),
  /** The team file that declares it. */
  team: Maybe,
  role: Maybe,
  state: SeatState,
  reason: Maybe,
  /** The reason as data, with the command that it ends with kept apart. */
  advice: v.nullish(Advice, null),
  /** What kind of thing it waits for, such as `rate_limit`, `approval`, `disconnected` or `held`. */
  condition: v.nullish(v.string(), null),
  /** Set when the seat has stopped or retired by itself. */
  reasonCode: v.nullable(ErrorCode),
  /** What it will do once its turn has ended. */
  afterTurn: v.nullable(v.picklist(["restart", "stop", "retire"])),
  /** It is `stopped`, and `up` leaves it so. */
  paused: v.optional(v.boolean(), false),
  needsPerson: v.boolean(),
  warnings: v.array(v.string()),
  pid: v.nullable(v.number()),
  foreground: v.boolean(),
  sessionId: v.string(),
  sessionFile: v.string(),
  principal: v.string(),
  lifecycleUid: v.string(),
  space: v.string(),
  mesh: v.string(),
  connected: v.boolean(),
  model: Maybe,
  persona: Maybe,
  cwd: v.string(),
  worktree: v.nullable(WorktreeStatus),
  /** What its sandbox allows beyond its own folder. It is missing without one. */
  sandbox: v.optional(v.object({ hosts: v.array(v.string()), writable: v.array(v.string()) })),
  tool: v.nullable(v.object({ name: v.string(), since: v.string() })),
  dialog: v.nullable(Dialog),
  /** The task that it works on, or else the oldest that it waits with. The client reads it from the store. */
  task: v.nullish(
    v.object({ id: v.string(), state: TaskState, from: v.string(), text: v.string(), isChecking: v.boolean() }),
    null,
  ),
  /** The command that must pass before a task counts as done. */
  verify: v.nullish(v.string(), null),
  /** Its tasks that are being checked or landed, which goes on while it does other work. */
  checks: v.optional(
    v.array(v.object({ id: v.string(), phase: v.picklist(["checking", "landing", "reverting"]) })),
    [],
  ),
  /** What the agent has said that it is doing. */
  activity: v.nullish(v.string(), null),
  restarts: v.number(),
  crashes: v.array(v.object({ at: v.string(), reason: v.string(), stderr: v.string() })),
  queued: v.number(),
  oldestQueuedAt: Maybe,
  inFlight: v.array(v.string()),
  setAside: v.array(SetAsideMail),
  lastProgressAt: Maybe,
  costUsd: v.number(),
  maxCostUsd: v.nullable(v.number()),
  ...TOKEN_FIELDS,
  maxTokens: v.nullish(v.number(), null),
  /** Its model is used through a subscription, so its dollars are not what is paid. */
  isListPrice: v.optional(v.boolean(), false),
});
export type SeatStatus = v.InferOutput<typeof SeatStatus>;

/** What `status --json` prints. */
export interface HomeStatus {
  /** `notice` is set when it is not the build that this client is, and says what to do. */
  supervisor: { pid: number; notice?: string } | null;
  seats: SeatStatus[];
  /** Set when all this is about one project, with how many seats of the home are left out. */
  project?: { folder: string; seatsElsewhere: number };
  /** The teams of those seats that have limits, if any has. */
  teams?: TeamStatus[];
  /** What waits for a person, beside the seats that need one. */
  needs: Need[];
  openTasks: number;
  /** Why open tasks cannot go on, if any waits for a stopped seat or for a role that no seat has. */
  waits?: string[];
  /** The same as data. */
  waitAdvice?: Advice[];
  /** With `check`: a task waits for a stopped or paused seat, or for a role that nobody has. */
  isStuck?: boolean;
  /** Messages to the operator that no command has shown yet. */
  unreadMail: number;
  /** What is wrong beside the seats, such as a record that cannot be read. */
  problems: string[];
}

const SettingChange = v.object({ setting: v.string(), from: v.optional(Maybe), to: v.optional(Maybe) });
export type SettingChange = v.InferOutput<typeof SettingChange>;

/** What `up` did to one seat. */
export const SeatOutcome = v.object({
  name: v.string(),
  action: v.picklist([
    "started",
    "resumed",
    "updated",
    "updating",
    "replaced",
    "unchanged",
    "paused",
    "retiring",
    "skipped",
    "retired",
    "failed",
  ]),
  detail: v.optional(v.string()),
  /** The settings that differ from before. A setting that is not set is null. One that may hold a secret has no values. */
  changes: v.optional(v.array(SettingChange)),
  /** Why it failed. */
  code: v.optional(ErrorCode),
  /** That and its detail as data. */
  problem: v.optional(Problem),
});
export type SeatOutcome = v.InferOutput<typeof SeatOutcome>;

/** One line of `doctor`. A finding that is not `ok` ends with its fix. */
export interface Finding {
  check: string;
  level: "ok" | "warning" | "problem";
  message: string;
}

/** The retired seats whose name no other seat has taken. Only these can still need a person. */
export function retiredUnderOwnName(seats: readonly SeatStatus[]): SeatStatus[] {
  return seats.filter(({ state, ref, id }) => state === "retired" && ref !== id);
}

/** What a host tells the mesh of one seat. Its texts are masked and short. */
export const SeatSummary = v.object({
  name: v.string(),
  principal: v.string(),
  role: v.nullable(v.string()),
  state: SeatState,
  reason: v.nullable(v.string()),
  needsPerson: v.boolean(),
  task: v.nullable(v.object({ id: v.string(), state: TaskState, from: v.string(), text: v.string() })),
  costUsd: v.number(),
  ...TOKEN_FIELDS,
  isListPrice: v.optional(v.boolean(), false),
});
export type SeatSummary = v.InferOutput<typeof SeatSummary>;

/** A seat in `status --mesh --json`. The roster tells neither its task nor its cost. */
export interface MeshSeat extends Omit<SeatSummary, "costUsd"> {
  costUsd: number | null;
  host: string | null;
  /** The folder of its home on that host. */
  home: string | null;
  /** When its host was last heard from, as an ISO time by the reader's clock. */
  lastHeardAt: string | null;
  /** Its host is silent, so the rest is only what was last known. */
  isHostAway: boolean;
}

/** What `status --mesh --json` prints. */
export interface MeshStatus {
  mesh: string;
  /** `roster` is the fallback where the mesh's rights forbid the summaries, and `notice` then says so. */
  source: "summaries" | "roster" | "home";
  notice?: string;
  seats: MeshSeat[];
  problems: string[];
}

/** Whether its tasks wait for a person though it runs, as when its landing branch is checked out. */
export function isHeld({ condition }: Pick<SeatStatus, "condition">): boolean {
  return condition === "held";
}

/** What needs a person of a whole team at once: its `budget` or `until` has stopped it, or its landing branch is held. */
export function teamCauseOf(seat: SeatStatus): string | undefined {
  const { state, reasonCode, needsPerson, team, reason } = seat;
  if (team && isHeld(seat) && seat.setAside.length === 0) return `held ${reason}`;
  const isAtLimit = needsPerson && state === "stopped" && (reasonCode === "budget" || reasonCode === "deadline");
  return isAtLimit ? reasonCode : undefined;
}

/** A cause that a team has in common is worth one note, so its seats are one group. Any other seat is a group of its own. */
export function groupTeamStops(seats: readonly SeatStatus[]): { first: SeatStatus; more: number }[] {
  const groups = Map.groupBy(seats, (seat, index) =>
    teamCauseOf(seat) && seat.setAside.length === 0 ? JSON.stringify([seat.team, teamCauseOf(seat)]) : index,
  );
  return [...groups.values()].flatMap(([first, ...others]) => (first ? { first, more: others.length } : []));
}

/** A warning that many seats share, such as one about their Pi, is worth one note. */
export function groupWarnings(seats: readonly SeatStatus[]): { first: SeatStatus; more: number; text: string }[] {
  const all = seats.flatMap((seat) => [...new Set(seat.warnings)].map((text) => ({ first: seat, text })));
  const groups = Map.groupBy(all, ({ text }) => text);
  return [...groups.values()].flatMap(([one, ...others]) => (one ? { ...one, more: others.length } : []));
}

/** A seat's name, with its space in front if that tells it from a namesake of another project. */
export function shownName({ name, ref }: { name: string; ref: string }): string {
  return ref.endsWith(`/${name}`) ? ref : name;
}
