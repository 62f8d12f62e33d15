import { randomBytes, randomInt } from "node:crypto";
import { existsSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { setImmediate } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import * as v from "valibot";
import { Failure } from "../../api/errors.ts";
import type { MeshAddress } from "../../api/mesh-address.ts";
import { inBackground } from "../../base/errors.ts";
import { PRIVATE_FOLDER } from "../../base/files.ts";
import { despitePauses, pause, within } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import { Connection } from "../../mesh/connection.ts";
import type { Wire } from "../../mesh/dial.ts";
import { ensureSpace } from "../../mesh/topology.ts";
import { BrokerHealth, diagnoseBroker } from "./health.ts";
import {
  addressOf,
  brokerPids,
  type BrokerSettings,
  endBroker,
  findBroker,
  readSettings,
  startBroker,
  writeSettings,
} from "./process.ts";
import { lostSpaces, recordLoss } from "./store.ts";

const CLIENT = { name: "cotal-pi daemon", actor: "daemon" };
const PORT_TRIES = 5;
const STATUS_PATIENCE_MS = 3000;
const SENDER_PATIENCE_MS = 15_000;
const LAST_CHECK_MS = 500;
// Time for whatever is deleting the store to finish, so that it does not take the new one too.
const DELETION_MS = 300;
const Connections = v.object({ data: v.object({ connections: v.array(v.object({ name: v.optional(v.string()) })) }) });

/** The home's own `nats-server`. It outlives a killed daemon, and the next one finds it by its marker. */
export class LocalBroker {
  /** Hears that the stored mail of a space is gone. The space is named as in subjects. */
  onLoss: ((space: string, notice: string) => void) | undefined;
  readonly #home: Home;
  readonly #health: BrokerHealth;
  readonly #connections = new Map<string, Connection>();
  #searchPath = process.env.PATH ?? "";
  /** Kept here too, so that links outlast a deleted folder. */
  #settings: BrokerSettings | undefined;
  #ensuring: Promise<BrokerSettings> | undefined;
  #mustRestart = false;
  #stopped = false;

  constructor(home: Home) {
    this.#home = home;
    this.#health = new BrokerHealth(home, {
      wire: () => [...this.#connections.values()].find(({ wire }) => wire)?.wire,
      diagnose: async () => diagnoseBroker(addressOf(await this.#ensure(), "main"), CLIENT),
      restart: async () => {
        this.#mustRestart = true;
        await this.#ensure();
      },
    });
    inBackground(this.#takeOver(), "Taking over the local broker failed", console.error);
  }

  /** Why the broker, which is in use, cannot store mail now. */
  async problems(): Promise<string[]> {
    const connections = [...this.#connections.values()];
    if (connections.length === 0) return [];
    const currentProblem = await this.#health.currentProblem(STATUS_PATIENCE_MS);
    const outage = connections.some(({ wire }) => wire) ? undefined : connections[0]?.problem;
    const problem = currentProblem ?? (outage && `The local broker is out of reach. ${outage.message}`);
    return problem ? [problem] : [];
  }

  /** Every redial makes sure that the broker runs, which is what restarts it after a kill. */
  connection(space: string): Connection {
    const connection =
      this.#connections.get(space) ?? new Connection(async () => addressOf(await this.#ensure(), space), CLIENT);
    this.#connections.set(space, connection);
    if (!this.#stopped) this.#health.start();
    return connection;
  }

  /** One for each space that is in use and connected. */
  get wires(): Wire[] {
    return [...this.#connections.values()].flatMap(({ wire }) => wire ?? []);
  }

  /** The caller is about to send, so a broker that cannot store is restarted first. */
  async describe(space: string, searchPath?: string): Promise<{ address: MeshAddress; version: string }> {
    this.#searchPath = searchPath ?? this.#searchPath;
    await this.#health.currentProblem(SENDER_PATIENCE_MS);
    const settings = await this.#ensure();
    return { address: addressOf(settings, space), version: settings.serverVersion };
  }

  async hasOtherUsers(): Promise<boolean> {
    if (this.#connections.size === 0 && (await brokerPids(this.#home)).length === 0) return false;
    const { nc } = await ([...this.#connections.values()][0] ?? this.connection("main")).ready();
    const reply = await despitePauses(() => nc.request("$SYS.REQ.ACCOUNT.PING.CONNZ", "", { timeout: 2000 }));
    return v.parse(Connections, reply.json()).data.connections.some(({ name }) => name !== `cotal:${CLIENT.name}`);
  }

  /** Lets go of the broker and leaves it running, with its other clients, for the next daemon. */
  async detach(): Promise<void> {
    // One last check records the spaces that were created since the previous check.
    await within(LAST_CHECK_MS, this.#health.check());
    this.#stopped = true;
    this.#health.stop();
    await Promise.allSettled([
      this.#ensuring,
      ...[...this.#connections.values()].map((connection) => connection.close()),
    ]);
  }

  async stop(): Promise<void> {
    await this.detach();
    await endBroker(this.#home, "SIGINT");
  }

  /** A broker that an earlier daemon left is watched even if only other programs use it. */
  async #takeOver(): Promise<void> {
    // Seats that are taken over connect first, which spares a look at every process.
    await setImmediate();
    const runs = this.#connections.size === 0 && (await brokerPids(this.#home)).length > 0;
    if (runs && this.#connections.size === 0 && !this.#stopped) this.connection("main");
  }

  #ensure(): Promise<BrokerSettings> {
    return (this.#ensuring ??= this.#ensureRunning().finally(() => (this.#ensuring = undefined)));
  }

  async #ensureRunning(): Promise<BrokerSettings> {
    const home = this.#home;
    if (this.#stopped) throw new Failure("broker_failed", "The local broker has been stopped.");
    if (lostSpaces(home).length > 0) await this.#acceptLoss();
    const stored = readSettings(home);
    const known = (this.#settings = stored ?? this.#settings);
    if ((await brokerPids(home)).length > 0) {
      if (stored && !this.#mustRestart) return stored;
      await endBroker(home, "SIGINT");
    }

    const { path, version } = await findBroker([this.#searchPath, known?.folder].filter(Boolean).join(":"));
    if (!existsSync(home.root)) throw new Failure("bad_home", `${home.root} has been deleted.`);
    mkdirSync(home.broker, PRIVATE_FOLDER);
    const token = known?.token ?? randomBytes(32).toString("hex");
    for (let tries = 1, port = known?.port ?? randomPort(); ; tries++, port = randomPort()) {
      const settings: BrokerSettings = { port, token, folder: dirname(path), serverVersion: version };
      if (!isDeepStrictEqual(settings, stored)) writeSettings(home, settings);
      const failure = await startBroker(home, path, settings, this.#searchPath);
      this.#mustRestart = false;
      this.#health.forgetBroker();
      if (!failure) return (this.#settings = settings);
      if (tries === PORT_TRIES || !failure.includes("address already in use"))
        throw new Failure("broker_failed", `The local nats-server did not start: ${failure}`);
      console.error(`Port ${port} is taken, so the local mesh moves. Links that were handed out need replacing.`);
    }
  }

  async #acceptLoss(): Promise<void> {
    // An orderly exit would write pieces of the old store back.
    await endBroker(this.#home, "SIGKILL");
    await pause(DELETION_MS);
    for (const space of lostSpaces(this.#home)) {
      const notice = recordLoss(this.#home, space);
      console.error(notice);
      this.onLoss?.(space, notice);
      // With every seat stopped, nobody else would make the streams that other peers send to.
      const restoring = this.connection(space).ready(Infinity).then(ensureSpace);
      inBackground(restoring, `Setting up space ${space} again failed`, console.error);
    }
  }
}

/** Below the range that the system hands out by itself, so the port is still free after a reboot. */
function randomPort(): number {
  return randomInt(20_000, 32_000);
}
