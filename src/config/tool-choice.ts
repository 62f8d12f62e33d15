import { OptionError } from "../api/options.ts";
import { MESH_TOOLS, type MeshTool } from "../api/seat-options.ts";
import type { SeatSpec } from "../api/seat-spec.ts";
import { profileOf } from "./profile.ts";

/** A seat's tools in Pi's spelling. With no `allowed`, it has all that Pi would give it. */
export interface ToolChoice {
  allowed?: string[];
  denied: string[];
  /** What could not be honoured as it was written. */
  warnings: string[];
}

const DEFAULT_TOOLS = ["read", "bash", "edit", "write"];
const BUILT_IN = [...DEFAULT_TOOLS, "grep", "find", "ls", "powershell", "codemode", "tool_search"];
const CLAUDE_CODE_NAMES = new Map([
  ["glob", "find"],
  ["multiedit", "edit"],
]);
const MCP = "mcp__";

/** `--tools` takes the place of the persona's `tools`. What the persona disallows stays out either way. */
export function chooseTools({ tools, persona }: Pick<SeatSpec, "tools" | "persona">): ToolChoice {
  const listed = tools ?? persona?.tools;
  const granting = listed?.filter((entry) => !entry.startsWith("-")) ?? [];
  const denying = [...(listed ?? []).filter((entry) => entry.startsWith("-")), ...(persona?.disallowedTools ?? [])];
  const granted = granting.filter((entry) => !hasRule(entry)).map(piName);
  const denied = denying.map(piName);
  const isChange = listed !== undefined && listed.length > 0 && listed.every((entry) => /^[+-]/.test(entry));
  const isOpen =
    !listed || granted.includes("*") || (isChange && granted.every((name) => DEFAULT_TOOLS.includes(name)));
  const allowed = denied.includes("*") ? [] : isOpen ? undefined : [...(isChange ? DEFAULT_TOOLS : []), ...granted];
  const warnings = [
    sentence(
      granted.filter(isForeign),
      "Pi has no such tools of its own, so unless an extension has them, these grant nothing",
    ),
    sentence(
      denied.filter(isForeign),
      "Pi has no such tools of its own, so unless an extension has them, these deny nothing",
    ),
    sentence(granting.filter(hasRule), "Pi cannot give part of a tool, so these grant nothing"),
    sentence(denying.filter(hasRule), "Pi cannot deny part of a tool, so the whole tool is denied for"),
  ];
  return { allowed, denied: denied.filter((name) => name !== "*"), warnings: warnings.flatMap((each) => each ?? []) };
}

type Right = "allowSubscribe" | "allowPublish";

/** A tool is of use only to a seat that has one of these rights, for some channel. */
const NEEDED_RIGHTS: Partial<Record<MeshTool, Right[]>> = {
  cotal_send: ["allowPublish"],
  cotal_inbox: ["allowSubscribe"],
  cotal_channels: ["allowSubscribe", "allowPublish"],
  cotal_channel_info: ["allowSubscribe", "allowPublish"],
  cotal_channel_mode: ["allowSubscribe"],
  cotal_join: ["allowSubscribe"],
  cotal_leave: ["allowSubscribe"],
};

/** The mesh tools that a seat gets. Every request pays for each of them. */
export function meshToolsOf(spec: SeatSpec): MeshTool[] {
  const { meshTools: listed = ["*"] } = spec;
  return MESH_TOOLS.filter((tool) => listed.some((name) => matches(name, tool)) && !whyUnusable(tool, spec));
}

/** Refuses a list that names a tool which the seat would not get. */
export function checkMeshTools(spec: SeatSpec): void {
  for (const tool of MESH_TOOLS) {
    const why = spec.meshTools?.includes(tool) && whyUnusable(tool, spec);
    if (why) throw new OptionError("mesh-tools", `has ${tool}, but ${why}.`);
  }
}

function whyUnusable(tool: MeshTool, spec: SeatSpec): string | undefined {
  if (chooseTools(spec).denied.some((name) => matches(name, tool))) return "its tools or its persona deny that";
  const [profile, rights] = [profileOf(spec), NEEDED_RIGHTS[tool]];
  return rights?.every((right) => profile[right].length === 0)
    ? `the seat has no channel to use it on. Give its persona ${rights.join(" or ")}`
    : undefined;
}

/** Pi's flags for a choice. Its list of allowed tools also applies to those of extensions, such as ours. */
export function toolArguments({ allowed, denied: named }: ToolChoice, meshTools: readonly string[]): string[] {
  const denied = [...named, ...MESH_TOOLS.filter((tool) => !meshTools.includes(tool))];
  // Pi 0.79 knows no patterns.
  const spelledOut = (names: string[]): string[] => [
    ...new Set([...names, ...BUILT_IN.filter((tool) => names.some((name) => matches(name, tool)))]),
  ];
  // Pi leaves every MCP tool within reach unless some entry begins as theirs do. Most are reached through codemode.
  const mcp = allowed?.some((name) => name.startsWith(MCP)) ? "codemode" : MCP;
  return [
    ...(allowed ? ["--tools", [...spelledOut(allowed), mcp, ...meshTools].join(",")] : []),
    ...(denied.length > 0 ? ["--exclude-tools", spelledOut(denied).join(",")] : []),
  ];
}

function piName(entry: string): string {
  const name = entry.replace(/^[+-]+/, "").replace(/\(.*/s, "");
  if (name.startsWith(MCP)) {
    const spelled = name.replace(/[^\w*]/g, "_");
    return /^mcp__.*(?:__|\*)/.test(spelled) ? spelled : `${spelled}__*`;
  }
  const folded = name.toLowerCase();
  return CLAUDE_CODE_NAMES.get(folded) ?? (BUILT_IN.includes(folded) ? folded : name);
}

function isForeign(name: string): boolean {
  return !/^(?:mcp__|cotal_)/.test(name) && !BUILT_IN.some((tool) => matches(name, tool));
}

function hasRule(entry: string): boolean {
  return entry.includes("(") && !entry.endsWith("(*)");
}

function matches(pattern: string, tool: string): boolean {
  return new RegExp(`^${pattern.replace(/[^\w*]/g, "\\$&").replace(/\*+/g, ".*")}$`).test(tool);
}

function sentence(names: string[], lead: string): string | undefined {
  return names.length > 0 ? `${lead}: ${[...new Set(names)].join(", ")}.` : undefined;
}
