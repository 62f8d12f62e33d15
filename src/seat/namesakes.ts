import { basename, dirname, sep } from "node:path";
import { isSameMesh, type MeshChoice } from "../api/mesh-address.ts";
import { isRetired, type SeatRecord, wantedSettings } from "../api/seat-record.ts";
import { TEAM_FILE } from "../api/seat-spec.ts";
import { projectFolder } from "../config/checkout.ts";

// A name is unique in one space of one mesh. Namesakes are the seats of a home that have had one name, oldest first.

/** The seat that has the name on a mesh. One that is about to move there has it already. */
export function holderOn(mesh: MeshChoice, namesakes: readonly SeatRecord[]): SeatRecord | undefined {
  const there = namesakes.filter((record) =>
    [record.settings, wantedSettings(record)].some(({ spec }) => isSameMesh(spec.mesh, mesh)),
  );
  return there.findLast((record) => !isRetired(record)) ?? there.at(-1);
}

/** The seats that a name may mean in a folder. With more than one it is ambiguous. */
export function meantIn(cwd: string | undefined, namesakes: readonly SeatRecord[], space?: string): SeatRecord[] {
  const holders = holdersAmong(namesakes).filter(
    ({ settings }) => (space ?? settings.spec.mesh.space) === settings.spec.mesh.space,
  );
  const near = cwd === undefined ? [] : teamAt(cwd, holders).seats;
  const chosen = near.length > 0 ? near : holders;
  const live = chosen.filter((record) => !isRetired(record));
  return live.length > 0 ? live : chosen;
}

/**
 * The seats of the team whose folder is nearest above `cwd`. A team's folders are that of its file and those that its
 * seats work in. If that leaves several teams, all their seats are given.
 */
export function teamAt(cwd: string, records: readonly SeatRecord[]): { seats: SeatRecord[]; depth: number } {
  const depthOf = (folder: string): number =>
    `${cwd}${sep}`.startsWith(folder.replace(/\/?$/, sep)) ? folder.length : 0;
  const ranks = records.map(({ settings: { spec } }) => {
    if (!spec.team) return 0;
    // At one depth, the file that a bare `up` would read comes first, then other files, and then a seat's own folder.
    const [ofFile, ofSeat] = [depthOf(dirname(spec.team)), Math.max(depthOf(spec.cwd), depthOf(projectFolder(spec)))];
    return Math.max(ofFile && ofFile + (basename(spec.team) === TEAM_FILE ? 0.5 : 0.25), ofSeat);
  });
  const best = Math.max(0, ...ranks);
  const teams = new Set(records.filter((_, index) => best > 0 && ranks[index] === best).map(teamOf));
  return { seats: records.filter((record) => teams.has(teamOf(record))), depth: Math.floor(best) };
}

/** The shortest word that means this seat in every folder: its name, `SPACE/NAME`, or its id. */
export function refAmong(record: SeatRecord, namesakes: readonly SeatRecord[]): string {
  const { name, mesh } = record.settings.spec;
  const holders = holdersAmong(namesakes);
  if (namesakes.some(({ id }) => id === record.id) && !holders.some(({ id }) => id === record.id)) return record.id;
  const rivals = holders.filter(
    (other) => other.id !== record.id && (!isRetired(other) || teamOf(other) !== undefined || isRetired(record)),
  );
  if (rivals.length === 0) return name;
  return rivals.some(({ settings }) => settings.spec.mesh.space === mesh.space) ? record.id : `${mesh.space}/${name}`;
}

function holdersAmong(namesakes: readonly SeatRecord[]): SeatRecord[] {
  const live = namesakes.filter((record) => !isRetired(record));
  return namesakes.filter(
    (record) => live.includes(record) || holderOn(record.settings.spec.mesh, namesakes) === record,
  );
}

function teamOf({ settings }: SeatRecord): string | undefined {
  return settings.spec.team;
}
