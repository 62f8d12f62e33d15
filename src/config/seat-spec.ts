import { resolve } from "node:path";
import * as v from "valibot";
import { Name } from "../api/grammar.ts";
import { OPERATOR_NAME } from "../api/identity.ts";
import { OptionError } from "../api/options.ts";
import { type SeatOptions, withChanges } from "../api/seat-options.ts";
import type { Persona, SpawnRequest } from "../api/seat-spec.ts";
import { isFolder } from "../base/files.ts";
import { chooseWorktree } from "./checkout.ts";
import { chooseMesh } from "./mesh-choice.ts";
import { locatePersona, readPersona } from "./persona.ts";
import { composeProfile, layerFromVariables, meshDefaults, variable } from "./profile.ts";
import { findRecordedMesh } from "./recorded-mesh.ts";
import { chooseSandbox } from "./sandbox-choice.ts";
import { captureSeatEnv, resolveExtraEnv } from "./seat-env.ts";
import { checkMeshTools } from "./tool-choice.ts";

const DEFAULT_NAME = "pi";

/** Checks everything that can be checked without starting Pi. Relative paths start at `base`. */
export function buildSpawnRequest(options: SeatOptions, env: NodeJS.ProcessEnv, base: string): SpawnRequest {
  const persona = findPersona(options, env, base);
  const name = checkSeatName(options.name ?? variable(env, "COTAL_NAME", Name) ?? persona?.name ?? DEFAULT_NAME);
  const cwd = resolve(base, options.cwd ?? ".");
  if (!isFolder(cwd))
    throw new OptionError(
      "cwd",
      (spell) => `The working directory ${cwd} is not a folder. Create it, or give another ${spell("cwd")}.`,
      "folder_missing",
    );
  const mesh = chooseMesh(options, env, base);
  const { identity, layer } = meshDefaults(
    env,
    mesh.kind === "remote" ? { ...mesh.address, channels: mesh.channels } : { channels: [] },
  );
  const variables = layerFromVariables(env);
  const overrides = {
    ...variables,
    role: options.role ?? variables.role,
    subscribe: options.subscribe ?? variables.subscribe,
  };
  // A persona states its own rights, as in Cotal. A seat without one may use whatever its mesh lets it.
  const fallbacks = persona
    ? { allowPublish: options.subscribe, ...layer }
    : { allowSubscribe: [">"], allowPublish: [">"], ...layer };
  composeProfile(name, [overrides, persona, fallbacks]);
  const worktree = chooseWorktree({ ...options, worktree: options.worktree ?? (persona?.isolation && true) }, cwd, env);
  const extra = resolveExtraEnv(options.env ?? [], env);
  const spec = {
    name,
    cwd,
    worktree,
    sandbox: chooseSandbox(options, env, base),
    mesh,
    persona,
    overrides,
    fallbacks,
    ...withChanges(options),
    envNames: Object.keys(extra),
  };
  checkMeshTools(spec);
  return {
    spec,
    identity,
    env: captureSeatEnv(env, extra, cwd, spec),
    prompt: options.prompt,
  };
}

export function checkSeatName(name: string): string {
  const [issue] = v.safeParse(Name, name).issues ?? [];
  if (issue) throw new OptionError("name", `${issue.message}.`);
  if (/^[#@]/.test(name)) throw new OptionError("name", "must not start with # or @, which mark channels and roles.");
  if (name.toLowerCase() === OPERATOR_NAME)
    throw new OptionError("name", `"${OPERATOR_NAME}" is you on the mesh. Choose another.`);
  return name;
}

function findPersona(options: SeatOptions, env: NodeJS.ProcessEnv, base: string): Persona | undefined {
  const reference = options.persona ?? (env.COTAL_AGENT_FILE?.trim() || env.COTAL_DEFAULT_PERSONA?.trim());
  if (!reference) return undefined;
  return readPersona(locatePersona(reference, base, () => findRecordedMesh(env, base, options.space)?.root));
}
