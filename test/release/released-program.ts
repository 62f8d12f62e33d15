import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { TestRunner } from "vitest";
import { ROOT, type World } from "../support/world.ts";

/** Each released commit, and its build script. */
const RELEASES = { ecff1eb: "bin/build.js", "0a2bfce": "scripts/build.js" };
type Release = keyof typeof RELEASES;

/** Runs a released cotal-pi in the world. It is built from this repository's history, the first time that it is needed. */
export async function releasedCli(world: World, release: Release) {
  const folder = join(ROOT, ".tools", "releases", release);
  if (!existsSync(folder)) {
    const { failed } = await execa("git", ["cat-file", "-e", `${release}^{commit}`], { cwd: ROOT, reject: false });
    TestRunner.getCurrentTest()!.context.skip(
      failed,
      `It needs commit ${release}, which this copy of the repository lacks.`,
    );
    await build(release, folder);
  }
  const options = { cwd: world.cwd, env: world.env, extendEnv: false, reject: false } as const;
  return (...args: string[]) => execa(process.execPath, [join(folder, "checkout", "bin", "run.js"), ...args], options);
}

async function build(release: Release, folder: string) {
  mkdirSync(join(folder, ".."), { recursive: true });
  const draft = mkdtempSync(`${folder}-`);
  const checkout = join(draft, "checkout");
  try {
    mkdirSync(checkout);
    await execa({ cwd: ROOT })`git archive ${release} -- . :!test :!docs`.pipe({ cwd: checkout })`tar -x`;
    symlinkSync(join(ROOT, "node_modules"), join(checkout, "node_modules"));
    await installWhatIsGone(checkout, draft);
    await execa(process.execPath, [RELEASES[release]], { cwd: checkout });
    renameSync(draft, folder);
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
}

/** Gets the packages that the release had and this checkout has dropped. It finds them in the folder above it. */
async function installWhatIsGone(checkout: string, above: string) {
  const read = (folder: string, file: string) => JSON.parse(readFileSync(join(folder, file), "utf8"));
  const [ours = [], theirs = []] = [ROOT, checkout]
    .map((folder) => read(folder, "package.json"))
    .map(({ dependencies, devDependencies }) => Object.keys({ ...dependencies, ...devDependencies }));
  const { packages } = read(checkout, "package-lock.json");
  const gone = theirs.filter((name) => !ours.includes(name));
  if (gone.length === 0) return;
  const dependencies = Object.fromEntries(gone.map((name) => [name, packages[`node_modules/${name}`].version]));
  writeFileSync(join(above, "package.json"), JSON.stringify({ private: true, dependencies }));
  await execa("npm", ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"], { cwd: above });
}
