import * as v from "valibot";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { digest } from "../base/digest.ts";
import { variable } from "./profile.ts";

const Sequence = v.pipe(v.string(), v.regex(/^\d{1,15}$/, "must be a whole number, 0 or more"), v.transform(Number));

/** Only Cotal's launcher hands over launch material. For anyone else the request stays as it is. */
export function underLauncher(request: SpawnRequest, env: NodeJS.ProcessEnv): SpawnRequest {
  if (!env.COTAL_LAUNCH_MATERIAL) return request;
  const { spec, prompt } = request;
  // Creds look the same for a role that an agent has and for one that it may only hand on.
  const overrides = { ...spec.overrides, role: spec.overrides.role ?? "" };
  const events = env.COTAL_EVENTS_REQUIRED === "1" ? "required" : env.COTAL_EVENTS === "1" ? "on" : undefined;
  const backfillFloor = variable(env, "COTAL_BACKFILL_FLOOR", Sequence);
  const launcher = { promptDigest: prompt && digest(prompt), events, backfillFloor } as const;
  return { ...request, spec: { ...spec, overrides, launcher } };
}
