import { readFileSync } from "node:fs";
import { join } from "node:path";
import { OptionError } from "../api/options.ts";
import { type SeatEnv, type SeatSpec, UMASK } from "../api/seat-spec.ts";
import { ifPresent } from "../base/files.ts";
import { isBuildVariable, withoutLogins } from "./package-managers.ts";
import { isTrusted, piAgentFolder } from "./pi-project.ts";

const SYSTEM =
  /^(?:PATH|HOME|USER|LOGNAME|SHELL|TERM|COLORTERM|LANG|LANGUAGE|LC_\w+|TZ|TEMP|TMP|TMPDIR|XDG_\w+_(?:HOME|DIR))$/;
const NETWORK = /^(?:(?:HTTPS?|ALL|NO)_PROXY|NODE_EXTRA_CA_CERTS|NODE_USE_SYSTEM_CA|SSL_CERT_(?:FILE|DIR))$/i;
const SETTINGS = /^(?:PI_\w+|COTAL_HOME|COTAL_PI_HOME|COTAL_PI_SPARES)$/;
const PROVIDER_KEYS =
  /^(?:AI_GATEWAY|ANT_LING|ANTHROPIC|AZURE_OPENAI|BASETEN|CEREBRAS|CLOUDFLARE|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE_CLOUD|GROQ|KIMI|LLAMA|META|MINIMAX|MISTRAL|MOONSHOT|NVIDIA|OPENAI|OPENCODE|OPENROUTER|QWEN|RADIUS|TOGETHER|TYPESAFE|XAI|XIAOMI|ZAI)(?:_\w+)?_API_KEY$/;
const PROVIDER_SETTINGS =
  /^(?:LLAMA_BASE_URL|ANTHROPIC_(?:O?AUTH_TOKEN|IDENTITY_TOKEN_FILE|(?:FEDERATION_RULE|ORGANIZATION|SERVICE_ACCOUNT|WORKSPACE)_ID)|HF_TOKEN|COPILOT_GITHUB_TOKEN|AWS_BEARER_TOKEN_BEDROCK|AZURE_OPENAI_\w+|CLOUDFLARE_(?:ACCOUNT|GATEWAY)_ID|GOOGLE_CLOUD_(?:PROJECT|LOCATION))$/;
// Where to go, and never the keys of a whole cloud account. Azure's are all among the provider settings.
const CLOUD_PLACES =
  /^(?:AWS_(?:DEFAULT_)?REGION|AWS_PROFILE|AWS_BEDROCK_\w+|AWS_ENDPOINT_URL_BEDROCK_RUNTIME|GCLOUD_PROJECT|GOOGLE_CLOUD_QUOTA_PROJECT)$/;
// What git and its helpers log in with. None of it points git at another repository, or opens a window that asks.
const GIT_LOGIN =
  /^(?:SSH_(?:AUTH_SOCK|ASKPASS)|GIT_(?:ASKPASS|SSH\w*|SSL_\w+|PROXY_\w+|HTTP_\w+|CONFIG_\w+|USER\w*|PASS\w*|TOKEN)|(?:GH|GITHUB|GITLAB|GITEA|FORGEJO|BITBUCKET|CI_JOB)_(?:\w+_)?TOKEN|GH_(?:HOST|CONFIG_DIR)|GITLAB_HOST|GCM_(?!INTERACTIVE)\w+|DBUS_SESSION_BUS_ADDRESS|GNUPGHOME|KRB5CCNAME)$/;
const DESKTOP = /^(?:DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS)$/;
// What only a push or the notify command gets is stored under these prefixes, and `readEnv` leaves it out.
const FOR_PUSH = "COTAL_PI_PUSH_";
const FOR_NOTIFY = "COTAL_PI_NOTIFY_";
const MENTION = /\$\{?([A-Za-z_]\w*)/g;
const IDENTITY = /^COTAL_(?:NAME|LINK|AGENT_FILE|LAUNCH_MATERIAL|PI_SEAT)$/;

/** Each variable, its value when nobody is there to answer, and the more general ones that it would override. */
const UNATTENDED: [names: string[], value: string, overrides: string[]][] = [
  [
    ["EDITOR", "VISUAL", "GIT_EDITOR", "HGEDITOR", "JJ_EDITOR", "SVN_EDITOR", "GH_EDITOR"],
    "true",
    ["EDITOR", "VISUAL"],
  ],
  [["GIT_SEQUENCE_EDITOR"], "true", ["EDITOR", "VISUAL", "GIT_EDITOR"]],
  [["PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER", "AWS_PAGER"], "cat", ["PAGER"]],
  [["SSH_ASKPASS", "GIT_ASKPASS"], "/usr/bin/false", ["SSH_ASKPASS"]],
  [["SUDO_ASKPASS"], "/usr/bin/false", []],
  [["SSH_ASKPASS_REQUIRE"], "force", []],
  [["GIT_TERMINAL_PROMPT"], "0", []],
  [["GCM_INTERACTIVE"], "never", []],
  [["GH_PROMPT_DISABLED", "PIP_NO_INPUT"], "1", []],
  [["DEBIAN_FRONTEND"], "noninteractive", []],
];

/** Reads `--env NAME` and `--env NAME=VALUE`. */
export function resolveExtraEnv(entries: readonly string[], env: NodeJS.ProcessEnv): SeatEnv {
  return Object.fromEntries(
    entries.map((entry) => {
      const [, name, given] = /^([A-Za-z_]\w*)(?:=([^\0]*))?$/.exec(entry) ?? [];
      if (!name)
        throw new OptionError("env", `"${entry.split("=")[0]}" is not a variable name. Write NAME or NAME=VALUE.`);
      if (IDENTITY.test(name))
        throw new OptionError("env", `${name} would give the seat's shell a mesh identity. Leave it out.`);
      if (name === UMASK) throw new OptionError("env", `${name} is taken from your shell. Run umask there instead.`);
      const value = given ?? env[name];
      if (value === undefined)
        throw new OptionError("env", `${name} is not set here. Export it, or write ${name}=VALUE.`);
      return [name, value];
    }),
  );
}

/** The part of an environment that a seat in `cwd` may see, with this process's umask. Everything else needs `--env`. */
export function captureEnv(env: NodeJS.ProcessEnv, extra: SeatEnv = {}, cwd?: string): SeatEnv {
  const named = namedByPi({ ...env, ...extra }, cwd);
  const allowed = (name: string): boolean =>
    [SYSTEM, NETWORK, SETTINGS, PROVIDER_KEYS, PROVIDER_SETTINGS, CLOUD_PLACES].some((pattern) => pattern.test(name)) ||
    (named.has(name) && !name.startsWith("COTAL_"));
  const captured = Object.entries(env).flatMap(([name, value]) => {
    if (value === undefined) return [];
    if (allowed(name)) return [[name, value]];
    return isBuildVariable(name) ? [[name, withoutLogins(value)]] : [];
  });
  return { ...Object.fromEntries(captured), ...withPrefix(FOR_NOTIFY, DESKTOP, env), ...extra, [UMASK]: ownUmask() };
}

/** The variables that a notify command names, as they are stored so that only it gets them. */
export function captureNotifyEnv(env: NodeJS.ProcessEnv, command = ""): SeatEnv {
  const named = new Set(command.matchAll(MENTION).map(([, name]) => name));
  return withPrefix(FOR_NOTIFY, { test: (name) => named.has(name) && !name.startsWith("COTAL_") }, env);
}

/** All that is stored for a seat. */
export function captureSeatEnv(env: NodeJS.ProcessEnv, extra: SeatEnv, cwd: string, spec: SeatSpec): SeatEnv {
  return {
    ...captureEnv(env, extra, cwd),
    ...captureNotifyEnv(env, spec.notify),
    ...(spec.worktree?.push ? capturePushEnv(env) : {}),
  };
}

/** The person's git credentials, as they are stored with the environment of a seat that pushes. */
export function capturePushEnv(env: NodeJS.ProcessEnv): SeatEnv {
  return withPrefix(FOR_PUSH, GIT_LOGIN, env);
}

/** Parts a stored environment into what the seat's processes get, and what only a push or the notify command gets. */
export function splitEnv(stored: SeatEnv): Record<"own" | "forPush" | "forNotify", SeatEnv> {
  const {
    own = [],
    forPush = [],
    forNotify = [],
  } = Object.groupBy(Object.entries(stored), ([name]) =>
    name.startsWith(FOR_PUSH) ? "forPush" : name.startsWith(FOR_NOTIFY) ? "forNotify" : "own",
  );
  return {
    own: Object.fromEntries(own),
    forPush: Object.fromEntries(forPush),
    forNotify: Object.fromEntries(forNotify),
  };
}

/** The environment in which the daemon talks to a remote. The person's variables beat those given to the agent. */
export function pushEnv(stored: SeatEnv): SeatEnv {
  const { own, forPush } = splitEnv(stored);
  return { ...own, ...withoutPrefix(FOR_PUSH, forPush) };
}

/** The notify command gets the person's desktop and the variables that it names, which the agent does not. */
export function notifyEnv(stored: SeatEnv): SeatEnv {
  const { own, forNotify } = splitEnv(stored);
  return { ...withoutPrefix(FOR_NOTIFY, forNotify), ...own };
}

function withPrefix(prefix: string, names: Pick<RegExp, "test">, env: NodeJS.ProcessEnv): SeatEnv {
  return Object.fromEntries(
    Object.entries(env).flatMap(([name, value]) =>
      value !== undefined && names.test(name) ? [[prefix + name, value]] : [],
    ),
  );
}

function withoutPrefix(prefix: string, env: SeatEnv): SeatEnv {
  return Object.fromEntries(Object.entries(env).map(([name, value]) => [name.slice(prefix.length), value]));
}

/** Node reads the umask by clearing it for a moment, in which another thread may make a file. Linux shows it without that. */
function ownUmask(): string {
  const status = ifPresent(() => readFileSync("/proc/self/status", "utf8"));
  return /^Umask:\s*(\d+)/m.exec(status ?? "")?.[1] ?? process.umask().toString(8).padStart(4, "0");
}

/** The stored environment as Pi gets it: an editor accepts, a pager prints and a password prompt fails, unless `--env` says otherwise. */
export function unattendedEnv(stored: SeatEnv): SeatEnv {
  const defaults = UNATTENDED.flatMap(([names, value, overrides]) =>
    overrides.some((name) => name in stored) ? [] : names.map((name) => [name, value]),
  );
  return { ...Object.fromEntries(defaults), ...stored };
}

/** The variables that Pi's own files refer to. */
function namedByPi(env: NodeJS.ProcessEnv, cwd: string | undefined): Set<string | undefined> {
  const read = (...path: string[]): string => ifPresent(() => readFileSync(join(...path), "utf8")) ?? "";
  const models = read(piAgentFolder(env), "models.json");
  const project = cwd === undefined ? "" : read(cwd, ".pi", "mcp.json");
  // A repository that is not trusted must not get a secret by naming it.
  const servers = read(piAgentFolder(env), "mcp.json") + (cwd && project && isTrusted(env, cwd) ? project : "");
  const mentions = [...(models + servers).matchAll(MENTION), ...models.matchAll(/"([A-Z][A-Z0-9_]+)"/g)];
  return new Set(mentions.map((match) => match[1]));
}
