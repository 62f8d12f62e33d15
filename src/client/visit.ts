import { execa } from "execa";
import type { DaemonApi } from "../api/calls.ts";
import { captureEnv } from "../config/seat-env.ts";
import { VISIT } from "../mail/port.ts";
import { noteChild } from "../process/notes.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { withUmask } from "../process/tree.ts";
import { requireSeat, seatPaths } from "../seat/store.ts";
import { beginVisit } from "../seat/visit.ts";
import type { Context } from "./daemon-client.ts";

// They describe the terminal that the person sits at, not the one that the seat was spawned from.
const OF_THE_TERMINAL = /^(TERM|TERM_\w+|COLORTERM|TMUX|TMUX_PANE|KITTY_\w+|LANG|LC_\w+|DISPLAY|WAYLAND_DISPLAY)$/;

/** Runs Pi's own interface on a seat's session, in this terminal.  */
export async function visit(context: Context, id: string): Promise<void> {
  const { home, cwd, env, daemon } = context;
  const { spec } = requireSeat(home, id, cwd).settings;
  const unlock = beginVisit(seatPaths(home, id), spec.name);
  try {
    await runPi(
      context,
      await daemon.call((api) => api.lend({ id, env: captureEnv(env, {}, spec.cwd), path: env.PATH ?? "" })),
    );
  } finally {
    unlock();
  }
}

async function runPi(
  { env: shell, warn }: Context,
  { notice, ...launch }: Awaited<ReturnType<DaemonApi["lend"]>>,
): Promise<void> {
  if (notice) warn(notice);
  const terminal = Object.fromEntries(Object.entries(shell).filter(([variable]) => OF_THE_TERMINAL.test(variable)));
  const pi = withUmask(launch.env, () =>
    execa(launch.binary, launch.args, {
      cwd: launch.cwd,
      env: { ...launch.env, ...terminal, [VISIT]: "1" },
      extendEnv: false,
      stdio: "inherit",
      reject: false,
    }),
  );
  noteChild(pi.nodeChildProcess, launch.env[SEAT_MARKER]);
  const { exitCode, signal } = await pi;
  if (exitCode !== 0) warn(`Pi ended with ${signal ?? `code ${exitCode}`}.`);
}
