import { readFileSync } from "node:fs";
import type { Advice } from "../api/command-line.ts";
import type { Settings } from "../api/seat-record.ts";
import { type SeatEnv, type SeatSpec } from "../api/seat-spec.ts";
import { ifPresent, replaceFile } from "../base/files.ts";
import { unattendedEnv } from "../config/seat-env.ts";
import { chooseTools, toolArguments } from "../config/tool-choice.ts";
import type { PiLaunch } from "../pi/handle.ts";
import type { Pair } from "../pi/install.ts";
import { type Model, modelName, THINKING_SUFFIX } from "../pi/model-check.ts";
import { markFor, SEAT_MARKER } from "../pi/process-tree.ts";
import { CannotStart } from "../pi/session-file.ts";
import type { Likeness } from "../pi/spare-fit.ts";
import { INTRODUCTION } from "../tools/port.ts";
import { TOOLS } from "../tools/tool-calls.ts";
import { authorEnv } from "../worktree/author.ts";
import { trustFlags } from "../worktree/trust.ts";
import { readEnv } from "./env-store.ts";
import { profileOf } from "./mesh-link.ts";
import { readFindings } from "./preflight.ts";
import { requireSandbox, sandboxLaunch } from "./sandbox.ts";
import type { SeatPaths } from "./store.ts";
import { isOlder } from "../base/order.ts";

export function requireEnv({ spec, envId }: Settings, paths: SeatPaths): SeatEnv {
  const env = readEnv(paths.env, envId);
  if (env) return env;
  throw new CannotStart("env_missing", "Its environment is gone.", {
    fix: { lead: "Capture it again with:", command: "restart", seat: spec.name },
  });
}

export function planLaunch(
  { spec, sessionId }: Settings,
  paths: SeatPaths,
  env: SeatEnv,
  pair: Pair,
  extension: string,
  model: string | undefined,
): PiLaunch {
  const args = ["--session", paths.session(sessionId), "--extension", extension];
  const sandbox = sandboxLaunch(requireSandbox(spec, paths.folder, env), extension);
  args.push(...sandbox.args);
  if (model) args.push("--model", model);
  const thinking = THINKING_SUFFIX.test(spec.model ?? "") ? undefined : spec.persona?.thinking;
  if (thinking) args.push("--thinking", thinking === "max" && isOlder(pair.version, "1.0.0") ? "xhigh" : thinking);
  args.push(...toolArguments(chooseTools(spec), Object.keys(TOOLS)));
  args.push(...trustFlags(spec, env));
  const instructions = spec.instructions ?? spec.persona?.body;
  if (instructions) {
    // Pi would take the path of a missing file for the text itself.
    if (ifPresent(() => readFileSync(paths.persona, "utf8")) !== instructions) replaceFile(paths.persona, instructions);
    args.push("--append-system-prompt", paths.persona);
  }
  const ours = {
    ...sandbox.env,
    [SEAT_MARKER]: markFor(paths.folder),
    [INTRODUCTION]: instructions ? "" : introductionOf(spec),
  };
  return { binary: pair.pi.path, args, cwd: spec.cwd, env: { ...toolEnv(spec, env, pair), ...ours } };
}

/** The variables that the agent's tools have, and so its check too. */
export function toolEnv(spec: SeatSpec, env: SeatEnv, pair: Pair | undefined): SeatEnv {
  return { ...authorEnv(spec), ...unattendedEnv(env), ...(pair && { PATH: pair.searchPath }) };
}

/** What its next launch will be like, going by its last. */
export function likenessOf({ envId }: Settings, paths: SeatPaths): Likeness | undefined {
  const { pair } = readFindings(paths);
  const env = pair && readEnv(paths.env, envId);
  return pair && env && { pair, env: { ...unattendedEnv(env), PATH: pair.searchPath } };
}

/** It depends on the settings alone, so the system prompt stays the same from one start to the next. */
function introductionOf(spec: SeatSpec): string {
  const { name, role } = profileOf(spec);
  return `On the Cotal mesh you are ${name}${role ? `, with the role ${role}` : ""}.`;
}

export function priceWarning({ limits }: SeatSpec, model: Model | undefined): string | undefined {
  if (!model || model.cost?.input || model.cost?.output || limits["max-cost"] === 0) return undefined;
  return `Pi has no price for ${modelName(model)}, so --max-cost will never stop this seat. Give it a cost in Pi's models.json.`;
}

export function envWarning({ name, envNames }: SeatSpec, env: SeatEnv): Advice | undefined {
  const missing = envNames.filter((variable) => env[variable] === undefined);
  if (missing.length === 0) return undefined;
  const flags = missing.flatMap((variable) => ["--env", variable]);
  return {
    message: `It runs without ${missing.join(", ")}, which a retired or imported seat does not keep.`,
    fix: { lead: "Export what is missing, then run:", command: "restart", seat: name, flags },
  };
}
