// Whether anything can still happen without a person. `up --until-idle`, `wait --until-idle` and notifications all ask here.
import type { SeatEvent } from "../api/events.ts";
import { isLocalMesh } from "../api/mesh-address.ts";
import type { Limits } from "../api/seat-options.ts";
import { isHeld, type SeatStatus } from "../api/status.ts";
import type { TaskRecord } from "../api/task-record.ts";
import { pause, runningTime } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { seatsIn } from "../seat/project.ts";
import type { Seat } from "../seat/seat.ts";
import { canDo, outlookOf, type Worker } from "../tasks/outlook.ts";
import { readTasks } from "../tasks/queries.ts";
import type { Project } from "../tasks/rows.ts";

export interface Observed {
  seat: Worker & Pick<SeatStatus, "needsPerson" | "connected" | "dialog" | "condition">;
  /** For how long it has been waiting or held. */
  forMs: number;
  limits: Pick<Limits, "retry-delay">;
  isOnLocalMesh: boolean;
  /** Commits of its own session, which are no task, are at the gate. */
  isLanding?: boolean;
}

// A network that is away for a moment looks the same as one that needs a person. By default this is a minute.
const RETRY_DELAYS_OF_PATIENCE = 30;
// A held seat takes a moment to notice that a person has put the cause right.
const HOLD_PATIENCE_MS = 5000;

export function patienceOf(limits: Observed["limits"]): number {
  return limits["retry-delay"] * RETRY_DELAYS_OF_PATIENCE;
}

/** Whether anything can still happen without a person, as far as one look can tell. */
export function canGoOn(seats: readonly Observed[], open: readonly TaskRecord[]): boolean {
  const workers = seats.map(({ seat }) => seat);
  const free = new Set(seats.filter(isFree).map(({ seat }) => seat));
  const moves = (task: TaskRecord): boolean => {
    const outlook = outlookOf(task, workers);
    if (outlook.kind === "due") return outlook.seats.some((seat) => free.has(seat));
    // On a shared mesh, somebody else's peer may do it.
    const isShared = (): boolean =>
      seats.length > 0 ? seats.some(({ isOnLocalMesh }) => !isOnLocalMesh) : !isLocalMesh(task.mesh);
    return outlook.kind === "noSeat" && isShared();
  };
  return seats.some(isBusy) || open.some(moves);
}

/** Whether it will make the next move of a task by itself. The gate needs no Pi, so it also works for a sleeper. */
function isFree({ seat, forMs }: Observed): boolean {
  return (seat.state === "idle" || seat.state === "asleep") && (!isHeld(seat) || forMs < HOLD_PATIENCE_MS);
}

function isBusy(observed: Observed): boolean {
  const { seat, forMs, limits, isLanding = false } = observed;
  switch (seat.state) {
    case "starting":
    case "working":
    case "backoff":
      return true;
    case "waiting":
      return seat.dialog ? seat.dialog.expiresAt !== null : !seat.needsPerson || forMs < patienceOf(limits);
    case "idle":
    case "asleep":
      return !seat.connected || (isLanding && isFree(observed));
    case "stopped":
    case "retired":
      return false;
  }
}

// Mail between two seats is briefly invisible to both, so a team counts as idle only after this long.
const QUIET_MS = 1000;

/** Tells whether seats are idle. It must be given their events, to know when each was last active or began to wait. */
export class IdleWatch {
  readonly #home: Home;
  readonly #seats: () => Seat[];
  readonly #troubledSince = new WeakMap<Seat, number>();
  readonly #activeAt = new WeakMap<Seat, number>();

  constructor(home: Home, seats: () => Seat[]) {
    this.#home = home;
    this.#seats = seats;
  }

  hear({ type }: SeatEvent, seat: Seat): void {
    if (["mail.shown", "mail.read", "seat.state", "task.changed"].includes(type))
      this.#activeAt.set(seat, runningTime());
    if (type === "turn.reply" || type === "tool.started") this.#troubledSince.delete(seat);
  }

  /** `settling` is idle but for mail that may still be on its way. Without a project, it looks at the whole home. */
  look(project: Project | undefined): "busy" | "settling" | "idle" {
    const all = this.#seats();
    const own = seatsIn(project, all);
    const observed = own.map((seat) => this.#observe(seat));
    if (canGoOn(observed, [])) return "busy";
    if (readTasks(this.#home, (tasks) => tasks.isAnyReverting, project)) return "busy";
    const open = readTasks(this.#home, (tasks) => tasks.openSamples(), project) ?? [];
    // A task of the project may be for a seat outside it.
    const outside = project && open.length > 0 ? all.filter(({ id }) => !project.seatIds.has(id)) : [];
    const helpers = outside
      .map((seat) => this.#observe(seat))
      .filter(({ seat }) => open.some((task) => canDo(seat, task)));
    if (canGoOn([...observed, ...helpers], open)) return "busy";
    const wasJustActive = own.some((seat) => runningTime() - (this.#activeAt.get(seat) ?? -Infinity) < QUIET_MS);
    const isAnyUp = observed.some(({ seat }) => seat.state !== "stopped" && seat.state !== "retired");
    return wasJustActive && isAnyUp ? "settling" : "idle";
  }

  /** Resolves once it is idle, or `signal` aborts. A project's seats may change meanwhile, so it is asked for each time. */
  async untilIdle(project: () => Project | undefined, signal: AbortSignal): Promise<void> {
    // It has not heard what happened before its first look, so that one does not decide.
    for (let wasBusy = true; !signal.aborted; await pause(QUIET_MS, signal)) {
      const found = this.look(project());
      if (found === "idle" && !wasBusy) return;
      wasBusy = found === "busy";
    }
  }

  #observe(seat: Seat): Observed {
    const { shown, record, isLandingOwnWork } = seat.status();
    const { limits, mesh } = record.settings.spec;
    const isTroubled = shown.state === "waiting" || isHeld(shown);
    if (isTroubled && !this.#troubledSince.has(seat)) this.#troubledSince.set(seat, runningTime());
    const forMs = runningTime() - (this.#troubledSince.get(seat) ?? Infinity);
    return { seat: shown, forMs, limits, isOnLocalMesh: mesh.kind === "local", isLanding: isLandingOwnWork };
  }
}
