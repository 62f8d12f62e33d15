import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ifReadable } from "../base/files.ts";

const REGISTRY = /^[ \t]*(?:(@[\w.~-]+):)?registry[ \t]*=[ \t]*["']?(https?:[^\s"']+)/gm;

/** The registries that a folder's `.npmrc` names, without any login. The key is a scope, or "" for the general one. */
export function npmRegistries(folder: string): Map<string, URL> {
  const text = ifReadable(() => readFileSync(join(folder, ".npmrc"), "utf8")) ?? "";
  return new Map(
    [...text.matchAll(REGISTRY)].flatMap(([, scope = "", address = ""]) => {
      const url = URL.parse(address);
      return url ? [[scope, new URL(url.origin + url.pathname)] as const] : [];
    }),
  );
}
