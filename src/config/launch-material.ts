import { mkdtempSync, readFileSync, rmdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { describe } from "../base/errors.ts";
import { PRIVATE_FILE } from "../base/files.ts";
import { digest } from "../base/text.ts";
import { variable } from "./profile.ts";

const Field = v.optional(v.pipe(v.string(), v.nonEmpty()));
const Material = v.object({ servers: Field, creds: Field, token: Field, userAuth: v.optional(v.unknown()) });
const FOLDER_PREFIX = "cotal-launch-";

export const USER_AUTH_REFUSAL =
  "User-login auth (userAuth) is not supported. Use a mesh with creds files, a token or no auth.";

/** Cotal's way to hand secrets to one process without putting them in its environment. */
export function writeLaunchMaterial(material: { servers?: string; creds?: string }): string {
  const path = join(mkdtempSync(join(tmpdir(), FOLDER_PREFIX)), "material.json");
  writeFileSync(path, JSON.stringify(material), PRIVATE_FILE);
  return path;
}

/** Returns the environment as if the material had been given in variables, and destroys the file. */
export function absorbLaunchMaterial(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const path = env.COTAL_LAUNCH_MATERIAL;
  if (!path) return env;
  const rival = ["COTAL_CREDS", "COTAL_SERVERS", "COTAL_TOKEN", "COTAL_LINK"].find((name) => env[name]);
  if (rival) throw new Failure("bad_mesh", `COTAL_LAUNCH_MATERIAL and ${rival} are both set. Unset one.`);
  const { servers, creds, token, userAuth } = readMaterial(path);
  rmSync(path);
  if (basename(dirname(path)).startsWith(FOLDER_PREFIX)) rmdirSync(dirname(path));
  if (userAuth) throw new Failure("unsupported", USER_AUTH_REFUSAL);
  return { ...env, COTAL_LAUNCH_MATERIAL: undefined, COTAL_SERVERS: servers, COTAL_CREDS: creds, COTAL_TOKEN: token };
}

function readMaterial(path: string): v.InferOutput<typeof Material> {
  try {
    if ((statSync(path).mode & 0o077) !== 0) throw new Error("it is open to other users, and needs mode 0600");
    return v.parse(Material, JSON.parse(readFileSync(path, "utf8")));
  } catch (cause) {
    // A JSON error quotes the text, which holds secrets.
    const why = cause instanceof SyntaxError ? "it is not JSON" : describe(cause);
    throw new Failure(
      "bad_mesh",
      `Cannot use the launch material ${path}: ${why}. It serves one launch, so launch anew.`,
      { cause },
    );
  }
}

const Sequence = v.pipe(v.string(), v.regex(/^\d{1,15}$/, "must be a whole number, 0 or more"), v.transform(Number));

/** Only Cotal's launcher hands over launch material. For anyone else the request stays as it is. */
export function underLauncher(request: SpawnRequest, env: NodeJS.ProcessEnv): SpawnRequest {
  if (!env.COTAL_LAUNCH_MATERIAL) return request;
  const { spec, prompt } = request;
  // Creds look the same for a role that an agent has and for one that it may only hand on.
  const overrides = { ...spec.overrides, role: spec.overrides.role ?? "" };
  const events = env.COTAL_EVENTS_REQUIRED === "1" ? "required" : env.COTAL_EVENTS === "1" ? "on" : undefined;
  const backfillFloor = variable(env, "COTAL_BACKFILL_FLOOR", Sequence);
  const launcher = { promptDigest: prompt && digest(prompt), events, backfillFloor } as const;
  return { ...request, spec: { ...spec, overrides, launcher } };
}
