import { EventEmitter, once } from "node:events";
import { describe, inBackground } from "../base/errors.ts";
import type { Mailbox } from "../mailbox/mailbox.ts";
import { reportCrash, reportFailedStart, reportFault } from "./failures.ts";
import { capProblem, priceWarning } from "./cost-cap.ts";
import { inStartQueue, planLaunch, verifyModel } from "./launch.ts";
import { advance, destination, type Lifecycle, type LifecycleEvent } from "./machine.ts";
import { modelName } from "../pi/model-check.ts";
import { mailLine } from "./log-lines.ts";
import { checkPi } from "../pi/install.ts";
import { PiRun, type RunOwner } from "./pi-run.ts";
import { markFor, reap, SEAT_MARKER } from "../pi/process-tree.ts";
import { RecordWriter } from "./record-writer.ts";
import { SeatLog } from "../journal/seat-log.ts";
import { type MeshAccess, MeshLink } from "./mesh-link.ts";
import type { SeatRecord } from "./record.ts";
import { readEnv, type SeatPaths, seatPaths } from "./store.ts";
import { prepareSession, CannotStart } from "../pi/session-file.ts";

export interface SeatHost extends MeshAccess {
  /** The file that Pi loads as our extension. */
  extension: string;
}

/** Runs the lifecycle machine for one seat, and carries out its effects. */
export class Seat {
  readonly record: SeatRecord;
  readonly host: SeatHost;
  readonly log: SeatLog;
  readonly post: MeshLink;
  readonly writer: RecordWriter;
  /** Standing warnings, by their subject. */
  readonly warnings = new Map<"pi" | "price" | "change", string | undefined>();
  life: Lifecycle;
  run: PiRun | undefined;
  idleSince: number | undefined;
  /** The turn is to finish without new mail, because the seat is about to be retired or restarted. */
  draining = false;
  /** The supervisor is going down. What is stored stays as it is, so that the next one carries on. */
  suspended = false;
  readonly #changes = new EventEmitter().setMaxListeners(0);
  /** Aborted when the current start or sleep is called off. */
  #attempt = new AbortController();
  #backoff: NodeJS.Timeout | undefined;
  /** A person awaits this start, so it is checked in full and a failure is theirs to hear, not ours to retry. */
  #verifying = false;

  constructor(record: SeatRecord, host: SeatHost) {
    this.record = record;
    this.host = host;
    this.log = new SeatLog(this.paths.log, record.spec.name);
    this.writer = new RecordWriter(this.paths.record, record);
    const { wanted, reason, crashesInRow, restarts } = record;
    this.life = { phase: wanted === "running" ? "stopped" : wanted, reason, crashesInRow, restarts, overflowed: false };
    this.post = new MeshLink(host, record, {
      warn: (message) => this.log.write("warning", message),
      onWakingMail: () => this.dispatch({ type: "wake" }),
      // Pi gets the batch first, and the log is written while it works.
      onBatch: (mails) => setImmediate(() => mails.forEach((mail) => this.log.write("mail", mailLine(mail)))),
    });
  }

  get paths(): SeatPaths {
    return seatPaths(this.host.home, this.record);
  }

  /** Carries on from the stored record. */
  resume(): void {
    if (this.record.wanted === "running") this.dispatch({ type: "revive" });
    if (this.record.wanted === "asleep")
      inBackground(this.listenAsleep(), "Joining the mesh failed", (message) =>
        this.dispatch({ type: "halt", to: "stopped", reason: message }),
      );
  }

  async listenAsleep(): Promise<void> {
    const { signal } = this.#attempt;
    const mailbox = await this.post
      .open(signal)
      .catch((error: unknown) => (signal.aborted ? undefined : Promise.reject(error)));
    this.#describeTo(mailbox);
    if (mailbox?.hasWakingMail || this.record.prompt) this.dispatch({ type: "wake" });
  }

  /** For a new seat whose settings another has just proved, so that no Pi need start. */
  async beginAsleep(): Promise<void> {
    await this.post.introduceOperator(await this.post.open(this.#attempt.signal));
    this.record.provisional = false;
    await this.writer.saveOrThrow();
    await this.listenAsleep();
  }

  /** Starts a stopped seat. One that `down` found asleep goes back to sleep, so that a thousand do not all start. */
  async resumeStopped(): Promise<void> {
    if (!this.record.stoppedAsleep) return this.start();
    Object.assign(this.record, { haltedByPerson: false, stoppedAsleep: false });
    this.dispatch({ type: "sleep" });
    await this.until(() => this.life.phase !== "ending");
    await this.listenAsleep();
  }

  /** Resolves once Pi runs with the right session and model. If it cannot, the seat is left stopped. */
  async start(): Promise<void> {
    this.#verifying = true;
    Object.assign(this.record, { haltedByPerson: false, stoppedAsleep: false });
    this.dispatch({ type: "start" });
    await this.until(() => this.life.phase === "running" || destination(this.life) !== "running");
    if (destination(this.life) === "running") return;
    const { reason } = this.life;
    await this.until(() => this.life.phase !== "ending");
    throw new Error(reason);
  }

  async halt(to: "stopped" | "retired", reason: string): Promise<void> {
    if (!this.suspended)
      Object.assign(this.record, {
        haltedByPerson: true,
        stoppedAsleep: to === "stopped" && destination(this.life) === "asleep",
      });
    this.dispatch({ type: "halt", to, reason });
    await this.until(() => this.life.phase !== "ending");
    if (destination(this.life) !== "running") await this.post.close();
    if (!this.suspended) await this.writer.saveOrThrow();
  }

  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await once(this.#changes, "change");
  }

  dispatch(event: LifecycleEvent): void {
    const before = this.life;
    const [life, effects] = advance(before, event, this.record.spec.limits);
    if (life === before) return;
    this.life = life;
    if (life.phase !== before.phase) this.#entered(life);
    if (!this.suspended) {
      Object.assign(this.record, {
        wanted: destination(life),
        reason: life.reason,
        crashesInRow: life.crashesInRow,
        restarts: life.restarts,
      });
      void this.writer.save();
    }
    for (const effect of effects) {
      if (effect.type === "wait") this.#backoff = setTimeout(() => this.dispatch({ type: "backoffOver" }), effect.ms);
      else if (effect.type === "launch") void this.#launch(this.#attempt.signal);
      else void this.#end();
    }
    this.#activityChanged();
  }

  #entered({ phase, reason }: Lifecycle): void {
    if (phase === "asleep") this.log.write("seat", "Asleep.");
    if (phase !== "stopped" && phase !== "retired") return;
    this.log.write("seat", `Now ${phase}. ${reason}`);
    void this.post.close();
  }

  async #end(): Promise<void> {
    clearTimeout(this.#backoff);
    this.#attempt.abort();
    this.#attempt = new AbortController();
    try {
      await this.run?.end();
      this.run = undefined;
      await reap(SEAT_MARKER, new Set([markFor(this.paths.folder)]));
    } catch (error) {
      this.dispatch({
        type: "halt",
        to: "stopped",
        reason: `Its processes could not be proved dead: ${describe(error)}`,
      });
    }
    this.dispatch({ type: "ended" });
    // Mail that came during the handover found a reader still there, and so woke nobody.
    if (this.life.phase === "asleep" && this.post.mailbox?.hasWakingMail) this.dispatch({ type: "wake" });
  }

  async #launch(signal: AbortSignal): Promise<void> {
    try {
      const run = await this.#startPi(signal);
      signal.throwIfAborted();
      const { record } = this;
      this.#verifying = false;
      if (record.prompt && (run.lastPromptAt ?? 0) >= record.prompt.at) record.prompt = undefined;
      this.log.write("seat", `Running as pid ${run.pi.pid} with ${record.model}, in session ${record.sessionId}.`);
      void run.pi.exited.then((how) => signal.aborted || reportCrash(this, how));
      this.dispatch({ type: "ready" });
      await run.begin(record.prompt?.text);
    } catch (error) {
      if (!signal.aborted) reportFailedStart(this, error, this.#verifying);
    }
  }

  async #startPi(signal: AbortSignal): Promise<PiRun> {
    const { record, paths } = this;
    const mailbox = await this.post.open(signal);
    mailbox.withhold(record.withhold ?? []);
    record.withhold = undefined;
    const env = readEnv(paths);
    if (!env) throw new CannotStart("env_missing", "Its environment is gone. Capture it again with: cotal-pi restart");
    const overCap = capProblem(record);
    if (overCap) throw new CannotStart("cost_cap", overCap);
    if (this.#verifying) this.warnings.set("pi", (await checkPi(env)).warning);
    if (record.provisional) await this.post.introduceOperator(mailbox);

    const { run, model } = await inStartQueue(async () => {
      signal.throwIfAborted();
      prepareSession(paths.session, record.sessionId, record.spec.cwd);
      const started = (this.run = new PiRun(
        planLaunch(record, paths, env, this.host.extension),
        this.#ownerOf(mailbox),
      ));
      return { run: started, model: (await started.ready(record.sessionId)).model };
    });
    if (this.#verifying) await verifyModel(run.pi, record, model);
    record.model = model && modelName(model);
    this.warnings.set("price", priceWarning(record, model));
    this.#describeTo(mailbox);
    if (record.provisional) {
      signal.throwIfAborted();
      record.provisional = false;
      await this.writer.saveOrThrow();
    }
    return run;
  }

  #ownerOf(mailbox: Mailbox): RunOwner {
    const { record } = this;
    return {
      mailbox,
      log: this.log,
      limits: () => record.spec.limits,
      isDraining: () => this.draining,
      activityChanged: () => this.#activityChanged(),
      produced: (costUsd) => {
        const hadPrompt = record.prompt !== undefined && this.life.phase === "running";
        if (hadPrompt) record.prompt = undefined;
        record.costUsd += costUsd;
        if (costUsd > 0 || hadPrompt) void this.writer.save();
        const overCap = capProblem(record);
        if (overCap) this.dispatch({ type: "halt", to: "stopped", reason: overCap });
      },
      progressed: () => (record.lastProgressAt = Date.now()),
      reachedBoundary: () => {
        record.suspects = [];
        this.dispatch({ type: "progress" });
      },
      fault: (fault, reason) => reportFault(this, fault, reason),
    };
  }

  #describeTo(mailbox: Mailbox | undefined): void {
    mailbox?.describeSession({ model: this.record.model, cwd: this.record.spec.cwd, sessionId: this.record.sessionId });
    this.#activityChanged();
  }

  #activityChanged(): void {
    const running = this.life.phase === "running" ? this.run : undefined;
    const activity = running?.activity ?? { status: destination(this.life) === "asleep" ? "idle" : "waiting" };
    this.post.mailbox?.report(this.draining ? { status: "working" } : activity);
    this.idleSince = activity.status === "idle" ? (this.idleSince ?? performance.now()) : undefined;
    this.#changes.emit("change");
  }
}
