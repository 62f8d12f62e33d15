import { readFileSync } from "node:fs";
import * as v from "valibot";
import { Build } from "../api/calls.ts";
import { builtFile } from "../base/package-files.ts";

/** The build that is installed now, which a running process may no longer be. */
export function installedBuild(): Build {
  return v.parse(Build, JSON.parse(readFileSync(builtFile("build.json"), "utf8")));
}
