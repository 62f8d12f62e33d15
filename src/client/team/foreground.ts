import { once } from "node:events";
import { commandLine } from "../../api/command-line.ts";
import type { CheckedOf } from "../../api/commands.ts";
import { Failure } from "../../api/errors.ts";
import { isActive } from "../../api/seat-record.ts";
import { isSamePath } from "../../base/files.ts";
import { pause } from "../../base/time.ts";
import { type Daemon, startDaemon } from "../../daemon/daemon.ts";
import { readSeats, seatIds } from "../../seat/store.ts";
import { type Context, throughRestarts } from "../daemon-client.ts";
import { status } from "../status.ts";
import { tasks } from "../tasks.ts";
import type { TeamUp } from "../types.ts";

const RETRY_MS = 20;

/** Makes this process the home's daemon while `bringUp` and its seats run, so that every other command works as ever. */
export async function runTeamHere(
  context: Context,
  teamFile: string | undefined,
  bringUp: () => Promise<TeamUp>,
  { "until-idle": stopsWhenIdle, onReady, signal, forceSignal }: CheckedOf<"up">,
): Promise<TeamUp> {
  const since = Date.now();
  const daemon = await becomeDaemon(context, teamFile);
  const over = new AbortController();
  const told = AbortSignal.any([over.signal, ...(signal ? [signal] : [])]);
  const force = (): void => void daemon.down().catch((error: Error) => context.warn(error.message));
  forceSignal?.addEventListener("abort", force);
  void daemon.ended.then(() => over.abort());
  try {
    const up = await bringUp();
    onReady?.(up);
    const hasFailed = up.seats.some(({ action }) => action === "failed");
    if (hasFailed && !daemon.supervisor.hasWork) return { ...up, isDone: false };
    if (stopsWhenIdle) await daemon.supervisor.untilIdle(told);
    else if (!told.aborted) await once(told, "abort");
    if (!stopsWhenIdle) return up;
    const seen = (await tasks(context, undefined, { since, everywhere: true })).tasks.filter(
      ({ retriedAs, isReview }) => !retriedAs && !isReview,
    );
    const needy = told.aborted ? [] : (await status(context)).seats.filter(({ needsPerson }) => needsPerson);
    // What was handed on for a task counts only through that task.
    const isDone =
      !told.aborted &&
      !hasFailed &&
      needy.length === 0 &&
      seen.every(({ state, parent }) => state === "done" || parent !== null);
    return { ...up, tasks: seen, isDone };
  } finally {
    if (!over.signal.aborted) await daemon.down({ drain: { timeoutMs: 0 } });
    await daemon.ended;
    forceSignal?.removeEventListener("abort", force);
  }
}

/** A probe or a `send` may just have started a daemon for this very team. That one hands over. */
async function becomeDaemon(context: Context, teamFile: string | undefined): Promise<Daemon> {
  const { home, warn } = context;
  for (; ; await pause(RETRY_MS)) {
    const others = readSeats(home, seatIds(home), warn).filter(
      (record) =>
        isActive(record) &&
        !record.foreground &&
        teamFile !== undefined &&
        !isSamePath(record.settings.spec.team, teamFile),
    );
    if (others.length > 0)
      throw new Failure(
        "locked",
        `This home has other seats to run, such as ${others[0]?.settings.spec.name}. Stop them with "${commandLine("down")}", or give this team a COTAL_PI_HOME of its own.`,
      );
    const daemon = await startDaemon(home);
    if (daemon) return daemon;
    await throughRestarts(async () => {
      const running = await context.daemon.running();
      await running?.api.handOver();
      await running?.closed;
    });
  }
}
