import { userInfo } from "node:os";
import { resolve } from "node:path";
import { Name } from "../api/grammar.ts";
import type { Identity } from "../api/identity.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { absorbLaunchMaterial } from "./launch-material.ts";
import { meshFromVariables } from "./mesh-choice.ts";
import { readPersona } from "./persona.ts";
import { composeProfile, layerFromVariables, meshDefaults, type Profile, variable } from "./profile.ts";

export interface StandaloneConfig {
  address: MeshAddress;
  identity: Partial<Identity>;
  profile: Profile;
  warning?: string;
}

const IDENTITY_AND_SECRETS =
  /^COTAL_(?:NAME|AGENT_FILE|LINK|ID|LIFECYCLE_UID|TOKEN|CREDS|LAUNCH_MATERIAL|CONTROL_\w+)$/;

/** Reads an unmanaged Pi's identity and removes it from `env`, so that neither its shell nor a nested Pi inherits it. */
export function takeStandaloneConfig(given: NodeJS.ProcessEnv, cwd: string): StandaloneConfig {
  const isLaunched = Boolean(given.COTAL_LAUNCH_MATERIAL);
  const env = absorbLaunchMaterial({ ...given });
  for (const name of Object.keys(given)) if (IDENTITY_AND_SECRETS.test(name)) delete given[name];
  const personaFile = env.COTAL_AGENT_FILE?.trim();
  const persona = personaFile ? readPersona(resolve(cwd, personaFile)) : undefined;
  const { address, channels } = meshFromVariables(env, cwd);
  const { identity, layer } = meshDefaults(env, { creds: address.creds, channels });
  // Creds look the same for a role that an agent may only hand on.
  if (isLaunched) layer.role = undefined;
  const name = variable(env, "COTAL_NAME", Name) ?? persona?.name ?? userInfo().username;
  const limits = [
    ...(["tools", "disallowedTools", "thinking"] as const).filter((key) => persona?.[key]),
    ...(persona?.ignored ?? []),
  ];
  const warning =
    limits.length > 0
      ? `A Pi that you run yourself does not apply these keys of ${personaFile}: ${limits.join(", ")}. Use Pi's own flags, such as --tools.`
      : undefined;
  return { address, identity, profile: composeProfile(name, [layerFromVariables(env), persona, layer]), warning };
}
