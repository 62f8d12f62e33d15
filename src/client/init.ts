import { existsSync, lstatSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import which from "which";
import { Failure } from "../api/errors.ts";
import type { NewTeam } from "../api/results.ts";
import { TEAM_FILE } from "../api/seat-spec.ts";
import { hasCode } from "../base/errors.ts";
import { ancestors, ifPresent } from "../base/files.ts";
import { builtFile } from "../base/package-files.ts";
import { digest } from "../base/text.ts";
import { findCheckout, teamFileAbove } from "../config/checkout.ts";
import { type Folder, READ_FILES, type Recipe, recipeOf, type Step } from "../config/init/project.ts";
import {
  type Found,
  PERSONA_FOLDER,
  PERSONAS,
  planSandbox,
  type TeamPlan,
  teamText,
} from "../config/init/team-text.ts";
import { captureEnv } from "../config/seat-env.ts";
import { commitOf, entriesOf, git, type GitContext, requireGit } from "../git/git.ts";
import type { Context } from "./daemon-client.ts";

const SUBMODULES = "git submodule update --init --recursive";

/** Writes a team for the project that `cwd` is in. The team file comes last, so a run that was cut off can be repeated. */
async function writeTeam(cwd: string, env: NodeJS.ProcessEnv): Promise<NewTeam> {
  const file = join(cwd, TEAM_FILE);
  if (ifPresent(() => lstatSync(file)))
    throw new Failure("file_exists", `${file} exists, so nothing was written.`, {
      fix: { lead: "Start that team with:", command: "up" },
    });
  const { otherTeam, ...plan } = await planTeam(realpathSync(cwd), env);
  const personas = PERSONAS.map((name): [string, string] => [
    join(cwd, PERSONA_FOLDER, name),
    readFileSync(builtFile("..", "examples", "team", name), "utf8"),
  ]);
  const files = [...personas, [file, teamText(plan)] as const];
  const { written = [], kept = [] } = Object.groupBy(files, ([path, text]) =>
    create(path, text) ? "written" : "kept",
  );
  const inForce = (found?: Found): string | null => (found && !found.off ? found.command : null);
  return {
    written: written.map(([path]) => path),
    kept: kept.map(([path]) => path),
    setup: inForce(plan.setup),
    verify: inForce(plan.verify),
    sandbox: { isOn: !plan.sandbox.off, hosts: plan.sandbox.hosts, reason: plan.sandbox.off ?? null },
    warnings: [
      ...[plan.setup, plan.verify].flatMap((found) =>
        found?.off ? `"${found.command}" is only a comment in ${TEAM_FILE}. ${found.off}` : [],
      ),
      ...plan.sandbox.logins.map(
        (place) =>
          `The team gets the registries of ${place}, but not the login. If one needs it, name a variable that holds it under env in ${TEAM_FILE}.`,
      ),
      ...(otherTeam
        ? [
            `This repository also has ${otherTeam}. Two teams cannot land on one branch, so change land and the names of the seats before you run both.`,
          ]
        : []),
    ],
  };
}

async function planTeam(here: string, env: NodeJS.ProcessEnv): Promise<TeamPlan & { otherTeam?: string }> {
  const checkout = findCheckout(here);
  if (!checkout)
    throw new Failure(
      "worktree_failed",
      `${here} is in no git repository, and each seat of the team needs a worktree. Run "git init" and make a first commit.`,
    );
  const above = teamFileAbove(here);
  if (above?.startsWith(join(checkout, "/")))
    throw new Failure(
      "file_exists",
      "This repository has a team already, whose branches a second one would want too.",
      { fix: { lead: "Start it with:", command: "up", args: [relative(here, above)] } },
    );
  const context = { folder: checkout, env: captureEnv(env) };
  await requireGit(context.env);
  if (!(await commitOf(context, "HEAD")))
    throw new Failure(
      "worktree_failed",
      `${checkout} has no commit yet, and a worktree starts from one. Make a first commit.`,
    );
  const [project, { setup, verify }] = await findProject(context, here);
  const found = (step?: Step): Found | undefined =>
    step && {
      command: step.command,
      off: which.sync(step.program, { path: env.PATH, nothrow: true }) ? undefined : `${step.program} is not on PATH.`,
    };
  const install = found(setup);
  const hasSubmodules = (await committedIn(context, checkout)).has(".gitmodules");
  const withSubmodules = { command: install && !install.off ? `${SUBMODULES} && ${install.command}` : SUBMODULES };
  const [otherTeam] = entriesOf(
    await git(context, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", `:(glob)**/${TEAM_FILE}`),
  ).filter((path) => existsSync(join(checkout, path)));
  // Two clones of one project have the same name.
  const name =
    basename(project)
      .match(/[A-Za-z0-9]+/g)
      ?.join("-")
      .slice(0, 24) ?? "team";
  return {
    otherTeam,
    space: `${name}-${digest(here).slice(0, 4)}`,
    cwd: relative(here, project),
    setup: hasSubmodules ? withSubmodules : install,
    verify: found(verify),
    sandbox: planSandbox(await committedIn(context, project), hasSubmodules, project, env),
  };
}

/** The nearest folder that looks like a project, or else the top of the checkout. */
async function findProject(context: GitContext, here: string): Promise<[folder: string, Recipe]> {
  for (const folder of ancestors(here).filter((each) => each.length >= context.folder.length)) {
    const recipe = recipeOf(await committedIn(context, folder));
    if (recipe) return [folder, recipe];
  }
  return [context.folder, {}];
}

/** A worktree has only what is committed, so a lock file that is ignored must not count. */
async function committedIn(context: GitContext, folder: string): Promise<Folder> {
  const path = `${relative(context.folder, folder) || "."}/`;
  const paths = entriesOf(await git(context, "ls-tree", "-z", "--name-only", "HEAD", "--", path));
  const names = new Set(paths.map((each) => basename(each)));
  const texts = new Map<string, string>();
  for (const each of paths)
    if (READ_FILES.includes(basename(each))) texts.set(basename(each), await git(context, "show", `HEAD:${each}`));
  return { has: (name) => names.has(name), read: (name) => texts.get(name) ?? "" };
}

/** Returns false if something is there already. */
function create(path: string, text: string): boolean {
  mkdirSync(dirname(path), { recursive: true });
  try {
    writeFileSync(path, text, { flag: "wx" });
    return true;
  } catch (error) {
    if (hasCode(error, "EEXIST")) return false;
    throw error;
  }
}

export async function init({ cwd, env, warn }: Context): Promise<NewTeam> {
  const team = await writeTeam(cwd, env);
  for (const warning of team.warnings) warn(warning);
  return team;
}
