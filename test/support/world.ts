import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { execa, type Options } from "execa";
import which from "which";
import { needsDaemon } from "../../src/api/seat-record.ts";
import type { SeatStatus } from "../../src/api/status.ts";
import { connectTo } from "../../src/client/daemon-client.ts";
import { readLog } from "../../src/client/logs.ts";
import { locateHome } from "../../src/config/home.ts";
import { daemonSocket, Disconnected } from "../../src/daemon/protocol.ts";
import { statusOf } from "../../src/seat/status.ts";
import { findSeat } from "../../src/seat/store.ts";
import { type ModelRequest, type Script, ScriptedModel } from "../../src/terminal/demo/scripted-model.ts";
import { barePeer } from "./bare-peer.ts";
import { until } from "./until.ts";

export const ROOT = join(import.meta.dirname, "..", "..");
export const CLI = join(ROOT, "bin", "run.js");
export const PI_ENTRIES = {
  "0.79.10": join(ROOT, "node_modules/pi-0.79/dist/cli.js"),
  "1.11.0": join(ROOT, "node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js"),
};
export type PiVersion = keyof typeof PI_ENTRIES;
export const PI_VERSIONS = Object.keys(PI_ENTRIES) as PiVersion[];
/** The one that a test runs on where Pi's version cannot matter. */
export const NEWEST_PI = PI_VERSIONS.at(-1)!;

export interface WorldOptions {
  pi?: PiVersion;
  /** Pi's `settings.json`. */
  settings?: object;
  /** Fields of the model's entry in `models.json`, such as `cost` or `contextWindow`. */
  model?: object;
  /** A long run reads requests in its script, and keeps none. */
  keepRequests?: boolean;
  spares?: boolean;
  /** Processes are listed as on macOS. `TEST_AS_MACOS=1` does that to every world. */
  asMacos?: boolean;
}

/** A machine of its own for one test: home, Pi folder, PATH and scripted model. Everything else is real. */
export class World {
  static readonly open = new Set<World>();
  readonly dir = realpathSync(mkdtempSync(join(tmpdir(), "cotal-pi-test-")));
  readonly agent = join(this.dir, "agent");
  readonly cwd = join(this.dir, "work");
  readonly bin = join(this.dir, "bin");
  readonly requests: ModelRequest[] = [];
  readonly env: Record<string, string> = {
    PATH: `${this.bin}:/usr/bin:/bin`,
    HOME: this.dir,
    TMPDIR: tmpdir(),
    LANG: "C.UTF-8",
    COTAL_PI_HOME: join(this.dir, "home"),
    PI_CODING_AGENT_DIR: this.agent,
    // Whether a spare is ready depends on the load, so only the tests of spares, the soak and the benchmarks have one.
    COTAL_PI_SPARES: "off",
    PI_OFFLINE: "1",
    PI_TELEMETRY: "0",
    PI_SKIP_VERSION_CHECK: "1",
  };
  script: Script = () => ({ say: "Done." });
  model!: ScriptedModel;
  provider!: Record<string, unknown>;
  readonly #cleanUps: (() => unknown)[] = [];

  static async create({
    pi = NEWEST_PI,
    settings = {},
    model = {},
    keepRequests = true,
    spares,
    asMacos = Boolean(process.env.TEST_AS_MACOS),
  }: WorldOptions = {}) {
    const world = new World();
    if (spares) delete world.env.COTAL_PI_SPARES;
    if (asMacos)
      world.env.NODE_OPTIONS = `--require ${JSON.stringify(join(import.meta.dirname, "macos", "preload.cjs"))}`;
    World.open.add(world);
    for (const folder of [world.agent, world.cwd, world.bin]) mkdirSync(folder);
    const programs = {
      pi: PI_ENTRIES[pi],
      node: process.execPath,
      "nats-server": which.sync("nats-server"),
      "cotal-pi": CLI,
    };
    for (const [name, target] of Object.entries(programs)) symlinkSync(target, join(world.bin, name));
    world.model = new ScriptedModel((request) => {
      if (keepRequests) world.requests.push(request);
      return world.script(request);
    });
    const models = ["model", "other"].map((id) => ({ id, contextWindow: 1_000_000, maxTokens: 4000, ...model }));
    world.provider = { ...(await world.model.listen()), models };
    world.write("../agent/models.json", JSON.stringify({ providers: { scripted: world.provider } }));
    world.write(
      "../agent/settings.json",
      JSON.stringify({ defaultProvider: "scripted", defaultModel: "model", ...settings }),
    );
    return world;
  }

  get home() {
    return locateHome(this.env);
  }

  /** Writes a file, relative to the working directory, and returns its path. */
  write(name: string, content: string | Buffer, mode?: number) {
    const path = join(this.cwd, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content, { mode });
    return path;
  }

  /** Puts the programs that the sandbox needs on its PATH. */
  offerSandbox() {
    for (const name of ["bwrap", "socat", "rg"]) symlinkSync(which.sync(name), join(this.bin, name));
  }

  /** Installs an extension of the operator's. `body` is the inside of its factory, which has `pi` and `fs`. */
  extension(name: string, body: string) {
    this.write(
      `../agent/extensions/${name}.js`,
      `import fs from "node:fs";\nexport default function (pi) {\n${body}\n}\n`,
    );
  }

  cli(args: string[], { env, ...options }: Pick<Options, "env" | "input" | "cwd"> = {}) {
    return execa(process.execPath, [CLI, ...args], {
      cwd: this.cwd,
      env: { ...this.env, ...env },
      extendEnv: false,
      reject: false,
      ...options,
    });
  }

  async json(args: string[], options: Parameters<World["cli"]>[1] = {}) {
    const { stdout, stderr, exitCode } = await this.cli([...args, "--json"], options);
    if (exitCode !== 0) throw new Error(`cotal-pi ${args.join(" ")} exited ${exitCode}: ${stdout} ${stderr}`);
    return JSON.parse(stdout);
  }

  spawn(name: string, ...flags: string[]): Promise<SeatStatus> {
    return this.json(["spawn", "--name", name, ...flags]);
  }

  /** What `status` would say, but cheap enough to poll, and never reviving anything. Undefined while nobody serves an active seat. */
  async seat(name: string): Promise<SeatStatus | undefined> {
    const record = findSeat(this.home, name);
    if (!record) return undefined;
    const daemon = await connectTo(daemonSocket(this.home));
    try {
      const seat = (await daemon?.api.status({}))?.seats.find(({ id }) => id === record.id);
      if (seat) return seat;
    } catch (error) {
      if (!(error instanceof Disconnected)) throw error;
    } finally {
      daemon?.socket.destroy();
    }
    return needsDaemon(record) ? undefined : statusOf(this.home, record);
  }

  async untilSeat(name: string, wanted: SeatStatus["state"] | ((seat: SeatStatus) => unknown)) {
    const test = typeof wanted === "string" ? (seat: SeatStatus) => seat.state === wanted : wanted;
    let last: SeatStatus | undefined;
    const probe = async () => ((last = await this.seat(name)) && test(last) ? last : undefined);
    return until(
      probe,
      () => `${name} to be ${String(wanted)}. It is ${JSON.stringify(last)}\n${this.log(name).slice(-3000)}`,
    );
  }

  /** Waits for a provider request whose new messages hold the text, looking from request number `from` on. */
  untilRequest(text: string, from = 0) {
    const find = () => this.requests.slice(from).find(({ news }) => news.includes(text));
    return until(find, () => `a request with "${text}". The last had: ${this.requests.at(-1)?.news.slice(-1000)}`);
  }

  log(name: string) {
    const record = findSeat(this.home, name);
    const entries = record ? readLog(this.home, record.id) : [];
    return entries.map(({ at, kind, text }) => `${JSON.stringify({ at, kind, text })}\n`).join("");
  }

  /** A bare client on the local mesh, which must be up, or on the given broker. */
  async peer(options?: Parameters<typeof barePeer>[0], who?: Parameters<typeof barePeer>[1]) {
    const local = () => {
      const { port, token } = JSON.parse(readFileSync(join(this.home.broker, "broker.json"), "utf8"));
      return { servers: `127.0.0.1:${port}`, token };
    };
    const peer = await barePeer(options ?? local(), who);
    this.onClose(() => peer.nc.close());
    return peer;
  }

  /** The processes that this world started. Each has the world's folder somewhere in its environment. */
  processes() {
    return readdirSync("/proc").flatMap((pid) => {
      try {
        if (!/^\d+$/.test(pid) || !readFileSync(`/proc/${pid}/environ`, "utf8").includes(this.dir)) return [];
        return { pid: Number(pid), command: readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").trim() };
      } catch {
        return [];
      }
    });
  }

  pidOf(which: "daemon" | "broker" | "keeper") {
    const pattern = { daemon: /^cotal-pi daemon/, broker: /nats-server --config .*broker/, keeper: /cotal-pi-keeper/ }[
      which
    ];
    return until(() => this.processes().find(({ command }) => pattern.test(command))?.pid, `the ${which}`);
  }

  /** The pid of the spare, once the daemon would use it. On a busy machine that takes a while. */
  untilSpare() {
    const find = () => this.processes().find(({ command }) => command.startsWith("cotal-pi spare"))?.pid;
    return until(find, "a spare", 120_000);
  }

  /** Ends everything at once, as a power cut would. */
  async killAll() {
    await until(() => {
      const alive = this.processes();
      // Stopped first, so that the keeper cannot answer the daemon's death.
      for (const signal of ["SIGSTOP", "SIGKILL"] as const) for (const { pid } of alive) signalIfAlive(pid, signal);
      return alive.length === 0;
    });
  }

  onClose(cleanUp: () => unknown) {
    this.#cleanUps.unshift(cleanUp);
  }

  async close() {
    World.open.delete(this);
    await this.killAll();
    for (const cleanUp of this.#cleanUps) await cleanUp();
    this.model.close();
    for (const folder of [this.home.sockets, this.dir]) rmSync(folder, { recursive: true, force: true });
  }
}

export function signalIfAlive(pid: number, signal: NodeJS.Signals) {
  try {
    return process.kill(pid, signal);
  } catch {
    return false;
  }
}

/** Everything that a request showed the model, but for its system prompt. */
export function contextOf(request: ModelRequest | undefined) {
  return request?.messages.map(({ text }) => text).join("\n") ?? "";
}

export function sessionOf({ sessionFile }: { sessionFile: string }) {
  return readFileSync(sessionFile, "utf8");
}
