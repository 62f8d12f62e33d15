import * as v from "valibot";
import { Identity } from "./identity.ts";
import { MeshChoice } from "./mesh-address.ts";
import { SandboxSpec } from "./sandbox.ts";
import { Limits, SETTING_FIELDS } from "./seat-options.ts";
import { TeamLimits } from "./team-limits.ts";
import { WorktreeSpec } from "./worktree.ts";

const List = v.optional(v.array(v.string()));

/** What one source says about how a peer presents itself, and which channels it may use. */
export const ProfileLayer = v.object({
  /** An empty one is none, whatever weaker layers say. */
  role: v.optional(v.string()),
  kind: v.optional(v.picklist(["agent", "endpoint"])),
  description: v.optional(v.string()),
  tags: List,
  subscribe: List,
  allowSubscribe: List,
  allowPublish: List,
  quiet: List,
  muted: List,
  /** What Cotal's manager would let the agent ask of it. */
  capabilities: List,
});
export type ProfileLayer = v.InferOutput<typeof ProfileLayer>;

export const THINKING_LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max"] as const;

/** A persona file as it was last read. */
export const Persona = v.object({
  ...ProfileLayer.entries,
  name: v.string(),
  model: v.optional(v.string()),
  tools: List,
  disallowedTools: List,
  thinking: v.optional(v.picklist(THINKING_LEVELS)),
  isolation: v.optional(v.literal("worktree")),
  /** Keys of the file that are not applied, and may have been meant as limits. */
  ignored: List,
  path: v.string(),
  body: v.string(),
});
export type Persona = v.InferOutput<typeof Persona>;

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

/** Options of `cotal spawn` that a supervised seat cannot honour, each with what to do instead. */
export const UNSUPPORTED = {
  resume: "Resuming a session (resume) is not supported: a seat reopens its own session by itself. Leave it out",
  variant: "Model variants (variant) are not supported. Put the thinking level in the model, as in provider/id:high",
  mcpServers: "MCP sharing (mcpServers) is not supported. Set up MCP servers in Pi itself",
  launchOptions:
    "Raw launch options (launchOptions, --opt, arguments after --) are not supported. Use Pi's settings.json",
} as const;

function isGiven(value: unknown): boolean {
  return typeof value === "object" && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

export function findUnsupported(
  options: Partial<Record<keyof typeof UNSUPPORTED, unknown>>,
): [key: string, refusal: string] | undefined {
  return Object.entries(UNSUPPORTED).find(([key]) => isGiven(Reflect.get(options, key)));
}
