import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readFileSync, statSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import * as v from "valibot";
import { type Build, DAEMON_CALLS, type DaemonApi, PROTOCOL } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import type { Remote } from "../base/call-channel.ts";
import { hasCode } from "../base/errors.ts";
import { ifPresent, PRIVATE_FILE } from "../base/files.ts";
import { isOlder } from "../base/order.ts";
import { builtFile } from "../base/package-files.ts";
import { pause, timeLimit, within } from "../base/time.ts";
import { type Home, prepareHome } from "../config/home.ts";
import { installedBuild } from "../daemon/build.ts";
import { daemonSocket, Disconnected, speakOver } from "../daemon/protocol.ts";

export interface RunningDaemon {
  api: DaemonApi;
  pid: number;
  protocol: number;
  build?: Build;
  link?: number;

  socket: Socket;
  closed: Promise<unknown>;
}

type Untyped = Record<string, (argument: unknown) => unknown>;

const HELLO_TIMEOUT_MS = 15_000;
const START_TIMEOUT_MS = 30_000;
const MAX_LOG_BYTES = 1024 * 1024;
// A small young generation halves the daemon's memory at a thousand seats, and one malloc arena saves 4 MB more.
const DAEMON_FLAGS = ["--max-semi-space-size=1"];
const DAEMON_ENV = { MALLOC_ARENA_MAX: "1" };

/** Yields nothing if nobody listens there. */
export async function connectTo(path: string): Promise<RunningDaemon | undefined> {
  const socket = connect(path);
  const closed = new Promise((resolve) => socket.on("close", resolve));
  try {
    await once(socket, "connect");
    const remote = speakOver<Untyped>(socket, {});
    const api = checkedCalls(remote);

    const hello = await within(HELLO_TIMEOUT_MS, api.hello());
    if (!hello)
      throw new Failure(
        "daemon_failed",
        `The supervisor at ${path} does not answer. Kill its process ("cotal-pi daemon") with kill -9, and a new one takes over its seats. A plain kill stops them all.`,
      );
    return { api, socket, closed, ...hello };
  } catch (error) {
    socket.destroy();
    if (error instanceof Disconnected || hasCode(error, "ENOENT", "ECONNREFUSED", "ECONNRESET")) return undefined;
    throw error;
  }
}

export function requireSameProtocol(host: RunningDaemon): RunningDaemon {
  if (host.protocol === PROTOCOL) return host;
  throw new Failure("daemon_outdated", versionNotice(host) ?? "");
}

/** Says so if a supervisor is not the build that is installed. */
export function versionNotice({
  pid,
  protocol,
  build,
}: Pick<RunningDaemon, "pid" | "protocol" | "build">): string | undefined {
  const ours = installedBuild();
  if (protocol === PROTOCOL && build?.id === ours.id) return undefined;
  const isNewer = protocol > PROTOCOL || isOlder(ours.version, build?.version ?? "");
  return isNewer
    ? `The running supervisor (pid ${pid}) is newer than this cotal-pi ${ours.version}. Upgrade this one.`
    : `The running supervisor (pid ${pid}) is older than this cotal-pi. Replace it, losing nothing, with: ${commandLine("reload")}`;
}

export function daemonCommand(): string[] {
  return [process.execPath, ...DAEMON_FLAGS, builtFile("bundle", "daemon", "main.js")];
}

/** Starts the daemon if none answers. Of several that are started at once, one gets the lock and the rest exit. */
export async function ensureDaemon(home: Home, searchPath: string | undefined): Promise<RunningDaemon> {
  const logPath = join(home.root, "daemon.log");
  let starting = false;
  let failed = false;
  for (const limit = timeLimit(START_TIMEOUT_MS); !failed && !limit.aborted; await pause(10)) {
    const daemon = await connectTo(daemonSocket(home));
    if (daemon) return daemon;
    if (starting) continue;
    starting = true;
    prepareHome(home);
    const log = openSync(
      logPath,
      (ifPresent(() => statSync(logPath).size) ?? 0) > MAX_LOG_BYTES ? "w" : "a",
      PRIVATE_FILE.mode,
    );
    // Nothing else of this shell's environment: it may hold secrets, or the marker of a seat that will be swept.
    const env = { ...DAEMON_ENV, COTAL_PI_HOME: home.root, PATH: searchPath };
    const child = spawn(process.execPath, daemonCommand().slice(1), {
      cwd: "/",
      env,
      detached: true,
      stdio: ["ignore", log, log],
    });
    closeSync(log);
    child.on("exit", (code) => (code ? (failed = true) : (starting = false))).unref();
  }
  const lastWords = readFileSync(logPath, "utf8")
    .split("\n")
    .findLast((line) => /error/i.test(line));
  throw new Failure("daemon_failed", `The daemon did not start${lastWords ? `: ${lastWords}` : ""}. See ${logPath}.`);
}

function checkedCalls(remote: Remote<Untyped>): DaemonApi {
  const calls = Object.entries(DAEMON_CALLS).map(([name, { gives }]) => [
    name,
    async (argument: unknown): Promise<unknown> => v.parse(gives, await remote.$call(name, argument)),
  ]);
  return Object.fromEntries(calls);
}
