// Loads the CLI's bundle. Node's own cache of compiled code is made before a file has run, when V8 has compiled almost
// none of its functions. This one is made after a command has run, which saves a fifth of each later run's time.
import { isAscii } from "node:buffer";
import { existsSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { createRequire, enableCompileCache, getCompileCacheDir, Module } from "node:module";
import { dirname, join } from "node:path";
import { Script } from "node:vm";
import type { main } from "./main.ts";

const BUNDLE = join(import.meta.dirname, "main.cjs");

export const start: typeof main = (entry, args) => {
  const cacheFile = cacheFileOf(args);
  // V8 takes a cache for any source of the same length, so its first bytes say which file it was made of.
  const { ino, ctimeMs } = statSync(BUNDLE);
  const stamp = Buffer.from(`${ino} ${ctimeMs}\n`);
  const stored = cacheFile === undefined ? undefined : unlessRefused(() => readFileSync(cacheFile));
  const cachedData = stored?.subarray(0, stamp.length).equals(stamp) ? stored.subarray(stamp.length) : undefined;
  const script = new Script(bundleAsFunction(), { filename: BUNDLE, cachedData });
  if (cacheFile !== undefined && (!cachedData || script.cachedDataRejected))
    process.once("exit", (code) => code === 0 && save(cacheFile, Buffer.concat([stamp, script.createCachedData()])));

  // The file of each command requires the bundle, and must find this copy.
  const [bundle, require] = [new Module(BUNDLE), createRequire(BUNDLE)];
  require.cache[BUNDLE] = Object.assign(bundle, { filename: BUNDLE, loaded: true });
  script.runInThisContext()(bundle.exports, require, bundle, BUNDLE, dirname(BUNDLE));
  return bundle.exports.main(entry, args);
};

/** As Latin-1 the text stays outside V8's heap, where it would bring on a full collection in every command. */
function bundleAsFunction(): string {
  const head = Buffer.from("(function (exports, require, module, __filename, __dirname) {");
  const bytes = Buffer.concat([head, readFileSync(BUNDLE), Buffer.from("\n})")]);
  return bytes.toString(isAscii(bytes) ? "latin1" : "utf8");
}

/** One for each command of each install, in Node's folder for this user and version. There is none if Node's cache is off. */
function cacheFileOf([first = "", ...rest]: string[]): string | undefined {
  enableCompileCache();
  const [folder, commands] = [getCompileCacheDir(), join(BUNDLE, "../../commands")];
  const isCommand = /^[a-z]+$/.test(first) && existsSync(join(commands, `${first}.cjs`));
  const name = isCommand && !rest.includes("--help") && !rest.includes("-h") ? first : "help";
  return folder && join(folder, `cotal-pi-${statSync(join(BUNDLE, "../../../..")).ino}-${name}`);
}

function save(path: string, bytes: Buffer): void {
  const draft = `${path}.${process.pid}`;
  unlessRefused(() => {
    writeFileSync(draft, bytes, { flag: "wx", mode: 0o600, flush: true });
    renameSync(draft, path);
  });
}

/** A cache that is missing, or cannot be written, costs only time. */
function unlessRefused<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (error instanceof Error && "syscall" in error) return undefined;
    throw error;
  }
}
