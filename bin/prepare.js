// npm runs this before packing, and when it installs from a git URL.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, lstatSync, mkdirSync, realpathSync, rmSync } from "node:fs";
import { join, sep } from "node:path";

const {
  npm_config_global: isGlobal,
  npm_config_prefix: prefix,
  npm_config_cache: cache,
  _PACOTE_NO_PREPARE_: isInnerPass,
} = process.env;

function npmCi(folder, ...flags) {
  const args = ["ci", ...flags, "--ignore-scripts", "--no-audit", "--no-fund", "--global=false", "--prefix", folder];
  execFileSync(process.execPath, [process.env.npm_execpath, ...args], { cwd: folder, stdio: ["ignore", 2, 2] });
}

// A global install from git does not install the tools that the build needs.
if (!existsSync("node_modules/esbuild")) npmCi(process.cwd(), "--include=dev");
await import("./build.js");

// It also links the package to a temporary clone that it then deletes. npm unpacks into a real folder if it finds one.
const target = join(prefix ?? "", "lib", "node_modules", "cotal-pi");
const isTemporaryClone =
  cache !== undefined && existsSync(cache) && process.cwd().startsWith(realpathSync(cache) + sep);
if (
  isGlobal === "true" &&
  !isInnerPass &&
  isTemporaryClone &&
  lstatSync(target, { throwIfNoEntry: false })?.isSymbolicLink()
) {
  rmSync(target);
  mkdirSync(target);
  for (const file of ["package.json", "package-lock.json"]) copyFileSync(file, join(target, file));
  npmCi(target, "--omit=dev");
}
