// Finds the secrets in an environment and in the files that it leads to, so that they can be masked.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { MeshChoice } from "../api/mesh-address.ts";
import { ifReadableNow } from "../base/files.ts";
import { isNamedLikeSecret, learnSecrets, learnSecretsFrom, secretsInAddress } from "../base/masking.ts";
import type { Home } from "./home.ts";
import { piAgentFolder } from "./pi-project.ts";

// These files are searched as text, so that one which is damaged or has comments still gives up its secrets.
const STRING_FIELD = /"([\w-]+)"\s*:\s*"((?:[^"\\]|\\.)*)"/g;
const LOGIN_FIELD = /^(?:access|refresh|authorization)$/i;
// A local server takes any key, and people write a word such as "not-needed".
const PLACEHOLDER = /^[a-z-]{0,12}$/;

/** The secrets that a process with this environment is given, or finds in Pi's folder. */
export function learnEnvSecrets(env: NodeJS.ProcessEnv): void {
  learnSecrets(Object.entries(env).flatMap(([name, value = ""]) => secretsOfVariable(name, value)));
  const folder = piAgentFolder(env);
  for (const name of ["auth.json", "models.json", "mcp.json"]) learnSecretsFrom(join(folder, name), secretsInPiFile);
  // A provider's key may come from a variable of any name.
  const keys = secretFields(read(join(folder, "models.json")));
  learnSecrets(
    keys.flatMap((key) => key.match(/\w+/g) ?? []).map((name) => (Object.hasOwn(env, name) ? env[name] : "")),
  );
}

export function learnMeshSecrets(home: Home, mesh?: MeshChoice): void {
  learnSecretsFrom(join(home.broker, "broker.json"), secretFields);
  if (mesh?.kind !== "remote") return;
  const { token, pass, creds } = mesh.address;
  learnSecrets([token, pass, ...(creds ? (read(creds).match(/^[\w.-]{40,}/gm) ?? []) : [])]);
}

export function secretsOfVariable(name: string, value: string): string[] {
  const isFile = (): boolean => value.startsWith("/") && existsSync(value);
  // As git takes them in GIT_CONFIG_VALUE_0 and GIT_CONFIG_KEY_0.
  const [, header] = /^authorization: *\w+ +(\S+)$/i.exec(value) ?? [];
  const address = value.replace(/^url\./, "");
  return [
    ...(isNamedLikeSecret(name) && !isFile() && !/GIT_CONFIG_KEY_/.test(name) ? [value] : []),
    ...(header ? [header] : []),
    ...secretsInAddress(address),
  ];
}

/** Leaves out what only says where the key is: a variable or a command. */
function secretsInPiFile(text: string): string[] {
  return secretFields(text).filter(
    (value) => !/^!|^\$|\$\{|^[A-Z]+(?:_[A-Z\d]+)+$/.test(value) && !PLACEHOLDER.test(value),
  );
}

function secretFields(text: string): string[] {
  return [...text.matchAll(STRING_FIELD)].flatMap(([, name = "", value = ""]) =>
    LOGIN_FIELD.test(name) || isNamedLikeSecret(name) ? value.replace(/^Bearer /, "").replace(/\\(["\\/])/g, "$1") : [],
  );
}

function read(path: string): string {
  return ifReadableNow(() => readFileSync(path, "utf8")) ?? "";
}
