import * as v from "valibot";
import { shellLine } from "../base/text.ts";

const Names = v.array(v.string());

/** What `--sandbox` asks for. */
export const SandboxSpec = v.object({
  hosts: Names,
  /** Real paths, found when the person named them. */
  writable: Names,
  /** The personas and the creds files of the other seats of its team. */
  personas: v.optional(Names),
  creds: v.optional(Names),
});
export type SandboxSpec = v.InferOutput<typeof SandboxSpec>;

export const HostRule = v.pipe(
  v.string("must be a host"),
  v.toLowerCase(),
  v.regex(
    /^(?:(?:\*\.)?[a-z\d_][\w-]*(?:\.[\w-]+)*|\[[\da-f:]+\])(?::\d{1,5})?$/,
    "must be a host, such as example.com, *.example.com or localhost:5432",
  ),
);

/** Something that the sandbox did not let a seat do. `allow` is the value of the flag that would, if any would. */
export const Refusal = v.object({
  kind: v.picklist(["read", "write", "reach"]),
  target: v.string(),
  allow: v.optional(v.string()),
});
export type Refusal = v.InferOutput<typeof Refusal>;

/** The key of the status in which Pi tells its daemon of refusals. */
export const REFUSALS_KEY = "cotal-pi-refusals";
/** The variable that holds the policy of a sandboxed Pi. */
export const POLICY_VARIABLE = "COTAL_PI_SANDBOX";

export function describeRefusal({ kind, target, allow }: Refusal): string {
  const flag = kind === "reach" ? "--allow-host" : "--allow-write";
  const remedy = allow === undefined ? "No flag allows that." : `${flag} ${shellLine([allow])} would allow it.`;
  return `The sandbox refused to ${kind} ${target}. ${remedy}`;
}
