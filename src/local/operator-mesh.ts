import { resolve } from "node:path";
import { Failure } from "../api/errors.ts";
import { describeMesh, type MeshChoice, type MeshFlags } from "../api/mesh-address.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import { readCreds } from "../config/creds.ts";
import { chooseMesh } from "../config/mesh-choice.ts";
import { mintAdvice, OPERATOR_RIGHTS } from "../mesh/advice.ts";
import { readSeats, seatIds } from "../seat/store.ts";
import type { Caller } from "./caller.ts";

export function namesMesh({ link, server, space }: MeshFlags): boolean {
  return Boolean(link ?? server ?? space);
}

export function meshesOfSeats(caller: Caller, withRetired: boolean): MeshChoice[] {
  const meshes = storedSeats(caller).flatMap((record) =>
    withRetired || !isRetired(record) ? record.settings.spec.mesh : [],
  );
  return [...new Map(meshes.map((mesh) => [describeMesh(mesh), mesh])).values()];
}

/** The mesh that a command means: a named seat's, else the one that all of this home's seats are on, else the usual choice. */
export function meshForOperator(caller: Caller, flags: MeshFlags, seat?: SeatRecord): MeshChoice {
  return asOperator(caller, seat?.settings.spec.mesh ?? meshForLink(caller, flags), flags);
}

/** The same choice, but nobody joins, so it does not matter whose creds it holds. */
export function meshForLink(caller: Caller, flags: MeshFlags): MeshChoice {
  return sharedMesh(caller, flags) ?? chooseMesh(flags, caller.env, caller.cwd);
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

function sharedMesh(caller: Caller, flags: MeshFlags): MeshChoice | undefined {
  const { COTAL_LINK, COTAL_SERVERS, COTAL_SPACE } = caller.env;
  if (namesMesh(flags) || COTAL_LINK || COTAL_SERVERS || COTAL_SPACE) return undefined;
  const meshes = meshesOfSeats(caller, false);
  return meshes.length === 1 ? meshes[0] : undefined;
}

function storedSeats({ home, warn }: Caller): SeatRecord[] {
  return readSeats(home, seatIds(home), warn);
}
