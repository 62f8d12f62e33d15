import { spawnSync } from "node:child_process";
import { realpathSync } from "node:fs";
import { isAbsolute } from "node:path";
import which from "which";
import { Failure } from "../api/errors.ts";
import { realPlace } from "../config/sandbox-choice.ts";
import { isWithin } from "./mounts.ts";

export interface Programs {
  bwrap: string;
  socat: string;
}

export const ISOLATION = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];
export const SYSTEM_MOUNTS = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"];
const PROBE_MS = 20_000;

/** It passes over the folders that the agent can write in, since bubblewrap itself runs unconfined. */
export function findPrograms(env: NodeJS.ProcessEnv, writable: readonly string[] = []): Programs {
  if (process.platform !== "linux")
    throw new Failure("sandbox_failed", "The sandbox needs Linux. Run the seat in a Linux container, or without it.");
  const isSafe = (path: string): boolean =>
    isAbsolute(path) && !writable.some((folder) => isWithin(path, folder) || isWithin(realPlace(path), folder));
  const path = (env.PATH ?? "").split(":").filter(isSafe).join(":") || "/nonexistent";
  const [bwrap, socat] = ["bwrap", "socat"].map((name) => which.sync(name, { path, nothrow: true }));
  if (bwrap && socat) return { bwrap: realpathSync(bwrap), socat: realpathSync(socat) };
  const missing = [...(bwrap ? [] : ["bubblewrap"]), ...(socat ? [] : ["socat"])];
  throw new Failure(
    "sandbox_failed",
    `The sandbox needs ${missing.join(" and ")} on PATH. On Debian or Ubuntu, run: sudo apt install ${missing.join(" ")}`,
  );
}

/** Throws unless this machine lets bubblewrap make a sandbox. */
export function probe({ bwrap }: Programs): void {
  const args = [...ISOLATION, ...SYSTEM_MOUNTS, "/usr/bin/env", "--default-signal=TERM", "/bin/sh", "-c", ":"];
  const { status, stderr, error } = spawnSync(bwrap, args, { env: {}, cwd: "/", encoding: "utf8", timeout: PROBE_MS });
  if (error) throw error;
  if (status !== 0)
    throw new Failure(
      "sandbox_failed",
      `The sandbox does not work here (${stderr.trim()}). Install the system's own bubblewrap package, and let it use user namespaces. A container, or AppArmor on Ubuntu, may forbid those.`,
    );
}
