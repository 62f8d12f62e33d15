import { EventEmitter, once } from "node:events";
import { type Problem, problemOf } from "../api/errors.ts";
import type { SeatEvent } from "../api/events.ts";
import { modelInUse, type SeatRecord, type Settings } from "../api/seat-record.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import { attempt, describe } from "../base/errors.ts";
import { projectFolder } from "../config/checkout.ts";
import { trustWarning } from "../config/pi-project.ts";
import type { Mailbox } from "../mailbox/mailbox.ts";
import { summaryOf } from "../mailbox/set-aside.ts";
import { isCommand } from "../pi/commands.ts";
import { reachPi, spawnPi } from "../pi/handle.ts";
import { untestedWarning } from "../pi/install.ts";
import { TOOL_GRACE_MS } from "../pi/jobs.ts";
import { type Model, modelName } from "../pi/model-check.ts";
import { makePipes, removePipes } from "../pi/pipes.ts";
import { markFor, reap, SEAT_MARKER } from "../pi/process-tree.ts";
import { CannotStart, noteStop } from "../pi/session-file.ts";
import type { TaskDesk } from "../tasks/desk.ts";
import type { TaskHub } from "../tasks/hub.ts";
import type { SeatWorktree } from "../worktree/seat-worktree.ts";
import { changesBetween } from "./changes.ts";
import { countCost } from "./cost.ts";
import { envWarning, planLaunch, priceWarning, requireEnv } from "./launch.ts";
import { advance, isDraining, machineOf } from "./machine.ts";
import type { Effect, Fault, Machine, MachineEvent, Start } from "./machine-types.ts";
import { type MeshAccess, MeshLink } from "./mesh-link.ts";
import { findLostModel, modelToStart, verifyModel } from "./model-choice.ts";
import { mailShown } from "./pi-events.ts";
import { PiRun, type RunOwner } from "./pi-run.ts";
import { Preflight, readFindings, reasonToWait } from "./preflight.ts";
import { RecordWriter } from "./record-writer.ts";
import { type Shown, shownState } from "./status.ts";
import { removeSeatFiles, type SeatPaths, seatPaths } from "./store.ts";
import { sweepEvents } from "./sweep.ts";
import { openDesk } from "./task-desk.ts";
import { openWorktree } from "./worktree.ts";
import { clearUpVisit } from "./visit.ts";

export interface SeatHost extends MeshAccess {
  /** The file that Pi loads as our extension. */
  extension: string;
  tasks: TaskHub;
  /** The command that ends the seats whose marks follow it. Only with it do Pis outlive this process. */
  sweeper?: string[];
  /** Runs a start of Pi when its turn has come. */
  inStartQueue: <T>(start: () => Promise<T>) => Promise<T>;
}

interface Opened {
  run: PiRun;
  model: Model | undefined;
}

/** Feeds one seat's machine, and carries out its effects. Nothing outside this folder sees it. */
export class SeatRunner {
  machine: Machine;
  run: PiRun | undefined;
  readonly host: SeatHost;
  readonly paths: SeatPaths;
  readonly link: MeshLink;
  readonly worktree: SeatWorktree;
  readonly desk: TaskDesk;
  readonly writer: RecordWriter;
  readonly emit: (event: SeatEvent) => void;
  /** Standing warnings, by their subject. */
  readonly warnings = new Map<string, string | undefined>();
  lastProgressAt: number | undefined;
  readonly #changes = new EventEmitter().setMaxListeners(0);
  readonly #preflight: Preflight;
  #shown: Shown | undefined;
  /** Aborted by the next effect, which calls off whatever the last one was still waiting for. */
  #effect = new AbortController();

  constructor(record: SeatRecord, host: SeatHost, emit: (event: SeatEvent) => void) {
    this.machine = machineOf(record);
    this.host = host;
    this.emit = (event) => {
      this.desk.hear(event);
      this.worktree.hear(event);
      emit(event);
    };
    this.paths = seatPaths(host.home, record.id);
    this.lastProgressAt = record.lastProgressAt;
    this.writer = new RecordWriter(this.paths, record, () => this.record);
    this.#preflight = new Preflight(this.paths, (text) => emit({ type: "warning", data: { text } }));
    this.desk = openDesk(host.tasks, this, host.home);
    this.worktree = openWorktree(this);
    this.link = new MeshLink(host, this.paths, record.queue, {
      onOpen: (mailbox) => this.desk.attach(mailbox),
      onClose: () => this.desk.detach(),
      warn: (text) => emit({ type: "warning", data: { text } }),
      onWakingMail: () => this.dispatch({ type: "wake" }),
      maxRepeats: () => this.machine.record.settings.spec.limits["max-repeats"],
      onSetAside: (entry) => {
        // The record lists it, for when no supervisor runs.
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
    const before = this.machine;
    const [machine, effects] = advance(before, event);
    this.machine = machine;
    if (machine.record !== before.record) this.writer.save();
    for (const effect of effects) void this.#perform(effect);
    this.run?.setDraining(isDraining(machine), machine.givesWay);
    // A listener may send a command, so it hears of this step only once the step is whole.
    for (const change of changesBetween(before, machine)) this.emit(change);
    this.#publishState();
  }

  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await once(this.#changes, "change");
  }

  async #perform(effect: Effect): Promise<void> {
    this.#effect.abort();
    const { signal } = (this.#effect = new AbortController());
    switch (effect.type) {
      case "start":
        return this.#start(effect.start, signal).catch((error: unknown) =>
          signal.aborted ? undefined : this.#startFailed(error),
        );
      case "join": {
        // Peers can write to it while it waits. If joining fails, the start that follows fails too, and says why.
        const { provisional, settings } = this.machine.record;
        return provisional
          ? undefined
          : this.link.open(settings, signal).then(
              () => undefined,
              () => undefined,
            );
      }
      case "wait": {
        const timer = setTimeout(() => this.dispatch({ type: "backoffOver" }), effect.ms);
        return signal.addEventListener("abort", () => clearTimeout(timer));
      }
      case "end":
        await this.#end();
        countCost(this);
        return this.dispatch({ type: "ended" });
      case "part":
        await this.worktree.refresh();
        await this.link.close();
        // Its last count of unread mail is all that `status` will have.
        this.writer.save();
        return this.dispatch({ type: "parted" });
      case "remove":
        await this.worktree.release();
        this.desk.close();
        await this.link.deleteInbox(this.machine.record.settings);
        await this.writer.close();
        await attempt(() => removeSeatFiles(this.paths)).catch(
          (error: unknown) => (this.writer.problem = problemOf(error)),
        );
        return this.dispatch({ type: "removed" });
    }
  }

  async #start(start: Start, signal: AbortSignal): Promise<void> {
    const { settings } = start;
    await this.worktree.prepare(start, signal);
    const mailbox = await this.link.open(settings, signal);
    // A launcher takes the first presence for success, and after that reports no cause of a failure.
    if (settings.spec.launcher && start.checks !== undefined && start.withPi) mailbox.peer.heartbeat.withhold();
    if (start.isNewcomer || mailbox.peer.heartbeat.isWithheld) await this.link.introduceOperator(mailbox);
    signal.throwIfAborted();
    if (start.withPi) return this.#startPi(start, mailbox, signal);
    mailbox.describeSession({
      model: modelInUse({ ...this.machine.record, settings }),
      cwd: settings.spec.cwd,
      sessionId: settings.sessionId,
    });
    // Mail that came while Pi was ending found a reader still there, and so woke nobody.
    if (mailbox.hasWakingMail || this.machine.record.prompt) this.dispatch({ type: "wake" });
    this.dispatch({ type: "ready" });
  }

  async #startPi({ settings, checks, takesOver }: Start, mailbox: Mailbox, signal: AbortSignal): Promise<void> {
    const { spec, sessionId } = settings;
    const { withhold = [] } = this.machine.record;
    mailbox.withhold(withhold);
    countCost(this);
    const env = requireEnv(settings, this.paths);
    const { run, model } = takesOver
      ? await this.#takeOver(sessionId, mailbox)
      : await this.#launch(settings, checks !== undefined, env, mailbox, signal);
    if (!takesOver) await verifyModel(run.pi, this.machine.record, { settings, checks }, model);
    signal.throwIfAborted();

    const name = model && modelName(model);
    const version = readFindings(this.paths).pair?.version;
    this.warnings.set("pi", version && untestedWarning(version)).set("trust", trustWarning(env, projectFolder(spec)));
    this.warnings.set("price", priceWarning(spec, model)).set("env", envWarning(spec, env));
    mailbox.describeSession({ model: name, cwd: spec.cwd, sessionId });
    if (mailbox.peer.heartbeat.isWithheld) await mailbox.peer.heartbeat.announce();
    signal.throwIfAborted();
    this.emit({
      type: "pi.started",
      data: {
        pid: run.pi.pid ?? 0,
        model: name,
        sessionId,
        takenOver: takesOver,
        isFallback: settings.fallback && true,
      },
    });
    void run.pi.exited.then((message) => signal.aborted || this.#fail("crash", { code: "pi_failed", message }));
    this.dispatch({ type: "ready", model: name, lastPromptAt: run.lastPromptAt });
    if (takesOver) this.#activityChanged();
    // The next supervisor takes a Pi that has begun to be running on the settings that are stored.
    if (checks !== undefined) await this.writer.saved();
    const prompt = this.machine.record.prompt?.text;
    if (prompt && !signal.aborted && (await isCommand(run.pi, prompt))) {
      // A command leaves no trace in the session, so it is struck off before it runs.
      this.dispatch({ type: "promptTaken" });
      this.emit({ type: "turn.prompt", data: { text: prompt } });
      await this.writer.saved();
    }
    if (!signal.aborted) await run.begin(prompt);
  }

  async #launch(
    settings: Settings,
    isAwaited: boolean,
    env: SeatEnv,
    mailbox: Mailbox,
    signal: AbortSignal,
  ): Promise<Opened> {
    const isFirst = this.machine.record.provisional;
    await clearUpVisit(this.paths, settings.spec.name);
    const pair = await this.#preflight.findPrograms(settings.spec.name, env, { isAwaited, isFirst });
    const pipes = this.host.sweeper && this.paths.pipes;
    return this.host.inStartQueue(async () => {
      signal.throwIfAborted();
      if (pipes) makePipes(pipes);
      this.#preflight.checkSession(settings);
      const launch = planLaunch(
        settings,
        this.paths,
        env,
        pair,
        this.host.extension,
        modelToStart(this.machine.record, settings),
      );
      const run = (this.run = new PiRun(
        spawnPi({ ...launch, args: ["--mode", "rpc", ...launch.args], pipes }),
        this.#ownerOf(mailbox),
      ));
      return { run, model: (await run.ready(settings.sessionId)).model };
    });
  }

  async #takeOver(sessionId: string, mailbox: Mailbox): Promise<Opened> {
    const run = (this.run = new PiRun(reachPi(this.paths.pipes), this.#ownerOf(mailbox)));
    run.setDraining(isDraining(this.machine));
    await run.rejoin(this.host.extension);
    return { run, model: (await run.ready(sessionId)).model };
  }

  async #end(): Promise<void> {
    try {
      const { sessionId } = this.machine.record.settings;
      // A Pi that the last supervisor left may be in a turn that we have not heard of.
      if (this.machine.turn === "open" || !this.run?.hasReported) noteStop(this.paths.session(sessionId));
    } catch (error) {
      this.emit({ type: "warning", data: { text: `The time of the stop could not be saved: ${describe(error)}` } });
    }
    try {
      // A Pi that the last supervisor left has no run until it is taken over.
      const sweep = await (this.run?.end() ?? reap(SEAT_MARKER, new Set([markFor(this.paths.folder)]), TOOL_GRACE_MS));
      for (const event of sweepEvents(sweep)) this.emit(event);
      removePipes(this.paths.pipes);
    } catch (error) {
      const reason = `Its processes could not be proved dead: ${describe(error)}`;
      this.dispatch({ type: "halt", goal: "stop", when: "now", by: "seat", code: "system", reason });
    }
    this.run = undefined;
  }

  #startFailed(error: unknown): void {
    const problem = problemOf(error);
    const { phase } = this.machine;
    const pi = this.run?.pi;
    const wait = reasonToWait(error, pi?.pid ? "" : pi?.stderr);
    if (wait) return this.#fail("shortage", wait);
    const lostModel = pi?.pid ? undefined : findLostModel(this.machine.record, pi?.stderr);
    if (lostModel) return this.#fail("lasting", lostModel);
    if (phase.name === "starting" && phase.start.takesOver) {
      const message = `Its Pi could not be taken over, and is restarted. ${problem.message}`;
      this.emit({ type: "warning", data: { text: message } });
      return this.#fail("takeover", { ...problem, message });
    }
    if (
      error instanceof CannotStart ||
      problem.code === "damaged_record" ||
      (phase.name === "starting" && !phase.start.withPi)
    )
      return this.#fail("lasting", problem);
    if (phase.name === "starting" && phase.start.checks !== undefined) {
      const lastWords = pi?.stderr || "It gave no reason: an extension may have opened a dialog at start-up.";
      return this.#fail(
        "lasting",
        pi && !pi.pid ? { ...problem, message: `${problem.message} ${lastWords}` } : problem,
      );
    }
    if (problem.code === "disk_full")
      this.#fail("shortage", { ...problem, message: `Waiting for disk space. ${problem.message}.` });
    else this.#fail("crash", problem);
  }

  #fail(kind: Fault["kind"], problem: Problem): void {
    const stderr = kind === "crash" ? (this.run?.pi.stderr ?? "") : "";
    const inFlight = [...(this.link.mailbox?.inFlight ?? [])];
    this.dispatch({
      type: "failed",
      fault: { kind, problem, stderr, inFlight, at: Date.now(), jitter: Math.random() },
    });
  }

  #activityChanged(): void {
    this.dispatch({ type: "turn", turn: this.run?.isTurnOver ? "over" : "open" });
  }

  #ownerOf(mailbox: Mailbox): RunOwner {
    return {
      mailbox,
      mark: markFor(this.paths.folder),
      sweeper: this.host.sweeper,
      emit: this.emit,
      limits: () => this.machine.record.settings.spec.limits,
      aside: () => this.desk.aside,
      activityChanged: () => this.#activityChanged(),
      inquiry: () => this.machine.record.inquiry,
      // The session holds the stored prompt once the model has answered anything after it.
      answered: () => this.dispatch({ type: "promptTaken" }),
      mayHaveSpent: () => countCost(this),
      finished: (keys, wasRead) => this.dispatch({ type: "finished", keys, wasRead }),
      progressed: () => {
        this.lastProgressAt = Date.now();
        mailbox.peer.heartbeat.noteWork();
      },
      reachedBoundary: () => this.dispatch({ type: "progress" }),
      fault: (kind, problem) => this.#fail(kind, problem),
    };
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
      ? shown.state !== this.#shown.state || shown.reason !== this.#shown.reason
      : machine.phase.name !== "resting";
    this.#shown = shown;
    if (isNews) this.emit({ type: "seat.state", data: shown });
    this.#changes.emit("change");
  }
}
