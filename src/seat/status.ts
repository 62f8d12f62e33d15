import { type Advice, adviceText, withSeatRef } from "../api/command-line.ts";
import type { ErrorCode } from "../api/errors.ts";
import type { SeatEvent } from "../api/events.ts";
import { principalOf } from "../api/identity.ts";
import { describeMesh } from "../api/mesh-address.ts";
import { adviceOf, isActive, modelInUse, type SeatRecord, sessionIdOf, type Wish } from "../api/seat-record.ts";
import type { SetAsideMail } from "../api/set-aside.ts";
import { minus, spentBy } from "../api/spent.ts";
import type { SeatState, SeatStatus } from "../api/status.ts";
import type { WorktreeStatus } from "../api/worktree.ts";
import { masked } from "../base/masking.ts";
import { counted } from "../base/text.ts";
import { runningTime } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { readLook } from "../git/stored-look.ts";
import type { Mailbox } from "../mail/mailbox.ts";
import type { ConditionCode } from "../mesh/presence.ts";
import { isDraining, machineOf, mustRest } from "./machine/machine.ts";
import type { Machine } from "./machine/types.ts";
import type { PiRun } from "./run/pi-run.ts";
import { roleOf } from "./settings.ts";
import { refOf, seatPaths } from "./store.ts";

/** Why a seat that is otherwise well needs a person, and what they can do. */
function setAsideAdvice(name: string, mails: readonly SetAsideMail[]): Advice | undefined {
  const parked = mails.filter(({ outcome }) => outcome === "parked");
  const looping = mails.filter(({ outcome }) => outcome === "looping");
  const [latest] = parked.slice(-1);
  const partners = [...new Set(looping.map(({ from }) => from))].slice(0, 5).join(", ");
  const sentences = [
    latest &&
      `It has parked ${counted(parked.length, "message")}, the latest from ${latest.from} (id ${latest.id}). ${latest.reason.replace(/\.?$/, ".")}`,
    partners && `A loop of messages with ${partners} is held.`,
  ];
  const message = sentences.filter(Boolean).join(" ");
  if (!message) return undefined;
  return partners ? { message, fix: { lead: "Release it with:", command: "restart", seat: name } } : { message };
}

const CHANGES: Record<Wish["by"], string> = {
  persona: "The persona edit",
  team: "The team file's change",
  person: "The restart's change",
  seat: "The move to another model",
  down: "The change",
  visit: "The change",
};

/** The events that one step of the machine amounts to, apart from a change of the state that it shows. */
export function changesBetween(
  { record: before, rejection: earlier, phase: left }: Machine,
  machine: Machine,
  word: (advice: Advice) => string,
): SeatEvent[] {
  const { record, rejection } = machine;
  const events: SeatEvent[] = [];
  const crash = record.crashes.at(-1);
  if (crash && record.crashes !== before.crashes)
    events.push({ type: "pi.crashed", data: { reason: crash.reason, stderr: crash.stderr } });
  if (record.inquiry?.isPiSound === false && before.inquiry?.isPiSound !== false)
    events.push({
      type: "warning",
      data: { text: `Pi keeps crashing, so it is tried without this mail: ${record.inquiry.suspects.join(", ")}.` },
    });
  const total = spentBy(record);
  if (record.costUsd > before.costUsd || record.tokens > before.tokens)
    events.push({ type: "cost.spent", data: { ...minus(total, spentBy(before)), totalUsd: total.usd, total } });
  if (record.wish.generation !== before.wish.generation) {
    const { goal, by, generation } = record.wish;
    events.push({ type: "seat.wish", data: { goal, by, generation, when: isDraining(machine) ? "afterTurn" : "now" } });
  }
  if (record.met !== before.met) events.push({ type: "seat.met", data: { generation: record.met } });
  if (record.settings !== before.settings) events.push({ type: "seat.settings", data: {} });
  const { fallback } = record.settings;
  if (!fallback !== !before.settings.fallback) {
    const [from = "", to = ""] = [before, record].map(modelInUse);
    events.push({
      type: "model.moved",
      data: { from, to, reason: fallback?.reason ?? "It tries its own model again." },
    });
  }
  if (rejection && rejection !== earlier) events.push({ type: "warning", data: { text: word(notApplied(rejection)) } });
  if (machine.phase.name === "queued" && left.name !== "queued") events.push({ type: "seat.queued", data: {} });
  return events;
}

function notApplied({ by, message, fix }: NonNullable<Machine["rejection"]>): Advice {
  return { message: `${CHANGES[by]} was not applied: ${message}`, fix };
}

export interface Shown {
  state: SeatState;
  advice?: Advice;
  code?: ErrorCode;
  condition?: string;
}

/** What only a running daemon knows. */
export interface Live {
  machine: Machine;
  run?: PiRun;
  mailbox?: Mailbox;
  /** Of a seat that is purged, and has no files left. */
  worktree?: WorktreeStatus;
  warnings: (Advice | string | undefined)[];
  /** Why its tasks wait. */
  taskProblem?: Advice | string;
  /** Why its caps cannot stop it. */
  capProblem?: Advice;
}

const AFTER_TURN = { run: "restart", stop: "stop", retire: "retire", purge: "retire" } as const;
const PASSES_BY_ITSELF: (ConditionCode | undefined)[] = ["rate_limit", "overloaded", "server"];

/** A seat is not called stopped, retired or asleep until its processes are gone. */
export function shownState(machine: Machine, run: PiRun | undefined): Shown {
  const { phase, record, setback, turn } = machine;
  switch (phase.name) {
    case "running":
      return run?.hasReported ? shownActivity(run.activity) : { state: "starting" };
    case "starting":
    case "switching":
      return phase.start.withPi || record.provisional ? { state: "starting", advice: setback } : { state: "asleep" };
    case "ending":
      if (mustRest(machine) || record.asleep) return { state: turn === "open" ? "working" : "idle" };
      return { state: phase.backoffMs === undefined ? "starting" : "backoff", advice: setback };
    case "queued":
      return {
        state: "starting",
        advice: { message: "Waiting for its turn, because max-awake lets no more seats be awake." },
      };
    case "barred":
      return { state: "waiting", advice: asAdvice(machine.barredBy), condition: "lease" };
    case "backoff":
    case "asleep":
      return { state: phase.name, advice: setback };
    case "parting":
    case "resting":
    case "removing":
    case "gone": {
      const { goal, reason, code } = record.wish;
      if (!isActive(record))
        return {
          state: goal === "stop" ? "stopped" : "retired",
          advice: reason ? adviceOf(record.wish) : undefined,
          code,
        };
      return machine.leaving
        ? { state: "stopped", advice: { message: "The daemon is going down." } }
        : { state: record.asleep ? "asleep" : "starting" };
    }
  }
}

function shownActivity({ status, reason, trouble, condition }: PiRun["activity"]): Shown {
  return { state: status, advice: asAdvice(reason), condition: trouble?.class ?? condition?.code };
}

export function statusOf(
  home: Home,
  record: SeatRecord,
  live: Live = { machine: machineOf(record), warnings: [] },
): SeatStatus {
  const { machine, run, mailbox } = live;
  const { spec, identity } = record.settings;
  const sessionId = sessionIdOf(record, record.settings);
  const { state, advice: why, code, condition } = shownState(machine, run);
  const running = machine.phase.name === "running" ? run : undefined;
  const tool = running?.watch.signs.tools[0];
  const meshProblem = mailbox?.peer.problem;
  const connected = mailbox !== undefined && !meshProblem;
  const isJoining = state === "starting" || (mailbox ? mailbox.peer.isJoining : machine.phase.name === "starting");
  const isStuck =
    (state === "waiting" && !PASSES_BY_ITSELF.includes(running?.activity.condition?.code)) ||
    (!connected && !isJoining);
  const { setAside = [] } = record.queue;
  // Whoever retires a seat gives up its mail.
  const keptMail = state === "retired" ? undefined : setAsideAdvice(spec.name, setAside);
  const isCutOff = !why && Boolean(meshProblem) && state !== "starting";
  const rejection = machine.rejection && notApplied(machine.rejection);
  const ref = refOf(home, record);
  const named = (part: Advice | string | undefined): Advice[] => {
    const given = asAdvice(part);
    return given ? [withSeatRef(given, () => ref)] : [];
  };
  const advice = joined(
    [isCutOff ? `Disconnected. ${meshProblem}` : why, keptMail, live.capProblem, live.taskProblem].flatMap(named),
  );
  const status: SeatStatus = {
    id: record.id,
    name: spec.name,
    ref,
    team: spec.team ?? null,
    role: roleOf(spec) ?? null,
    state,
    reason: advice ? adviceText(advice) : null,
    advice: advice ?? null,
    condition: isCutOff ? "disconnected" : (condition ?? (live.taskProblem === undefined ? null : "held")),
    reasonCode: code ?? null,
    afterTurn: isDraining(machine) ? AFTER_TURN[record.wish.goal] : null,
    paused: state === "stopped" && record.wish.paused === true,
    needsPerson:
      (keptMail ?? live.capProblem ?? live.taskProblem) !== undefined ||
      (state === "stopped" && Boolean(record.exported?.late)) ||
      (state === "stopped" || state === "retired" ? record.wish.by === "seat" : isStuck),
    warnings: [...live.warnings, rejection, fallbackWarning(record), mailbox?.warning].flatMap((warning) =>
      named(warning).map(adviceText),
    ),
    pid: run?.pi.pid ?? null,
    foreground: record.foreground,
    sessionId,
    sessionFile: seatPaths(home, record.id).session(sessionId),
    principal: principalOf(identity),
    lifecycleUid: identity.lifecycleUid,
    space: spec.mesh.space,
    mesh: describeMesh(spec.mesh),
    connected,
    model: modelInUse(record) ?? null,
    persona: spec.persona?.path ?? null,
    cwd: spec.cwd,
    worktree: live.worktree ?? readLook(seatPaths(home, record.id).folder, spec)?.status ?? null,
    sandbox: spec.sandbox && { hosts: spec.sandbox.hosts, writable: spec.sandbox.writable },
    tool: tool ? { name: tool.name, since: iso(Date.now() - (runningTime() - tool.since)) } : null,
    dialog: running?.dialogs.all[0] ?? null,
    task: null,
    verify: spec.verify ?? null,
    checks: [],
    activity: mailbox?.presence.activity ?? null,
    restarts: record.restarts,
    crashes: record.crashes.map((crash) => ({ ...crash, at: iso(crash.at) })),
    queued: record.queue.queued,
    oldestQueuedAt: record.queue.oldestQueuedAt ? iso(record.queue.oldestQueuedAt) : null,
    inFlight: mailbox ? [...mailbox.inFlight] : record.suspects,
    setAside,
    lastProgressAt: record.lastProgressAt ? iso(record.lastProgressAt) : null,
    costUsd: record.costUsd,
    maxCostUsd: spec.limits["max-cost"] || null,
    tokens: record.tokens,
    estimatedTokens: record.estimatedTokens,
    maxTokens: spec.limits["max-tokens"] || null,
    isListPrice: record.pricing?.isListPrice ?? false,
  };
  return masked(status);
}

function asAdvice(given: Advice | string | undefined): Advice | undefined {
  return typeof given === "string" ? { message: given } : given;
}

/** The whole ends with the last fix. A provider's words may end with no full stop. */
function joined(parts: Advice[]): Advice | undefined {
  const last = parts.at(-1);
  const earlier = parts.slice(0, -1).map((part) => adviceText(part).replace(/[^.!?]$/, "$&."));
  return last && { ...last, message: [...earlier, last.message].join(" ") };
}

function fallbackWarning({ settings: { fallback } }: SeatRecord): string | undefined {
  return (
    fallback && `It is on its fallback model, and tries its own again at ${iso(fallback.until)}. ${fallback.reason}`
  );
}

function iso(time: number): string {
  return new Date(time).toISOString();
}
