import { resolve } from "node:path";
import type { Home } from "../config/home.ts";
import { OPERATOR_NAME } from "../config/identity.ts";
import { chooseMesh, describeMesh, type MeshChoice, type MeshFlags, mintAdvice } from "../config/mesh-choice.ts";
import type { SeatRecord } from "../supervisor/seat-record.ts";
import { readSeats, seatIds } from "../supervisor/seat-store.ts";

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
  const implied = seat?.spec.mesh ?? sharedMesh(home, flags);
  return implied ? asOperator(implied, flags) : chooseMesh(flags, process.env, process.cwd(), OPERATOR_NAME);
}

/** The same choice, but nobody joins, so no creds are needed. */
export function meshForLink(home: Home, flags: MeshFlags): MeshChoice {
  return sharedMesh(home, flags) ?? meshForOperator(home, flags);
}

/** A seat's creds are its identity, so the operator never borrows them. */
export function asOperator(mesh: MeshChoice, flags: MeshFlags): MeshChoice {
  if (mesh.kind === "local" || !mesh.address.creds) return mesh;
  const given = flags.creds ?? process.env.COTAL_CREDS;
  const creds = given && resolve(given);
  if (!creds || creds === mesh.address.creds) {
    throw new Error(
      `Mesh "${mesh.space}" is authenticated, and the operator needs creds of its own. ${mintAdvice(OPERATOR_NAME)}`,
    );
  }
  return { ...mesh, address: { ...mesh.address, creds } };
}

function sharedMesh(home: Home, flags: MeshFlags): MeshChoice | undefined {
  const { COTAL_LINK, COTAL_SERVERS, COTAL_SPACE } = process.env;
  if (namesMesh(flags) || COTAL_LINK || COTAL_SERVERS || COTAL_SPACE) return undefined;
  const meshes = meshesOfSeats(home, false);
  return meshes.length === 1 ? meshes[0] : undefined;
}
