import { completeIdentity } from "../api/identity.ts";
import type { MeshAddress, MeshChoice } from "../api/mesh-address.ts";
import { isRetired, sessionIdOf } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { describe } from "../base/errors.ts";
import { startTimer, within } from "../base/time.ts";
import { EventPlane, requireEvents } from "../cotal/events/plane.ts";
import { isAlive } from "../process/table.ts";
import { findEarlierLife } from "../seat/admission.ts";
import type { Seat } from "../seat/seat.ts";
import { seatPaths } from "../seat/store.ts";
import type { LocalBroker } from "./broker/local-broker.ts";
import { logFailure } from "./log.ts";
import type { Supervisor } from "./supervisor.ts";

// Time for a caller whose daemon has been replaced to find the new one.
const RETURN_MS = 15_000;
// A launcher may be back before the last seat of that identity has come to rest.
const HANDOVER_MS = 5000;
const TOLD_TO_STOP = "Its foreground process was told to stop.";
const KILLED = "Its foreground process was killed.";

/** The seats of `spawn --foreground` and `run`. Each lives as long as its caller's connection, which `hungUp` stands for. */
export class ForegroundSeats {
  readonly #supervisor: Supervisor;
  readonly #broker: LocalBroker;
  /** A seat from the last daemon has no caller until that one is back. */
  readonly #seats = new Map<Seat, { caller?: AbortSignal; ended: Promise<void> }>();
  readonly #leaving = new WeakSet<AbortSignal>();

  constructor(supervisor: Supervisor, broker: LocalBroker) {
    this.#supervisor = supervisor;
    this.#broker = broker;
    for (const seat of supervisor.seats()) {
      const { foreground, callerPid } = seat.status().record;
      if (!foreground) continue;
      this.#seats.set(seat, { ended: this.#follow(seat, Promise.resolve()) });
      const giveUp = (): void => void (this.#seats.get(seat)?.caller ?? retire(seat, KILLED).catch(logFailure));
      if (callerPid !== undefined && isAlive(callerPid)) startTimer(RETURN_MS, giveUp).unref();
      else giveUp();
    }
  }

  /** Resolves once the seat has started. A new seat that cannot is removed, and a revived one keeps its session. */
  async spawn(request: SpawnRequest, callerPid: number, hungUp: AbortSignal): Promise<Seat> {
    const supervisor = this.#supervisor;
    const earlier = findEarlierLife(supervisor.home, request);
    const ending = this.#seats.entries().find(([{ id }]) => id === earlier?.id)?.[1].ended;
    if (ending) await within(HANDOVER_MS, ending);
    if (request.spec.launcher?.events === "required") {
      const folder = earlier && seatPaths(supervisor.home, earlier.id).folder;
      await requireEvents(
        await this.#addressOf(request.spec.mesh),
        request.spec.name,
        completeIdentity(request.identity),
        folder,
      );
    }
    const seat = await supervisor.create(request, { callerPid });
    const started = seat.send({ type: "begin" });
    const ended = this.#follow(seat, started);
    this.#seats.set(seat, { ended });
    this.#tie(seat, hungUp);
    await started.catch(async (error: unknown) => {
      if (!isRetired(seat.status().record)) await retire(seat, describe(error));
      await ended;
      throw error;
    });
    return seat;
  }

  /** Resolves once the seat has retired. One that is only stopped keeps its caller, so that `restart` can carry on. */
  async hold(seat: Seat, hungUp: AbortSignal): Promise<void> {
    this.#tie(seat, hungUp);
    await this.#seats.get(seat)?.ended;
  }

  /** The caller has been told to stop. */
  async letGo(hungUp: AbortSignal): Promise<void> {
    this.#leaving.add(hungUp);
    const own = [...this.#seats].filter(([, { caller }]) => caller === hungUp);
    await Promise.all(own.map(([seat, { ended }]) => retire(seat, TOLD_TO_STOP).then(() => ended)));
  }

  /** Resolves once every foreground seat that has retired has been cleaned up. */
  async settled(): Promise<void> {
    await Promise.all(
      this.#seats.entries().flatMap(([seat, { ended }]) => (isRetired(seat.status().record) ? [ended] : [])),
    );
  }

  #tie(seat: Seat, hungUp: AbortSignal): void {
    const held = this.#seats.get(seat);
    if (!held || held.caller === hungUp) return;
    held.caller = hungUp;
    const end = (): void => {
      if (this.#seats.get(seat)?.caller === hungUp)
        retire(seat, hungUp.aborted ? KILLED : TOLD_TO_STOP).catch(logFailure);
    };
    if (hungUp.aborted || this.#leaving.has(hungUp)) end();
    else hungUp.addEventListener("abort", end);
  }

  async #follow(seat: Seat, started: Promise<void>): Promise<void> {
    const [{ status }] = await Promise.allSettled([started]);
    const endEvents =
      status === "fulfilled" && seat.status().record.settings.spec.launcher?.events && this.#publishEvents(seat);
    await seat.send({ type: "untilRetired" });
    if (endEvents) await endEvents().catch(logFailure);
    await seat.send({ type: "handBack" }).catch(logFailure);
    this.#seats.delete(seat);
  }

  /** Gives a seat its event plane. Returns how to end that. */
  #publishEvents(seat: Seat): () => Promise<void> {
    const { folder, session } = seatPaths(this.#supervisor.home, seat.id);
    const { identity, spec } = seat.status().record.settings;
    const warn = (subject: string, text?: string): void =>
      void seat.send({ type: "warn", subject, text }).catch(logFailure);
    const plane = new EventPlane({
      folder,
      address: () => this.#addressOf(spec.mesh),
      author: { identity, name: spec.name, role: spec.overrides.role || undefined },
      sessionFile: session,
      look: () => {
        const { record, isIdle, isAtRest } = seat.status();
        return { sessionId: sessionIdOf(record, record.settings), isOver: isIdle || isAtRest || record.asleep };
      },
      // This is logged once, and is not kept as a warning in `status`.
      warn: (text) => [text, undefined].forEach((each) => warn("frames", each)),
      setProblem: (text) => warn("events", text),
    });
    const stopListening = this.#supervisor.listen((_, source) => source === seat && plane.wake());
    return () => (stopListening(), plane.close());
  }

  async #addressOf(mesh: MeshChoice): Promise<MeshAddress> {
    return mesh.kind === "remote" ? mesh.address : (await this.#broker.describe(mesh.space)).address;
  }
}

function retire(seat: Seat, reason: string): Promise<void> {
  return seat.send({ type: "halt", goal: "retire", when: "now", by: "down", reason });
}
