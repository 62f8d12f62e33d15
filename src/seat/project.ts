// Which seats a folder means. One home runs the teams of several projects, and a command in one leaves the others alone.
import { dirname, sep } from "node:path";
import { principalOf } from "../api/identity.ts";
import { describeMesh } from "../api/mesh-address.ts";
import type { SeatRecord } from "../api/seat-record.ts";
import { projectFolder, projectOf, teamFileAbove } from "../config/checkout.ts";
import type { Home } from "../config/home.ts";
import type { Project } from "../tasks/rows.ts";
import { teamAt } from "./namesakes.ts";
import { readSeats, realFolder, seatIds } from "./store.ts";

/**
 * The project of the nearest team at or above a folder, also of one that has never been up. Its folders are that of its
 * file and those that its seats work in. Outside any team's folder there is none, and a command means the whole home.
 */
export function projectAt(cwd: string, records: readonly SeatRecord[]): Project | undefined {
  const here = realFolder(cwd);
  const [file, near] = [teamFileAbove(here), teamAt(here, records)];
  const roots = new Set(
    file && dirname(file).length >= near.depth ? [dirname(file)] : near.seats.flatMap(teamFolderOf),
  );
  const [folder] = roots;
  if (folder === undefined) return undefined;
  const isOfTeam = (record: SeatRecord): boolean => teamFolderOf(record).some((each) => roots.has(each));
  // A thousand seats have few folders between them, and each folder is looked up on the disk.
  const byFolder = [...Map.groupBy(records, ({ settings }) => projectFolder(settings.spec))].map(([path, seats]) => ({
    path: realFolder(path),
    seats,
  }));
  const folders = [...roots, ...byFolder.filter(({ seats }) => seats.some(isOfTeam)).map(({ path }) => path)];
  const members = byFolder.filter(({ path }) => isAmong(folders, path)).flatMap(({ seats }) => seats);
  const own = new Set(folders.map(projectOf));
  return {
    folder,
    keysFrom: projectOf(here),
    seatIds: new Set(members.map(({ id }) => id)),
    principals: members.map(({ settings }) => principalOf(settings.identity)),
    meshes: [...new Set(members.map(({ settings }) => describeMesh(settings.spec.mesh)))],
    folders: [...own],
    otherFolders: [...new Set(records.flatMap(teamFolderOf))].filter((each) => !own.has(each)),
  };
}

/** The project that a command means, from what is stored. `status` names the records that cannot be read. */
export function projectHere({ home, cwd }: { home: Home; cwd: string }, everywhere = false): Project | undefined {
  return everywhere
    ? undefined
    : projectAt(
        cwd,
        readSeats(home, seatIds(home), () => undefined),
      );
}

/** Without a project, every seat is in it. */
export function seatsIn<Seat extends { id: string }>(project: Project | undefined, seats: readonly Seat[]): Seat[] {
  return seats.filter(({ id }) => project?.seatIds.has(id) ?? true);
}

function teamFolderOf({ settings: { spec } }: SeatRecord): string[] {
  return spec.team ? [dirname(spec.team)] : [];
}

/** A folder further down that has a team file of its own is another project. */
function isAmong(folders: readonly string[], path: string): boolean {
  const file = teamFileAbove(path);
  const floor = file ? dirname(file).length : 0;
  return folders.some((folder) => folder.length >= floor && `${path}${sep}`.startsWith(folder.replace(/\/?$/, sep)));
}
