import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import type { SeatEnv } from "../api/seat-spec.ts";
import { UsageError } from "../base/errors.ts";
import { ifPresent } from "../base/files.ts";

const SYSTEM =
  /^(?:PATH|HOME|USER|LOGNAME|SHELL|TERM|COLORTERM|LANG|LANGUAGE|LC_\w+|TZ|TEMP|TMP|TMPDIR|XDG_\w+_(?:HOME|DIR))$/;
const NETWORK = /^(?:(?:HTTPS?|ALL|NO)_PROXY|NODE_EXTRA_CA_CERTS|NODE_USE_SYSTEM_CA|SSL_CERT_(?:FILE|DIR))$/i;
const SETTINGS = /^(?:PI_\w+|COTAL_HOME|COTAL_PI_HOME)$/;
const PROVIDER_KEYS =
  /^(?:AI_GATEWAY|ANT_LING|ANTHROPIC|AZURE_OPENAI|BASETEN|CEREBRAS|CLOUDFLARE|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE_CLOUD|GROQ|KIMI|META|MINIMAX|MISTRAL|MOONSHOT|NVIDIA|OPENAI|OPENCODE|OPENROUTER|QWEN|RADIUS|TOGETHER|TYPESAFE|XAI|XIAOMI|ZAI)(?:_\w+)?_API_KEY$/;
const PROVIDER_SETTINGS =
  /^(?:ANTHROPIC_O?AUTH_TOKEN|HF_TOKEN|COPILOT_GITHUB_TOKEN|AWS_BEARER_TOKEN_BEDROCK|AZURE_OPENAI_\w+|CLOUDFLARE_(?:ACCOUNT|GATEWAY)_ID|GOOGLE_CLOUD_(?:PROJECT|LOCATION))$/;
const IDENTITY = /^COTAL_(?:NAME|LINK|AGENT_FILE|LAUNCH_MATERIAL|PI_SEAT)$/;

/** Reads `--env NAME` and `--env NAME=VALUE`. */
export function resolveExtraEnv(entries: readonly string[], env: NodeJS.ProcessEnv): SeatEnv {
  return Object.fromEntries(
    entries.map((entry) => {
      const [, name, given] = /^([A-Za-z_]\w*)(?:=([^\0]*))?$/.exec(entry) ?? [];
      if (!name)
        throw new UsageError(`env: "${entry.split("=")[0]}" is not a variable name. Write NAME or NAME=VALUE.`);
      if (IDENTITY.test(name))
        throw new UsageError(`env: ${name} would give the seat's shell a mesh identity. Leave it out.`);
      const value = given ?? env[name];
      if (value === undefined) throw new UsageError(`env: ${name} is not set here. Export it, or write ${name}=VALUE.`);
      return [name, value];
    }),
  );
}

/** The part of an environment that a seat may see. Everything else needs `--env`. */
export function captureEnv(env: NodeJS.ProcessEnv, extra: SeatEnv = {}): SeatEnv {
  const models = ifPresent(() => readFileSync(join(piAgentFolder({ ...env, ...extra }), "models.json"), "utf8")) ?? "";
  const named = new Set(
    [...models.matchAll(/\$\{?([A-Za-z_]\w*)|"([A-Z][A-Z0-9_]+)"/g)].map((match) => match[1] ?? match[2]),
  );
  const allowed = (name: string): boolean =>
    [SYSTEM, NETWORK, SETTINGS, PROVIDER_KEYS, PROVIDER_SETTINGS].some((pattern) => pattern.test(name)) ||
    (named.has(name) && !name.startsWith("COTAL_"));
  const captured = Object.entries(env).flatMap(([name, value]) =>
    value !== undefined && allowed(name) ? [[name, value]] : [],
  );
  return { ...Object.fromEntries(captured), ...extra };
}

export function piAgentFolder(env: NodeJS.ProcessEnv): string {
  const home = env.HOME || homedir();
  return env.PI_CODING_AGENT_DIR?.replace(/^~(?=\/|$)/, home) || join(home, ".pi", "agent");
}
