import { expect } from "vitest";
import { DEFAULT_LIMITS } from "../../src/api/seat-options.ts";
import type { SeatRecord, Settings } from "../../src/api/seat-record.ts";
import { advance, machineOf } from "../../src/seat/machine/machine.ts";
import type { Effect, Fault, Machine, MachineEvent } from "../../src/seat/machine/types.ts";

export function settingsOf(model: string, limits = {}): Settings {
  return {
    spec: {
      name: "ada",
      cwd: "/work",
      mesh: { kind: "local", space: "main" },
      overrides: {},
      fallbacks: {},
      model,
      limits: { ...DEFAULT_LIMITS, ...limits },
      envNames: [],
    },
    identity: { owner: "local", actor: "ada", lifecycleUid: "uid" },
    ownsInbox: true,
    sessionId: "session",
    envId: `env of ${model}`,
  };
}

export function fault(kind: Fault["kind"], jitter = 0): MachineEvent {
  const problem = { code: "pi_failed", message: "It died." } as const;
  return { type: "failed", fault: { kind, problem, stderr: "", inFlight: [], at: 0, jitter } };
}

/** A seat's machine with a stand-in for its runner, which checks at every step that there is never a second Pi. */
export class Simulation {
  machine: Machine;
  readonly waits: number[] = [];
  piMayLive = false;
  /** The effect that the runner is carrying out. */
  effect: Effect | undefined;
  /** What may be on the disk: the record as of the last command, or any since. */
  stored: SeatRecord[];

  constructor(settings: Settings) {
    const record: SeatRecord = {
      id: "ada",
      wish: { generation: 1, goal: "run", when: "now", by: "person" },
      met: 1,
      settings,
      asleep: false,
      provisional: false,
      foreground: false,
      crashesInRow: 0,
      restarts: 0,
      crashes: [],
      suspects: [],
      costUsd: 0,
      tokens: 0,
      estimatedTokens: 0,
      queue: { queued: 0 },
    };
    this.machine = machineOf(record);
    this.stored = [record];
    this.feed({ type: "load", hasPi: false });
  }

  get record() {
    return this.machine.record;
  }

  get isSleeper() {
    return this.record.settings.spec.limits["sleep-after"] > 0;
  }

  feed(event: MachineEvent) {
    const [machine, effects] = advance(this.machine, event);
    if (machine.record !== this.record) this.stored.push(machine.record);
    this.machine = machine;
    for (const effect of effects) {
      // Only a start and a wait, for a time, a place or a lease, can be called off.
      expect([undefined, "start", "switch", "wait", "join", "standBy"]).toContain(this.effect?.type);
      if (effect.type === "start" && effect.start.withPi && !effect.start.takesOver && this.isSleeper)
        expect(event.type).toBe("admit");
      if (effect.type !== "end")
        expect(this.piMayLive).toBe(effect.type === "switch" || (effect.type === "start" && !!effect.start.takesOver));
      if (effect.type === "start") this.piMayLive = effect.start.withPi;
      if (effect.type === "wait") this.waits.push(effect.ms);
      this.effect = effect;
    }
    if (["backoff", "asleep", "queued", "resting", "gone"].includes(machine.phase.name))
      expect(this.piMayLive).toBe(false);
  }

  /** A command returns only once its wish is on the disk. */
  command(event: MachineEvent) {
    this.feed(event);
    this.stored = [this.record];
  }

  /** The effect under way succeeds. */
  complete() {
    const { effect } = this;
    if (!effect) return;
    this.effect = undefined;
    if (effect.type === "end") this.piMayLive = false;
    const done = {
      join: "admit",
      start: "ready",
      switch: "ready",
      wait: "backoffOver",
      end: "ended",
      part: "parted",
      remove: "removed",
    } as const;
    this.feed({ type: done[effect.type] });
  }

  /** The daemon dies, and the next one reads one of the records that may have been written. Pi often lives on. */
  killDaemon(choice: number) {
    if (this.machine.phase.name === "gone") return;
    const record = this.stored[choice % this.stored.length]!;
    this.stored = [record];
    this.machine = machineOf(JSON.parse(JSON.stringify(record)));
    this.effect = undefined;
    this.piMayLive &&= choice % 3 > 0;
    this.feed({ type: "load", hasPi: this.piMayLive });
  }

  /** From here on every effect succeeds and every turn ends. */
  settle() {
    for (let steps = 0; this.effect || this.machine.turn === "open"; steps++) {
      expect(steps).toBeLessThan(20);
      if (this.effect) this.complete();
      else if (this.machine.phase.name === "running") this.feed({ type: "turn", turn: "over" });
      else break;
    }
    return this;
  }
}
