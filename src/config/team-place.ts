import { existsSync } from "node:fs";
import { join } from "node:path";
import { TEAM_FILE } from "../api/seat-spec.ts";
import { ancestors } from "./recorded-mesh.ts";

/** The team file of this folder, or of the nearest one above it. */
export function teamFileAbove(folder: string): string | undefined {
  return ancestors(folder)
    .map((each) => join(each, TEAM_FILE))
    .find((path) => existsSync(path));
}
