import { existsSync } from "node:fs";
import { hasTaskSessions, modelInUse, type OpenSession, sessionIdOf, type Settings } from "../../api/seat-record.ts";
import type { SeatEnv } from "../../api/seat-spec.ts";
import { projectFolder } from "../../config/checkout.ts";
import { trustWarning } from "../../config/pi-project.ts";
import type { Mailbox } from "../../mail/mailbox.ts";
import { reachPi } from "../../pi/handle.ts";
import { type Model, modelName } from "../../pi/model-check.ts";
import { isCommand } from "../../pi/process.ts";
import { tallySession } from "../../pi/session-cost.ts";
import { createSession } from "../../pi/session-file.ts";
import { probeWarning } from "../../pi/spare-probe.ts";
import { markFor } from "../../process/tree.ts";
import { countCost } from "../cost.ts";
import {
  envWarning,
  launchKey,
  likenessOf,
  modelToStart,
  planLaunch,
  requireEnv,
  requireSandbox,
  verifyModel,
  verifyPricing,
} from "../launch.ts";
import { isDraining } from "../machine/machine.ts";
import type { Start } from "../machine/types.ts";
import { readFindings } from "../preflight.ts";
import { priceWarning } from "../pricing.ts";
import { removeFilesOfDeletedTasks } from "../tasks.ts";
import { clearUpVisit } from "../visit.ts";
import type { SeatWithWorktree } from "../worktree.ts";
import { fail } from "./ending.ts";
import { PiRun } from "./pi-run.ts";
import type { RunOwner } from "./session-service.ts";

interface Opened {
  run: PiRun;
  model: Model | undefined;
}

/** Carries out a start: joins the mesh, and then launches a Pi or takes one over, unless the seat is to be asleep. */
export async function bringUp(seat: SeatWithWorktree, start: Start, signal: AbortSignal): Promise<void> {
  const { settings } = start;
  // A start that is being tried fails now, before it makes a worktree or goes to sleep.
  if (settings.spec.sandbox && start.checks !== undefined)
    requireSandbox(settings.spec, seat.paths.folder, requireEnv(settings, seat.paths));
  await seat.lease.take(start, signal);
  if (start.checks !== undefined) await openSession(seat, start, signal);
  else if (start.takesOver) await adoptSession(seat, settings, signal);
  const mailbox = await seat.link.open(settings, signal);
  // A launcher takes the first presence for success, and after that reports no cause of a failure.
  if (settings.spec.launcher && start.checks !== undefined && start.withPi) mailbox.peer.heartbeat.withhold();
  if (start.isNewcomer || mailbox.peer.heartbeat.isWithheld) await seat.link.introduceOperator(mailbox);
  signal.throwIfAborted();
  seat.worktree.follow(settings);
  if (start.takesOver || !start.withPi) seat.supervisor.starter.expect(() => likenessOf(settings, seat.paths));
  if (start.withPi) return startPi(seat, start, mailbox, signal);
  mailbox.describeSession({
    model: modelInUse({ ...seat.machine.record, settings }),
    cwd: settings.spec.cwd,
    sessionId: sessionIdOf(seat.machine.record, settings),
  });
  // Mail that came while Pi was ending did not wake the seat, since the old Pi still counted as its reader.
  if (mailbox.hasWakingMail || seat.machine.record.prompt) seat.dispatch({ type: "wake" });
  seat.dispatch({ type: "ready" });
}

async function startPi(seat: SeatWithWorktree, start: Start, mailbox: Mailbox, signal: AbortSignal): Promise<void> {
  const { settings, checks, takesOver } = start;
  const { withhold = [] } = seat.machine.record;
  mailbox.withhold(withhold);
  countCost(seat);
  const env = requireEnv(settings, seat.paths);
  const { open: former } = seat.machine.record;
  if (!takesOver && checks === undefined) await openSession(seat, start, signal);
  const sessionId = sessionIdOf(seat.machine.record, settings);
  const { run, model } = takesOver
    ? await takeOver(seat, sessionId, mailbox)
    : await launchPi(seat, { ...settings, sessionId }, checks !== undefined, env, mailbox, signal);
  if (!takesOver) await verifyModel(run.pi, seat.machine.record, { settings, checks }, model);
  await beginSession(seat, start, { run, model, mailbox, env, former }, signal);
}

/** Tells the machine of a Pi that has opened the session on record, and lets it work. `former` was open before. */
export async function beginSession(
  seat: SeatWithWorktree,
  start: Start,
  { run, model, mailbox, env, former }: Opened & { mailbox: Mailbox; env: SeatEnv; former: OpenSession | undefined },
  signal: AbortSignal,
): Promise<void> {
  const { settings, checks, takesOver } = start;
  const { spec } = settings;
  const sessionId = sessionIdOf(seat.machine.record, settings);
  const ofTeam = seat.supervisor.spending.limitsOf(spec.team);
  const pricing = model && (await verifyPricing(run.pi, seat.machine.record, start, model, env, ofTeam));
  signal.throwIfAborted();

  const name = model && modelName(model);
  const { pair } = readFindings(seat.paths);
  seat.warnings
    .set("pi", pair && probeWarning(seat.supervisor.home.root, pair))
    .set("trust", trustWarning(env, projectFolder(spec)));
  seat.warnings.set("price", priceWarning(spec, ofTeam, model)).set("env", envWarning(spec, env));
  mailbox.describeSession({ model: name, cwd: spec.cwd, sessionId });
  if (mailbox.peer.heartbeat.isWithheld) await mailbox.peer.heartbeat.announce();
  signal.throwIfAborted();
  const { open } = seat.machine.record;
  seat.emit({
    type: "pi.started",
    data: {
      pid: run.pi.pid ?? 0,
      model: name,
      sessionId,
      takenOver: takesOver,
      taskId: open?.taskId,
      changedSession: (former && open !== former) || undefined,
      isFallback: settings.fallback && true,
    },
  });
  void run.pi.exited.then((message) => signal.aborted || fail(seat, "crash", { code: "pi_failed", message }));
  seat.dispatch({ type: "ready", model: name, pricing, lastPromptAt: run.lastPromptAt });
  if (takesOver) activityChanged(seat);
  // A daemon that takes this Pi over assumes that it runs on the stored settings, so those are saved first.
  if (checks !== undefined) await seat.writer.saved();
  const prompt = seat.machine.record.prompt?.text;
  if (prompt && !signal.aborted && (await isCommand(run.pi, prompt))) {
    // A command leaves no trace in the session, so it is removed from the record before it runs.
    seat.dispatch({ type: "promptTaken" });
    seat.emit({ type: "turn.prompt", data: { text: prompt } });
    await seat.writer.saved();
  }
  if (!signal.aborted) await run.begin(prompt);
}

/** Chooses the session that Pi opens next, and puts its branch in the worktree. After a crash, both stay what they were. */
export async function openSession(seat: SeatWithWorktree, start: Start, signal: AbortSignal): Promise<void> {
  const { settings, checks } = start;
  const { paths, tasks, worktree } = seat;
  const { record } = seat.machine;
  const mayChange = record.isBetweenTurns && checks === undefined;
  const next = mayChange ? (record.prompt ? {} : tasks.nextSession()) : undefined;
  const open = next ?? record.open ?? (hasTaskSessions(settings.spec) ? (tasks.sessionOfOlderTask() ?? {}) : undefined);
  const sessionId = sessionIdOf({ open }, settings);
  const isNew = open !== record.open || settings.sessionId !== record.settings.sessionId;
  if (isNew) countCost(seat);
  if (isNew && open?.key !== undefined && !existsSync(paths.session(sessionId))) {
    removeFilesOfDeletedTasks(seat);
    createSession(paths.session(sessionId), sessionId, settings.spec.cwd);
  }
  if (open && open !== record.open) {
    // What was spent in it earlier has been counted.
    seat.dispatch({
      type: "opened",
      open,
      tally: tallySession(paths.session(sessionId), sessionId, record.tally, record.pricing),
    });
    await seat.writer.saved();
    signal.throwIfAborted();
  }
  await worktree.open(start, signal);
}

/** A Pi of an earlier release has no open session on record. Its edits must not pass for those of the next task. */
async function adoptSession(seat: SeatWithWorktree, settings: Settings, signal: AbortSignal): Promise<void> {
  const { record } = seat.machine;
  if (record.open || !hasTaskSessions(settings.spec)) return;
  const open = seat.tasks.sessionOfOlderTask() ?? {};
  await seat.worktree.adopt(settings, open);
  signal.throwIfAborted();
  seat.dispatch({ type: "opened", open, tally: record.tally });
}

async function launchPi(
  seat: SeatWithWorktree,
  settings: Settings,
  isAwaited: boolean,
  env: SeatEnv,
  mailbox: Mailbox,
  signal: AbortSignal,
): Promise<Opened> {
  const isFirst = seat.machine.record.provisional;
  await clearUpVisit(seat.paths, settings.spec.name);
  const pair = await seat.preflight.findPrograms(settings.spec.name, env, { isAwaited, isFirst });
  const pipes = seat.supervisor.sweeper && seat.paths.pipes;
  return seat.supervisor.inStartQueue(async () => {
    signal.throwIfAborted();
    seat.preflight.checkSession(settings);
    const launch = planLaunch(
      settings,
      seat.paths,
      env,
      pair,
      seat.supervisor.extension,
      modelToStart(seat.machine.record, settings),
    );
    const run = (seat.run = new PiRun(
      seat.supervisor.starter.start({ ...launch, args: ["--mode", "rpc", ...launch.args], pipes }, pair),
      ownerOf(seat, mailbox),
    ));
    run.launchKey = launchKey(launch, settings.spec, pair);
    return { run, model: (await run.ready(settings.sessionId)).model };
  });
}

async function takeOver(seat: SeatWithWorktree, sessionId: string, mailbox: Mailbox): Promise<Opened> {
  const run = (seat.run = new PiRun(reachPi(seat.paths.pipes), ownerOf(seat, mailbox)));
  run.service.setDraining(isDraining(seat.machine));
  await run.rejoin(seat.supervisor.extension);
  return { run, model: (await run.ready(sessionId)).model };
}

function activityChanged(seat: SeatWithWorktree): void {
  seat.dispatch({ type: "turn", turn: seat.run?.isTurnOver ? "over" : "open" });
}

function ownerOf(seat: SeatWithWorktree, mailbox: Mailbox): RunOwner {
  return {
    mailbox,
    mark: markFor(seat.paths.folder),
    sweeper: seat.supervisor.sweeper,
    emit: seat.emit,
    limits: () => seat.machine.record.settings.spec.limits,
    aside: () => seat.tasks.aside,
    isInDoubt: () => seat.tasks.isInDoubt,
    untilFilesReady: () => seat.worktree.untilFilesReady(),
    activityChanged: () => activityChanged(seat),
    inquiry: () => seat.machine.record.inquiry,
    // The session holds the stored prompt once the model has answered anything after it.
    answered: () => seat.dispatch({ type: "promptTaken" }),
    mayHaveSpent: () => countCost(seat),
    finished: (keys, wasRead) => seat.dispatch({ type: "finished", keys, wasRead }),
    progressed: () => {
      seat.lastProgressAt = Date.now();
      mailbox.peer.heartbeat.noteWork();
    },
    reachedBoundary: () => seat.dispatch({ type: "progress" }),
    fault: (kind, problem) => fail(seat, kind, problem),
  };
}
