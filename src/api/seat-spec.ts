import * as v from "valibot";
import { Identity } from "./identity.ts";
import { MeshChoice } from "./mesh-address.ts";
import { Persona, ProfileLayer } from "./persona.ts";
import { SandboxSpec } from "./sandbox.ts";
import { Limits, SETTING_FIELDS } from "./seat-options.ts";
import { TeamLimits } from "./team-limits.ts";
import { WorktreeSpec } from "./worktree.ts";

export const TEAM_FILE = "cotal-pi.yaml";

export const SeatEnv = v.record(v.string(), v.string());
export type SeatEnv = v.InferOutput<typeof SeatEnv>;
/** The variable in which a seat's environment keeps its umask, in octal. */
export const UMASK = "COTAL_PI_UMASK";

export const SeatSpec = v.object({
  name: v.string(),
  /** Where Pi runs. For a stored seat with a worktree, that is inside the worktree. */
  cwd: v.string(),
  worktree: v.optional(WorktreeSpec),
  sandbox: v.optional(SandboxSpec),
  mesh: MeshChoice,
  persona: v.optional(Persona),
  /** From a manifest. They take the place of the persona's. */
  instructions: v.optional(v.string()),
  /** The profile is `overrides`, then the persona, then `fallbacks`. They are kept apart so a persona can be edited. */
  overrides: ProfileLayer,
  fallbacks: ProfileLayer,
  ...SETTING_FIELDS,
  limits: Limits,
  /** Names given with `--env`. Their values are stored apart, where `retire` can erase them. */
  envNames: v.array(v.string()),
  /** Cotal's launcher started it, and may do so again with the same identity and prompt. */
  launcher: v.optional(
    v.object({
      promptDigest: v.optional(v.string()),
      events: v.optional(v.picklist(["on", "required"])),
      backfillFloor: v.optional(v.number()),
    }),
  ),
  /** The team file that declares this seat. */
  team: v.optional(v.string()),
});
export type SeatSpec = v.InferOutput<typeof SeatSpec>;

export const SpawnRequest = v.object({
  spec: SeatSpec,
  identity: v.partial(Identity),
  env: SeatEnv,
  prompt: v.optional(v.string()),
});
export type SpawnRequest = v.InferOutput<typeof SpawnRequest>;

/** One entry of a team file: a single seat, or `count` seats that differ only in name. */
export const SeatGroup = v.object({ names: v.array(v.string()), request: SpawnRequest });
export type SeatGroup = v.InferOutput<typeof SeatGroup>;

export const Team = v.object({ path: v.string(), groups: v.array(SeatGroup), limits: v.optional(TeamLimits, {}) });
export type Team = v.InferOutput<typeof Team>;

export function requestedModel({ model, persona }: SeatSpec): string | undefined {
  return model ?? persona?.model;
}
