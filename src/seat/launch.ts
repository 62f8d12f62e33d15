import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Advice, Fix } from "../api/command-line.ts";
import { CannotStart, type Problem, problemOf } from "../api/errors.ts";
import { POLICY_VARIABLE } from "../api/sandbox.ts";
import type { Pricing, SeatRecord, Settings } from "../api/seat-record.ts";
import { requestedModel, type SeatEnv, type SeatSpec } from "../api/seat-spec.ts";
import type { TeamLimits } from "../api/team-limits.ts";
import { hasCode } from "../base/errors.ts";
import { ifPresent, replaceFile } from "../base/files.ts";
import { builtFile } from "../base/package-files.ts";
import { digest, isOlder } from "../base/text.ts";
import { projectFolder, worktreePath } from "../config/checkout.ts";
import { trustWarning } from "../config/pi-project.ts";
import { profileOf } from "../config/profile.ts";
import { unattendedEnv } from "../config/seat-env.ts";
import { chooseTools, meshToolsOf, toolArguments } from "../config/tool-choice.ts";
import { authorEnv } from "../git/git.ts";
import { trustFlags } from "../git/worktree.ts";
import { INTRODUCTION } from "../mail/port.ts";
import type { PiLaunch } from "../pi/handle.ts";
import { fingerprintNow, type Pair } from "../pi/install.ts";
import {
  findFallbackProblem,
  findModelProblem,
  isNamedBy,
  type Model,
  modelName,
  THINKING_SUFFIX,
} from "../pi/model-check.ts";
import type { PiProcess } from "../pi/process.ts";
import type { Likeness } from "../pi/spare.ts";
import { movedEnv } from "../process/moved-env.ts";
import { probe } from "../process/sandbox/bubblewrap.ts";
import { policyOf, type SandboxPolicy } from "../process/sandbox/policy.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { markFor } from "../process/tree.ts";
import { readEnv } from "./env-store.ts";
import type { Start } from "./machine/types.ts";
import { readFindings } from "./preflight.ts";
import { findCapProblem, pricingOf } from "./pricing.ts";
import { hasSameModels } from "./settings.ts";
import type { SeatPaths } from "./store.ts";

/** The seat's policy, once this machine has been seen to honour it. */
export function requireSandbox(spec: SeatSpec, folder: string, env: SeatEnv): SandboxPolicy | undefined {
  try {
    const policy = policyOf(spec, folder, env);
    if (policy) probe(policy.programs);
    return policy;
  } catch (error) {
    throw hasCode(error, "sandbox_failed") ? new CannotStart("sandbox_failed", problemOf(error).message) : error;
  }
}

/** What confines a Pi's tools. Like the seat's own extension, which it lies beside, it is a copy that no upgrade changes. */
function sandboxLaunch(policy: SandboxPolicy | undefined, extension: string): { args: string[]; env: SeatEnv } {
  if (!policy) return { args: [], env: {} };
  const code = readFileSync(builtFile("sandboxed.mjs"), "utf8");
  const path = join(dirname(extension), `sandbox-${digest(code)}.mjs`);
  if (ifPresent(() => readFileSync(path, "utf8")) !== code) replaceFile(path, code);
  return { args: ["--extension", path], env: { [POLICY_VARIABLE]: JSON.stringify(policy) } };
}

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
  args.push(...toolArguments(chooseTools(spec), meshToolsOf(spec)));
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

/**
 * Sums up what a running Pi cannot change, and a new one would find anew. The session and the model are left out, since
 * both are checked once a session is open.
 */
export function launchKey({ args, ...launch }: PiLaunch, spec: SeatSpec, pair: Pair): string {
  const fixed = args.filter(
    (arg, at) => ![arg, args[at - 1]].some((flag) => flag === "--session" || flag === "--model"),
  );
  return digest(JSON.stringify([fixed, launch, fingerprintNow(pair), trustWarning(launch.env, projectFolder(spec))]));
}

/** The variables that the agent's tools have, and so its check too. */
export function toolEnv(spec: SeatSpec, env: SeatEnv, pair: Pair | undefined): SeatEnv {
  const { name, worktree } = spec;
  const all = { ...authorEnv(spec), ...unattendedEnv(env), ...(pair && { PATH: pair.searchPath }) };
  // The sandbox moves them itself. Pi and our git run outside it, and must find no program that the agent wrote.
  if (!worktree || spec.sandbox) return all;
  return movedEnv(all, worktree.checkout, worktreePath(name, worktree), pair?.node && dirname(pair.node.path));
}

/** What its next launch will be like, going by its last. */
export function likenessOf({ spec, envId }: Settings, paths: SeatPaths): Likeness | undefined {
  const { pair } = readFindings(paths);
  const env = pair && readEnv(paths.env, envId);
  return pair && env && { pair, env: toolEnv(spec, env, pair) };
}

/** It depends on the settings alone, so the system prompt stays the same from one start to the next. */
function introductionOf(spec: SeatSpec): string {
  const { name, role } = profileOf(spec);
  return `On the Cotal mesh you are ${name}${role ? `, with the role ${role}` : ""}.`;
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

/** Only a seat's first start is left to Pi's default, which anyone may change later. */
export function modelToStart(record: SeatRecord, { spec, fallback }: Settings): string | undefined {
  return fallback ? spec.fallbackModel : (requestedModel(spec) ?? record.model);
}

/** A start that nobody waits for needs only the right model. If its key is missing, the seat waits for one. */
export async function verifyModel(
  pi: PiProcess,
  record: SeatRecord,
  { settings, checks }: Pick<Start, "settings" | "checks">,
  running: Model | undefined,
): Promise<void> {
  const wanted = modelToStart(record, settings);
  if (checks === undefined) {
    if (wanted === undefined || (running && isNamedBy(wanted, running))) return;
    const instead = running ? `, and would use ${modelName(running)}` : "";
    throw new CannotStart("model_unavailable", `Pi no longer has the model ${wanted}${instead}.`, {
      fix: chooseModelFix(record),
    });
  }
  const { models } = await pi.request<{ models: Model[] }>({ type: "get_available_models" });
  const { fallbackModel } = settings.spec;
  const isFallbackNew = fallbackModel && (record.provisional || fallbackModel !== record.settings.spec.fallbackModel);
  const problem = findModelProblem(wanted, running, models);
  if (problem) throw new CannotStart("model_unavailable", problem, { option: "model" });
  const ofFallback = isFallbackNew && findFallbackProblem(fallbackModel, models);
  if (ofFallback) throw new CannotStart("model_unavailable", ofFallback, { option: "fallback-model" });
}

/** A new seat or a new model is refused if its caps cannot count it. A seat that is stored goes on as it is. */
export async function verifyPricing(
  pi: PiProcess,
  record: SeatRecord,
  { settings: { spec }, checks }: Pick<Start, "settings" | "checks">,
  running: Model,
  env: SeatEnv,
  ofTeam: TeamLimits,
): Promise<Pricing> {
  const names = spec.fallbackModel ? [spec.fallbackModel, requestedModel(spec) ?? record.model] : [];
  const listed = spec.fallbackModel
    ? await pi.request<{ models: Model[] }>({ type: "get_available_models" })
    : undefined;
  const others = names.flatMap((name) => listed?.models.find((model) => name && isNamedBy(name, model)) ?? []);
  const pricing = pricingOf(running, others, env);
  const isNew = checks !== undefined && (record.provisional || !hasSameModels(spec, record.settings.spec));
  const problem = isNew && findCapProblem(pricing, spec, ofTeam);
  if (problem) throw new CannotStart(problem.code, problem.message, { option: problem.option });
  return pricing;
}

/** Pi exits at once for a model whose provider it does not know. A new seat's spawn passes on Pi's own words. */
export function findLostModel(record: SeatRecord, lastWords = ""): Problem | undefined {
  const [, model] = /Model "(.+)" not found\. /.exec(lastWords) ?? [];
  if (model === undefined || record.provisional) return undefined;
  return { code: "model_unavailable", message: `Pi does not know the model ${model}.`, fix: chooseModelFix(record) };
}

function chooseModelFix({ settings }: SeatRecord): Fix {
  return {
    lead: "Choose one from pi --list-models, and run:",
    command: "restart",
    seat: settings.spec.name,
    flags: ["--model", "MODEL"],
  };
}
