// What one seat's commands may do. It is plain data, so that Pi can be given it and needs no supervisor to apply it.
import { mkdirSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import * as v from "valibot";
import { Failure } from "../../api/errors.ts";
import { secretFiles } from "../../api/mesh-address.ts";
import { type SeatEnv, type SeatSpec, TEAM_FILE } from "../../api/seat-spec.ts";
import { ifReadable, PRIVATE_FOLDER, realPlace } from "../../base/files.ts";
import { projectFolder, worktreePath } from "../../config/checkout.ts";
import { locateHome } from "../../config/home.ts";
import { isBuildVariable } from "../../config/package-managers.ts";
import { piAgentFolder } from "../../config/pi-project.ts";
import { findPrograms, isWithin } from "./bubblewrap.ts";
import { packageEnv, writeStandIns } from "./package-settings.ts";

const Names = v.array(v.string());
const Texts = v.record(v.string(), v.string());

export const SandboxPolicy = v.object({
  programs: v.object({ bwrap: v.string(), socat: v.string(), git: v.optional(v.string()) }),
  cwd: v.string(),
  /** The seat's folder, or the top of its worktree. */
  folder: v.string(),
  /** The person's checkout, if `folder` is a worktree of it. */
  checkout: v.optional(v.string()),
  /** The folder of the seat's own files in our home. */
  seat: v.string(),
  /** What its commands see as /tmp, if not the folder that the seat has for that. */
  tmp: v.optional(v.string()),
  /** The user's home, and the files of git's config that apply to every repository. */
  user: v.string(),
  gitConfigs: Names,
  writable: Names,
  readOnly: Names,
  hidden: Names,
  /** Exceptions inside what is hidden. */
  readable: Names,
  /** What a command needs to see, even if it lies in the machine's /tmp. */
  needed: Names,
  hosts: Names,
  /** The stored variables that only Pi may have. */
  withheld: Names,
  /** The copies without logins that are shown in the place of files, by the paths of those. */
  standIns: Texts,
  /** What package managers must be told. */
  packageEnv: Texts,
});
export type SandboxPolicy = v.InferOutput<typeof SandboxPolicy>;

const CREDENTIALS = `.ssh .gnupg .aws .azure .kube .docker .oci .password-store .pki .terraform.d
  .netrc .git-credentials .npmrc .yarnrc.yml .pypirc .pgpass .my.cnf .vault-token
  .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml
  .gradle/gradle.properties .cache/huggingface/token .cache/git .git-credential-cache
  .claude .claude.json .codex .gemini .cotal .mozilla .bash_history .zsh_history
  .local/share/keyrings .local/share/nats .local/state/cotal-pi .1password`.split(/\s+/);
const CONFIGURED = ["gcloud", "gh", "glab-cli", "hub", "op", "rclone", "nats", "sops", "git/credentials"];
const BROWSERS = ["google-chrome", "chromium", "BraveSoftware"];
// The rest of Pi's folder holds logins, keys and other sessions.
const OF_PI = ["bin", "skills", "prompts", "extensions", "git", "npm", "AGENTS.md"];
const HARMLESS =
  /^(?:PATH|HOME|USER|LOGNAME|SHELL|TERM|COLORTERM|LANG|LANGUAGE|LC_\w+|TZ|XDG_(?:CONFIG|DATA)_HOME|NODE_EXTRA_CA_CERTS|NODE_USE_SYSTEM_CA|SSL_CERT_\w+)$/;

/** Nothing for a seat without the sandbox. For one with it, this throws rather than give nothing. */
export function policyOf(spec: SeatSpec, seat: string, env: SeatEnv): SandboxPolicy | undefined {
  const { sandbox, worktree, mesh } = spec;
  if (!sandbox) return undefined;
  const folder = realPlace(worktree ? worktreePath(spec.name, worktree) : spec.cwd);
  const home = locateHome({ COTAL_PI_HOME: dirname(dirname(seat)) });
  const [user, pi, project] = [env.HOME || homedir(), piAgentFolder(env), projectFolder(spec)];
  const config = env.XDG_CONFIG_HOME || join(user, ".config");
  const inProject = (...names: string[]): string[] => names.map((name) => join(project, name));
  const readOnly = [join(spec.cwd, ".pi"), ...inProject(TEAM_FILE, ".cotal-pi", ".cotal"), join(user, ".pi")];
  readOnly.push(join(user, ".gitconfig"), join(config, "git"), ...(sandbox.personas ?? []));
  readOnly.push(...[spec.team, spec.persona?.path].flatMap((path) => path ?? []));
  const hidden = [
    home.root,
    home.sockets,
    pi,
    ...["auth.json", "models.json", "mcp.json"].map((name) => join(pi, name)),
    ...CREDENTIALS.map((name) => join(user, name)),
    ...[...CONFIGURED, ...BROWSERS].map((name) => join(config, name)),
    ...inProject(".cotal/auth"),
    ...(sandbox.creds ?? []),
    ...[env.COTAL_HOME, env.XDG_RUNTIME_DIR, env.ANTHROPIC_IDENTITY_TOKEN_FILE].flatMap((path) => path || []),
    ...secretFiles(mesh),
  ];
  refuseUnfit(worktree ? [] : [folder], sandbox.writable, readOnly, hidden);
  for (const name of ["tmp", "bodies", "proxy"]) mkdirSync(join(seat, name), PRIVATE_FOLDER);
  for (const path of sandbox.writable) makeIfMissing(path);
  if (process.getuid?.() === 0) for (const path of [folder, ...sandbox.writable]) refuseOthersFolder(path);
  const programs = findPrograms(env, [folder, ...sandbox.writable]);
  const standIns = writeStandIns(spec, seat, env);
  const isGiven = (name: string): boolean =>
    HARMLESS.test(name) || isBuildVariable(name) || spec.envNames.includes(name);
  return {
    programs,
    cwd: spec.cwd,
    folder,
    checkout: worktree?.checkout,
    seat: realpathSync(seat),
    user,
    gitConfigs: ["/etc/gitconfig", join(user, ".gitconfig"), join(config, "git", "config")],
    writable: [folder, ...sandbox.writable],
    readOnly,
    hidden: [...hidden, ...Object.keys(standIns)],
    readable: [join(seat, "bodies"), ...OF_PI.map((name) => join(pi, name))],
    needed: [user, project, process.execPath, programs.socat, ...Object.keys(standIns), ...(env.PATH ?? "").split(":")],
    hosts: sandbox.hosts,
    withheld: Object.keys(env).filter((name) => !isGiven(name)),
    standIns,
    packageEnv: packageEnv(spec, env),
  };
}

function refuseUnfit(own: string[], added: string[], readOnly: string[], hidden: string[]): void {
  for (const path of [...own, ...added]) {
    const guarded = [...hidden, ...(added.includes(path) ? readOnly : [])].map(realPlace);
    const guard = guarded.find((each) => isWithin(path, each));
    if (guard || ["/", "/tmp", "/run"].includes(path) || /^\/(?:proc|sys|dev)(?:\/|$)/.test(path))
      throw new Failure(
        "sandbox_failed",
        `The sandbox cannot let a seat write in ${path}, because it ${guard ? `protects ${guard}` : "keeps that apart from the machine's"}. Choose another folder.`,
      );
  }
}

/** Root has no privileges in the sandbox, so every write there would fail with no word of why. */
function refuseOthersFolder(path: string): void {
  const stats = ifReadable(() => statSync(path));
  if (!stats || stats.uid === 0) return;
  const isInGroup = process.getgroups?.().includes(stats.gid);
  if (!(stats.mode & (isInGroup ? 0o020 : 0o002)))
    throw new Failure(
      "sandbox_failed",
      `In the sandbox, root cannot write in ${path}, which belongs to user ${stats.uid}. Run cotal-pi as that user, or make root the owner.`,
    );
}

function makeIfMissing(path: string): void {
  try {
    realpathSync(path);
  } catch {
    // If it cannot be made either, this says why.
    if (realPlace(path) === path) mkdirSync(path, { recursive: true });
  }
}
