// npm runs this before packing, and when it installs from a git URL.
import { execFileSync } from "node:child_process";
import { existsSync, lstatSync, mkdirSync, realpathSync, rmSync } from "node:fs";
import { join, sep } from "node:path";

const {
  npm_config_global: isGlobal,
  npm_config_prefix: prefix,
  npm_config_cache: cache,
  _PACOTE_NO_PREPARE_: isInnerPass,
} = process.env;

// A global install from git does not install the tools that the build needs.
if (!existsSync("node_modules/esbuild")) {
  const flags = [
    "--include=dev",
    "--ignore-scripts",
    "--no-audit",
    "--no-fund",
    "--global=false",
    "--prefix",
    process.cwd(),
  ];
  execFileSync(process.execPath, [process.env.npm_execpath, "ci", ...flags], { stdio: ["ignore", 2, 2] });
}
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
}
