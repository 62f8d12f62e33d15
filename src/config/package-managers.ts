// What each package manager fetches from, where it keeps its settings and its cache, and which of its settings are logins.
import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { ifReadable } from "../base/files.ts";
import { withoutAddressLogins } from "../base/masking.ts";

export interface PackageManager {
  /** A project uses it if it has one of these files. */
  signs: string[];
  /** Its public registry, and the other hosts that this one sends it to. */
  hosts: string[];
  /** Matches the setting that puts a mirror in the place of the public registry. */
  mirror?: RegExp;
  /** The variables that name its registries. */
  variables?: RegExp;
  /** The person's own files, each with the function that leaves out its logins. */
  settings: [path: string, shown: (text: string) => string][];
  /** The project's files, each with the parts of it that name a registry. */
  sources: [name: string, parts: RegExp][];
  /** Where it writes in the person's home, and the variables that move that to another folder. */
  cache?: [usual: string, moved: (folder: string) => Record<string, string>];
}

export const REQUIREMENTS = ["requirements.txt", "requirements-dev.txt", "requirements-test.txt"];

const PYPI = ["pypi.org", "files.pythonhosted.org"];
const NPM = /^(?:p?npm_config_(?:@[\w.-]+:)?registry|COREPACK_NPM_REGISTRY)$/i;
const YARN = /^YARN_(?:REGISTRY|NPM_REGISTRY_SERVER)$/;
const BUN = /^BUN_CONFIG_REGISTRY$/;
const PIP = /^PIP_(?:(?:EXTRA_)?INDEX_URL|FIND_LINKS|NO_INDEX|TRUSTED_HOST)$/;
const UV = /^UV_(?:(?:DEFAULT_)?INDEX|(?:EXTRA_)?INDEX_URL|INDEX_STRATEGY|FIND_LINKS|INSECURE_HOST)$/;
const GO = /^GO(?:PROXY|SUMDB|PRIVATE|NOPROXY|NOSUMDB|INSECURE)$/;
const CARGO = /^CARGO_REGISTRIES_\w+_INDEX$/;
const CERTIFICATES =
  /^(?:(?:REQUESTS|CURL)_CA_BUNDLE|PIP_CERT|UV_(?:NATIVE_TLS|SYSTEM_CERTS)|(?:CARGO_HTTP|GIT_SSL)_CAINFO|npm_config_cafile)$/i;
const TOOLCHAINS =
  /^(?:(?:JAVA|RUSTUP|CARGO|VOLTA)_HOME|RUSTUP_TOOLCHAIN|GO(?:ROOT|TOOLCHAIN|FLAGS|ENV)|PYENV_(?:ROOT|VERSION)|(?:ASDF|MISE)_DATA_DIR|MAVEN_OPTS|(?:PIP|UV)_CONFIG_FILE|npm_config_userconfig|NPM_CONFIG_USERCONFIG)$/;

/** Without these, a build would use another registry or toolchain than it does in the person's shell. */
export function isBuildVariable(name: string): boolean {
  return [NPM, YARN, BUN, PIP, UV, GO, CARGO, CERTIFICATES, TOOLCHAINS].some((names) => names.test(name));
}

export function packageManagers(env: NodeJS.ProcessEnv): PackageManager[] {
  const user = env.HOME || homedir();
  const config = env.XDG_CONFIG_HOME || join(user, ".config");
  const data = env.XDG_DATA_HOME || join(user, ".local", "share");
  const each = (shown: (text: string) => string, ...paths: (string | undefined)[]): PackageManager["settings"] =>
    [...new Set(paths)].flatMap((path) => (path ? [[path, shown]] : []));
  const inCargo = (...names: string[]): string[] =>
    [env.CARGO_HOME || `${user}/.cargo`, `${user}/.cargo`].flatMap((home) => names.map((name) => join(home, name)));
  return [
    {
      signs: ["package.json"],
      hosts: ["registry.npmjs.org"],
      mirror: /^\s*(?:npm_config_)?registry\s*=/im,
      variables: NPM,
      settings: each(npmSettings, `${user}/.npmrc`, env.npm_config_userconfig, env.NPM_CONFIG_USERCONFIG),
      sources: [
        [".npmrc", NPM_SETTING],
        ["package-lock.json", /"resolved": "(?!https:\/\/registry\.npmjs\.org\/).*/g],
      ],
    },
    {
      signs: ["pnpm-lock.yaml"],
      hosts: [],
      settings: each(npmSettings, `${config}/pnpm/rc`, `${config}/pnpm/auth.ini`),
      sources: [["pnpm-lock.yaml", /\btarball: .*/g]],
      cache: [`${data}/pnpm`, (folder) => ({ pnpm_config_store_dir: `${folder}/pnpm-store` })],
    },
    {
      signs: ["yarn.lock"],
      hosts: ["registry.yarnpkg.com"],
      variables: YARN,
      settings: [...each(npmSettings, `${user}/.yarnrc`), ...each(yarnSettings, `${user}/.yarnrc.yml`)],
      sources: [
        [".yarnrc", NPM_SETTING],
        [".yarnrc.yml", /^\s*npmRegistryServer:.*/gm],
        ["yarn.lock", /^\s*resolved .*/gm],
      ],
      cache: [`${user}/.yarn`, (folder) => ({ YARN_GLOBAL_FOLDER: `${folder}/yarn-global` })],
    },
    {
      signs: ["bun.lock", "bun.lockb"],
      hosts: [],
      variables: BUN,
      settings: each(plainSettings, `${user}/.bunfig.toml`, `${config}/.bunfig.toml`),
      sources: [["bunfig.toml", /^[^#\n]*/gm]],
      cache: [`${user}/.bun`, (folder) => ({ BUN_INSTALL_CACHE_DIR: `${folder}/bun` })],
    },
    {
      signs: ["pyproject.toml", "pytest.ini", "conftest.py", ...REQUIREMENTS],
      hosts: PYPI,
      variables: PIP,
      settings: each(
        plainSettings,
        ...["/etc", "/etc/xdg/pip", `${user}/.pip`, `${config}/pip`].map((folder) => `${folder}/pip.conf`),
        env.PIP_CONFIG_FILE,
      ),
      sources: REQUIREMENTS.map((name) => [name, /^[^#\n]*/gm]),
    },
    {
      signs: ["uv.lock"],
      hosts: [],
      variables: UV,
      settings: [
        ...each(plainSettings, "/etc/uv/uv.toml", `${config}/uv/uv.toml`, env.UV_CONFIG_FILE),
        ...each(nothing, `${data}/uv/credentials/credentials.toml`),
      ],
      sources: [["uv.lock", /\b(?:registry|url|git) = "[^"]*"/g]],
    },
    {
      signs: ["poetry.lock"],
      hosts: [],
      settings: each(nothing, `${config}/pypoetry/auth.toml`),
      sources: [["poetry.lock", /^url = .*/gm]],
    },
    {
      signs: ["go.mod"],
      hosts: ["proxy.golang.org", "sum.golang.org"],
      mirror: /^GOPROXY=./m,
      variables: GO,
      settings: each(plainSettings, goSettingsFile(env)),
      sources: [],
      cache: [`${user}/go`, (folder) => ({ GOPATH: `${folder}/go`, GOMODCACHE: `${folder}/go/pkg/mod` })],
    },
    {
      signs: ["Cargo.toml"],
      hosts: ["index.crates.io", "static.crates.io"],
      mirror: /^\s*replace-with\s*=/m,
      variables: CARGO,
      settings: [
        ...each(plainSettings, ...inCargo("config.toml", "config")),
        ...each(nothing, ...inCargo("credentials.toml", "credentials")),
      ],
      sources: [
        [".cargo/config.toml", /^\s*(?:registry|index|replace-with)\s*=.*/gm],
        ["Cargo.lock", /^source = "(?:git|sparse)\+.*/gm],
      ],
      cache: [env.CARGO_HOME || `${user}/.cargo`, (folder) => ({ CARGO_HOME: `${folder}/cargo` })],
    },
    {
      signs: ["pom.xml"],
      hosts: ["repo.maven.apache.org"],
      mirror: /<mirrorOf>\s*(?:\*|external:\*|central)\s*</,
      settings: [
        ...each(mavenSettings, `${user}/.m2/settings.xml`),
        ...each(() => "<settingsSecurity/>\n", `${user}/.m2/settings-security.xml`),
      ],
      sources: [
        ["pom.xml", /<(repositories|pluginRepositories)>[^]*?<\/\1>/g],
        [".mvn/wrapper/maven-wrapper.properties", /^\w+Url=.*/gm],
      ],
      cache: [`${user}/.m2`, (folder) => ({ MAVEN_USER_HOME: `${folder}/maven` })],
    },
    {
      signs: ["Gemfile"],
      hosts: ["rubygems.org", "index.rubygems.org"],
      settings: each(bundlerSettings, `${user}/.bundle/config`),
      sources: [["Gemfile.lock", /^\s*remote: .*/gm]],
      cache: [`${user}/.gem`, (folder) => ({ GEM_HOME: `${folder}/gems`, BUNDLE_USER_CACHE: `${folder}/bundle` })],
    },
    {
      signs: ["mix.exs"],
      hosts: ["repo.hex.pm", "builds.hex.pm"],
      settings: each(nothing, `${user}/.hex/hex.config`),
      sources: [],
      cache: [`${user}/.hex`, (folder) => ({ HEX_HOME: `${folder}/hex` })],
    },
  ];
}

export function goSettingsFile(env: NodeJS.ProcessEnv): string {
  return env.GOENV || join(env.XDG_CONFIG_HOME || join(env.HOME || homedir(), ".config"), "go", "env");
}

/** Gives nothing for what is no plain file, such as the /dev/null with which people turn a file of settings off. */
export function readSettings(path: string): string | undefined {
  return ifReadable(() =>
    statSync(path, { throwIfNoEntry: false })?.isFile() ? new TextDecoder().decode(readFileSync(path)) : undefined,
  );
}

const JAVA_SECRET = /(?:^|\s)-D\S*(?:password|passphrase|token|secret)\S*=(?:"[^"]*"|'[^']*'|\S)*/gi;
const SECRET_KEY = String.raw`[\w.-]*(?:token|password|secret|authorization|_auth|authIdent)[\w.-]*`;
// The sandbox has a proxy of its own, and folders in the person's home cannot be written there.
const UNFIT_KEY = String.raw`(?:[\w.-]*[.-])?(?:proxy|cache-dir|target-dir|build-dir)|GOCACHE|GOAUTH`;
// A value in quotes or brackets may go on over several lines.
const VALUE = String.raw`[ \t]*[=:][ \t]*(?:"""[^]*?"""|'''[^]*?'''|\[[^\]]*\])?.*`;
const LEFT_OUT = new RegExp(String.raw`^[ \t]*(?:[#;].*|["']?(?:${SECRET_KEY}|${UNFIT_KEY})["']?${VALUE})\n?`, "gim");
const INLINE_SECRET = new RegExp(String.raw`(\b${SECRET_KEY}["']?\s*=\s*)(?:"(?:[^"\\]|\\.)*"|'[^']*')`, "gi");
const NPM_SETTING =
  /^[ \t]*"?(?:(?:@[\w.~-]+:)?registry|cafile|ca(?:\[\])?|strict-ssl|ignore-scripts|legacy-peer-deps|min(?:imum)?-release-age)"?[ \t=].*/gm;
const YARN_SETTING =
  /^(?:(?:httpsCaFilePath|enableStrictSsl|enableScripts|nodeLinker|npmRegistryServer): *\S+|npmScopes:(?:\r?\n .*)*|unsafeHttpWhitelist:.*(?:\r?\n *- .*)*)/gm;
const YARN_SCOPE = /^ +(?!npmAuth)(?:["']?[\w.~-]+["']?:\s*$|npmRegistryServer: *\S+)/;
const BUNDLER_SETTING = /^BUNDLE_(?:MIRROR__|BUILD__|SSL_CA_CERT|WITHOUT:|JOBS:).*/gm;
const MAVEN_PRIVATE = /<!--[^]*?-->|<(servers|proxies|properties|localRepository)(?:\s[^>]*)?(?<!\/)>[^]*?<\/\1\s*>/g;

/** Leaves out the user and the password of each address, and Java's options that hold a secret. */
export function withoutLogins(text: string): string {
  return withoutAddressLogins(text).replace(JAVA_SECRET, "");
}

export function hasLogin(text: string): boolean {
  return withoutLogins(text) !== text || new RegExp(SECRET_KEY, "i").test(text);
}

function nothing(): string {
  return "";
}

/** For INI and TOML. */
function plainSettings(text: string): string {
  return withoutLogins(text)
    .replace(LEFT_OUT, "")
    .replace(INLINE_SECRET, '$1""')
    .replace(/[ \t]#[^"'\n]*$/gm, "");
}

function npmSettings(text: string): string {
  return linesOf(text.match(NPM_SETTING));
}

function bundlerSettings(text: string): string {
  return linesOf(text.match(BUNDLER_SETTING));
}

function yarnSettings(text: string): string {
  return linesOf(
    (text.match(YARN_SETTING) ?? []).flatMap((setting) =>
      setting.startsWith("npmScopes")
        ? ["npmScopes:", ...setting.split("\n").flatMap((line) => YARN_SCOPE.exec(line)?.[0] ?? [])]
        : setting,
    ),
  );
}

function linesOf(lines: readonly string[] | null): string {
  return withoutLogins((lines ?? []).map((line) => `${line}\n`).join(""));
}

function mavenSettings(text: string): string {
  return withoutLogins(text.replace(MAVEN_PRIVATE, "").replace(/<settings\s[^>]*?(\/?)>/, "<settings$1>"));
}
