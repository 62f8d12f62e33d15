import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { DownRequest } from "../api/calls.ts";
import { Failure } from "../api/errors.ts";
import { needsSupervisor } from "../api/seat-record.ts";
import { isFolder } from "../base/files.ts";
import { readHome } from "../seat/store.ts";
import { seatsOfTeam } from "../seat/team-match.ts";
import type { Context } from "./context.ts";
import type { Client } from "./types.ts";

/** The file is not read, so a team can be stopped even when its file is broken or gone. */
export async function downTeam(
  { home, cwd, daemon, warn }: Context,
  file: string,
  request: () => DownRequest,
): ReturnType<Client["down"]> {
  // The records are those of this version only if the daemon is.
  await daemon.running();
  const team = resolve(cwd, file);
  const seats = seatsOfTeam(team, readHome(home).records);
  if (seats.length === 0 && (!existsSync(team) || isFolder(team)))
    throw new Failure("bad_team_file", `No team file at ${team}.`, {
      fix: { lead: "Check the path, or stop a single seat with:", command: "pause", args: ["NAME"] },
    });
  if (!seats.some(needsSupervisor)) return { stopped: [], daemon: false };
  if (seats.some(({ id }) => id === request().caller))
    warn("This command runs in a seat, so that seat stops when its turn has ended.");
  return {
    stopped: await daemon.call((api) => api.downTeam({ ...request(), team })),
    daemon: false,
  };
}
