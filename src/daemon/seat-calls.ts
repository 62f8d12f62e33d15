// The calls about one seat.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { DaemonApi, Handlers, SEAT_CALLS } from "../api/calls.ts";
import { isActive, sessionIdOf } from "../api/seat-record.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import type { SeatStatus } from "../api/status.ts";
import { ifPresent, replaceFile } from "../base/files.ts";
import { builtFile } from "../base/package-files.ts";
import { digest } from "../base/text.ts";
import type { Home } from "../config/home.ts";
import { findPair } from "../pi/install.ts";
import { prepareSession } from "../pi/session-file.ts";
import { readEnv } from "../seat/env-store.ts";
import { refuseIfExported } from "../seat/exported.ts";
import { modelToStart, planLaunch } from "../seat/launch.ts";
import { readFindings } from "../seat/preflight.ts";
import type { Seat } from "../seat/seat.ts";
import { seatPaths } from "../seat/store.ts";
import type { Backup } from "../store/backup.ts";
import { refreshPersona } from "./policies/persona.ts";
import type { Supervisor } from "./supervisor.ts";

export function seatCalls(supervisor: Supervisor, backup: Backup): Handlers<typeof SEAT_CALLS> {
  /** The persona file of a stopped seat is not watched, so it is read again now. */
  const withFreshPersona = async (id: string): Promise<Seat> => {
    const seat = supervisor.require(id);
    if (!isActive(seat.status().record)) await refreshPersona(seat);
    return seat;
  };
  return {
    retire: async (request) => {
      const seat = await retire(supervisor, request);
      if (request.purge) await backup.eraseDeleted();
      return seat;
    },
    restart: async ({ id, options, caller }) => {
      const seat = await withFreshPersona(id);
      await seat.send({ type: "restart", options, isOwn: caller === id });
      return seat.status().shown;
    },
    pause: async ({ id, now, reason, caller }) => {
      const seat = supervisor.require(id);
      await seat.send({ type: "pause", when: now ? "now" : "afterTurn", reason, isOwn: caller === id });
      return seat.status().shown;
    },
    resume: async ({ id, force }) => {
      const seat = await withFreshPersona(id);
      await seat.send({ type: "resume", by: "person", force });
      return seat.status().shown;
    },
    releaseWorktree: async ({ id }) => supervisor.require(id).send({ type: "releaseWorktree" }),
    lend: ({ id, ...shell }) => lend(supervisor, supervisor.require(id), shell),
    prompt: async ({ id, text }) => supervisor.require(id).send({ type: "prompt", text }),
    abort: async ({ id }) => supervisor.require(id).send({ type: "abort" }),
    answer: async ({ id, ...answer }) => supervisor.require(id).send({ type: "answer", ...answer }),
  };
}

/** Seats load a copy, so that an upgrade never pairs a running daemon with a newer extension. */
export function installExtension(home: Home): string {
  const code = readFileSync(builtFile("managed.mjs"), "utf8");
  const path = join(home.root, "extensions", `cotal-${digest(code)}.mjs`);
  if (ifPresent(() => readFileSync(path, "utf8")) !== code) replaceFile(path, code);
  return path;
}

async function retire(
  supervisor: Supervisor,
  { id, drain, purge, reason, caller }: Parameters<DaemonApi["retire"]>[0],
): Promise<SeatStatus | undefined> {
  if (purge && (await supervisor.removeUnreadable(id))) return undefined;
  const seat = supervisor.require(id);
  await seat.send({
    type: "halt",
    goal: purge ? "purge" : "retire",
    when: drain ? "afterTurn" : "now",
    by: "person",
    reason: reason ?? (caller ? "Retired by an agent." : "Retired by a person."),
    isOwn: caller === id,
  });
  return seat.status().shown;
}

/** Brings a seat to rest, and says how a person's own Pi is to be started on its session. */
async function lend(
  { home }: Supervisor,
  seat: Seat,
  shell: { env: SeatEnv; path: string },
): ReturnType<DaemonApi["lend"]> {
  refuseIfExported(seat.status().record);
  // A halt would give up a seat that is in its first start.
  await seat.send({ type: "settle" });
  const reason = "A person has its session open in Pi. It resumes when they quit.";
  await seat.send({ type: "halt", goal: "stop", when: "afterTurn", by: "visit", reason, paused: true });
  const [{ record }, paths] = [seat.status(), seatPaths(home, seat.id)];
  const settings = { ...record.settings, sessionId: sessionIdOf(record, record.settings) };
  const env = readEnv(paths.env, settings.envId) ?? shell.env;
  const pair = await findPair(env, readFindings(paths).pair, [shell.path]);
  const { notice } = prepareSession(paths.session(settings.sessionId), settings.sessionId, settings.spec, undefined);
  return { ...planLaunch(settings, paths, env, pair, installExtension(home), modelToStart(record, settings)), notice };
}
