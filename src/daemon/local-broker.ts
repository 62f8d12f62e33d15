import { randomBytes, randomInt } from "node:crypto";
import { closeSync, mkdirSync, openSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { spawn } from "node:child_process";
import { writeFileSync } from "atomically";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { inBackground } from "../base/errors.ts";
import { ifPresent, listFolder, PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";
import { type Format, readRecord, writeRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";
import { pause, timeLimit } from "../base/time.ts";
import { Connection } from "../mesh/connection.ts";
import { isOlder } from "../pi/install.ts";
import { findMarked, markFor, reap, signal } from "../pi/process-tree.ts";
import { findBroker } from "./broker-binary.ts";

const Settings = v.object({
  port: v.number(),
  token: v.string(),
  /** Where the binary was last found, for a start at boot when PATH is bare. */
  folder: v.string(),
  serverVersion: v.string(),
});
type Settings = v.InferOutput<typeof Settings>;
const FORMAT: Format<Settings> = { schema: Settings, migrations: MIGRATIONS.broker };

const MARKER = "COTAL_PI_BROKER";
const CLIENT = { name: "cotal-pi daemon", actor: "daemon" };
const START_TIMEOUT_MS = 60_000;
const STOP_TIMEOUT_MS = 3000;
const PORT_TRIES = 5;
const Connections = v.object({ data: v.object({ connections: v.array(v.object({ name: v.optional(v.string()) })) }) });

/** The home's own `nats-server`. It outlives a killed daemon, and the next one finds it by its marker. */
export class LocalBroker {
  readonly #folder: string;
  readonly #mark: string;
  readonly #connections = new Map<string, Connection>();
  #searchPath = process.env.PATH ?? "";
  #ensuring: Promise<Settings> | undefined;
  #stopped = false;

  constructor(home: Home) {
    this.#folder = home.broker;
    this.#mark = markFor(home.broker);
    inBackground(this.#takeOver(), "Taking over the local broker failed", console.error);
  }

  /** Every redial makes sure that the broker runs, which is what restarts it after a kill. */
  connection(space: string): Connection {
    const connection =
      this.#connections.get(space) ?? new Connection(async () => (await this.describe(space)).address, CLIENT);
    this.#connections.set(space, connection);
    return connection;
  }

  async describe(space: string, searchPath?: string): Promise<{ address: MeshAddress; version: string }> {
    this.#searchPath = searchPath ?? this.#searchPath;
    const {
      port,
      token,
      serverVersion: version,
    } = await (this.#ensuring ??= this.#ensureRunning().finally(() => (this.#ensuring = undefined)));
    return { address: { space, servers: [`nats://127.0.0.1:${port}`], tls: false, token }, version };
  }

  async hasOtherUsers(): Promise<boolean> {
    if (this.#connections.size === 0 && (await this.#pids()).length === 0) return false;
    const { nc } = await ([...this.#connections.values()][0] ?? this.connection("main")).ready();
    const reply = await nc.request("$SYS.REQ.ACCOUNT.PING.CONNZ", "", { timeout: 2000 });
    return v.parse(Connections, reply.json()).data.connections.some(({ name }) => name !== `cotal:${CLIENT.name}`);
  }

  /** Lets go of the broker and leaves it running, with its other clients, for the next daemon. */
  async detach(): Promise<void> {
    this.#stopped = true;
    await Promise.allSettled([
      this.#ensuring,
      ...[...this.#connections.values()].map((connection) => connection.close()),
    ]);
  }

  async stop(): Promise<void> {
    await this.detach();
    // SIGINT is the signal on which every version flushes its store before it exits.
    for (const pid of await this.#pids()) signal(pid, "SIGINT");
    for (const limit = timeLimit(STOP_TIMEOUT_MS); !limit.aborted && (await this.#pids()).length > 0;) await pause(5);
    await reap(MARKER, new Set([this.#mark]));
  }

  /** A broker that an earlier daemon left is watched even if only other programs use it. */
  async #takeOver(): Promise<void> {
    if ((await this.#pids()).length > 0 && this.#connections.size === 0 && !this.#stopped) this.connection("main");
  }

  async #ensureRunning(): Promise<Settings> {
    if (this.#stopped) throw new Failure("broker_failed", "The local broker has been stopped.");
    const record = join(this.#folder, "broker.json");
    const stored = readRecord(record, FORMAT);
    if (stored && (await this.#pids()).length > 0) return stored;

    const { path, version } = await findBroker([this.#searchPath, stored?.folder].filter(Boolean).join(":"));
    mkdirSync(this.#folder, PRIVATE_FOLDER);
    const token = stored?.token ?? randomBytes(32).toString("hex");
    for (let tries = 1, port = stored?.port ?? randomPort(); ; tries++, port = randomPort()) {
      const settings: Settings = { port, token, folder: dirname(path), serverVersion: version };
      if (port !== stored?.port || version !== stored.serverVersion || settings.folder !== stored.folder)
        writeRecord(record, FORMAT, settings);
      const failure = await this.#start(path, settings);
      if (!failure) return settings;
      if (tries === PORT_TRIES || !failure.includes("address already in use"))
        throw new Failure("broker_failed", `The local nats-server did not start: ${failure}`);
      console.error(`Port ${port} is taken, so the local mesh moves. Links that were handed out need replacing.`);
    }
  }

  /** Returns the broker's last words if it does not come up. Its ports file proves that the port is ours. */
  async #start(binary: string, settings: Settings): Promise<string | undefined> {
    const config = join(this.#folder, "nats.conf");
    const text = configText(settings);
    if (ifPresent(() => readFileSync(config, "utf8")) !== text) writeFileSync(config, text, PRIVATE_FILE);
    const portsFiles = (): string[] => listFolder(this.#folder).filter((name) => name.endsWith(".ports"));
    for (const name of portsFiles()) rmSync(join(this.#folder, name));

    const logPath = join(this.#folder, "nats.log");
    const log = openSync(logPath, "w", PRIVATE_FILE.mode);
    const child = spawn(binary, ["--config", config], {
      cwd: this.#folder,
      env: { PATH: this.#searchPath, [MARKER]: this.#mark },
      detached: true,
      stdio: ["ignore", log, log],
    });
    closeSync(log);
    let ended: string | undefined;
    child
      .on("error", (error) => (ended = error.message))
      .on("exit", () => (ended = "it exited"))
      .unref();
    for (const limit = timeLimit(START_TIMEOUT_MS); !ended && !limit.aborted; await pause(5)) {
      if (portsFiles().length > 0) return undefined;
    }
    child.kill("SIGKILL");
    return readFileSync(logPath, "utf8").trim().split("\n").at(-1) || (ended ?? "it timed out");
  }

  async #pids(): Promise<number[]> {
    return (await findMarked(MARKER)).flatMap(({ pid, mark }) => (mark === this.#mark ? pid : []));
  }
}

/** Paths are relative to the broker's folder, so the home's name never needs quoting. */
export function configText({ port, token, serverVersion }: Omit<Settings, "folder">): string {
  // Older servers refuse to start with this setting.
  const sync = isOlder(serverVersion, "2.10.0") ? "" : ", sync_interval: always";
  return `listen: "127.0.0.1:${port}"\nauthorization { token: "${token}" }\njetstream { store_dir: "store"${sync} }\nports_file_dir: "."\n`;
}

/** Below the range that the system hands out by itself, so the port is still free after a reboot. */
function randomPort(): number {
  return randomInt(20_000, 32_000);
}
