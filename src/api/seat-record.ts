import * as v from "valibot";
import { digest } from "../base/text.ts";
import { type Advice, Fix } from "./command-line.ts";
import { ErrorCode } from "./errors.ts";
import { Author, Goal, When } from "./events.ts";
import { Identity } from "./identity.ts";
import { SeatSpec } from "./seat-spec.ts";
import { SetAsideMail } from "./set-aside.ts";
import { eachAmount, NOTHING, Spent, TOKEN_FIELDS } from "./spent.ts";

/** The search for a message that crashes Pi. It begins when the seat would otherwise retire for its crashes. */
export const CrashInquiry = v.object({
  /** The mail that was in flight, and that has been neither read nor parked since. */
  suspects: v.array(v.string()),
  /** Pi has finished a turn without the suspects, so it does not crash whatever it reads. */
  isPiSound: v.boolean(),
  /** A suspect that then killed Pi on its own, and that has yet to be parked. */
  culprit: v.optional(v.object({ key: v.string(), reason: v.string() })),
  /** How often the search has kept the seat from retiring since any mail was last read. */
  reprieves: v.number(),
});
export type CrashInquiry = v.InferOutput<typeof CrashInquiry>;

/** How far a session file has been read for its cost, and what that part adds up to. */
export const Tally = v.object({
  sessionId: v.string(),
  bytes: v.pipe(v.number(), v.integer(), v.minValue(0)),
  /** A checksum of the last bytes that were read, which shows whether the file has been rewritten since. */
  mark: v.number(),
  ...Spent.entries,
  /** About how many tokens the next request will carry. */
  context: v.optional(v.number()),
});
export type Tally = v.InferOutput<typeof Tally>;

/**
 * A seat's total once a new tally is taken in. The same tally twice adds nothing, and a session that has lost entries
 * takes nothing away. A total from before there were tallies already holds some or all of its session's cost.
 */
export function totalWith(total: Spent, last: Tally | undefined, tally: Tally): Spent {
  if (!last) return eachAmount((name) => Math.max(total[name], tally[name]));
  const counted = last.sessionId === tally.sessionId ? last : NOTHING;
  return eachAmount((name) => total[name] + Math.max(tally[name] - counted[name], 0));
}

/** What a seat's last Pi said of its models. */
export const Pricing = v.object({
  /** Dollars for a million tokens of the model in use. */
  input: v.number(),
  output: v.number(),
  /** It is used through a subscription, so those dollars are not what is paid. */
  isListPrice: v.boolean(),
  /** Those of its models that have no price, and that are not known to be free. */
  unpriced: v.array(v.string()),
});
export type Pricing = v.InferOutput<typeof Pricing>;

const Keys = v.array(v.string());

/** All that a start of Pi depends on. */
export const Settings = v.object({
  spec: SeatSpec,
  identity: Identity,
  /** We minted its lifecycle UID, so nobody else has a claim on its DM consumer. */
  ownsInbox: v.boolean(),
  sessionId: v.string(),
  /** Which environment in `env.json` is its own. `retire` erases it. */
  envId: v.optional(v.string()),
  /** It runs on its fallback model, and tries its own again at `until`. */
  fallback: v.optional(v.object({ until: v.number(), reason: v.string() })),
});
export type Settings = v.InferOutput<typeof Settings>;

/** What was last asked of a seat. */
export const Wish = v.object({
  generation: v.number(),
  goal: Goal,
  when: When,
  by: Author,
  /** Settings that are not in force yet. */
  settings: v.optional(Settings),
  /** A new Pi is wanted even if nothing has changed. */
  restart: v.optional(v.boolean()),
  /** If Pi cannot start with the new settings, the seat goes on with those that it had. */
  revertible: v.optional(v.boolean()),
  /** It is to stay stopped until a person says otherwise. */
  paused: v.optional(v.boolean()),
  /** Why it is not to run. */
  reason: v.optional(v.string()),
  code: v.optional(ErrorCode),
  fix: v.optional(Fix),
});
export type Wish = v.InferOutput<typeof Wish>;

/** The task whose session is open, and the branch that the worktree holds. Without a task, both are the seat's own. */
export const OpenSession = v.object({
  taskId: v.optional(v.string()),
  /** The task's `sessionKey`. */
  key: v.optional(v.string()),
  branch: v.optional(v.string()),
  /** The keys of the mail for which the landing branch is merged in. */
  tipFor: v.optional(Keys),
  /** That merge has been made, and a new Pi after a crash must find the files as they are. */
  hasTip: v.optional(v.boolean()),
});
export type OpenSession = v.InferOutput<typeof OpenSession>;

export const Queue = v.object({
  queued: v.number(),
  oldestQueuedAt: v.optional(v.number()),
  setAside: v.optional(v.array(SetAsideMail)),
});
export type Queue = v.InferOutput<typeof Queue>;

/** The seat may be running on another host, so nothing but `resume --force` starts it here. */
export const Exported = v.object({
  at: v.number(),
  /** What was wanted of it before, which is what it goes on with there. */
  was: Wish,
  /** How much mail the local broker held for it then, and how much has come since and is in no archive. */
  unread: v.optional(v.number()),
  late: v.number(),
});
export type Exported = v.InferOutput<typeof Exported>;

/** What is stored of a seat. Times are epoch milliseconds. */
export const SeatRecord = v.object({
  /** The name of its folder. */
  id: v.string(),
  wish: Wish,
  /** The generation of the last wish that came true. */
  met: v.number(),
  settings: Settings,
  /** It needs no Pi until mail comes. That lasts through a stop, so that `up` does not start a thousand. */
  asleep: v.boolean(),
  open: v.optional(OpenSession),
  /** Its last Pi was ended with nothing left to finish, so the next may open another session. */
  isBetweenTurns: v.optional(v.boolean()),
  /** Its first start has not succeeded yet. Such a seat is removed, never revived. */
  provisional: v.boolean(),
  /** It lives as long as the command that made it, which is the process `callerPid`. */
  foreground: v.boolean(),
  callerPid: v.optional(v.number()),
  /** Crashes since the last progress. This is what `max-restarts` limits. */
  crashesInRow: v.number(),
  restarts: v.number(),
  crashes: v.array(v.object({ at: v.number(), reason: v.string(), stderr: v.string() })),
  /** The mail in flight when it broke down for good. */
  suspects: Keys,
  /** Suspects whose text the new session that is about to start must not be shown. */
  withhold: v.optional(Keys),
  inquiry: v.optional(CrashInquiry),
  /** A prompt that has yet to reach the session. */
  prompt: v.optional(v.object({ text: v.string(), at: v.number() })),
  /** Its own model, as Pi reported it. A seat that names no model keeps this one. */
  model: v.optional(v.string()),
  costUsd: v.number(),
  ...TOKEN_FIELDS,
  pricing: v.optional(Pricing),
  /** What its team file said of the caps that a person has since set by hand. */
  overruled: v.optional(v.record(v.string(), v.number())),
  /** The part of its session that `costUsd` has taken in. */
  tally: v.optional(Tally),
  lastProgressAt: v.optional(v.number()),
  /** As of the last write, for when no daemon has its mailbox open. */
  queue: Queue,
  exported: v.optional(Exported),
  /** How often it has been imported, which tells the newer of two copies. */
  moves: v.optional(v.number()),
});
export type SeatRecord = v.InferOutput<typeof SeatRecord>;

/** Why a seat is not to run, and what would change that. */
export function adviceOf({ reason = "", fix }: Wish): Advice {
  return { message: reason, fix };
}

export function isActive({ wish }: SeatRecord): boolean {
  return wish.goal === "run";
}

export function isRetired({ wish }: SeatRecord): boolean {
  return wish.goal === "retire" || wish.goal === "purge";
}

export function hasOpenWish({ wish, met }: SeatRecord): boolean {
  return wish.generation > met;
}

export function needsDaemon(record: SeatRecord): boolean {
  return isActive(record) || hasOpenWish(record) || record.foreground || record.wish.by === "visit";
}

export function modelInUse({ settings, model }: SeatRecord): string | undefined {
  return settings.fallback ? settings.spec.fallbackModel : model;
}

/** The settings that the seat has, or will have once its wish is met. */
export function wantedSettings({ wish, settings }: SeatRecord): Settings {
  return wish.settings ?? settings;
}

/** The id of the session that is open. A task's follows from the seat's own, so that `--new-session` renews them all. */
export function sessionIdOf({ open }: Pick<SeatRecord, "open">, { sessionId }: Settings): string {
  return open?.key === undefined ? sessionId : `${sessionId.slice(0, 8)}-task-${digest(`${sessionId} ${open.key}`)}`;
}

export function hasTaskSessions({ worktree, sessionPerTask }: SeatSpec): boolean {
  return worktree !== undefined || sessionPerTask === true;
}

/** It has stopped by itself, for good. A team's limit stops all its seats, and one that has lost its lease runs elsewhere. */
export function hasBrokenDown({ wish: { goal, by, code } }: SeatRecord): boolean {
  return (
    goal === "stop" && by === "seat" && !["budget", "deadline", "name_in_use", "identity_in_use"].includes(code ?? "")
  );
}
