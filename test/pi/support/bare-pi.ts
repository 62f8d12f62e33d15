import { existsSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { spawnPi } from "../../../src/pi/handle.ts";
import { PiProcess } from "../../../src/pi/process.ts";
import { createSession } from "../../../src/pi/session-file.ts";
import { SEAT_MARKER } from "../../../src/process/table.ts";
import { brand, markFor, reap } from "../../../src/process/tree.ts";
import { until } from "../../support/until.ts";
import { PI_ENTRIES, type World } from "../../support/world.ts";

/** A real Pi with a seat's marker and session, but no supervisor and no extension of ours. */
export async function barePi(
  world: World,
  { args = [] as string[], env = world.env, binary = join(world.bin, "pi") } = {},
) {
  const mark = markFor(world.dir);
  const session = join(world.dir, "session.jsonl");
  if (!existsSync(session)) createSession(session, "s", world.cwd);
  let ends = 0;
  const pi = new PiProcess(
    spawnPi({
      binary,
      args: ["--mode", "rpc", "--session", session, ...args],
      cwd: world.cwd,
      env: { ...env, [SEAT_MARKER]: mark },
    }),
    { event: ({ type }) => (ends += type === "agent_end" ? 1 : 0), streaming: () => {}, stderr: () => {} },
  );
  world.onClose(() => reap(SEAT_MARKER, new Set([mark])));
  brand(pi.pid!, mark);
  await pi.request({ type: "get_state" });
  const prompt = (message: string) => pi.request({ type: "prompt", message, streamingBehavior: "followUp" });
  /** Runs a whole turn, and returns its last request. */
  const turn = async (message: string) => {
    const before = ends;
    await prompt(message);
    await until(() => ends > before);
    return world.requests.at(-1)!;
  };
  return { pi, mark, session, prompt, turn };
}

/** The model runs what follows "run: " as a shell command, and otherwise just answers. */
export function obeyRun(world: World) {
  world.script = ({ news }) =>
    news.startsWith("run: ") ? { call: ["bash", { command: news.slice(5) }] } : { say: "Done." };
}

/** Installs a stdio MCP server named docs, which has a child of its own. */
export function installMcpServer(world: World, settings: object = {}) {
  const server = world.write(
    "../server.cjs",
    `require("child_process").spawn("sleep", ["7001"], { detached: true, stdio: "ignore" });
    require("readline").createInterface(process.stdin).on("close", process.exit).on("line", (line) => {
      const { id, method, params } = JSON.parse(line);
      const tools = ["look-up", "erase"].map((name) => ({ name, description: name, inputSchema: { type: "object" } }));
      const result = method === "initialize"
        ? { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "docs", version: "1" } }
        : method === "tools/call" ? { content: [{ type: "text", text: "called " + params.name }] } : { tools };
      if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
    });`,
  );
  world.write(
    "../agent/mcp.json",
    JSON.stringify({ mcpServers: { docs: { command: "node", args: [server], ...settings } } }),
  );
}

/**
 * Installs Pi 1.99.0, which is the newest real Pi under an entry of its own. `atLoad` runs when its modules are loaded,
 * and `atStart` when it is run. Both can use Pi's `main`.
 */
export function installNextPi(world: World, { atLoad = "", atStart = "main(process.argv.slice(2));" } = {}) {
  const real = JSON.stringify(join(dirname(PI_ENTRIES["1.11.0"]), "index.js"));
  world.write("../next/package.json", '{ "type": "module" }');
  world.write(
    "../next/dist/index.js",
    `import { main } from ${real};\n${atLoad}\nexport function start() { ${atStart} }`,
  );
  const entry = world.write(
    "../next/dist/cli.js",
    `#!/usr/bin/env node\nif (process.argv[2] === "--version") console.log("1.99.0");\nelse (await import("./index.js")).start();`,
    0o755,
  );
  rmSync(join(world.bin, "pi"));
  symlinkSync(entry, join(world.bin, "pi"));
}
