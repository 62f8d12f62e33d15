import { Flags, type Interfaces } from "@oclif/core";
import type * as v from "valibot";
import { checked, Text } from "../api/grammar.ts";
import { LIMIT_SCHEMAS, type Limits, Since } from "../api/limits.ts";
import { type MeshFlags, Replicas } from "../api/mesh-address.ts";

type OptionalFlag<T> = Interfaces.OptionFlag<T | undefined>;

/** A flag that is checked by the same schema as its key in a team file. */
export function checkedFlag<T extends string | number>(
  schema: v.GenericSchema<unknown, T>,
  options: { summary: string; helpValue: string; helpGroup?: string; char?: "n"; aliases?: string[] },
): OptionalFlag<T> {
  const flag = Flags.custom<string | number>({
    parse: async (text, _context, { name }) => checked(schema, text, `--${name}`),
  });
  return flag(options) as unknown as OptionalFlag<T>;
}

const limit = (name: keyof Limits, summary: string, helpValue = "DURATION"): OptionalFlag<number> =>
  checkedFlag(LIMIT_SCHEMAS[name], { summary, helpValue, helpGroup: "LIMIT" });

export const limitFlags: Record<keyof Limits, OptionalFlag<number>> = {
  "max-restarts": limit("max-restarts", "Crashes in a row to recover from before the seat retires (5)", "COUNT"),
  "restart-delay": limit("restart-delay", "Wait before the second restart, doubling up to 30s (1s)"),
  "retry-delay": limit("retry-delay", "Wait after Pi gives up on the provider, doubling up to 5m (2s)"),
  "dispatch-timeout": limit("dispatch-timeout", "Restart Pi if mail starts no turn for this long (30s)"),
  "stall-timeout": limit("stall-timeout", "Restart Pi if the provider is silent for this long (10m)"),
  "tool-timeout": limit("tool-timeout", "Restart Pi if one tool call runs for this long (off)"),
  "dialog-timeout": limit("dialog-timeout", "Deny a dialog that nobody answers for this long (10m)"),
  "sleep-after": limit("sleep-after", "Stop Pi after this long idle, until mail wakes it (off)"),
  "max-cost": limit("max-cost", "Stop the seat once it has spent this much (off)", "USD"),
  "max-task-cost": limit("max-task-cost", "Fail a task once it has cost this much (off)", "USD"),
  "verify-timeout": limit("verify-timeout", "Count the check as failed if it runs for this long (30m)"),
  "max-repeats": limit("max-repeats", "Hold a loop of messages or tool calls at this length, or off (20)", "COUNT"),
};

const mesh = (summary: string, helpValue: string): OptionalFlag<string> =>
  Flags.string({ summary, helpValue, helpGroup: "MESH" });

export const meshFlags = {
  link: mesh("A cotal:// or cotals:// link to the mesh", "LINK"),
  server: mesh("The broker's address, or several separated by commas", "URL"),
  space: mesh("The space on the mesh (main)", "NAME"),
  creds: mesh("A creds file, for an authenticated mesh", "FILE"),
  "tls-ca": mesh("A private certificate authority for the broker's TLS", "FILE"),
  "tls-cert": mesh("A client certificate, for a broker that asks for one", "FILE"),
  "tls-key": mesh("The key of the client certificate", "FILE"),
  "tls-first": Flags.boolean({ summary: "Start with TLS, for a broker with handshake_first", helpGroup: "MESH" }),
  "js-domain": mesh("The JetStream domain that stores the space, when you join through a leaf node", "NAME"),
} satisfies Record<keyof MeshFlags, unknown>;

export const replicasFlag: OptionalFlag<number> = checkedFlag(Replicas, {
  summary: "How many nodes of a cluster keep each stream and bucket that is created (1)",
  helpValue: "COUNT",
  helpGroup: "MESH",
});

export const verifyFlag = Flags.string({
  summary: "A shell command that must pass before a task counts as done",
  helpValue: "COMMAND",
});

export const fallbackModelFlag: OptionalFlag<string> = checkedFlag(Text, {
  summary: "The model to use during an outage or a spent quota, or off (off)",
  helpValue: "PROVIDER/ID",
});

export const toolsFlag = Flags.string({
  summary: "The only tools that it may use beside the mesh's, separated by commas, or all, or none",
  helpValue: "TOOLS",
  multiple: true,
  multipleNonGreedy: true,
});

export const notifyFlag = Flags.string({
  summary: "A shell command that gets one JSON event on stdin when something needs you",
  helpValue: "COMMAND",
});

const allowance = (summary: string, helpValue: string): Interfaces.OptionFlag<string[] | undefined> =>
  Flags.string({ summary, helpValue, multiple: true, multipleNonGreedy: true });

export const sandboxFlags = {
  sandbox: Flags.boolean({ summary: "Confine its tools, its setup and its check to its own folder", allowNo: true }),
  "allow-host": allowance("One more host that the sandbox lets it reach, or none", "HOST[:PORT]"),
  "allow-write": allowance("One more folder that the sandbox lets it write in, or none", "PATH"),
};

export const setupFlag = Flags.string({
  summary: "A shell command that makes a new worktree ready, such as npm ci",
  helpValue: "COMMAND",
});

export const envFlag = Flags.string({
  summary: "Give the seat one more variable",
  helpValue: "NAME[=VALUE]",
  multiple: true,
  multipleNonGreedy: true,
});

export const sinceFlag: OptionalFlag<number> = checkedFlag(Since, {
  summary: "Only from this long ago (8h), from this time of day (22:00), or from this ISO time",
  helpValue: "WHEN",
});
