import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readFileSync, statSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import * as v from "valibot";
import { type Build, DAEMON_CALLS, type DaemonApi, type OnMesh, PROTOCOL, type Topic } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { describeMesh, type MeshAddress, type MeshChoice } from "../api/mesh-address.ts";
import type { Remote } from "../base/call-channel.ts";
import { describe, hasCode, type Warn } from "../base/errors.ts";
import { ifPresent, PRIVATE_FILE } from "../base/files.ts";
import { builtFile } from "../base/package-files.ts";
import { isOlder } from "../base/text.ts";
import { pause, timeLimit, within } from "../base/time.ts";
import { type Home, prepareHome } from "../config/home.ts";
import { daemonSocket, Disconnected, installedBuild, speakOver } from "../daemon/protocol.ts";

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
// A small young generation halves the daemon's memory at a thousand seats.
// V8's middle compiler costs it 1 MB, and gains it no time.
const DAEMON_FLAGS = ["--max-semi-space-size=1", "--no-maglev"];
// Each saves about 4 MB with glibc. Blocks as large as those of V8's compiler then go back to the system when freed.
const DAEMON_ENV = { MALLOC_ARENA_MAX: "1", MALLOC_MMAP_THRESHOLD_: "32768" };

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
        `The daemon at ${path} does not answer. Kill its process ("cotal-pi daemon") with kill -9, and a new one takes over its seats. A plain kill stops them all.`,
      );
    return { api, socket, closed, ...hello };
  } catch (error) {
    socket.destroy();
    if (error instanceof Disconnected || hasCode(error, "ENOENT", "ECONNREFUSED", "ECONNRESET")) return undefined;
    throw error;
  }
}

function requireSameProtocol(found: RunningDaemon): RunningDaemon {
  if (found.protocol === PROTOCOL) return found;
  throw new Failure("daemon_outdated", versionNotice(found) ?? "");
}

/** Says so if a daemon is not the build that is installed. */
export function versionNotice({
  pid,
  protocol,
  build,
}: Pick<RunningDaemon, "pid" | "protocol" | "build">): string | undefined {
  const ours = installedBuild();
  if (protocol === PROTOCOL && build?.id === ours.id) return undefined;
  const isNewer = protocol > PROTOCOL || isOlder(ours.version, build?.version ?? "");
  return isNewer
    ? `The running daemon (pid ${pid}) is newer than this cotal-pi ${ours.version}. Upgrade this one.`
    : `The running daemon (pid ${pid}) is older than this cotal-pi. Replace it, losing nothing, with: ${commandLine("reload")}`;
}

export function daemonCommand(): string[] {
  return [process.execPath, ...DAEMON_FLAGS, builtFile("bundle", "daemon", "main.js")];
}

/** Starts the daemon if none answers. Of several that are started at once, one gets the lock and the rest exit. */
async function ensureDaemon(home: Home, searchPath: string | undefined): Promise<RunningDaemon> {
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
    const env = {
      ...DAEMON_ENV,
      COTAL_PI_HOME: home.root,
      NODE_COMPILE_CACHE: join(home.root, "compiled"),
      PATH: searchPath,
    };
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

/** Whoever runs a command: a person's shell, or a program. */
export interface Caller {
  home: Home;
  cwd: string;
  env: NodeJS.ProcessEnv;
  warn: Warn;
}

// A call that itself kills the daemon must not do so for ever.
const MAX_TRIES = 10;
const NO_DAEMON_MS = 250;

/** Reading records is a slow thing to load, which `status` does not need while the daemon runs. */
export function storedSeats(): Promise<typeof import("./stored-seats.ts")> {
  return import("./stored-seats.ts");
}

/** One command's connection to the home's daemon. */
export class DaemonClient {
  readonly #caller: Caller;
  #closed = false;
  #daemon: RunningDaemon | undefined;
  #connecting: Promise<unknown> | undefined;

  constructor(caller: Caller) {
    this.#caller = caller;
  }

  /** Starts it if need be. */
  async api(): Promise<DaemonApi> {
    return (await this.#started()).api;
  }

  /** For calls that may be made twice, and should go on through a reload or the death of the daemon. */
  async call<T>(work: (api: DaemonApi) => Promise<T>): Promise<T> {
    return throughRestarts(async () => work(await this.api()));
  }

  /** Starts the daemon if it has work and is not running, as after a reboot. */
  async revive(): Promise<void> {
    if (!(await this.ofAnyVersion()) && (await storedSeats()).hasWorkForDaemon(this.#caller.home)) await this.api();
  }

  /** Has a daemon fetch the answers that came while none ran, unless that would also start seats. */
  async catchUp(): Promise<void> {
    if (await this.ofAnyVersion()) return;
    const { mayHaveAnswers, hasWorkForDaemon } = await storedSeats();
    const { home } = this.#caller;
    if (mayHaveAnswers(home) && !hasWorkForDaemon(home)) await this.call((api) => api.status({}));
  }

  /** Nothing is started. */
  async running(): Promise<RunningDaemon | undefined> {
    const daemon = await this.ofAnyVersion();
    return daemon && requireSameProtocol(daemon);
  }

  ofAnyVersion(): Promise<RunningDaemon | undefined> {
    return this.#connect(() => connectTo(daemonSocket(this.#caller.home)));
  }

  /** The form in which calls to the daemon name a mesh. */
  on(mesh: MeshChoice): OnMesh {
    return { mesh, path: this.#caller.env.PATH ?? "" };
  }

  async address(mesh: MeshChoice): Promise<MeshAddress> {
    return mesh.kind === "remote" ? mesh.address : (await this.localMesh(mesh.space)).address;
  }

  localMesh(space: string, keepMs?: number): ReturnType<DaemonApi["localMesh"]> {
    return this.call((api) => api.localMesh({ space, path: this.#caller.env.PATH ?? "", keepMs }));
  }

  /** Keeps the operator joined to a mesh until this command ends, also if the daemon is replaced meanwhile. */
  async listen(mesh: MeshChoice, channel?: string): Promise<void> {
    const ask = async (): Promise<RunningDaemon> => {
      const daemon = await this.#started();
      await daemon.api.listen({ ...this.on(mesh), channel });
      return daemon;
    };
    const keepAsking = async (first: RunningDaemon): Promise<void> => {
      for (let daemon: RunningDaemon | undefined = first, hasWarned = false; !this.#closed;) {
        await (daemon?.closed ?? pause(NO_DAEMON_MS));
        daemon = await ask().catch((error: unknown) => {
          if (!hasWarned && !this.#closed && !(error instanceof Disconnected))
            this.#caller.warn(`Waiting for ${describeMesh(mesh)}. ${describe(error)}`);
          hasWarned = true;
          return undefined;
        });
      }
    };
    void keepAsking(await throughRestarts(ask));
  }

  /** If this command was all that the daemon was there for, it is gone by the time this returns. */
  async close(): Promise<void> {
    this.#closed = true;
    // A command that is interrupted must not leave behind the daemon that it was starting.
    await Promise.allSettled([this.#connecting]);
    const daemon = this.#daemon;
    try {
      if (daemon?.protocol === PROTOCOL && !daemon.socket.destroyed && (await daemon.api.release()))
        await daemon.closed;
    } catch (error) {
      if (!(error instanceof Disconnected)) throw error;
    } finally {
      daemon?.socket.destroy();
    }
  }

  async #started(): Promise<RunningDaemon> {
    const daemon = await this.#connect(() => ensureDaemon(this.#caller.home, this.#caller.env.PATH));
    if (!daemon) throw new Failure("interrupted", "This command has finished with the daemon.");
    return requireSameProtocol(daemon);
  }

  /** One at a time, so that a command never has two connections. */
  async #connect(dial: () => Promise<RunningDaemon | undefined>): Promise<RunningDaemon | undefined> {
    while (this.#connecting) await Promise.allSettled([this.#connecting]);
    if (this.#closed) return undefined;
    if (this.#daemon && !this.#daemon.socket.destroyed) return this.#daemon;
    const connecting = dial().then((daemon) => (this.#daemon = daemon));
    this.#connecting = connecting;
    return connecting.finally(() => (this.#connecting = undefined));
  }
}

export async function throughRestarts<T>(call: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await call();
    } catch (error) {
      if (!(error instanceof Disconnected) || tries === MAX_TRIES) throw error;
    }
  }
}

/**
 * Yields at once, and then whenever something may have changed, until `signal` aborts. No change is missed. It neither
 * starts a daemon nor keeps one running.
 */
export async function* changes(home: Home, topic: Topic, signal: AbortSignal): AsyncGenerator<void> {
  let daemon: RunningDaemon | undefined;
  let seen: number | undefined;
  const hangUp = (): void => void daemon?.socket.destroy();
  const next = async (): Promise<void> => {
    const found = daemon ?? (await connectTo(daemonSocket(home)));
    if (found?.protocol === PROTOCOL && !signal.aborted) {
      daemon = found;
      seen = await found.api.changes({ topic, seen });
    } else {
      found?.socket.destroy();
      await pause(NO_DAEMON_MS, signal);
    }
  };
  signal.addEventListener("abort", hangUp);
  try {
    while (!signal.aborted) {
      yield;
      await next().catch((error: unknown) => {
        // A daemon that does not answer may be replaced.
        if (!hasCode(error, "daemon_lost", "daemon_failed")) throw error;
        daemon = seen = undefined;
      });
    }
  } finally {
    signal.removeEventListener("abort", hangUp);
    hangUp();
  }
}

/** What one call of the client has to work with. */
export interface Context extends Caller {
  daemon: DaemonClient;
  /** Reports the progress of a slow call. */
  say: (step: string) => void;
}
