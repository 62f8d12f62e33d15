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
import type { TestContext } from "vitest";
import { ROOT, type World } from "../support/world.ts";

const RELEASE = "0a2bfce";
const FOLDER = join(ROOT, ".tools", "releases");
const INSTALL = join(FOLDER, RELEASE);

/** Runs the released cotal-pi in the world. It is built from this repository's history, the first time that it is needed. */
export async function releasedCli(world: World, { skip }: Pick<TestContext, "skip">) {
  if (!existsSync(INSTALL)) {
    const { failed } = await execa("git", ["cat-file", "-e", `${RELEASE}^{commit}`], { cwd: ROOT, reject: false });
    skip(failed, `This copy of the repository lacks commit ${RELEASE}.`);
    await build();
  }
  const options = { cwd: world.cwd, env: world.env, extendEnv: false, reject: false } as const;
  return (...args: string[]) => execa(process.execPath, [join(INSTALL, "bin", "run.js"), ...args], options);
}

async function build() {
  mkdirSync(FOLDER, { recursive: true });
  const draft = mkdtempSync(`${INSTALL}-`);
  try {
    await execa({ cwd: ROOT })`git archive ${RELEASE} -- . :!test :!docs`.pipe({ cwd: draft })`tar -x`;
    symlinkSync(join(ROOT, "node_modules"), join(draft, "node_modules"));
    await installWhatIsGone(draft);
    await execa(process.execPath, ["scripts/build.js"], { cwd: draft });
    renameSync(draft, INSTALL);
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
}

/** Gets the packages that the release was built with and this checkout has dropped. They go above it, where it finds them too. */
async function installWhatIsGone(release: string) {
  const read = (folder: string, file: string) => JSON.parse(readFileSync(join(folder, file), "utf8"));
  const [ours, theirs] = [ROOT, release].map((folder) => read(folder, "package.json").devDependencies);
  const { packages } = read(release, "package-lock.json");
  const gone = Object.keys(theirs).filter((name) => !(name in ours));
  if (gone.length === 0) return;
  const dependencies = Object.fromEntries(gone.map((name) => [name, packages[`node_modules/${name}`].version]));
  writeFileSync(join(FOLDER, "package.json"), JSON.stringify({ private: true, dependencies }));
  await execa("npm", ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"], { cwd: FOLDER });
}
