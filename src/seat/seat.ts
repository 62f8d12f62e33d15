import { Failure, problemOf } from "../api/errors.ts";
import type { SeatEvent } from "../api/events.ts";
import { isActive, type SeatRecord } from "../api/seat-record.ts";
import type { SeatStatus } from "../api/status.ts";
import { COMMANDS } from "./commands.ts";
import { abandoned } from "./machine/machine.ts";
import type { Halt } from "./machine/types.ts";
import type { SupervisorServices } from "./parts.ts";
import { findCapProblem } from "./pricing.ts";
import { SeatRunner } from "./runner.ts";
import { statusOf } from "./status.ts";

export type { Halt, SupervisorServices };

type Commands = typeof COMMANDS;
type Command<Type extends keyof Commands> = { type: Type } & (Parameters<Commands[Type]> extends [
  SeatRunner,
  infer Rest,
]
  ? Rest
  : unknown);

export type Found = "new" | "withPi" | "withoutPi";

/** A seat at one moment. It is a class because V8 is slow to build and to collect an object literal that has a getter. */
export class SeatView {
  readonly #runner: SeatRunner;
  /** What is wanted and what is stored. It is a value, which the seat never changes. */
  readonly record: Readonly<SeatRecord>;
  /** Its Pi has started, and is not being ended. */
  readonly isRunning: boolean;
  /** Pi runs, and ending it would interrupt nothing. */
  readonly isIdle: boolean;
  /** A Pi of its own is starting, running or being ended. */
  readonly hasPi: boolean;
  /** It needs a Pi, and starts none until it is admitted. */
  readonly isQueued: boolean;
  readonly isGivingWay: boolean;
  /** Commits of its own session are at the gate. */
  readonly isLandingOwnWork: boolean;
  /** A new Pi would run newer code than this one. */
  readonly isOutdated: boolean;
  /** It has no process and is off the mesh. */
  readonly isAtRest: boolean;
  /** It has been purged. */
  readonly isGone: boolean;

  constructor(runner: SeatRunner) {
    const { machine, run } = runner;
    const { name } = machine.phase;
    this.#runner = runner;
    this.record = machine.record;
    this.isRunning = name === "running";
    this.isIdle = name === "running" && machine.turn === "over" && run?.activity.status === "idle";
    this.hasPi = name === "running" || name === "ending" || ("start" in machine.phase && machine.phase.start.withPi);
    this.isQueued = name === "queued";
    this.isGivingWay = machine.givesWay ?? false;
    this.isLandingOwnWork = runner.worktree.isLandingOwnWork;
    this.isOutdated = run?.isOutdated ?? false;
    this.isAtRest = name === "resting" || name === "gone";
    this.isGone = name === "gone";
  }

  /** What a person is shown. It is worked out when asked for, which the policies seldom do. */
  get shown(): SeatStatus {
    const { machine, record, run, link, warnings, supervisor, tasks, worktree } = this.#runner;
    const { pricing, settings } = record;
    const uncapped =
      isActive(record) && findCapProblem(pricing, settings.spec, supervisor.spending.limitsOf(settings.spec.team));
    const unsaved = supervisor.store.problem;
    return statusOf(supervisor.home, record, {
      machine,
      run,
      mailbox: link.mailbox,
      worktree: worktree.last,
      capProblem: uncapped ? { message: uncapped.message } : undefined,
      warnings: [...warnings.values(), unsaved && `The seat's record cannot be saved: ${unsaved.message}`],
      taskProblem: tasks.problem ?? worktree.hold ?? tasks.heldAtGate,
    });
  }
}

/** One agent. It takes commands, shows its status and tells of its events, and nothing else reaches into it. */
export class Seat {
  readonly id: string;
  readonly #runner: SeatRunner;

  /** Someone waits for the first start of a `new` seat. Any other that never started is removed. */
  constructor(
    record: SeatRecord,
    found: Found,
    supervisor: SupervisorServices,
    onEvent: (event: SeatEvent, seat: Seat) => void,
  ) {
    this.id = record.id;
    this.#runner = new SeatRunner(
      record.provisional && found !== "new" ? abandoned(record) : record,
      supervisor,
      (event) => onEvent(event, this),
    );
    queueMicrotask(() => this.#runner.dispatch({ type: "load", hasPi: found === "withPi" }));
  }

  async send<Type extends keyof Commands>(command: Command<Type>): Promise<Awaited<ReturnType<Commands[Type]>>> {
    type Result = Awaited<ReturnType<Commands[Type]>>;
    const handle = COMMANDS[command.type] as (seat: SeatRunner, command: unknown) => Result | Promise<Result>;
    try {
      return await handle(this.#runner, command);
    } catch (cause) {
      const problem = problemOf(cause);
      throw problem.fix ? Failure.of(this.#runner.named(problem), { cause }) : cause;
    }
  }

  status(): SeatView {
    return new SeatView(this.#runner);
  }
}
