import { accessSync, constants, existsSync, statfsSync, statSync } from "node:fs";
import { describeMesh, type MeshChoice } from "../api/mesh-address.ts";
import type { MeshFlags } from "../api/seat-options.ts";
import { isRetired } from "../api/seat-record.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import type { Finding } from "../api/status.ts";
import { describe } from "../base/errors.ts";
import { projectFolder } from "../config/checkout.ts";
import type { Home } from "../config/home.ts";
import { chooseMesh } from "../config/mesh-choice.ts";
import { ancestors } from "../config/recorded-mesh.ts";
import { trustWarning } from "../config/pi-project.ts";
import { captureEnv } from "../config/seat-env.ts";
import { within } from "../base/time.ts";
import { spawnPi } from "../pi/handle.ts";
import type { Model } from "../pi/model-check.ts";
import { findPair } from "../pi/install.ts";
import { PiProcess } from "../pi/process.ts";
import { judgePi } from "../pi/spare-probe.ts";
import { findPrograms, probe } from "../sandbox/programs.ts";
import { readSeats, seatIds } from "../seat/store.ts";
import { findBroker, versionWarning } from "../daemon/broker-binary.ts";
import { probeLocalBroker } from "./broker-probe.ts";
import type { Caller } from "./caller.ts";
import { isOlder } from "../base/order.ts";
import { examineMesh } from "./mesh-check.ts";
import { meshesOfSeats, namesMesh } from "./operator-mesh.ts";

type Verdict = Omit<Finding, "check">;

const LOW_DISK_BYTES = 200 * 1024 * 1024;

export function examine(caller: Caller, flags: MeshFlags): Promise<Finding[]> {
  const { home, cwd } = caller;
  const env = captureEnv(caller.env, {}, cwd);
  const checks: Record<string, () => Verdict | Promise<Verdict>> = {
    node: () => ok(`Node ${process.versions.node}`),
    pi: async () => judgePi(home.root, await findPair(env)),
    models: () => checkModels(env, cwd),
    broker: () => checkBroker(caller, flags),
    home: () => checkHome(home),
    sandbox: () => checkSandbox(home, env),
    trust: () =>
      checkTrust(env, [
        cwd,
        ...readSeats(home, seatIds(home), () => undefined).flatMap((record) =>
          isRetired(record) ? [] : projectFolder(record.settings.spec),
        ),
      ]),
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

async function checkModels(env: SeatEnv, cwd: string): Promise<Verdict> {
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

async function checkBroker(caller: Caller, flags: MeshFlags): Promise<Verdict> {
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

async function checkMesh({ env }: Caller, mesh: MeshChoice): Promise<Verdict> {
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

function checkHome(home: Home): Verdict {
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

/** Without a seat that wants it, nothing is wrong with a machine that has no sandbox. */
function checkSandbox(home: Home, env: SeatEnv): Verdict {
  try {
    const programs = findPrograms(env);
    probe(programs);
    return ok(`--sandbox works, with ${programs.bwrap}`);
  } catch (error) {
    const seats = readSeats(home, seatIds(home), () => undefined);
    if (seats.some((record) => record.settings.spec.sandbox && !isRetired(record))) throw error;
    return ok(`No seat needs one. --sandbox would not work here. ${describe(error)}`);
  }
}

function checkTrust(env: SeatEnv, folders: string[]): Verdict {
  const warnings = [...new Set(folders)].flatMap((folder) => trustWarning(env, folder) ?? []);
  return warnings.length > 0 ? warn(warnings.join(" ")) : ok("No project's files are being skipped");
}

function ok(message: string): Verdict {
  return { level: "ok", message };
}

function warn(message: string): Verdict {
  return { level: "warning", message };
}
