import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { problemOf } from "../api/errors.ts";
import { POLICY_VARIABLE } from "../api/sandbox.ts";
import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import { digest } from "../base/digest.ts";
import { hasCode } from "../base/errors.ts";
import { ifPresent, replaceFile } from "../base/files.ts";
import { builtFile } from "../base/package-files.ts";
import { CannotStart } from "../pi/session-file.ts";
import { type Policy, policyOf } from "../sandbox/policy.ts";
import { probe } from "../sandbox/programs.ts";

/** The seat's policy, once this machine has been seen to honour it. */
export function requireSandbox(spec: SeatSpec, folder: string, env: SeatEnv): Policy | undefined {
  try {
    const policy = policyOf(spec, folder, env);
    if (policy) probe(policy.programs);
    return policy;
  } catch (error) {
    throw hasCode(error, "sandbox_failed") ? new CannotStart("sandbox_failed", problemOf(error).message) : error;
  }
}

/** What confines a Pi's tools. Like the seat's own extension, which it lies beside, it is a copy that no upgrade changes. */
export function sandboxLaunch(policy: Policy | undefined, extension: string): { args: string[]; env: SeatEnv } {
  if (!policy) return { args: [], env: {} };
  const code = readFileSync(builtFile("sandboxed.mjs"), "utf8");
  const path = join(dirname(extension), `sandbox-${digest(code)}.mjs`);
  if (ifPresent(() => readFileSync(path, "utf8")) !== code) replaceFile(path, code);
  return { args: ["--extension", path], env: { [POLICY_VARIABLE]: JSON.stringify(policy) } };
}
