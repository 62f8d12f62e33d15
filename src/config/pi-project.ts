import { readFileSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { ifPresent } from "../base/files.ts";
import { ancestors } from "./recorded-mesh.ts";

const JsonObject = v.pipe(v.string(), v.parseJson(), v.record(v.string(), v.unknown()));

export function piAgentFolder(env: NodeJS.ProcessEnv): string {
  const home = env.HOME || homedir();
  return env.PI_CODING_AGENT_DIR?.replace(/^~(?=\/|$)/, home) || join(home, ".pi", "agent");
}

/** Whether Pi loads a project's own files when it cannot ask. The nearest decision holds. */
export function isTrusted(env: NodeJS.ProcessEnv, folder: string): boolean {
  const store = join(piAgentFolder(env), "trust.json");
  const decisions = readObject(store);
  if (!decisions)
    throw new Failure(
      "bad_file",
      `${store} is not a JSON object, so Pi cannot tell what it trusts. Mend or remove it.`,
    );
  const decision = ancestors(realpathSync(folder))
    .map((each) => decisions[each])
    .find((each) => typeof each === "boolean");
  return decision ?? readObject(join(piAgentFolder(env), "settings.json"))?.defaultProjectTrust === "always";
}

/** A missing file is an empty object. Yields nothing if the file holds something else. */
function readObject(path: string): Record<string, unknown> | undefined {
  const result = v.safeParse(JsonObject, ifPresent(() => readFileSync(path, "utf8").trim()) || "{}");
  return result.success ? result.output : undefined;
}
