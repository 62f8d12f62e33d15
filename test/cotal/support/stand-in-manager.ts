// Stand-ins for Cotal's extension registry and its manager, written from its published contract.
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { execa } from "execa";
import type { LaunchOpts, LaunchSpec } from "../../../src/cotal/connector.ts";
import type { AuthMesh, Rights } from "../../mesh/support/stand-in-cotal-up.ts";
import { requires } from "../../support/requirements.ts";
import { until } from "../../support/until.ts";
import { ROOT, type World } from "../../support/world.ts";

const REGISTRY = `
export const registered = new Map();
export const registry = {
  register(extension) {
    const key = extension.kind + ":" + extension.name;
    if (registered.has(key)) throw new Error("duplicate " + key);
    registered.set(key, extension);
  },
};`;

const PLUGIN_STAGE = `
export async function stagePlugin(_registry, factory) {
  const staged = [];
  await factory({ register: (extension) => void staged.push(extension) });
  return staged;
}`;

/** How each kind of Cotal comes by its connectors: what its core exports, and what its loader does. */
const COTALS = {
  "registers at import": { core: REGISTRY, load: `await import("cotal-pi");` },
  "has plugin contract 1": {
    core: REGISTRY + PLUGIN_STAGE,
    load: `
      const { default: manifest } = await import("cotal-pi/package.json", { with: { type: "json" } });
      const entry = await import("cotal-pi");
      assert.equal(core.registered.size, 0, "A plugin may not register when it is imported.");
      const staged = await core.stagePlugin(core.registry, entry.default);
      assert.deepEqual(manifest.cotal, {
        contract: 1,
        provides: staged.map(({ kind, name, aliases = [] }) => ({ kind, name, aliases })),
        connectors: staged.map((each) => ({
          name: each.name,
          requires: each.requires,
          eventPlane: "eventChannel" in each,
          prompts: !!each.prompts,
          askPermissions: !!each.supportsAskPermissions,
          reasoningEvents: !!each.supportsReasoningEvents,
          setup: each.setup ?? null,
        })),
        commands: [],
        localProcesses: [],
        servicePresets: [],
      });
      for (const each of staged) core.registry.register(each);`,
  },
};
export type CotalKind = keyof typeof COTALS;
export const COTAL_KINDS = Object.keys(COTALS) as CotalKind[];

const loaderOf = (kind: CotalKind) => `
import assert from "node:assert/strict";
import * as core from "@cotal-ai/core";
${COTALS[kind].load}
const connector = core.registered.get("connector:pi");
const launches = JSON.parse(process.argv[2]).map((opts) => {
  try {
    return { spec: connector.buildLaunch(opts) };
  } catch (error) {
    return { refusal: error.message };
  }
});
const eventChannel = connector.eventChannel?.({ owner: "local", actor: "UABC" });
console.log(JSON.stringify({ registered: Object.fromEntries(core.registered), launches, eventChannel }));`;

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

/** Lays the package out as `cotal ext add` does, beside a core with this source. Returns the folder of both. */
export function installBeside(world: World, core: string | undefined) {
  const modules = "../extensions/node_modules";
  if (core !== undefined) {
    world.write(`${modules}/@cotal-ai/core/package.json`, '{ "type": "module", "exports": "./index.js" }');
    world.write(`${modules}/@cotal-ai/core/index.js`, core);
  }
  for (const name of ["package.json", "bin/run.js", "dist"])
    cpSync(join(ROOT, name), join(world.cwd, modules, "cotal-pi", name), { recursive: true });
  return join(world.cwd, modules, "..");
}

export function standInManager(world: World, kind: CotalKind = "has plugin contract 1") {
  installBeside(world, COTALS[kind].core);
  const loader = world.write("../extensions/loader.mjs", loaderOf(kind));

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
  requires("script");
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
