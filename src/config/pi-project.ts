import { existsSync, readFileSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { describe } from "../base/errors.ts";
import { ancestors, ifPresent } from "../base/files.ts";

const NEEDING_TRUST = [
  "extensions",
  "settings.json",
  "mcp.json",
  "skills",
  "prompts",
  "themes",
  "SYSTEM.md",
  "APPEND_SYSTEM.md",
];
const MAX_NAMED = 10;
const Source = v.union([
  v.string(),
  v.pipe(
    v.object({ source: v.string() }),
    v.transform(({ source }) => source),
  ),
]);
const Sources = v.fallback(v.array(Source), []);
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
    throw new Failure("bad_file", `${store} is not a JSON object, so Pi cannot tell what it trusts. Fix or remove it.`);
  const decision = ancestors(realpathSync(folder))
    .map((each) => decisions[each])
    .find((each) => typeof each === "boolean");
  return decision ?? readObject(join(piAgentFolder(env), "settings.json"))?.defaultProjectTrust === "always";
}

/** In RPC mode Pi asks nothing, and silently skips the files of a project that it has not been told to trust. */
export function trustWarning(env: NodeJS.ProcessEnv, folder: string): string | undefined {
  try {
    const files = filesNeedingTrust(env, folder);
    if (files.length === 0 || isTrusted(env, folder)) return undefined;
    return `Pi does not trust ${folder}, so a seat there runs without ${files.join(", ")}. Any permission checks in those are skipped too. Run pi there once and trust it.`;
  } catch (error) {
    return `Cannot tell whether Pi trusts ${folder}: ${describe(error)}`;
  }
}

function filesNeedingTrust(env: NodeJS.ProcessEnv, folder: string): string[] {
  const own = NEEDING_TRUST.map((name) => join(".pi", name)).filter((path) => existsSync(join(folder, path)));
  const usersOwn = ifPresent(() => realpathSync(env.HOME || homedir()));
  const skills = ancestors(ifPresent(() => realpathSync(folder)) ?? folder)
    .filter((each) => each !== usersOwn)
    .map((each) => join(each, ".agents", "skills"))
    .filter(existsSync);
  const settings = readObject(join(folder, ".pi", "settings.json"));
  const named = [settings?.extensions, settings?.packages].flatMap((list) => v.parse(Sources, list));
  const listed = named.slice(0, MAX_NAMED).join(", ") + (named.length > MAX_NAMED ? " and more" : "");
  return [...own, ...skills].map((path) =>
    named.length > 0 && path.endsWith("settings.json") ? `${path} (which loads ${listed})` : path,
  );
}

/** A missing file is an empty object. Yields nothing if the file holds something else. */
function readObject(path: string): Record<string, unknown> | undefined {
  const result = v.safeParse(JsonObject, ifPresent(() => readFileSync(path, "utf8").trim()) || "{}");
  return result.success ? result.output : undefined;
}
