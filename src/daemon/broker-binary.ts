import { execa } from "execa";
import which from "which";
import { Failure } from "../api/errors.ts";
import { timeLimit } from "../base/time.ts";
import { isOlder } from "../base/order.ts";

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
