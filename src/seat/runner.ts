import { EventEmitter, once } from "node:events";
import { type Advice, adviceText, withSeatRef } from "../api/command-line.ts";
import { type Problem, problemOf } from "../api/errors.ts";
import type { SeatEvent } from "../api/events.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import { attempt, describe } from "../base/errors.ts";
import { summaryOf } from "../mail/set-aside.ts";
import type { TaskService } from "../tasks/service.ts";
import { countCost } from "./cost.ts";
import { SeatLease } from "./lease.ts";
import { advance, isDraining, machineOf, mayChangeSession } from "./machine/machine.ts";
import type { Effect, Machine, MachineEvent } from "./machine/types.ts";
import { MeshLink } from "./mesh-link.ts";
import type { SeatParts, SupervisorServices } from "./parts.ts";
import { Preflight } from "./preflight.ts";
import { RecordWriter } from "./record-writer.ts";
import { endPi, startFailed } from "./run/ending.ts";
import { mailShown } from "./run/pi-events.ts";
import type { PiRun } from "./run/pi-run.ts";
import { bringUp } from "./run/starting.ts";
import { switchSession } from "./run/switching.ts";
import { changesBetween, type Shown, shownState } from "./status.ts";
import { refOf, removeSeat, type SeatPaths, seatPaths } from "./store.ts";
import { openTasks } from "./tasks.ts";
import { SeatWorktree } from "./worktree.ts";

/** Feeds one seat's machine, and carries out its effects. Nothing outside this folder sees it. */
export class SeatRunner implements SeatParts {
  machine: Machine;
  run: PiRun | undefined;
  readonly supervisor: SupervisorServices;
  readonly paths: SeatPaths;
  readonly link: MeshLink;
  readonly lease: SeatLease;
  readonly worktree: SeatWorktree;
  readonly tasks: TaskService;
  readonly preflight: Preflight;
  readonly writer: RecordWriter;
  readonly emit: (event: SeatEvent) => void;
  /** Standing warnings, by their subject. */
  readonly warnings = new Map<string, Advice | string | undefined>();
  lastProgressAt: number | undefined;
  /** Why a purge has left its files or its record. */
  notRemoved: Problem | undefined;
  readonly #changes = new EventEmitter().setMaxListeners(0);
  #shown: Shown | undefined;
  /** Aborted by the next effect, which calls off whatever the last one was still waiting for. */
  #effect = new AbortController();

  constructor(record: SeatRecord, supervisor: SupervisorServices, emit: (event: SeatEvent) => void) {
    this.machine = machineOf(record);
    this.supervisor = supervisor;
    this.emit = (event) => {
      this.tasks.hear(event);
      this.worktree.hear(event);
      emit(event);
    };
    this.paths = seatPaths(supervisor.home, record.id);
    this.lastProgressAt = record.lastProgressAt;
    this.writer = new RecordWriter(
      supervisor.store,
      record,
      () => this.record,
      (text) => emit({ type: "warning", data: { text } }),
    );
    this.preflight = new Preflight(this.paths, (text) => emit({ type: "warning", data: { text } }));
    this.lease = new SeatLease(
      supervisor.hosts,
      this,
      () => this.tasks.changed(),
      (text) => emit({ type: "warning", data: { text } }),
    );
    this.tasks = openTasks(this);
    this.worktree = new SeatWorktree(this);
    this.link = new MeshLink(supervisor, record.id, record.queue, {
      requireLease: () => this.lease.require(),
      onOpen: (mailbox) => this.tasks.attach(mailbox),
      onClose: () => this.tasks.detach(),
      warn: (text) => emit({ type: "warning", data: { text } }),
      onWakingMail: () => this.dispatch({ type: "wake" }),
      maxRepeats: () => this.machine.record.settings.spec.limits["max-repeats"],
      onSetAside: (entry) => {
        // The record lists it, for when no daemon runs.
        this.writer.save();
        emit({ type: "mail.setAside", data: summaryOf(entry) });
      },
      onBatch: (mails) => {
        this.dispatch({ type: "turn", turn: "open" });
        for (const mail of mails) emit(mailShown(mail));
      },
    });
  }

  /** The machine's record, with the figures that change too often to be worth a write of their own. */
  get record(): SeatRecord {
    return { ...this.machine.record, lastProgressAt: this.lastProgressAt, queue: this.link.queue };
  }

  dispatch(event: MachineEvent): void {
    // This comes first, so that a drain knows to wait for what is about to land.
    if (
      event.type === "turn" &&
      event.turn === "over" &&
      this.machine.turn === "open" &&
      this.run?.activity.status === "idle"
    )
      this.worktree.keepAfterTurn();
    const before = this.machine;
    const [machine, effects] = advance(before, event);
    this.machine = machine;
    if (machine.record !== before.record) this.writer.save();
    for (const effect of effects) void this.#perform(effect);
    this.run?.service.setDraining(isDraining(machine), machine.givesWay);
    // Mail for another session may have waited for this, and nothing else need happen to an idle seat.
    if (machine.record.open && mayChangeSession(machine) && !mayChangeSession(before)) this.tasks.changed();
    // A listener may send a command, so it hears of this step only once the step is whole.
    for (const change of changesBetween(before, machine, (advice) => adviceText(this.named(advice)))) this.emit(change);
    this.#publishState();
  }

  /** Inside, a seat knows only its name, which a seat on another mesh may have too. */
  named<T extends Advice>(advice: T): T {
    return withSeatRef(advice, () => refOf(this.supervisor.home, this.machine.record));
  }

  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await once(this.#changes, "change");
  }

  async #perform(effect: Effect): Promise<void> {
    this.#effect.abort();
    const { signal } = (this.#effect = new AbortController());
    switch (effect.type) {
      case "start":
      case "switch":
        return (effect.type === "start" ? bringUp : switchSession)(this, effect.start, signal).catch(
          (error: unknown) => (signal.aborted ? undefined : startFailed(this, error)),
        );
      case "join": {
        // Peers can write to it while it waits. If joining fails, the start that follows fails too, and says why.
        const { provisional, settings } = this.machine.record;
        return provisional
          ? undefined
          : this.lease
              .take({ settings }, signal)
              .then(() => this.link.open(settings, signal))
              .then(
                () => undefined,
                () => undefined,
              );
      }
      case "standBy":
        return this.#step("Leaving its mesh", () => this.link.close());
      case "wait": {
        const timer = setTimeout(() => this.dispatch({ type: "backoffOver" }), effect.ms);
        return signal.addEventListener("abort", () => clearTimeout(timer));
      }
      case "end":
        await this.#step("Ending its Pi", () => endPi(this));
        await this.#step("Counting its cost", () => countCost(this));
        return this.dispatch({ type: "ended" });
      case "part":
        await this.#step("Keeping its work", () => this.worktree.part());
        await this.#step("Leaving its mesh", () => this.link.close());
        await this.#step("Releasing its lease", () =>
          this.lease.release(isRetired(this.machine.record) ? "retired" : "released"),
        );
        // Its last count of unread mail is all that `status` will have.
        this.writer.save();
        return this.dispatch({ type: "parted" });
      case "remove":
        await this.#step("Removing its worktree", () => this.worktree.release());
        await this.#step("Ending its tasks", () => this.tasks.close());
        await this.#step("Deleting its inbox", () => this.link.deleteInbox(this.machine.record.settings));
        await this.writer.close();
        await attempt(() => removeSeat(this.supervisor.store, this.machine.record.id)).catch(
          (error: unknown) => (this.notRemoved = problemOf(error)),
        );
        return this.dispatch({ type: "removed" });
    }
  }

  /** The machine waits for the end of each effect, so a step that fails is reported and the next one follows. */
  async #step(what: string, work: () => unknown): Promise<void> {
    try {
      await work();
    } catch (error) {
      const text = `${what} failed: ${describe(error)}`;
      this.warnings.set(what, text);
      this.emit({ type: "warning", data: { text } });
    }
  }

  #publishState(): void {
    const { machine, run } = this;
    const shown = shownState(machine, run);
    const activity = machine.phase.name === "running" ? run?.activity : undefined;
    this.link.mailbox?.report(
      isDraining(machine)
        ? { status: "working" }
        : (activity ?? { status: machine.record.asleep ? "idle" : "waiting" }),
    );
    // A seat that is found at rest has been so since the event that says it.
    const isNews = this.#shown
      ? shown.state !== this.#shown.state || shown.advice?.message !== this.#shown.advice?.message
      : machine.phase.name !== "resting";
    this.#shown = shown;
    const { advice, ...data } = shown;
    if (isNews) this.emit({ type: "seat.state", data: { ...data, reason: advice && adviceText(this.named(advice)) } });
    this.#changes.emit("change");
  }
}
