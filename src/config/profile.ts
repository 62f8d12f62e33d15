import * as v from "valibot";
import { Actor, Channel, ChannelPattern, checked, covers, LifecycleUid, listOf, Role } from "../api/grammar.ts";
import type { Identity } from "../api/identity.ts";
import { OptionError } from "../api/options.ts";
import type { ProfileLayer, SeatSpec } from "../api/seat-spec.ts";
import { type Creds, identityFromCreds, readCreds } from "./creds.ts";

/** How a peer presents itself on the mesh, and which channels it may use. */
export interface Profile {
  name: string;
  role?: string;
  kind: "agent" | "endpoint";
  description?: string;
  tags?: string[];
  subscribe: string[];
  allowSubscribe: string[];
  allowPublish: string[];
  quiet: string[];
  muted: string[];
  /** How far an earlier process of this identity had read the chat stream, by the word of Cotal's manager. */
  backfillFloor?: number;
}

/** Merges layers, the strongest first. What no layer grants is denied, as in Cotal. */
export function composeProfile(name: string, layers: (ProfileLayer | undefined)[]): Profile {
  const pick = <K extends keyof ProfileLayer>(key: K): ProfileLayer[K] =>
    layers.find((layer) => layer?.[key] !== undefined)?.[key];
  const subscribe = pick("subscribe") ?? [];
  const profile: Profile = {
    name,
    role: pick("role") || undefined,
    kind: pick("kind") ?? "agent",
    description: pick("description"),
    tags: pick("tags"),
    subscribe,
    allowSubscribe: pick("allowSubscribe") ?? subscribe,
    allowPublish: pick("allowPublish") ?? [],
    quiet: pick("quiet") ?? [],
    muted: pick("muted") ?? [],
  };
  const problem = findAccessProblem(profile);
  if (problem) throw new OptionError(problem[0], `${problem[1]}.`, "bad_persona");
  return profile;
}

export function findAccessProblem(layer: ProfileLayer): [key: string, problem: string] | undefined {
  const readable = layer.allowSubscribe ?? layer.subscribe;
  for (const key of ["subscribe", "quiet", "muted"] as const) {
    const outside = readable && layer[key]?.find((channel) => !covers(readable, channel));
    if (outside) return [key, `"${outside}" is outside the channels that may be read. Add it to allowSubscribe`];
  }
  const both = layer.quiet?.find((channel) => layer.muted?.includes(channel));
  return both ? ["muted", `"${both}" is also quiet. Keep it in one list`] : undefined;
}

/** A list variable that is set but empty is an empty list, so that a launcher can deny. */
export function layerFromVariables(env: NodeJS.ProcessEnv): ProfileLayer {
  const list = (name: string, item: v.GenericSchema<string>): string[] | undefined =>
    checked(v.optional(listOf(item)), env[name], name);
  return {
    role: variable(env, "COTAL_ROLE", Role),
    kind: variable(env, "COTAL_KIND", v.picklist(["agent", "endpoint"], "must be agent or endpoint")),
    subscribe: list("COTAL_SUBSCRIBE", ChannelPattern),
    allowSubscribe: list("COTAL_ALLOW_SUBSCRIBE", ChannelPattern),
    allowPublish: list("COTAL_ALLOW_PUBLISH", ChannelPattern),
    quiet: list("COTAL_QUIET", Channel),
    muted: list("COTAL_MUTED", Channel),
    capabilities: list("COTAL_CAPABILITIES", v.string()),
  };
}

export function capabilityWarning(layers: (ProfileLayer | undefined)[]): string | undefined {
  const given = layers.find((layer) => layer?.capabilities)?.capabilities ?? [];
  const idle = ["spawn", "run"].filter((name) => given.includes(name));
  if (idle.length === 0) return undefined;
  return `Cotal lets this agent ${idle.join(" and ")} (capabilities), but cotal-pi gives it no tool for that. In its shell, the cotal command acts as you, not as the agent.`;
}

export function variable<T>(env: NodeJS.ProcessEnv, name: string, schema: v.GenericSchema<unknown, T>): T | undefined {
  return checked(v.optional(schema), env[name]?.trim() || undefined, name);
}

/** What the variables and the mesh itself settle about a peer: its identity, and the weakest profile layer. */
export function meshDefaults(
  env: NodeJS.ProcessEnv,
  mesh: { creds?: string; channels: string[] },
): { identity: Partial<Identity>; layer: ProfileLayer } {
  const given = {
    actor: variable(env, "COTAL_ID", Actor),
    lifecycleUid: variable(env, "COTAL_LIFECYCLE_UID", LifecycleUid),
  };
  const subscribe =
    mesh.channels.length > 0 ? checked(listOf(ChannelPattern), mesh.channels, "The link's channels") : undefined;
  if (!mesh.creds) return { identity: given, layer: { subscribe } };
  const creds: Creds = readCreds(mesh.creds);
  const { role, allowSubscribe, allowPublish } = creds;
  return { identity: identityFromCreds(creds, given), layer: { subscribe, role, allowSubscribe, allowPublish } };
}

export function profileOf({ name, overrides, persona, fallbacks, launcher }: SeatSpec): Profile {
  return { ...composeProfile(name, [overrides, persona, fallbacks]), backfillFloor: launcher?.backfillFloor };
}
