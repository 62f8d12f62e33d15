import type { Advice } from "../../api/command-line.ts";
import type { Problem } from "../../api/errors.ts";
import type { Limits } from "../../api/seat-options.ts";
import { OpenSession, type Pricing, SeatRecord, type Settings, type Tally, type Wish } from "../../api/seat-record.ts";

/** One attempt to bring a seat up. */
export interface Start {
  settings: Settings;
  /** Without a Pi, the seat only joins its mesh, and is then asleep. */
  withPi: boolean;
  /** The generation of the wish that it is to meet. Such a start is checked in full, and is not tried again. */
  checks?: number;
  /** The seat is new to this mesh, so the start waits until it has joined. */
  isNewcomer: boolean;
  /** No Pi is started: the one that has outlived the last daemon is taken over. */
  takesOver?: boolean;
}

/** Every path away from a Pi goes through `ending`, which lasts until that Pi and all that it left are proved dead. */
export type Phase =
  | { name: "starting"; start: Start }
  /** The same Pi leaves its session and opens another. */
  | { name: "switching"; start: Start }
  | { name: "ending"; backoffMs?: number }
  /** It needs a Pi, and waits until `max-awake` allows one. One that was `woken` is stored as asleep again if it stops here. */
  | { name: "queued"; woken: boolean }
  /** `barred` is being off the mesh until its lease is free. `parting` is leaving the mesh, and `resting` is being off it. */
  | { name: "barred" | "running" | "backoff" | "asleep" | "parting" | "resting" | "removing" | "gone" };

/** The seat's actual state. Only `record` is stored. */
export interface Machine {
  record: SeatRecord;
  phase: Phase;
  /** Whether the session has work that ending Pi would interrupt. A crash does not finish that work. */
  turn: "open" | "over";
  /** A finished task is being checked, or its outcome sent. A wish to stop after the turn waits for that too. */
  isFinishing?: boolean;
  /** The daemon is going down. What is wanted stays as it is, so that the next one carries on. */
  leaving: boolean;
  /** Another seat needs its place, so this Pi begins no other turn. */
  givesWay?: boolean;
  /** Who has its lease. */
  barredBy?: string;
  /** An overflow has had its one restart. */
  overflowed: boolean;
  /** How many switches in a row have failed. */
  failedSwitches?: number;
  /** Why Pi is being started again. */
  setback?: Advice;
  /** Why the settings of a wish were given up. */
  rejection?: Problem & Pick<Wish, "generation" | "by">;
}

export type Halt = Pick<Wish, "when" | "by" | "code" | "fix" | "paused"> & {
  goal: "stop" | "retire" | "purge";
  reason: string;
  exported?: SeatRecord["exported"];
};

export type Request =
  | { type: "restart"; settings: Settings; revertible?: boolean; when?: Wish["when"] }
  | { type: "resume"; by: "person" | "team"; settings?: Settings; force?: boolean }
  | { type: "change"; settings: Settings; by: "team" | "persona" | "seat"; when?: Wish["when"] }
  | ({ type: "halt" } & Halt);

/** Pi could not start, or cannot go on. */
export interface Fault {
  /**
   * A `crash` counts toward `max-restarts`. `silence` is the provider's, `shortage` the machine's, and `overflow` the
   * context's. What is `lasting` only a person can mend. A `takeover` or a `switch` that fails is nobody's fault.
   */
  kind: "crash" | "silence" | "shortage" | "overflow" | "lasting" | "takeover" | "switch";
  problem: Problem;
  stderr: string;
  inFlight: string[];
  at: number;
  /** A random number from 0 to 1. */
  jitter: number;
}

export type MachineEvent =
  | Request
  | { type: "limit"; limits: Limits; overruled?: SeatRecord["overruled"] }
  | { type: "giveWay"; isAsked: boolean }
  | { type: "finishing"; isFinishing: boolean }
  | { type: "barred"; by: string | undefined }
  | { type: "renew"; reason?: string }
  /** Another session has work. `opened` says which session Pi opens next, and what has been spent in it so far. */
  | { type: "changeSession" | "tookTip" }
  | { type: "opened"; open: OpenSession; tally: Tally | undefined }
  | { type: "prompt"; text: string; at: number }
  | { type: "ready"; model?: string; pricing?: Pricing; lastPromptAt?: number }
  | { type: "turn"; turn: Machine["turn"] }
  /** The stored prompt is not to be given again. */
  | { type: "promptTaken" }
  | { type: "tallied"; tally: Tally }
  /** Mail has been read, or else parked. */
  | { type: "finished"; keys: string[]; wasRead: boolean }
  | { type: "failed"; fault: Fault }
  | { type: "load"; hasPi: boolean }
  | { type: "leave" | "handBack" | "wake" | "admit" | "sleep" | "progress" }
  | { type: "ended" | "backoffOver" | "parted" | "removed" };

export type Effect =
  | { type: "start" | "switch"; start: Start }
  | { type: "wait"; ms: number }
  | { type: "join" | "standBy" | "end" | "part" | "remove" };

export type Step = [Machine, Effect[]];
