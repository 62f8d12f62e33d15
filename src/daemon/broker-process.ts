import { spawn } from "node:child_process";
import { closeSync, openSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { MIGRATIONS } from "../api/migrations.ts";
import { ifPresent, listFolder, PRIVATE_FILE, replaceFile } from "../base/files.ts";
import { type Format, readRecord, writeRecord } from "../base/records.ts";
import { pause, timeLimit } from "../base/time.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import type { Home } from "../config/home.ts";
import { isOlder } from "../base/order.ts";
import { findMarked, markFor, reap, signal } from "../pi/process-tree.ts";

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

/** Returns the broker's last words if it does not come up. Its ports file proves that the port is ours. */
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
