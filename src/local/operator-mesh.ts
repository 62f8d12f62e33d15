import { resolve } from "node:path";
import { describeMesh, type MeshChoice, type MeshFlags } from "../api/mesh-address.ts";
import { readCreds } from "../config/creds.ts";
import type { Home } from "../config/home.ts";
import { chooseMesh } from "../config/mesh-choice.ts";
import { mintAdvice, OPERATOR_RIGHTS } from "../mesh/advice.ts";
import type { SeatRecord } from "../seat/record.ts";
import { readSeats, seatIds } from "../seat/store.ts";

export function namesMesh({ link, server, space }: MeshFlags): boolean {
  return Boolean(link ?? server ?? space);
}

export function meshesOfSeats(home: Home, withRetired: boolean): MeshChoice[] {
  const seats = readSeats(home, seatIds(home), console.error).filter(
    ({ wanted }) => withRetired || wanted !== "retired",
  );
  return [...new Map(seats.map(({ spec }) => [describeMesh(spec.mesh), spec.mesh])).values()];
}

/** The mesh that a command means: a named seat's, else the one that all of this home's seats are on, else the usual choice. */
export function meshForOperator(home: Home, flags: MeshFlags, seat?: SeatRecord): MeshChoice {
  return asOperator(home, seat?.spec.mesh ?? meshForLink(home, flags), flags);
}

/** The same choice, but nobody joins, so it does not matter whose creds it holds. */
export function meshForLink(home: Home, flags: MeshFlags): MeshChoice {
  return sharedMesh(home, flags) ?? chooseMesh(flags, process.env, process.cwd());
}

/** A seat's creds are its identity. With them the operator would take the seat's mail, so it never borrows them. */
export function asOperator(home: Home, mesh: MeshChoice, flags: MeshFlags): MeshChoice {
  if (mesh.kind === "local" || !mesh.address.creds) return mesh;
  const given = flags.creds ?? process.env.COTAL_CREDS;
  const creds = given ? resolve(given) : undefined;
  const actor = creds && readCreds(creds).actor;
  const owner = readSeats(home, seatIds(home), console.error).find(({ identity }) => identity.actor === actor);
  if (owner) {
    throw new Error(
      `${creds} is the identity of the seat ${owner.spec.name}, and the operator needs creds of its own. ${mintAdvice(OPERATOR_RIGHTS)}`,
    );
  }
  return { ...mesh, address: { ...mesh.address, creds, needsCreds: true } };
}

function sharedMesh(home: Home, flags: MeshFlags): MeshChoice | undefined {
  const { COTAL_LINK, COTAL_SERVERS, COTAL_SPACE } = process.env;
  if (namesMesh(flags) || COTAL_LINK || COTAL_SERVERS || COTAL_SPACE) return undefined;
  const meshes = meshesOfSeats(home, false);
  return meshes.length === 1 ? meshes[0] : undefined;
}
