import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { Failure } from "../../api/errors.ts";
import { describeMesh, isSameMesh, type MeshChoice } from "../../api/mesh-address.ts";
import type { MeshFlags } from "../../api/seat-options.ts";
import { isRetired, type SeatRecord } from "../../api/seat-record.ts";
import { TEAM_FILE } from "../../api/seat-spec.ts";
import { mintAdvice, OPERATOR_RIGHTS, readCreds } from "../../config/creds.ts";
import { chooseMesh } from "../../config/mesh-choice.ts";
import { teamAt } from "../../seat/namesakes.ts";
import { readSeats, realFolder, seatIds } from "../../seat/store.ts";
import { seatsOfTeam } from "../../seat/team-match.ts";
import type { Caller } from "../daemon-client.ts";

export function namesMesh({ link, server, space }: MeshFlags): boolean {
  return Boolean(link ?? server ?? space);
}

export function meshesOfSeats(caller: Caller, withRetired: boolean): MeshChoice[] {
  return distinct(storedSeats(caller).flatMap((record) => (withRetired || !isRetired(record) ? meshOf(record) : [])));
}

/** The mesh that a command means: a named seat's, else that of the team of this folder, else the only one, else the usual choice. */
export async function meshForOperator(caller: Caller, flags: MeshFlags, seat?: SeatRecord): Promise<MeshChoice> {
  return asOperator(caller, seat?.settings.spec.mesh ?? (await meshForLink(caller, flags)), flags);
}

/** The same choice, but nobody joins, so it does not matter whose creds it holds. */
export async function meshForLink(caller: Caller, flags: MeshFlags): Promise<MeshChoice> {
  return (await sharedMesh(caller, flags)) ?? chooseMesh(flags, caller.env, caller.cwd);
}

/** A seat's creds are its identity. With them the operator would take the seat's mail, so it never borrows them. */
export function asOperator(caller: Caller, mesh: MeshChoice, flags: MeshFlags): MeshChoice {
  if (mesh.kind === "local" || !mesh.address.creds) return mesh;
  const given = flags.creds ?? caller.env.COTAL_CREDS;
  const creds = given ? resolve(caller.cwd, given) : undefined;
  const actor = creds && readCreds(creds).actor;
  const owner = storedSeats(caller).find(({ settings }) => settings.identity.actor === actor);
  if (owner) {
    throw new Failure(
      "identity_in_use",
      `${creds} is the identity of the seat ${owner.settings.spec.name}, and the operator needs creds of its own. ${mintAdvice(OPERATOR_RIGHTS)}`,
    );
  }
  return { ...mesh, address: { ...mesh.address, creds, needsCreds: true } };
}

async function sharedMesh(caller: Caller, flags: MeshFlags): Promise<MeshChoice | undefined> {
  const { COTAL_LINK, COTAL_SERVERS, COTAL_SPACE } = caller.env;
  if (namesMesh(flags) || COTAL_LINK || COTAL_SERVERS || COTAL_SPACE) return undefined;
  const live = storedSeats(caller).filter((record) => !isRetired(record));
  const ofTeam = distinct(await meshesOfTeamHere(caller, live));
  const meshes = ofTeam.length > 0 ? ofTeam : distinct(live.map(meshOf));
  if (ofTeam.length <= 1) return meshes.length === 1 ? meshes[0] : undefined;
  const usual = chooseMesh(flags, caller.env, caller.cwd);
  const among = ofTeam.find((mesh) => isSameMesh(mesh, usual));
  if (among) return among;
  throw new Failure(
    "ambiguous_name",
    `The seats of this folder are on several meshes. Choose one with --space, and --server if it is not local: ${ofTeam.map(describeMesh).join("; ")}`,
  );
}

/** A team whose seats do not exist yet, or any more, still has its mesh in its file. */
async function meshesOfTeamHere({ cwd, env }: Caller, live: SeatRecord[]): Promise<MeshChoice[]> {
  const here = realFolder(cwd);
  const { seats, depth } = teamAt(here, live);
  for (let folder = here; folder.length > depth && folder !== dirname(folder); folder = dirname(folder)) {
    const file = join(folder, TEAM_FILE);
    if (!existsSync(file)) continue;
    const running = seatsOfTeam(file, live);
    if (running.length > 0) return running.map(meshOf);
    // The YAML parser is slow to load, and few commands get here.
    return (await import("../../config/team.ts")).declaredMeshes(file, env);
  }
  return seats.map(meshOf);
}

function meshOf({ settings }: SeatRecord): MeshChoice {
  return settings.spec.mesh;
}

function distinct(meshes: MeshChoice[]): MeshChoice[] {
  return [...new Map(meshes.map((mesh) => [describeMesh(mesh), mesh])).values()];
}

function storedSeats({ home, warn }: Caller): SeatRecord[] {
  return readSeats(home, seatIds(home), warn);
}
