import { accessSync, constants, existsSync, statfsSync, statSync } from "node:fs";
import { Failure } from "../api/errors.ts";
import { completeIdentity, OPERATOR_NAME } from "../api/identity.ts";
import { describeMesh, type MeshAddress, type MeshChoice } from "../api/mesh-address.ts";
import type { MeshFlags } from "../api/seat-options.ts";
import { isRetired } from "../api/seat-record.ts";
import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import type { Finding } from "../api/status.ts";
import { describe } from "../base/errors.ts";
import { ancestors } from "../base/files.ts";
import { isOlder } from "../base/text.ts";
import { within } from "../base/time.ts";
import { projectFolder } from "../config/checkout.ts";
import { readCreds } from "../config/creds.ts";
import type { Home } from "../config/home.ts";
import { chooseMesh } from "../config/mesh-choice.ts";
import { trustWarning } from "../config/pi-project.ts";
import { captureEnv } from "../config/seat-env.ts";
import { diagnoseBroker } from "../daemon/broker/health.ts";
import { addressOf, brokerPids, findBroker, readSettings, versionWarning } from "../daemon/broker/process.ts";
import { fullDiskProblem, lossNotices } from "../daemon/broker/store.ts";
import { requireGit } from "../git/git.ts";
import { explainRefusal } from "../mesh/advice.ts";
import { dial, type Wire } from "../mesh/dial.ts";
import { unlessMissing, warningsForDoctor } from "../mesh/streams.ts";
import { streamName } from "../mesh/subjects.ts";
import { spawnPi } from "../pi/handle.ts";
import { findPair } from "../pi/install.ts";
import type { Model } from "../pi/model-check.ts";
import { PiProcess } from "../pi/process.ts";
import { judgePi } from "../pi/spare-probe.ts";
import { findPrograms, probe } from "../process/sandbox/bubblewrap.ts";
import { readSeats, seatIds } from "../seat/store.ts";
import { type Caller, type Context, versionNotice } from "./daemon-client.ts";
import { meshesOfSeats, namesMesh } from "./mesh/operator-mesh.ts";
import { replicationOf } from "./mesh/replicated-space.ts";

/** Throws what is wrong with the home's own broker. It starts nothing, and a broker that is not running is no fault. */
async function probeLocalBroker(home: Home): Promise<void> {
  const problems = [fullDiskProblem(home) ?? (await faultOfProcess(home)) ?? [], lossNotices(home)].flat();
  if (problems.length > 0) throw new Failure("broker_failed", problems.join(" "));
}

async function faultOfProcess(home: Home): Promise<string | undefined> {
  const [pid] = await brokerPids(home);
  const settings = pid ? readSettings(home) : undefined;
  if (!settings) return undefined;
  const client = { name: OPERATOR_NAME, actor: completeIdentity().actor };
  const diagnosis = await diagnoseBroker(addressOf(settings, "main"), client);
  if (diagnosis.kind === "well") return undefined;
  const fault =
    diagnosis.kind === "frozen" ? "is frozen: it runs and does not answer" : `cannot store mail (${diagnosis.why})`;
  return `The local broker (nats-server, pid ${pid}) ${fault}. End it with "kill -9 ${pid}", and it is started again with its mail.`;
}

// From 2.15 on a stream takes 1,000 by default, and does not report that limit.
const MANY_CONSUMERS = { from: 900, to: 1000 };

/** What `doctor` finds on a remote mesh, which it calls `name`. It changes nothing there. */
async function examineMesh(address: MeshAddress, name: string): Promise<{ version: string; warnings: string[] }> {
  const { actor } = address.creds ? readCreds(address.creds) : completeIdentity();
  const wire = await dial(address, { name: OPERATOR_NAME, actor });
  try {
    const { version = "", jetstream, cluster } = wire.nc.info ?? {};
    const kept = await replicationOf(wire).catch((cause: unknown) => {
      if (jetstream || address.domain) throw new Error(`${name}: ${explainRefusal(cause)}`, { cause });
      throw new Error(
        `${name} has no JetStream. Start its nats-server with --jetstream, or if it is a leaf node, give --js-domain.`,
        { cause },
      );
    });
    // A leaf node calls itself a cluster too, but has no other nodes to advertise.
    const isCluster = cluster !== undefined && (wire.nc.info?.connect_urls?.length ?? 0) > 1;
    return { version, warnings: [...warningsForDoctor(kept, isCluster), ...(await consumerWarnings(wire, version))] };
  } finally {
    await wire.nc.close();
  }
}

async function consumerWarnings({ jsm, space, authenticated }: Wire, version: string): Promise<string[]> {
  if (authenticated || isOlder(version, "2.15.0")) return [];
  const count = (await unlessMissing(jsm.streams.info(streamName(space, "DM"))))?.state.consumer_count ?? 0;
  if (count < MANY_CONSUMERS.from || count > MANY_CONSUMERS.to) return [];
  return [
    `The space has ${count} inboxes, and this broker allows 1,000 unless its settings have: jetstream { limits { default_max_consumers: -1 } }`,
  ];
}

type CheckResult = Omit<Finding, "check">;

const LOW_DISK_BYTES = 200 * 1024 * 1024;

function examine(caller: Caller, flags: MeshFlags): Promise<Finding[]> {
  const { home, cwd } = caller;
  const env = captureEnv(caller.env, {}, cwd);
  const checks: Record<string, () => CheckResult | Promise<CheckResult>> = {
    node: () => ok(`Node ${process.versions.node}`),
    pi: async () => judgePi(home.root, await findPair(env)),
    models: () => checkModels(env, cwd),
    broker: () => checkBroker(caller, flags),
    home: () => checkHome(home),
    git: () => checkGit(home, env),
    sandbox: () => checkSandbox(home, env),
    trust: () => checkTrust(env, [cwd, ...activeSpecs(home).map((spec) => projectFolder(spec))]),
  };
  return Promise.all(
    Object.entries(checks).map(async ([check, run]): Promise<Finding> => {
      try {
        return { check, ...(await run()) };
      } catch (error) {
        return { check, level: "problem", message: describe(error) };
      }
    }),
  );
}

async function checkModels(env: SeatEnv, cwd: string): Promise<CheckResult> {
  const ignore = (): void => undefined;
  const pair = await findPair(env);
  const launch = { binary: pair.pi.path, cwd, env: { ...env, PATH: pair.searchPath } };
  const pi = new PiProcess(spawnPi({ ...launch, args: ["--mode", "rpc", "--no-session"] }), {
    event: ignore,
    streaming: ignore,
    stderr: ignore,
  });
  try {
    const answer = await within(60_000, pi.request<{ models: Model[] }>({ type: "get_available_models" }));
    const providers = [...new Set(answer?.models.map(({ provider }) => provider))];
    if (providers.length > 0) return ok(`A seat would have keys for: ${providers.join(", ")}`);
    return {
      level: "problem",
      message: "A seat would have no model with a key. Export a provider's API key, or run pi and /login.",
    };
  } catch (cause) {
    throw new Error(`${describe(cause)} ${pi.stderr} Run pi by itself to see what it needs.`, { cause });
  } finally {
    await pi.stop();
  }
}

async function checkBroker(caller: Caller, flags: MeshFlags): Promise<CheckResult> {
  await probeLocalBroker(caller.home);
  const verdicts = await Promise.all(meshesToCheck(caller, flags).map((mesh) => checkMesh(caller, mesh)));
  const message = verdicts.map((verdict) => verdict.message).join("\n");
  return verdicts.every(({ level }) => level === "ok") ? ok(message) : warn(message);
}

/** The mesh that is named. If none is, those of this home's seats, or else the one that a new seat would join. */
function meshesToCheck(caller: Caller, flags: MeshFlags): MeshChoice[] {
  const chosen = chooseMesh(flags, caller.env, caller.cwd);
  if (namesMesh(flags) || chosen.kind === "remote") return [chosen];
  const inUse = meshesOfSeats({ ...caller, warn: () => undefined }, false);
  const remote = inUse.filter(({ kind }) => kind === "remote");
  return remote.length > 0 && remote.length === inUse.length ? remote : [chosen, ...remote];
}

async function checkMesh({ env }: Caller, mesh: MeshChoice): Promise<CheckResult> {
  const name = describeMesh(mesh);
  const { version, warnings } =
    mesh.kind === "local"
      ? { ...(await findBroker(env.PATH ?? "")), warnings: [] }
      : await examineMesh(mesh.address, name);
  const powerCut =
    mesh.kind === "local" && isOlder(version, "2.10.0") ? " Below 2.10 a power cut can also lose the newest mail." : "";
  const ofVersion = versionWarning(version);
  const all = [...(ofVersion ? [ofVersion + powerCut] : []), ...warnings];
  if (all.length === 0) return ok(`nats-server ${version} for ${name}`);
  return warn(mesh.kind === "local" ? all.join(" ") : `${name}: ${all.join(" ")}`);
}

function checkHome(home: Home): CheckResult {
  const nearest = ancestors(home.root).find((folder) => existsSync(folder)) ?? "/";
  try {
    accessSync(nearest, constants.W_OK);
    if (!statSync(nearest).isDirectory()) throw new Error(`${nearest} is not a folder`);
  } catch (cause) {
    throw new Error(`Cannot use ${home.root}: ${describe(cause)}. Set COTAL_PI_HOME to a folder of your own.`, {
      cause,
    });
  }
  readSeats(home, seatIds(home), (problem) => {
    throw new Error(problem);
  });
  if (nearest === home.root && (statSync(nearest).mode & 0o077) !== 0)
    return warn(`${home.root} is open to other users. Run chmod 700 on it.`);
  const { bavail, bsize } = statfsSync(nearest);
  return bavail * bsize < LOW_DISK_BYTES
    ? warn(`The disk of ${home.root} is nearly full. Free some space.`)
    : ok(home.root);
}

/** Without a seat that has a worktree, a git that is missing or too old stops nothing yet. */
async function checkGit(home: Home, env: SeatEnv): Promise<CheckResult> {
  try {
    return ok(`git ${await requireGit(env)}`);
  } catch (error) {
    if (activeSpecs(home).some(({ worktree }) => worktree)) throw error;
    return warn(`--worktree and init would not work here. ${describe(error)}`);
  }
}

function activeSpecs(home: Home): SeatSpec[] {
  return readSeats(home, seatIds(home), () => undefined).flatMap((record) =>
    isRetired(record) ? [] : record.settings.spec,
  );
}

/** Without a seat that wants it, nothing is wrong with a machine that has no sandbox. */
function checkSandbox(home: Home, env: SeatEnv): CheckResult {
  try {
    const programs = findPrograms(env);
    probe(programs);
    return ok(`--sandbox works, with ${programs.bwrap}`);
  } catch (error) {
    if (activeSpecs(home).some(({ sandbox }) => sandbox)) throw error;
    return ok(`No seat needs one. --sandbox would not work here. ${describe(error)}`);
  }
}

function checkTrust(env: SeatEnv, folders: string[]): CheckResult {
  const warnings = [...new Set(folders)].flatMap((folder) => trustWarning(env, folder) ?? []);
  return warnings.length > 0 ? warn(warnings.join(" ")) : ok("No project's files are being skipped");
}

function ok(message: string): CheckResult {
  return { level: "ok", message };
}

function warn(message: string): CheckResult {
  return { level: "warning", message };
}

export async function doctor(context: Context, flags: MeshFlags = {}): Promise<{ findings: Finding[] }> {
  const [findings, daemon] = await Promise.all([examine(context, flags), checkDaemon(context)]);
  return { findings: [...findings, { check: "daemon", ...daemon }] };
}

async function checkDaemon(context: Context): Promise<Omit<Finding, "check">> {
  try {
    const daemon = await context.daemon.ofAnyVersion();
    const notice = daemon && versionNotice(daemon);
    if (notice) return { level: "warning", message: notice };
    return { level: "ok", message: daemon ? `The daemon runs as pid ${daemon.pid}` : "No daemon is running" };
  } catch (error) {
    return { level: "problem", message: describe(error) };
  }
}
