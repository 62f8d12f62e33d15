import { homedir } from "node:os";
import { resolve } from "node:path";
import { secretFiles } from "../api/mesh-address.ts";
import { type Checked, OptionError } from "../api/options.ts";
import type { SandboxSpec } from "../api/sandbox.ts";
import type { SANDBOX_OPTIONS } from "../api/seat-options.ts";
import type { SeatGroup } from "../api/seat-spec.ts";
import { realPlace } from "../base/files.ts";

const NONE = "none";

/** The sandbox that the options ask for, on top of the one that a seat has. Lists grow, and `none` empties them. */
export function chooseSandbox(
  options: Checked<typeof SANDBOX_OPTIONS>,
  env: NodeJS.ProcessEnv,
  base: string,
  current?: SandboxSpec,
): SandboxSpec | undefined {
  const { sandbox: isOn, "allow-host": hosts = [], "allow-write": paths = [] } = options;
  if (isOn === undefined && !current && hosts.length + paths.length > 0)
    throw new OptionError(hosts.length > 0 ? "allow-host" : "allow-write", "needs the sandbox. Turn that on too.");
  if (!(isOn ?? current)) return undefined;
  const place = (path: string): string =>
    path === NONE ? path : realPlace(resolve(base, path.replace(/^~(?=\/|$)/, env.HOME || homedir())));
  return { ...current, hosts: grown(current?.hosts, hosts), writable: grown(current?.writable, paths.map(place)) };
}

/** A seat must not rewrite a colleague's persona either, or read its creds. */
export function guardTeam(groups: SeatGroup[]): SeatGroup[] {
  const specs = groups.map(({ request }) => request.spec);
  const personas = [...new Set(specs.flatMap(({ persona }) => persona?.path ?? []))].sort();
  const creds = [...new Set(specs.flatMap(({ mesh }) => secretFiles(mesh)))].sort();
  return groups.map(({ names, request: { spec, ...request } }) => ({
    names,
    request: { ...request, spec: { ...spec, sandbox: spec.sandbox && { ...spec.sandbox, personas, creds } } },
  }));
}

function grown(before: readonly string[] = [], given: readonly string[]): string[] {
  const all = [...before, ...given];
  return [...new Set(all.slice(all.lastIndexOf(NONE) + 1))];
}
