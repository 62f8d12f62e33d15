import { spawn } from "node:child_process";
import { closeSync, openSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import * as v from "valibot";
import which from "which";
import { Failure } from "../../api/errors.ts";
import type { MeshAddress } from "../../api/mesh-address.ts";
import { MIGRATIONS } from "../../api/migrations.ts";
import { ifPresent, listFolder, PRIVATE_FILE, replaceFile } from "../../base/files.ts";
import { type Format, readRecord, writeRecord } from "../../base/records.ts";
import { isOlder } from "../../base/text.ts";
import { pause, timeLimit } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import { findMarked, markFor, reap, signal } from "../../process/tree.ts";

const BrokerSettings = v.object({
  port: v.number(),
  token: v.string(),
  /** Where the binary was last found, for a start at boot when PATH is bare. */
  folder: v.string(),
  serverVersion: v.string(),
});
export type BrokerSettings = v.InferOutput<typeof BrokerSettings>;
const FORMAT: Format<BrokerSettings> = { schema: BrokerSettings, migrations: MIGRATIONS.broker };

const MARKER = "COTAL_PI_BROKER";
const START_TIMEOUT_MS = 60_000;
const STOP_TIMEOUT_MS = 3000;

export function readSettings(home: Home): BrokerSettings | undefined {
  return readRecord(join(home.broker, "broker.json"), FORMAT);
}

export function writeSettings(home: Home, settings: BrokerSettings): void {
  writeRecord(join(home.broker, "broker.json"), FORMAT, settings);
}

export function addressOf({ port, token }: BrokerSettings, space: string): MeshAddress {
  return { space, servers: [`nats://127.0.0.1:${port}`], tls: false, token };
}

export async function brokerPids(home: Home): Promise<number[]> {
  const ours = markFor(home.broker);
  return (await findMarked(MARKER)).flatMap(({ pid, mark }) => (mark === ours ? pid : []));
}

/** Returns the last line of its log if it does not come up. Its ports file proves that the port is ours. */
export async function startBroker(
  { broker: folder }: Home,
  binary: string,
  settings: BrokerSettings,
  searchPath: string,
): Promise<string | undefined> {
  const config = join(folder, "nats.conf");
  const text = configText(settings);
  if (ifPresent(() => readFileSync(config, "utf8")) !== text) replaceFile(config, text);
  const portsFiles = (): string[] => listFolder(folder).filter((name) => name.endsWith(".ports"));
  for (const name of portsFiles()) rmSync(join(folder, name));

  const logPath = join(folder, "nats.log");
  const log = openSync(logPath, "w", PRIVATE_FILE.mode);
  const child = spawn(binary, ["--config", config], {
    cwd: folder,
    env: { PATH: searchPath, [MARKER]: markFor(folder) },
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

/** SIGINT is the signal on which every version flushes its store before it exits. */
export async function endBroker(home: Home, first: "SIGINT" | "SIGKILL"): Promise<void> {
  for (const pid of await brokerPids(home)) signal(pid, first);
  for (const limit = timeLimit(STOP_TIMEOUT_MS); !limit.aborted && (await brokerPids(home)).length > 0;) await pause(5);
  await reap(MARKER, new Set([markFor(home.broker)]));
}

/** Paths are relative to the broker's folder, so the home's name never needs quoting. */
export function configText({ port, token, serverVersion }: Omit<BrokerSettings, "folder">): string {
  // Older servers refuse to start with this setting.
  const sync = isOlder(serverVersion, "2.10.0") ? "" : ", sync_interval: always";
  // By default the limit is a share of what is free at the start, and it stays that small when more room is made.
  const limit = `max_file_store: ${2 ** 50}`;
  // 2.15 brought this setting, and with it a default of 1,000 consumers for a stream. Each seat has one.
  const consumers = isOlder(serverVersion, "2.15.0") ? "" : ", limits { default_max_consumers: -1 }";
  return `listen: "127.0.0.1:${port}"\nauthorization { token: "${token}" }\njetstream { store_dir: "store", ${limit}${sync}${consumers} }\nports_file_dir: "."\n`;
}

export interface BrokerBinary {
  path: string;
  version: string;
}

const INSTALL_BROKER =
  'Install it ("brew install nats-server", or Debian\'s package nats-server), or join another mesh with --link.';

export async function findBroker(searchPath: string): Promise<BrokerBinary> {
  const path = which.sync("nats-server", { path: searchPath || "/usr/bin", nothrow: true });
  if (!path)
    throw new Failure(
      "broker_missing",
      `nats-server is not on PATH, and the local mesh needs it. ${INSTALL_BROKER} Debian puts it in /usr/sbin.`,
    );
  const { stdout } = await execa(path, ["--version"], { cancelSignal: timeLimit(10_000) });
  const version = /\d+\.\d+\.\d+/.exec(stdout)?.[0];
  if (!version) throw new Failure("broker_missing", `"${path} --version" gave no version. ${INSTALL_BROKER}`);
  return { path, version };
}

export function versionWarning(version: string): string | undefined {
  if (!isOlder(version, "2.12.0")) return undefined;
  return `nats-server ${version} serves cotal-pi seats, but Cotal's own peers refuse a server below 2.12. Upgrade it to share the mesh with them.`;
}
