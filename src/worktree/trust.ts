import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import { isFolder } from "../base/files.ts";
import { projectFolder } from "../config/checkout.ts";
import { isTrusted } from "../config/pi-project.ts";

/** Pi decides trust by the path of a folder. These flags make its decision about the project hold in the worktree. */
export function trustFlags(spec: SeatSpec, env: SeatEnv): string[] {
  if (!spec.worktree) return [];
  const project = projectFolder(spec);
  const isProjectTrusted = isFolder(project) && isTrusted(env, project);
  if (isProjectTrusted === isTrusted(env, spec.cwd)) return [];
  return [isProjectTrusted ? "--approve" : "--no-approve"];
}
