import { statSync } from "node:fs";
import { execa } from "execa";
import which from "which";
import { Failure } from "../api/errors.ts";
import type { SeatEnv } from "../api/seat-spec.ts";

export interface PiInstall {
  path: string;
  version: string;
  warning?: string;
}

const OLDEST = "0.79.10";
const TESTED = [OLDEST, "1.10.0"];
const INSTALL = "npm install -g @earendil-works/pi-coding-agent";

// Asking costs a whole Pi start, so the answer is kept until the file changes.
const versions = new Map<string, Promise<string>>();

export function findPi(env: SeatEnv): string {
  const path = which.sync("pi", { path: env.PATH || "/usr/bin:/bin", nothrow: true });
  if (!path) throw new Failure("pi_missing", `pi is not on PATH. Install it with: ${INSTALL}`);
  return path;
}

export async function checkPi(env: SeatEnv): Promise<PiInstall> {
  const path = findPi(env);
  const { ino, ctimeMs } = statSync(path);
  const key = `${path}:${ino}:${ctimeMs}`;
  const asked = versions.get(key) ?? askVersion(path, env);
  versions.set(key, asked);
  const version = await asked.catch((error: unknown) => {
    versions.delete(key);
    throw error;
  });
  if (isOlder(version, OLDEST))
    throw new Failure(
      "pi_unsupported",
      `Pi ${version} is too old: ${OLDEST} or newer is needed. Upgrade it with: ${INSTALL}`,
    );
  return {
    path,
    version,
    warning: TESTED.includes(version)
      ? undefined
      : `Pi ${version} is untested. The tested versions are ${TESTED.join(" and ")}.`,
  };
}

export function isOlder(version: string, than: string): boolean {
  return version.localeCompare(than, "en", { numeric: true }) < 0;
}

async function askVersion(path: string, env: SeatEnv): Promise<string> {
  const { all, failed } = await execa(path, ["--version"], {
    env,
    extendEnv: false,
    all: true,
    stdin: "ignore",
    reject: false,
    timeout: 30_000,
  });
  const version = /^(?:pi )?v?(\d+\.\d+\.\d+)\S*\s*$/m.exec(all)?.[1];
  if (failed || !version)
    throw new Failure(
      "pi_failed",
      `"${path} --version" failed: ${all.trim().slice(-300)}. Pi needs Node 22.19 or newer on PATH.`,
    );
  return version;
}
