// Where the paths of one host are on another.
import { dirname, join, relative, sep } from "node:path";
import type { MeshAddress } from "../api/mesh-address.ts";
import type { SeatSpec } from "../api/seat-spec.ts";

/** Folders as they were, each with where it is now. The first that holds a path decides. */
export type Relocation = readonly (readonly [from: string, to: string])[];

const MESH_FILES = ["creds", "ca", "extraCa", "cert", "key"];

export function isInside(path: string, folder: string): boolean {
  return relative(folder, path).split(sep)[0] !== "..";
}

export function relocate(path: string, relocation: Relocation): string {
  const [from, to] = relocation.find(([folder]) => isInside(path, folder)) ?? [path, path];
  return join(to, relative(from, path));
}

export function commonFolder([first = sep, ...rest]: readonly string[]): string {
  return rest.every((each) => isInside(each, first)) ? first : commonFolder([dirname(first), ...rest]);
}

/** The files that a seat cannot do without, and that no repository need hold. */
export function attachedTo({ persona, mesh }: SeatSpec): string[] {
  return [
    ...(persona ? [persona.path] : []),
    ...(mesh.kind === "remote" ? meshFiles(mesh.address) : []).map(([, path]) => path),
  ];
}

export function withAttached(spec: SeatSpec, place: (path: string) => string): SeatSpec {
  const { persona, mesh } = spec;
  const placedIn = (address: MeshAddress): MeshAddress => ({
    ...address,
    ...Object.fromEntries(meshFiles(address).map(([key, path]) => [key, place(path)])),
  });
  return {
    ...spec,
    persona: persona && { ...persona, path: place(persona.path) },
    mesh: mesh.kind === "remote" ? { ...mesh, address: placedIn(mesh.address) } : mesh,
  };
}

function meshFiles(address: MeshAddress): [key: string, path: string][] {
  return Object.entries(address).flatMap(([key, path]) =>
    MESH_FILES.includes(key) && typeof path === "string" ? [[key, path]] : [],
  );
}
