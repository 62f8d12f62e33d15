import type { SpawnRequest } from "../api/seat-spec.ts";
import { digest } from "../base/digest.ts";

/** Only Cotal's launcher hands over launch material. For anyone else the request stays as it is. */
export function underLauncher(request: SpawnRequest, env: NodeJS.ProcessEnv): SpawnRequest {
  if (!env.COTAL_LAUNCH_MATERIAL) return request;
  const { spec, prompt } = request;
  // Creds look the same for a role that an agent has and for one that it may only hand on.
  const overrides = { ...spec.overrides, role: spec.overrides.role ?? "" };
  const events = env.COTAL_EVENTS_REQUIRED === "1" ? "required" : env.COTAL_EVENTS === "1" ? "on" : undefined;
  return { ...request, spec: { ...spec, overrides, launcher: { promptDigest: prompt && digest(prompt), events } } };
}
