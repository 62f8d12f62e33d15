import { join } from "node:path";
import type { SeatEvent } from "../api/events.ts";
import { principalOf } from "../api/identity.ts";
import { describeMesh } from "../api/mesh-address.ts";
import { isRetired, type Settings } from "../api/seat-record.ts";
import type { Home } from "../config/home.ts";
import { markFor } from "../pi/process-tree.ts";
import { operatorTest } from "../store/operator.ts";
import type { Check } from "../tasks/check.ts";
import type { Claims } from "../tasks/claims.ts";
import { TaskDesk } from "../tasks/desk.ts";
import type { TaskHub } from "../tasks/hub.ts";
import { requireEnv } from "./launch.ts";
import type { Machine } from "./machine-types.ts";
import { requireSandbox } from "./sandbox.ts";
import type { SeatPaths } from "./store.ts";

interface DeskOwner {
  readonly machine: Machine;
  readonly lease: { claims: Claims };
  readonly paths: SeatPaths;
  readonly run: { leaveOut: (keys: string[]) => void; doubt: (isInDoubt: boolean) => void } | undefined;
  readonly emit: (event: SeatEvent) => void;
}

export function openDesk(hub: TaskHub, seat: DeskOwner, home: Home): TaskDesk {
  const settings = (): Settings => seat.machine.record.settings;
  const checkMark = markFor(join(seat.paths.folder, "check"));
  return new TaskDesk(hub, {
    me: () => ({ seatId: seat.machine.record.id, name: settings().spec.name, id: principalOf(settings().identity) }),
    mesh: () => describeMesh(settings().spec.mesh),
    standing: () => standingOf(seat.machine),
    maxTaskCost: () => settings().spec.limits["max-task-cost"],
    hasCheck: () => settings().spec.verify !== undefined,
    check: () => {
      const { verify = "", cwd, limits } = settings().spec;
      const env = requireEnv(settings(), seat.paths);
      const sandbox: Check["sandbox"] = {
        policy: () => requireSandbox(settings().spec, seat.paths.folder, env),
        onRefused: (refusals) => seat.emit({ type: "sandbox.refused", data: { refusals } }),
      };
      return { command: verify, sandbox, cwd, env, mark: checkMark, timeoutMs: limits["verify-timeout"] };
    },
    checkMark,
    isOperator: operatorTest(home),
    leaveOut: (keys) => seat.run?.leaveOut(keys),
    claims: seat.lease.claims,
    doubt: (isInDoubt) => seat.run?.doubt(isInDoubt),
    emit: seat.emit,
  });
}

function standingOf({ record, phase }: Machine): "present" | "retired" | "deleted" {
  if (phase.name === "removing" || phase.name === "gone") return "deleted";
  return isRetired(record) && (phase.name === "parting" || phase.name === "resting") ? "retired" : "present";
}
