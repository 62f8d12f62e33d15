// The one place where a command is put into bubblewrap.
import { existsSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { POLICY_VARIABLE, type Refusal } from "../../api/sandbox.ts";
import { ifReadable, isFolder, realPlace } from "../../base/files.ts";
import { movedEnv } from "../moved-env.ts";
import { ISOLATION, isWithin, mountArguments, ruleFor, SYSTEM_MOUNTS } from "./bubblewrap.ts";
import { openCopy } from "./git-copy.ts";
import { type Layout, layoutOf, putBack } from "./layout.ts";
import { CACHE, PROXY_ADDRESS, PROXY_PORT } from "./package-settings.ts";
import type { SandboxPolicy } from "./policy.ts";
import { hostRefusal, LOOPBACK, openProxy, SOCKET_NAME } from "./proxy.ts";

// The kernel does not tell us what it refused, so that is read from the command's complaints and checked against the rules.

const NO_WRITE = /read-only file system|resource busy|could not write config|EROFS|EBUSY/i;
const NO_READ = /no such file|permission denied|ENOENT|EACCES/i;
const PATH = /['"‘`]([^'"’`]+)['"’]|([^\s:'"‘’`]+)(?=: [A-Z])|config file ([^\s:]+)/g;
const NO_SERVER = /(?:connect to|ECONNREFUSED) (localhost|127\.0\.0\.1)(?: port |:)(\d+)/g;
const NO_NAME = /(?:resolve host(?:name)?:?|EAI_AGAIN|ENOTFOUND) ([\w.-]*\w)/g;
const MAX_LINES = 50;
const MAX_LINE_CHARS = 1000;

function refusalsIn(output: string, cwd: string, layout: Layout, hosts: readonly string[]): Refusal[] {
  const lines = output.split("\n").filter((line) => line.length < MAX_LINE_CHARS);
  const ofFiles = lines
    .filter((line) => NO_WRITE.test(line) || NO_READ.test(line))
    .slice(-MAX_LINES)
    .flatMap((line) =>
      [...line.matchAll(PATH)].flatMap(
        ([, quoted, bare, config]) =>
          pathRefusal(NO_WRITE.test(line) ? "write" : "read", resolve(cwd, quoted ?? bare ?? config ?? ""), layout) ??
          [],
      ),
    );
  // Inside, the loopback address is the sandbox's own. It was meant for the machine's only if a server is there.
  const ofServers = [...output.matchAll(NO_SERVER)]
    .slice(-MAX_LINES)
    .flatMap(([, host = "", port]) => (isListening(Number(port)) ? hostRefusal(host, Number(port)) : []));
  const ofNames = [...output.matchAll(NO_NAME)].flatMap(([, host = ""]): Refusal[] =>
    hosts.includes(host) ? [] : [{ kind: "reach", target: host, allow: host }],
  );
  return [...ofFiles, ...ofServers, ...ofNames];
}

/** Only words a failure. It is the mounts that refuse. */
export function pathRefusal(kind: "read" | "write", path: string, { rules, guarded }: Layout): Refusal | undefined {
  if (path.includes("\0") || path.split("/").some((name) => Buffer.byteLength(name) > 255)) return undefined;
  const real = realPlace(path);
  const access = ruleFor(rules, real)?.access;
  const isGuarded = guarded.some((each) => isWithin(real, each));
  if (kind === "read") return access === "hide" && existsSync(real) ? { kind, target: path } : undefined;
  if (access === "write" || (!access && isWithin(real, "/tmp"))) return undefined;
  const folder = isFolder(real) ? real : dirname(real);
  // Naming a whole home or system folder would allow far more than was asked for.
  const isWide = folder.split("/").length < 3 || guarded.some((each) => dirname(each) === folder);
  return { kind, target: path, allow: isGuarded || access === "hide" ? undefined : isWide ? real : folder };
}

function isListening(port: number): boolean {
  const entry = new RegExp(`:${port.toString(16).toUpperCase().padStart(4, "0")} 0+:0000 0A `);
  return ["tcp", "tcp6"].some((table) =>
    entry.test(ifReadable(() => readFileSync(`/proc/net/${table}`, "utf8")) ?? ""),
  );
}

export interface Confined {
  /** What to run in the command's place, with no other environment than `env`. */
  file: string;
  args: string[];
  env: NodeJS.ProcessEnv;
  layout: Layout;
  /** To be called once, when it has ended, with the end of what it printed. */
  finish: (output: string) => Promise<Refusal[]>;
}

const PROXY_FOLDER = "/run/cotal-pi";
const MAX_REFUSALS = 10;
// The keys to sign with are hidden. Upkeep in the background would be killed with its command, and leave its locks behind.
// What rerere records would be gone by the next command, and git crashes on that.
const GIT_SETTINGS = {
  "commit.gpgSign": "false",
  "tag.gpgSign": "false",
  "gc.auto": "0",
  "maintenance.auto": "false",
  "rerere.enabled": "false",
};
const OUTSIDE = `exec "$@" 2>&1`;
// All inside is killed when this shell ends, so after a SIGTERM it leaves the command's children a moment to clean up.
const INSIDE = `
socat=$1; shift
while [ "$1" != -- ]; do
  { (trap '' PIPE; exec "$socat" -d -d -t 60 "TCP-LISTEN:$1,bind=127.0.0.1,fork,reuseaddr,backlog=256" "$2") 2>&1 </dev/null >/dev/null & } |
    while read -r line; do case $line in *listening*) break;; esac; done
  shift 2
done
shift
trap 'is_stopping=1' TERM
"$@"
status=$?
[ -z "$is_stopping" ] || sleep 0.9
exit $status`;

/**
 * A shell command gets the proxy and a copy of the repository. Our own commands get no network and start sooner: git can
 * add objects and change no branch, and a plain one, such as a tool's `cat`, can only read the repository.
 */
export async function confine(
  policy: SandboxPolicy,
  command: readonly string[],
  given: NodeJS.ProcessEnv,
  kind: "shell" | "git" | "plain",
): Promise<Confined> {
  const { programs, hosts, seat, cwd, checkout, folder, tmp = join(seat, "tmp") } = policy;
  const layout = layoutOf(policy, kind !== "plain" && programs.git !== undefined);
  const proxy = kind === "shell" ? await openProxy(join(seat, "proxy"), hosts, given) : undefined;
  const copy = await openCopy(policy, layout, kind === "shell").catch((error: unknown) => {
    proxy?.close();
    throw error;
  });
  const mounts = mountArguments([...layout.rules, ...(copy?.rules ?? layout.configs)]);
  const sealing = mounts.indexOf("--remount-ro");
  if (proxy) mounts.splice(sealing, 0, "--ro-bind", proxy.folder, PROXY_FOLDER);
  const bwrap = [...ISOLATION, ...SYSTEM_MOUNTS, "--bind", tmp, "/tmp", ...mounts, "--chdir", cwd, "--"];
  const shell = ["/bin/sh", "-c", INSIDE, "sandbox", programs.socat];
  const finish = async (output: string): Promise<Refusal[]> => {
    proxy?.close();
    const undone = [...putBack(layout.loose), ...((await copy?.finish()) ?? [])].map((target): Refusal => ({
      kind: "write",
      target,
    }));
    const all = [...undone, ...(proxy?.refusals ?? []), ...refusalsIn(output, cwd, layout, hosts)];
    return [...new Map(all.map((each) => [`${each.kind} ${each.target}`, each])).values()].slice(0, MAX_REFUSALS);
  };
  return {
    file: proxy ? "/bin/sh" : programs.bwrap,
    args: proxy
      ? ["-c", OUTSIDE, "sandbox", programs.bwrap, ...bwrap, ...shell, ...bridges(hosts), "--", ...command]
      : [...bwrap, ...command],
    env: envInside(policy, checkout ? movedEnv(given, checkout, folder, dirname(process.execPath)) : given),
    layout,
    finish,
  };
}

/** Pairs of a port inside and where it leads. An allowed port of this machine is there under its own number. */
function bridges(hosts: readonly string[]): string[] {
  const ports = new Map(
    hosts.flatMap((rule) => {
      const [, port] = /^(?:localhost|127\.0\.0\.1):(\d+)$/.exec(rule) ?? [];
      return port ? [[port, `PROXY:127.0.0.1:${rule},proxyport=${PROXY_PORT}`]] : [];
    }),
  );
  return [String(PROXY_PORT), `UNIX-CONNECT:${PROXY_FOLDER}/${SOCKET_NAME}`, ...[...ports].flat()];
}

/** Git takes the last value, so what `--env` sets in the same way wins. */
function gitSettingsBefore(given: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const theirs = Object.keys(given)
    .flatMap((name) => /^GIT_CONFIG_KEY_(\d+)$/.exec(name)?.[1] ?? [])
    .map(Number)
    .filter((index) => index < Number(given.GIT_CONFIG_COUNT))
    .sort((a, b) => a - b)
    .map((index) => [given[`GIT_CONFIG_KEY_${index}`], given[`GIT_CONFIG_VALUE_${index}`]]);
  const all = [...Object.entries(GIT_SETTINGS), ...theirs];
  const variables = all.flatMap(([key, value], index) => [
    [`GIT_CONFIG_KEY_${index}`, key],
    [`GIT_CONFIG_VALUE_${index}`, value],
  ]);
  return { ...Object.fromEntries(variables), GIT_CONFIG_COUNT: String(all.length) };
}

function envInside({ withheld, hosts, packageEnv }: SandboxPolicy, given: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const kept = Object.entries(given).filter(([name]) => !withheld.includes(name) && name !== POLICY_VARIABLE);
  const direct = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"].filter(
    (name) => !(LOOPBACK.test(name) && hosts.includes(name)),
  );
  const network = {
    HTTP_PROXY: PROXY_ADDRESS,
    HTTPS_PROXY: PROXY_ADDRESS,
    NO_PROXY: direct.join().replace(/[[\]]/g, ""),
  };
  return {
    // The usual caches are read-only.
    XDG_CACHE_HOME: CACHE,
    npm_config_cache: `${CACHE}/npm`,
    npm_config_update_notifier: "false",
    NODE_USE_ENV_PROXY: hosts.length > 0 ? "1" : undefined,
    // Root's tar would give files to their first owners, who do not exist here.
    TAR_OPTIONS: "--no-same-owner",
    ...Object.fromEntries(kept),
    ...packageEnv,
    ...gitSettingsBefore(Object.fromEntries(kept)),
    ...network,
    ...Object.fromEntries(Object.entries(network).map(([name, value]) => [name.toLowerCase(), value])),
    TMPDIR: "/tmp",
    // Some version managers put a link in /run on PATH, and /run is hidden.
    PATH: given.PATH?.replace(/(?<=^|:)\/run\/[^:]+/g, (folder) => realPlace(folder)),
  };
}
