import type { MeshFlags } from "./mesh-address.ts";

export interface SandboxOptions {
  sandbox?: boolean;
  /** These add to what the seat is allowed already. `["none"]` takes all of that away. */
  "allow-host"?: string[];
  "allow-write"?: string[];
}

/** What describes a seat beside its limits, as flags of `spawn` or as keys in a team file. */
export interface SeatFlags extends SandboxOptions, MeshFlags {
  /** A persona file, or the name of one in `.cotal/agents`. */
  persona?: string;
  name?: string;
  role?: string;
  model?: string;
  "fallback-model"?: string;
  prompt?: string;
  /** A shell command that must pass before a task counts as done. */
  verify?: string;
  /** Gives the seat a git worktree of its own, on the branch `cotal/NAME`. */
  worktree?: boolean;
  /** A shell command that makes a new worktree ready. */
  setup?: string;
  /** A shell command that is given a `Notification` on its stdin when something needs a person. */
  notify?: string;
  cwd?: string;
  /** Each is `NAME` or `NAME=VALUE`. */
  env?: string[];
  /** The only tools that it may use beside the mesh's. */
  tools?: string[];
  subscribe?: string[];
}
