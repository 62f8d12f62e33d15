// Keeps a worktree's variables from leading into another checkout, whose code a check would then test instead.
import { existsSync, globSync, realpathSync } from "node:fs";
import { dirname, isAbsolute, join } from "node:path";
import type { SeatEnv } from "../api/seat-spec.ts";
import { ifReadable, readTrimmed, realPlace } from "../base/files.ts";
import { isNamedLikeSecret } from "../base/masking.ts";
import { isWithin } from "./sandbox/bubblewrap.ts";

/** These name settings, certificates and the files of git, and never the project's code. */
const STAYING = /^(?:HOME|SHELL|TE?MP|TMPDIR|(?:XDG|PI|COTAL|GIT|SSL_CERT)_\w+|NODE_EXTRA_CA_CERTS|\w+_TOKEN_FILE)$/;
const EDITABLE_INSTALLS = "lib/python*/site-packages/{*.pth,*.egg-link,__editable__*.py}";

/**
 * Each path into the checkout `from` becomes the same path in `to`. `nodeFolder` stays on PATH as well, since Pi
 * cannot start without it.
 */
export function movedEnv(given: NodeJS.ProcessEnv, from: string, to: string, nodeFolder?: string): SeatEnv {
  const env: SeatEnv = Object.fromEntries(
    Object.entries(given).flatMap(([name, value]) => (value === undefined ? [] : [[name, value]])),
  );
  const top = realPlace(from);
  // In a repository of dotfiles, every program that the person has installed would count as the project's.
  if (env.HOME && isWithin(realPlace(env.HOME), top)) return env;
  const moved = (path: string): string => {
    if (!isAbsolute(path) || isWithin(path, to)) return path;
    if (isWithin(path, from)) return to + path.slice(from.length);
    const real = ifReadable(() => realpathSync(path));
    return real && isWithin(real, top) ? to + real.slice(top.length) : path;
  };
  const onPath = (folder: string): string[] => {
    if (folder === nodeFolder) return [...new Set([moved(folder), folder])];
    return moved(folder) === folder && importsFrom(dirname(folder), top) ? [] : [moved(folder)];
  };
  return Object.fromEntries(
    Object.entries(env).map(([name, value]) => {
      if (STAYING.test(name) || isNamedLikeSecret(name)) return [name, value];
      const paths = value.split(":");
      return [name, (name === "PATH" ? paths.flatMap(onPath) : paths.map(moved)).join(":")];
    }),
  );
}

/** Whether this is a virtual environment into which the checkout was installed with `pip install -e`. */
function importsFrom(environment: string, checkout: string): boolean {
  if (!isAbsolute(environment) || !existsSync(join(environment, "pyvenv.cfg"))) return false;
  return globSync(EDITABLE_INSTALLS, { cwd: environment }).some((file) =>
    readTrimmed(join(environment, file))
      .split(/['"\n]/)
      .some((path) => isWithin(path, checkout)),
  );
}
