import { Failure, problemOf } from "../../api/errors.ts";
import { sessionIdOf } from "../../api/seat-record.ts";
import { within } from "../../base/time.ts";
import type { Model } from "../../pi/model-check.ts";
import { markFor, reapJobs } from "../../process/tree.ts";
import { launchKey, planLaunch, requireEnv, verifyModel } from "../launch.ts";
import type { Start } from "../machine/types.ts";
import { readFindings } from "../preflight.ts";
import { sweepEvents } from "../sweep.ts";
import type { SeatWithWorktree } from "../worktree.ts";
import { fail } from "./ending.ts";
import { beginSession, openSession } from "./starting.ts";

const SWITCH_TIMEOUT_MS = 10_000;

/**
 * Carries out a change of session in the running Pi, which must come to the same as a new Pi would. Pi leaves its
 * session before the next one is stored, and cannot be taken over until that has begun. After a kill at any point, a
 * new Pi therefore opens the session on record.
 */
export async function switchSession(seat: SeatWithWorktree, start: Start, signal: AbortSignal): Promise<void> {
  const { run, paths, supervisor } = seat;
  const { settings } = start;
  const { mailbox } = seat.link;
  const { open: former } = seat.machine.record;
  const { pair } = readFindings(paths);
  const pid = run?.pi.pid;
  const renew = (): void => seat.dispatch({ type: "renew" });
  /** Runs a step that Pi carries out. If it fails, a new Pi is started, which counts as no crash. */
  const inPi = async <T extends object>(step: Promise<T>): Promise<T> => {
    try {
      const result = await within(SWITCH_TIMEOUT_MS, step);
      if (!result) throw new Failure("pi_failed", `Pi did not answer within ${SWITCH_TIMEOUT_MS / 1000} s.`);
      return result;
    } catch (error) {
      const message = `Its Pi could not open another session, and is restarted. ${problemOf(error).message}`;
      if (signal.aborted) throw error;
      seat.emit({ type: "warning", data: { text: message } });
      fail(seat, "switch", { code: "pi_failed", message });
      throw error;
    }
  };

  if (!run?.maySwitch || !pid || !mailbox || !pair) return renew();
  const env = requireEnv(settings, paths);
  const launch = planLaunch(settings, paths, env, pair, supervisor.extension, undefined);
  if (launchKey(launch, settings.spec, pair) !== run.launchKey) return renew();

  const { pid: realPi } = await inPi(run.leaveSession());
  signal.throwIfAborted();
  const sweep = await reapJobs(markFor(paths.folder), pid, realPi);
  for (const event of sweepEvents(sweep)) seat.emit(event);
  signal.throwIfAborted();
  if (sweep.hasHelpers) return renew();

  await openSession(seat, start, signal);
  signal.throwIfAborted();
  const sessionId = sessionIdOf(seat.machine.record, settings);
  // Pi would take a missing file for a new session.
  seat.preflight.checkSession({ ...settings, sessionId });
  const enter = async (): Promise<{ model?: Model }> => {
    await run.enterSession(paths.session(sessionId), settings.spec.cwd);
    const state = await run.ready(sessionId);
    // A new Pi would exit here. This one goes on without the extension, which may be the person's guard.
    const [unloaded] = /Failed to load extension.*/.exec(run.pi.stderr) ?? [];
    if (unloaded) throw new Failure("pi_failed", unloaded);
    await verifyModel(run.pi, seat.machine.record, start, state.model);
    return state;
  };
  const { model } = await inPi(enter());
  await beginSession(seat, start, { run, model, mailbox, env, former }, signal);
}
