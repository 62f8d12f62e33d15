import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import split from "split2";
import { createSession } from "../../src/pi/session-file.ts";
import { until } from "../support/until.ts";
import { ROOT, type World } from "../support/world.ts";
import type { Bench } from "./stopwatch.ts";

export function sessionFile(world: World, copyOf?: string) {
  const id = randomUUID();
  const path = join(world.dir, `${id}.jsonl`);
  if (copyOf) copyFileSync(copyOf, path);
  else createSession(path, id, world.cwd);
  return path;
}

/** Pi in RPC mode with nothing of ours, unless `env` points it at another agent folder. */
export function barePi(world: World, session = sessionFile(world), env: Record<string, string> = {}) {
  const child = spawn(join(world.bin, "pi"), ["--mode", "rpc", "--session", session], {
    cwd: world.cwd,
    env: { ...world.env, ...env },
    stdio: ["pipe", "pipe", "inherit"],
  });
  const lines = child.stdout.pipe(split()).resume();
  const exited = once(child, "exit");
  const ask = (command: object, awaited: string) => {
    child.stdin.write(`${JSON.stringify(command)}\n`);
    return new Promise<void>((resolve) => {
      const look = (line: string) => line.includes(awaited) && (lines.off("data", look), resolve());
      lines.on("data", look);
    });
  };
  return {
    pid: child.pid!,
    ready: () => ask({ type: "get_state" }, '"command":"get_state"'),
    prompt: (message = "Hello") => ask({ type: "prompt", message }, '"type":"agent_settled"'),
    stop: () => (child.kill("SIGTERM"), exited),
  };
}

/** From starting a bare Pi, with its prompt already on stdin, to its first provider request. */
export async function bareStart({ world, untilRequest }: Bench, copyOf?: string) {
  const session = sessionFile(world, copyOf);
  let turn: Promise<unknown> | undefined;
  const ms = await untilRequest(() => {
    const pi = barePi(world, session);
    turn = pi.prompt().then(pi.stop);
  });
  await turn;
  return ms;
}

export function pm2Of(world: World) {
  const home = join(world.dir, "pm2");
  // These keep pm2 from asking its makers' server for a newer version.
  const offline = { PM2_HOME: home, PM2_DISCRETE_MODE: "true", PM2_DISABLE_VERSION_CHECK: "true" };
  const run = (args: string[], env = {}) =>
    execa(process.execPath, [join(ROOT, "node_modules/pm2/bin/pm2"), ...args], {
      cwd: world.cwd,
      env: { ...world.env, ...offline, ...env },
      extendEnv: false,
    });
  return {
    run,
    startPi: (name: string, args: string[], env = {}) =>
      run(
        ["start", join(world.bin, "pi"), "--name", name, "--interpreter", "none", "--", "--mode", "rpc", ...args],
        env,
      ),
    // pm2 prints 0 for an app that is down, so its word is taken only for a process that this world started.
    pidOf: (name: string) =>
      until(async () => {
        const said = Number((await run(["pid", name])).stdout);
        return world.processes().find(({ pid }) => pid === said)?.pid;
      }, `pm2 to run ${name}`),
    daemonPid: () => Number(readFileSync(join(home, "pm2.pid"), "utf8")),
  };
}
