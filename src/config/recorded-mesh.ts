import { homedir } from "node:os";
import { join } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { describe } from "../base/errors.ts";
import { ancestors, ifPresent, listFolder, readUserText } from "../base/files.ts";
import { parseServers } from "./link.ts";

const RecordedMesh = v.object({
  space: v.pipe(v.string(), v.nonEmpty()),
  server: v.string(),
  root: v.optional(v.string()),
  mode: v.optional(v.picklist(["auth", "open", "user"]), "auth"),
  tlsRequired: v.optional(v.boolean(), false),
});
export type RecordedMesh = v.InferOutput<typeof RecordedMesh>;

const MAX_BYTES = 64 * 1024;

/** The mesh that `cotal up` recorded, chosen in the order that Cotal's own commands use. */
export function findRecordedMesh(env: NodeJS.ProcessEnv, cwd: string, space?: string): RecordedMesh | undefined {
  const home = env.COTAL_HOME || join(env.HOME || homedir(), ".cotal");
  const folder = join(home, "meshes");
  const meshes = listFolder(folder)
    .filter((file) => file.endsWith(".json"))
    .map((file) => read(join(folder, file)));
  if (space) return meshes.find((mesh) => mesh.space === space);
  const current = ifPresent(() => readUserText(join(home, "current-mesh"), MAX_BYTES))?.trim();
  const chosen =
    meshes.find((mesh) => mesh.space === current) ??
    ancestors(cwd).flatMap((root) => meshes.filter((mesh) => mesh.root === root))[0];
  const spaces = new Set(meshes.map((mesh) => mesh.space));
  if (chosen || spaces.size <= 1) return chosen ?? meshes[0];
  throw new Failure(
    "bad_mesh",
    `Cotal has recorded several meshes (${[...spaces].join(", ")}). Choose one with --space.`,
  );
}

function read(path: string): RecordedMesh {
  try {
    const mesh = v.parse(RecordedMesh, JSON.parse(readUserText(path, MAX_BYTES)));
    parseServers(mesh.server);
    return mesh;
  } catch (cause) {
    const field = v.isValiError(cause) ? v.getDotPath(cause.issues[0]) : undefined;
    const why = field ? `its ${field} is missing or not valid` : describe(cause).replace(/\.$/, "");
    throw new Failure("bad_mesh", `Cannot read the mesh record ${path}: ${why}. Run cotal up again, or pass --link.`, {
      cause,
    });
  }
}
