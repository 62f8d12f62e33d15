// Finds the settings that name other files. Every value counts, whichever of them git would take.
import { lstatSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { ifReadable } from "../base/files.ts";
import { realPlace } from "../config/sandbox-choice.ts";

export interface NamedPlaces {
  included: string[];
  hooks: string[];
}

const SECTION = /^\s*\[([\w.-]+)(?:\s+"(?:[^"\\]|\\.)*")?\]/;
const ENTRY = /^\s*(\w+)\s*=((?:"[^"]*"|[^"#;])*)/;

/** What these config files name, also by way of the files that they include. */
export function namedPlaces(configs: readonly string[], top: string, home: string): NamedPlaces {
  const files = new Map(configs.map((path) => [realPlace(path), path]));
  const named: NamedPlaces = { included: [], hooks: [] };
  for (const file of files.values()) {
    let section = "";
    for (const line of readIfFile(file).split("\n")) {
      section = SECTION.exec(line)?.[1] ?? section;
      const [, key, given = ""] = ENTRY.exec(line.replace(SECTION, "")) ?? [];
      const value = given.trim().replaceAll('"', "");
      const placeFrom = (base: string): string => resolve(base, value.replace(/^~(?=\/)/, home));
      if (!value) continue;
      if (/^core\.hookspath$/i.test(`${section}.${key}`)) named.hooks.push(placeFrom(top));
      if (!/^include(?:if)?\.path$/i.test(`${section}.${key}`)) continue;
      const path = placeFrom(dirname(file));
      named.included.push(path);
      files.set(realPlace(path), path);
    }
  }
  return named;
}

/** Reading a named pipe would never end. */
export function readIfFile(path: string): string {
  return ifReadable(() => (lstatSync(realPlace(path)).isFile() ? readFileSync(path, "utf8").trim() : "")) ?? "";
}
