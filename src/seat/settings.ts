import type { RestartOptions } from "../api/calls.ts";
import { completeIdentity } from "../api/identity.ts";
import { describeMesh, isSameMesh, type MeshChoice } from "../api/mesh-address.ts";
import { type Limits, optionsAmong, withChanges, WORKTREE_OPTIONS } from "../api/seat-options.ts";
import { isActive, type SeatRecord, type Settings, wantedSettings } from "../api/seat-record.ts";
import { requestedModel, type SeatEnv, type SeatSpec, type SpawnRequest } from "../api/seat-spec.ts";
import type { SeatOutcome, SettingChange } from "../api/status.ts";
import { isSamePath } from "../base/files.ts";
import { masked } from "../base/masking.ts";
import { isSame } from "../base/records.ts";
import { placed, projectFolder, withWorktreeChanges } from "../config/checkout.ts";
import { splitEnv } from "../config/seat-env.ts";
import { learnEnvSecrets } from "../config/secrets.ts";

/** Settings whose environment has yet to be stored, and whose new session, if they need one, has yet to be made. */
export interface SettingsDraft extends Omit<Settings, "envId"> {
  env: SeatEnv;
  newSession: boolean;
}

export function draftForRestart(
  current: Settings,
  stored: SeatEnv | undefined,
  options: RestartOptions,
): SettingsDraft {
  const { spec } = current;
  const named = Object.entries(stored ?? {}).filter(([name]) => spec.envNames.includes(name));
  const worktree = spec.worktree && withWorktreeChanges(spec.worktree, options.worktree);
  const fresh = splitEnv({ ...Object.fromEntries(named), ...options.freshEnv });
  const kept = stored && !options.updateEnv ? splitEnv(stored) : fresh;
  const base = {
    ...kept.own,
    ...kept.forNotify,
    ...fresh.forNotify,
    ...(worktree?.push ? (options.worktree.push ? fresh : kept).forPush : {}),
  };
  const isKept = (name: string): boolean => !options.unsetEnv?.includes(name);
  const envNames = [...new Set([...spec.envNames.filter(isKept), ...Object.keys(options.extraEnv)])];
  return {
    ...current,
    fallback: undefined,
    spec: {
      ...spec,
      ...withChanges(options.changes, spec),
      envNames,
      worktree,
      sandbox: (options.sandbox ?? spec.sandbox) || undefined,
    },
    env: { ...Object.fromEntries(Object.entries(base).filter(([name]) => isKept(name))), ...options.extraEnv },
    newSession: options.newSession,
  };
}

/** A session belongs to its folder. An identity stays, unless the team file's creds name another. */
export function draftForTeam(current: Settings, { spec: asked, env, identity: given }: SpawnRequest): SettingsDraft {
  const spec = placed({ ...asked, mesh: keepingReplicas(current.spec.mesh, asked.mesh) });
  const keepsIdentity = given.actor ? given.actor === current.identity.actor : current.ownsInbox;
  const identity = keepsIdentity
    ? { ...current.identity, lifecycleUid: given.lifecycleUid ?? current.identity.lifecycleUid }
    : completeIdentity(given);
  return {
    ...current,
    fallback: hasSameModels(spec, current.spec) ? current.fallback : undefined,
    spec,
    env,
    identity,
    ownsInbox: given.lifecycleUid === undefined,
    newSession: !isSamePath(spec.cwd, current.spec.cwd),
  };
}

export function roleOf({ overrides, persona, fallbacks }: SeatSpec): string | undefined {
  return (overrides.role ?? persona?.role ?? fallbacks.role) || undefined;
}

export function hasSameModels(one: SeatSpec, other: SeatSpec): boolean {
  return requestedModel(one) === requestedModel(other) && one.fallbackModel === other.fallbackModel;
}

/** Whether a team file asks for anything that only a new Pi can take up. */
function differs(current: Settings, stored: SeatEnv | undefined, { spec, env, identity }: SettingsDraft): boolean {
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

type Overruled = SeatRecord["overruled"];

const CAPS = ["max-cost", "max-task-cost", "max-tokens", "max-task-tokens"] as const;

export interface TeamChange {
  draft: SettingsDraft;
  /** Only a new Pi can take it up. */
  isChanged: boolean;
  overruled: Overruled;
  action: SeatOutcome["action"];
}

/** What an entry of a team file asks of a seat. A cap that was set by hand stays until the file's own value changes. */
export function changeFor(record: SeatRecord, storedEnv: SeatEnv | undefined, request: SpawnRequest): TeamChange {
  const current = wantedSettings(record);
  const declared = request.spec.limits;
  const kept = CAPS.filter((cap) => record.overruled?.[cap] === declared[cap]);
  const limits = { ...declared, ...Object.fromEntries(kept.map((cap) => [cap, current.spec.limits[cap]])) };
  const draft = draftForTeam(current, { ...request, spec: { ...request.spec, limits } });
  const isChanged = differs(current, storedEnv, draft);
  const actionOf = (): TeamChange["action"] => {
    if (record.wish.paused) return "paused";
    if (draft.newSession || movesMesh(current, draft)) return "replaced";
    if (!isActive(record)) return "resumed";
    return isChanged || !isSame(limits, current.spec.limits) ? "updated" : "unchanged";
  };
  const overruled = kept.length > 0 ? Object.fromEntries(kept.map((cap) => [cap, declared[cap]])) : undefined;
  return { draft, isChanged, overruled, action: actionOf() };
}

/** The team file's caps that stand overruled once a person has set these limits. */
export function overruledBy(record: SeatRecord, byHand: Partial<Limits>): Overruled {
  const { team, limits } = record.settings.spec;
  if (!team) return undefined;
  const entries = CAPS.flatMap((cap) => {
    const declared = record.overruled?.[cap] ?? limits[cap];
    return (byHand[cap] ?? limits[cap]) === declared ? [] : [[cap, declared] as const];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** For the outcome of `up`. */
export function keptCaps(overruled: Overruled, limits: Limits): string | undefined {
  const kept = CAPS.filter((cap) => overruled?.[cap] !== undefined).map((cap) => `${cap} ${limits[cap] || "off"}`);
  return kept.length > 0 ? `keeps ${kept.join(" and ")}, as set by hand` : undefined;
}

/** How a team file's entry differs from what the seat has, for the outcome of `up`. */
export function changedSettings(
  record: SeatRecord,
  storedEnv: SeatEnv | undefined,
  draft: SettingsDraft,
): SettingChange[] | undefined {
  const current = wantedSettings(record);
  // A command may quote a secret.
  for (const env of [storedEnv ?? {}, draft.env]) learnEnvSecrets(env);
  const [before, after] = [shownSettings(current.spec), shownSettings(draft.spec)];

  const names = [...new Set([...current.spec.envNames, ...draft.spec.envNames])];

  const valued = Object.keys(after)
    .filter((setting) => before[setting] !== after[setting])
    .map((setting) => ({ setting, from: masked(before[setting] ?? null), to: masked(after[setting] ?? null) }));
  const unshown = ({ spec, identity }: Omit<Settings, "envId">, env: SeatEnv | undefined): Record<string, unknown> => ({
    // It often holds the address of a webhook.
    notify: spec.notify,
    "persona's text": [spec.persona, spec.instructions],
    channels: [{ ...spec.overrides, role: undefined }, spec.fallbacks],
    "access to the mesh": [spec.mesh.kind === "remote" && { ...spec.mesh.address, replicas: undefined }, identity],
    // A retired seat has no values left to compare.
    ...Object.fromEntries(
      names.map((name) => [`env ${name}`, spec.envNames.includes(name) && (env ?? draft.env)[name]]),
    ),
  });
  const [was, is] = [unshown(current, storedEnv), unshown(draft, draft.env)];
  const changes = [
    ...valued,
    ...Object.keys(is).flatMap((setting) => (isSame(was[setting], is[setting]) ? [] : { setting })),
  ];
  return changes.length > 0 ? changes : undefined;
}

function shownSettings(spec: SeatSpec): Record<string, string | undefined> {
  const { worktree, sandbox, mesh } = spec;
  const values = {
    ...optionsAmong(spec),
    notify: undefined,
    persona: spec.persona?.path,
    role: spec.overrides.role,
    cwd: projectFolder(spec),
    worktree: worktree !== undefined,
    ...Object.fromEntries(Object.keys(WORKTREE_OPTIONS).map((name) => [name, worktree && Reflect.get(worktree, name)])),
    sandbox: sandbox !== undefined,
    "allow-host": sandbox?.hosts,
    "allow-write": sandbox?.writable,
    mesh: describeMesh(mesh),
    replicas: mesh.kind === "remote" ? mesh.address.replicas : undefined,
  };
  const text = (value: unknown): string | undefined =>
    value === undefined ? undefined : Array.isArray(value) ? value.join(", ") || "none" : String(value as string);
  return Object.fromEntries(Object.entries(values).map(([name, value]) => [name, text(value)]));
}
