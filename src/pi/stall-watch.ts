import type { Limits } from "../api/seat-options.ts";
import { runningTime, startTimer, type Timer } from "../base/time.ts";
import type { PiEvent } from "./rpc.ts";

export interface RunningTool {
  id: string;
  name: string;
  since: number;
}

/** What a Pi has shown of itself, to tell slow work from a stall. Times are from `runningTime()`. */
interface SignsOfLife {
  lastOutputAt: number;
  awaitingProvider: boolean;
  tools: RunningTool[];
  /** When the latest ping went out, and whether Pi has answered it. */
  ping: { at: number; answered: boolean };
}

export interface Stall {
  kind: "frozen" | "provider" | "tool";
  reason: string;
}

type Timeouts = Pick<Limits, "stall-timeout" | "tool-timeout">;

const FROZEN_MIN_MS = 3000;
const FROZEN_MAX_MS = 60_000;

function observe(signs: SignsOfLife, event: PiEvent, now: number): SignsOfLife {
  // An extension that keeps a clock in the status line says nothing about the provider.
  if (event.type === "extension_ui_request") return signs;
  const next = { ...signs, lastOutputAt: now };
  if (event.type === "turn_start" || event.type === "compaction_start") return { ...next, awaitingProvider: true };
  if (event.type === "compaction_end" || event.type === "agent_end")
    return { ...next, awaitingProvider: false, tools: [] };
  if (event.type === "message_end" && event.message.role === "assistant") return { ...next, awaitingProvider: false };
  if (event.type === "tool_execution_start")
    return { ...next, tools: [...next.tools, { id: event.toolCallId, name: event.toolName, since: now }] };
  if (event.type === "tool_execution_end")
    return { ...next, tools: next.tools.filter(({ id }) => id !== event.toolCallId) };
  return next;
}

/** Time that a person took over a dialog is nobody's stall. */
function restartClocks(signs: SignsOfLife, now: number): SignsOfLife {
  return { ...signs, lastOutputAt: now, tools: signs.tools.map((tool) => ({ ...tool, since: now })) };
}

function isPingDue({ ping }: SignsOfLife, timeouts: Timeouts, now: number): boolean {
  return ping.answered && timeouts["stall-timeout"] > 0 && now - ping.at >= frozenAfter(timeouts) / 4;
}

function diagnose(
  { lastOutputAt, awaitingProvider, tools, ping }: SignsOfLife,
  timeouts: Timeouts,
  now: number,
  inDialog: boolean,
): Stall | undefined {
  const { "stall-timeout": stallMs, "tool-timeout": toolMs } = timeouts;
  if (stallMs > 0 && !ping.answered && now - Math.max(ping.at, lastOutputAt) > frozenAfter(timeouts)) {
    return { kind: "frozen", reason: `Pi was frozen: it did not answer for ${frozenAfter(timeouts) / 1000} s.` };
  }
  if (inDialog) return undefined;
  // Only a ping answered after the whole silence shows that the provider is to blame, and not a frozen Pi.
  if (stallMs > 0 && awaitingProvider && ping.answered && ping.at - lastOutputAt > stallMs) {
    return { kind: "provider", reason: `The provider stalled: it was silent for ${stallMs / 1000} s.` };
  }
  const overdue = toolMs > 0 ? tools.find(({ since }) => now - since > toolMs) : undefined;
  return (
    overdue && { kind: "tool", reason: `The tool ${overdue.name} ran past the tool timeout of ${toolMs / 1000} s.` }
  );
}

/** When a ping is next due, or a timeout could next run out. */
function nextCheckAt({ lastOutputAt, tools, ping }: SignsOfLife, timeouts: Timeouts, inDialog: boolean): number {
  const patience = timeouts["stall-timeout"] > 0 ? frozenAfter(timeouts) : Infinity;
  const toolMs = inDialog ? Infinity : timeouts["tool-timeout"] || Infinity;
  return Math.min(
    ping.answered ? ping.at + patience / 4 : Math.max(ping.at, lastOutputAt) + patience,
    ...tools.map(({ since }) => since + toolMs),
  );
}

function frozenAfter(timeouts: Timeouts): number {
  return Math.min(Math.max(timeouts["stall-timeout"], FROZEN_MIN_MS), FROZEN_MAX_MS);
}

interface Watched {
  limits: () => Limits;
  /** Settles when Pi has answered, in whatever way. */
  ping: () => Promise<unknown>;
  /** Pi waits on purpose, as it does for a person. */
  isExcused: () => boolean;
  onStall: (stall: Stall) => void;
}

/** Tells a stalled Pi from a slow one, with one timer that is set for the next moment at which that could change. */
export class StallWatch {
  signs: SignsOfLife = {
    lastOutputAt: runningTime(),
    awaitingProvider: false,
    tools: [],
    ping: { at: runningTime(), answered: true },
  };
  readonly #watched: Watched;
  #timer: Timer | undefined;
  #isOn = false;

  constructor(watched: Watched) {
    this.#watched = watched;
  }

  start(): void {
    this.#isOn = true;
    this.check();
  }

  stop(): void {
    this.#isOn = false;
    this.#timer?.cancel();
  }

  sawOutput(): void {
    this.signs.lastOutputAt = runningTime();
  }

  saw(event: PiEvent): void {
    this.signs = observe(this.signs, event, runningTime());
    if (event.type === "tool_execution_start") this.check();
  }

  /** Starts from what a Pi that was taken over reports that it is doing. */
  resume(tools: { id: string; name: string; forMs: number }[], awaitingProvider: boolean): void {
    const running = tools.map(({ forMs, ...tool }) => ({ ...tool, since: runningTime() - forMs }));
    this.signs = { ...this.signs, tools: running, awaitingProvider };
  }

  restartClocks(): void {
    this.signs = restartClocks(this.signs, runningTime());
    this.check();
  }

  check(): void {
    if (!this.#isOn) return;
    this.#timer?.cancel();
    const { limits, ping, isExcused, onStall } = this.#watched;
    const now = runningTime();
    const stall = diagnose(this.signs, limits(), now, isExcused());
    if (stall) return onStall(stall);
    if (isPingDue(this.signs, limits(), now)) {
      const sent: SignsOfLife["ping"] = (this.signs.ping = { at: now, answered: false });
      const answered = (): void => {
        sent.answered = true;
        this.check();
      };
      ping().then(answered, answered);
    }
    const at = nextCheckAt(this.signs, limits(), isExcused());
    if (at < Infinity) this.#timer = startTimer(at - now + 1, () => this.check()).unref();
  }
}
