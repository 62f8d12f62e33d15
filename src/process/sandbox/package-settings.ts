// Lets package managers work in the sandbox as they do for the person, but without the person's logins.
import { existsSync, mkdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import type { SeatEnv, SeatSpec } from "../../api/seat-spec.ts";
import { ancestors, PRIVATE_FOLDER, realPlace, replaceFile } from "../../base/files.ts";
import { digest } from "../../base/text.ts";
import { goSettingsFile, packageManagers, readSettings } from "../../config/package-managers.ts";
import { isWithin } from "./bubblewrap.ts";

export const CACHE = "/tmp/.cache";
export const PROXY_PORT = 18128;
export const PROXY_ADDRESS = `http://127.0.0.1:${PROXY_PORT}`;

/** Gives the file that holds the text to be shown at `path`. */
export function writeStandIn(seat: string, path: string, text: string): string {
  const file = join(seat, "settings", digest(path));
  mkdirSync(dirname(file), PRIVATE_FOLDER);
  if (text !== readSettings(file)) replaceFile(file, text, { flush: false });
  return file;
}

/** Writes a copy without logins of each file of settings, and gives the copies by the paths at which they are shown. */
export function writeStandIns(spec: SeatSpec, seat: string, env: SeatEnv): Record<string, string> {
  const standIns: Record<string, string> = {};
  for (const [path, shown] of packageManagers(env).flatMap(({ settings }) => settings)) {
    const original = readSettings(path);
    if (original !== undefined) standIns[realPlace(path)] = writeStandIn(seat, path, shown(original));
  }
  // Cargo's settings are in the home that is moved, but it also looks for them in each folder above the project.
  const cargo = env.CARGO_HOME || join(env.HOME ?? "", ".cargo");
  const [file] = ["config", "config.toml"].flatMap((name) => standIns[realPlace(join(cargo, name))] ?? []);
  const isFound = basename(cargo) === ".cargo" && isWithin(realPlace(spec.cwd), realPlace(dirname(cargo)));
  if (file && spec.worktree && !isFound)
    standIns[join(realPlace(dirname(spec.worktree.parent)), ".cargo", "config.toml")] = file;
  return standIns;
}

/**
 * The variables that move caches to the seat's /tmp. A cache stays if the seat may write there, or if `env` names
 * another. A seat that can reach no host can fill no cache, so it reads the person's.
 */
export function packageEnv({ sandbox, envNames, cwd }: SeatSpec, env: SeatEnv): SeatEnv {
  if (!sandbox?.hosts.length) return {};
  const isWritable = (place: string): boolean =>
    sandbox.writable.some((path) => isWithin(place, path) || isWithin(path, place));
  const moved: SeatEnv = {};
  for (const { cache: [usual, variables] = [] } of packageManagers(env)) {
    if (!usual || !variables || isWritable(realPlace(usual))) continue;
    if (!Object.keys(variables(CACHE)).some((name) => envNames.includes(name))) Object.assign(moved, variables(CACHE));
  }
  // Up to version 10, pnpm reads npm's variables. Npm warns of this one, so only a project of pnpm gets it.
  if (moved.pnpm_config_store_dir && ancestors(cwd).some((folder) => existsSync(join(folder, "pnpm-lock.yaml"))))
    moved.npm_config_store_dir = moved.pnpm_config_store_dir;
  // Go would make its cache read-only, and we could not remove it. The variable hides the line in Go's file.
  const goFlags = env.GOFLAGS ?? /^GOFLAGS=(.*)/m.exec(readSettings(goSettingsFile(env)) ?? "")?.[1];
  if (moved.GOPATH) moved.GOFLAGS = words(goFlags, "-modcacherw");
  const hasOwnRepository = envNames.includes("MAVEN_OPTS") && env.MAVEN_OPTS?.includes("maven.repo.local");
  return {
    ...moved,
    // From version 2, Yarn ignores HTTPS_PROXY.
    YARN_HTTP_PROXY: PROXY_ADDRESS,
    YARN_HTTPS_PROXY: PROXY_ADDRESS,
    MAVEN_OPTS: words(
      env.MAVEN_OPTS,
      moved.MAVEN_USER_HOME && !hasOwnRepository ? `-Dmaven.repo.local=${moved.MAVEN_USER_HOME}/repository` : "",
      // Java ignores HTTPS_PROXY, and from version 3.9 Maven must be told to heed Java's own settings.
      ...["http", "https"].map((scheme) => `-D${scheme}.proxyHost=127.0.0.1 -D${scheme}.proxyPort=${PROXY_PORT}`),
      "-Daether.connector.http.useSystemProperties=true",
    ),
  };
}

function words(...parts: (string | undefined)[]): string {
  return parts.filter(Boolean).join(" ");
}
