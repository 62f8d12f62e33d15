import { rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { principalOf } from "../api/identity.ts";
import { describeMesh, isSameMesh } from "../api/mesh-address.ts";
import { hasBrokenDown, hasTaskSessions, isActive, isRetired, SeatRecord, sessionIdOf } from "../api/seat-record.ts";
import { CAP_NAMES, capsIn } from "../api/spent.ts";
import { listFolder } from "../base/files.ts";
import { profileOf } from "../config/profile.ts";
import type { Check } from "../process/check.ts";
import { markFor } from "../process/tree.ts";
import { operatorTest } from "../store/operator.ts";
import { type TaskSeat, TaskService } from "../tasks/service.ts";
import { KEEP_ENDED_MS } from "../tasks/store.ts";
import { requireEnv, requireSandbox, toolEnv } from "./launch.ts";
import type { Machine } from "./machine/types.ts";
import type { SeatParts } from "./parts.ts";
import { readFindings } from "./preflight.ts";
import type { SeatWithWorktree } from "./worktree.ts";

const DAY_MS = 86_400_000;
const sweptAt = new WeakMap<SeatParts, number>();

export function openTasks(seat: SeatWithWorktree): TaskService {
  const checkMark = markFor(join(seat.paths.folder, "check"));
  const isOperator = operatorTest(seat.supervisor.home);
  return new TaskService(seat.supervisor.tasks, {
    settings: () => {
      const { record } = seat.machine;
      const { id: seatId, settings, open = {} } = record;
      const { spec, identity } = settings;
      return {
        me: { seatId, name: spec.name, id: principalOf(identity) },
        mesh: describeMesh(spec.mesh),
        sessionId: sessionIdOf(record, settings),
        hasTaskSessions: hasTaskSessions(spec),
        open,
        worktree: spec.worktree && seat.worktree,
        hasCheck: spec.verify !== undefined || spec.worktree !== undefined,
        timeLimitMs: spec.limits["task-timeout"],
        caps: capsIn(spec.limits, CAP_NAMES.task),
        isOperator,
      };
    },
    standing: () => standingOf(seat.machine),
    breakdown: () => breakdownOf(seat),
    changeSession: () => seat.run?.activity.status === "idle" && seat.dispatch({ type: "changeSession" }),
    isQuiet: () => isQuiet(seat.machine),
    check: () => checkOf(seat, checkMark),
    checkMark,
    claims: seat.lease.claims,
    leaveOut: (keys) => seat.run?.leaveOut(keys),
    setInDoubt: (isInDoubt) => seat.run?.doubt(isInDoubt),
    setFinishing: (isFinishing) => seat.dispatch({ type: "finishing", isFinishing }),
    emit: seat.emit,
  });
}

/** Removes the sessions and the output of checks that have outlived their tasks. It looks once a day at most. */
export function removeFilesOfDeletedTasks(seat: SeatParts): void {
  const { paths, machine, supervisor } = seat;
  const { id, settings } = machine.record;
  const now = Date.now();
  if (now - (sweptAt.get(seat) ?? 0) < DAY_MS) return;
  sweptAt.set(seat, now);
  const oldIn = (folder: string, names: RegExp): string[] =>
    listFolder(folder)
      .filter((name) => names.test(name))
      .map((name) => join(folder, name))
      .filter((file) => now - statSync(file).mtimeMs > KEEP_ENDED_MS);
  const sessions = oldIn(paths.folder, /^session-\w+-task-/);
  const keys = sessions.length > 0 ? supervisor.tasks.sessionKeysOf(id) : [];
  const wanted = new Set(keys.map((key) => paths.session(sessionIdOf({ open: { key } }, settings))));
  const spare = sessions.filter((file) => !wanted.has(file.replace(/(?<=\.jsonl)[^/]+$/, "")));
  for (const file of [...spare, ...oldIn(paths.bodies, /^check-/)]) rmSync(file, { force: true });
}

function checkOf({ machine, paths, emit }: SeatParts, mark: string): Check | undefined {
  const { settings } = machine.record;
  const { spec } = settings;
  if (spec.verify === undefined) return undefined;
  const stored = requireEnv(settings, paths);
  return {
    command: spec.verify,
    cwd: spec.cwd,
    env: toolEnv(spec, stored, readFindings(paths).pair),
    mark,
    timeoutMs: spec.limits["verify-timeout"],
    outputFile: join(paths.folder, "bodies", "check.txt"),
    sandbox: {
      policy: () => requireSandbox(spec, paths.folder, stored),
      onRefused: (refusals) => emit({ type: "sandbox.refused", data: { refusals } }),
    },
  };
}

/** A Pi that is starting may find a turn to carry on. */
function isQuiet({ turn, phase }: Machine): boolean {
  return turn === "over" && !("start" in phase && phase.start.withPi);
}

function standingOf({ record, phase }: Machine): "present" | "retired" | "deleted" {
  if (phase.name === "removing" || phase.name === "gone") return "deleted";
  return isRetired(record) && (phase.name === "parting" || phase.name === "resting") ? "retired" : "present";
}

function breakdownOf({ machine: { record, phase }, supervisor }: SeatParts): ReturnType<TaskSeat["breakdown"]> {
  if (!hasBrokenDown(record) || phase.name !== "parting") return undefined;
  const { reason = "" } = record.wish;
  const { spec } = record.settings;
  const { role } = profileOf(spec);
  const isStandIn = (other: SeatRecord): boolean =>
    isActive(other) && isSameMesh(other.settings.spec.mesh, spec.mesh) && profileOf(other.settings.spec).role === role;
  return { reason, role, hasStandIn: role !== undefined && supervisor.records().some(isStandIn) };
}
