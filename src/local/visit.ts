import { execa } from "execa";
import { captureEnv } from "../config/seat-env.ts";
import { installExtension } from "../daemon/host-api.ts";
import { findPair } from "../pi/install.ts";
import { prepareSession } from "../pi/session-file.ts";
import { readEnv } from "../seat/env-store.ts";
import { planLaunch } from "../seat/launch.ts";
import { modelToStart } from "../seat/model-choice.ts";
import { readFindings } from "../seat/preflight.ts";
import { requireSeat, seatPaths } from "../seat/store.ts";
import { beginVisit } from "../seat/visit.ts";
import { VISIT } from "../tools/port.ts";
import type { Caller } from "./caller.ts";

// They describe the terminal that the person sits at, not the one that the seat was spawned from.
const OF_THE_TERMINAL = /^(TERM|TERM_\w+|COLORTERM|TMUX|TMUX_PANE|KITTY_\w+|LANG|LC_\w+|DISPLAY|WAYLAND_DISPLAY)$/;

/** Runs Pi's own interface on a seat's session, in this terminal. `lend` has to bring the seat to rest. */
export async function visit(caller: Caller, id: string, lend: () => Promise<void>): Promise<void> {
  const paths = seatPaths(caller.home, id);
  const { name } = requireSeat(caller.home, id, caller.cwd).settings.spec;
  const unlock = beginVisit(paths, name);
  try {
    await lend();
    await runPi(caller, id);
  } finally {
    unlock();
  }
}

async function runPi({ home, cwd, env: shell, warn }: Caller, id: string): Promise<void> {
  const [record, paths] = [requireSeat(home, id, cwd), seatPaths(home, id)];
  const { settings } = record;
  const { spec, sessionId } = settings;
  const env = readEnv(paths.env, settings.envId) ?? captureEnv(shell, {}, spec.cwd);
  const pair = await findPair(env, readFindings(paths).pair, [shell.PATH ?? ""]);
  const { notice } = prepareSession(paths.session(sessionId), sessionId, spec, undefined);
  if (notice) warn(notice);
  const launch = planLaunch(settings, paths, env, pair, installExtension(home), modelToStart(record, settings));
  const terminal = Object.fromEntries(Object.entries(shell).filter(([variable]) => OF_THE_TERMINAL.test(variable)));
  const { exitCode, signal } = await execa(launch.binary, launch.args, {
    cwd: launch.cwd,
    env: { ...launch.env, ...terminal, [VISIT]: "1" },
    extendEnv: false,
    stdio: "inherit",
    reject: false,
  });
  if (exitCode !== 0) warn(`Pi ended with ${signal ?? `code ${exitCode}`}.`);
}
