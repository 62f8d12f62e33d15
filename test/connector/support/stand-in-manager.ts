// Stand-ins for Cotal's extension registry and its manager, written from its published contract.
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { execa } from "execa";
import type { LaunchOpts, LaunchSpec } from "../../../src/connector/connector.ts";
import type { AuthMesh, Rights } from "../../mesh/support/stand-in-cotal-up.ts";
import { until } from "../../support/until.ts";
import { ROOT, type World } from "../../support/world.ts";

const STAND_IN_REGISTRY = `
export const registered = new Map();
export const registry = {
  register(extension) {
    const key = extension.kind + ":" + extension.name;
    if (registered.has(key)) throw new Error("duplicate " + key);
    registered.set(key, extension);
  },
};`;

const STAND_IN_LOADER = `
import { registered } from "@cotal-ai/core";
await import("cotal-pi");
const launches = JSON.parse(process.argv[2]).map((opts) => {
  try {
    return { spec: registered.get("connector:pi").buildLaunch(opts) };
  } catch (error) {
    return { refusal: error.message };
  }
});
const eventChannel = registered.get("connector:pi").eventChannel?.({ owner: "local", actor: "UABC" });
console.log(JSON.stringify({ registered: Object.fromEntries(registered), launches, eventChannel }));`;

/** The settings of the persona that Cotal writes for a new user. */
export const STOCK_PERSONA = `---
name: default_agent
role: default
subscribe: []
allowSubscribe: [">"]
allowPublish: [">"]
capabilities: [spawn, run]
---
Help out.
`;

const quote = (word: string) => `'${word.replaceAll("'", "'\\''")}'`;

/** Lays the package out beside the registry, as `cotal ext add` does. */
export function standInManager(world: World) {
  const modules = "../extensions/node_modules";
  world.write(`${modules}/@cotal-ai/core/package.json`, '{ "type": "module", "exports": "./index.js" }');
  world.write(`${modules}/@cotal-ai/core/index.js`, STAND_IN_REGISTRY);
  const loader = world.write("../extensions/loader.mjs", STAND_IN_LOADER);
  const installed = join(world.cwd, modules, "cotal-pi");
  for (const name of ["package.json", "bin/run.js", "dist"])
    cpSync(join(ROOT, name), join(installed, name), { recursive: true });

  async function load(options: LaunchOpts[], env: Record<string, string> = {}) {
    const { stdout } = await execa(process.execPath, [loader, JSON.stringify(options)], {
      env: { ...world.env, TMPDIR: world.dir, ...env },
      extendEnv: false,
    });
    return JSON.parse(stdout) as {
      registered: object;
      eventChannel?: string;
      launches: { spec?: LaunchSpec; refusal?: string }[];
    };
  }

  async function launch(opts: LaunchOpts & { servers: string }, env?: Record<string, string>) {
    const { spec, refusal } = (await load([opts], env)).launches[0]!;
    if (!spec) throw new Error(refusal);
    return { spec, ...(await runInTerminal(world, spec)) };
  }

  return { load, launch };
}

/** A manager on an authenticated mesh. Starting an agent again gives it the same identity, as after `--preserve-state`. */
export function managerOn(world: World, mesh: AuthMesh) {
  const manager = standInManager(world);
  async function provision(name: string, rights: Rights = {}, particular: Partial<LaunchOpts> = {}) {
    const minted = await mesh.mint(name, rights);
    const { actor: id, lifecycleUid, creds, principal } = minted;
    const allowPublish = [...(rights.post ?? []), ...(rights.events ? [`events.${principal}`] : [])];
    const access = { role: rights.role, allowSubscribe: rights.read ?? [], allowPublish };
    const opts = { space: "main", name, id, lifecycleUid, creds, ...access, ...particular };
    const launch = (changes: Partial<LaunchOpts> = {}) =>
      manager.launch({ ...opts, ...changes, servers: mesh.broker.url });

    /** Presence alone means ready, and only an exit before that has its last line reported. */
    async function start(changes?: Partial<LaunchOpts>) {
      const earlier = (await mesh.peer.presence(principal))?.runtime.id;
      const run = await launch(changes);
      let hasExited = false;
      void run.exitCode.then(() => (hasExited = true));
      const isReady = async () => {
        const row = await mesh.peer.presence(principal);
        return row && row.status !== "offline" && row.lifecycleUid === lifecycleUid && row.runtime.id !== earlier;
      };
      if ((await until(async () => ((await isReady()) ? "ready" : hasExited), run.screen)) !== "ready")
        throw new Error(run.lastLine());
      return { ...run, stop: () => (process.kill(run.pid, "SIGTERM"), run.exitCode) };
    }
    return { ...minted, launch, start };
  }
  return { provision };
}

/** Runs a command in a real 120x32 pseudo-terminal, with `env` as its whole environment. */
export async function runInTerminal(world: World, { command, args, env }: Omit<LaunchSpec, "artifacts">) {
  const pidFile = world.write("../terminal.pid", "");
  const words = [...Object.entries(env).map(([name, value]) => `${name}=${value}`), command, ...args];
  const file = world.write(
    "../terminal.sh",
    `stty cols 120 rows 32; echo $$ > ${quote(pidFile)}; exec env -i ${words.map(quote).join(" ")}`,
  );
  const terminal = execa("script", ["-qefc", `exec sh ${quote(file)}`, "/dev/null"], {
    cwd: world.cwd,
    env: world.env,
    extendEnv: false,
    reject: false,
  });
  let output = "";
  terminal.stdout.on("data", (text) => (output += text));
  const screen = () => stripVTControlCharacters(output).replaceAll("\r", "");
  return {
    pid: await until(() => Number(readFileSync(pidFile, "utf8"))),
    screen,
    /** The last row of the screen, which the manager reports as the cause of a failure. */
    lastLine: () =>
      screen()
        .trimEnd()
        .split("\n")
        .at(-1)
        ?.match(/.{1,120}/g)
        ?.at(-1),
    exitCode: terminal.then(({ exitCode }) => exitCode),
    type: (keys: string) => terminal.stdin.write(keys),
    hangUp: () => terminal.kill("SIGKILL"),
  };
}
