import type { RestartOptions } from "../api/calls.ts";
import { completeIdentity } from "../api/identity.ts";
import { isSameMesh, type MeshChoice } from "../api/mesh-address.ts";
import { withChanges } from "../api/seat-options.ts";
import type { Settings } from "../api/seat-record.ts";
import { requestedModel, type SeatEnv, type SpawnRequest } from "../api/seat-spec.ts";
import { isSamePath } from "../base/files.ts";
import { placed } from "../config/checkout.ts";
import { isSame } from "./wishes.ts";

/** Settings whose environment has yet to be stored, and whose new session, if they need one, has yet to be made. */
export interface Draft extends Omit<Settings, "envId"> {
  env: SeatEnv;
  newSession: boolean;
}

export function draftForRestart(current: Settings, stored: SeatEnv | undefined, options: RestartOptions): Draft {
  const { spec } = current;
  const named = Object.entries(stored ?? {}).filter(([name]) => spec.envNames.includes(name));
  const base = stored && !options.updateEnv ? stored : { ...Object.fromEntries(named), ...options.freshEnv };
  const isKept = (name: string): boolean => !options.unsetEnv?.includes(name);
  const envNames = [...new Set([...spec.envNames.filter(isKept), ...Object.keys(options.extraEnv)])];
  return {
    ...current,
    fallback: undefined,
    spec: {
      ...spec,
      ...withChanges(options.changes, spec),
      envNames,
      worktree: spec.worktree && {
        ...spec.worktree,
        setup: options.setup === undefined ? spec.worktree.setup : (options.setup ?? undefined),
      },
      sandbox: (options.sandbox ?? spec.sandbox) || undefined,
    },
    env: { ...Object.fromEntries(Object.entries(base).filter(([name]) => isKept(name))), ...options.extraEnv },
    newSession: options.newSession,
  };
}

/** A session belongs to its folder. An identity stays, unless the team file's creds name another. */
export function draftForTeam(current: Settings, { spec: asked, env, identity: given }: SpawnRequest): Draft {
  const spec = placed({ ...asked, mesh: keepingReplicas(current.spec.mesh, asked.mesh) });
  const keepsIdentity = given.actor ? given.actor === current.identity.actor : current.ownsInbox;
  const identity = keepsIdentity
    ? { ...current.identity, lifecycleUid: given.lifecycleUid ?? current.identity.lifecycleUid }
    : completeIdentity(given);
  const keepsModels =
    requestedModel(spec) === requestedModel(current.spec) && spec.fallbackModel === current.spec.fallbackModel;
  return {
    ...current,
    fallback: keepsModels ? current.fallback : undefined,
    spec,
    env,
    identity,
    ownsInbox: given.lifecycleUid === undefined,
    newSession: !isSamePath(spec.cwd, current.spec.cwd),
  };
}

/** Whether a team file asks for anything that only a new Pi can take up. */
export function differs(current: Settings, stored: SeatEnv | undefined, { spec, env, identity }: Draft): boolean {
  return (
    !isSame([{ ...current.spec, limits: spec.limits }, current.identity], [spec, identity]) ||
    spec.envNames.some((name) => stored?.[name] !== env[name])
  );
}

/** Whether mail that waits for one would not reach the other. A new token or one more server is no move. */
export function movesMesh(from: Pick<Settings, "spec" | "identity">, to: Pick<Settings, "spec" | "identity">): boolean {
  return !isSame(from.identity, to.identity) || !isSameMesh(from.spec.mesh, to.spec.mesh);
}

/** What `up --replicas` once asked for still holds for a later `up` that says nothing of it. */
function keepingReplicas(old: MeshChoice, mesh: MeshChoice): MeshChoice {
  if (old.kind === "local" || mesh.kind === "local" || !isSameMesh(old, mesh)) return mesh;
  return { ...mesh, address: { ...mesh.address, replicas: mesh.address.replicas ?? old.address.replicas } };
}
