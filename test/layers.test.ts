import { execFileSync } from "node:child_process";
import { globSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { ROOT } from "./support/world.ts";

// The table of docs/architecture.md. A folder may also import whatever its entries may.
const LAYERS: Record<string, string[]> = {
  base: [],
  api: ["base"],
  config: ["api"],
  store: ["config"],
  mesh: ["config"],
  process: ["config"],
  "config/init": ["process"],
  pi: ["process"],
  git: ["process"],
  mail: ["mesh", "store"],
  tasks: ["mail", "git"],
  extension: ["mail", "process"],
  seat: ["tasks", "pi"],
  cotal: ["mesh"],
  daemon: ["seat", "cotal"],
  client: ["daemon", "config/init"],
};
// Views and commands see these, and nothing behind the client.
const FOR_VIEWS = ["base", "api", "terminal"];
const SEAT_INTERNALS =
  /^src\/seat\/(machine\/|run\/|(runner|parts|commands|wish-commands|mesh-link|record-writer)\.ts$)/;

const imports = globSync(["src/**/*.ts", "commands/**/*.ts"], { cwd: ROOT }).flatMap((file) =>
  [...readFileSync(join(ROOT, file), "utf8").matchAll(/(?:\bfrom |\bimport[ (])"(\.[^"]+|@earendil-works)/g)].map(
    ([, target]) => ({ file, target: target!.startsWith(".") ? join(dirname(file), target!) : target! }),
  ),
);
const folderOf = (file: string) => /^(?:src\/)?(config\/init|[^/]+)/.exec(file)![1]!;
const reach = (folder: string): string[] => [folder, ...LAYERS[folder]!.flatMap(reach)];

test("imports run one way, commands act only through the client, and only the extension knows Pi", () => {
  const isAllowed = ({ file, target }: (typeof imports)[number]) => {
    const [from, to] = [folderOf(file), folderOf(target)];
    if (to === "@earendil-works") return from === "extension";
    if (from !== "commands" && from !== "terminal") return reach(from).includes(to);
    return to === "client" ? /\/(index|types)\.ts$/.test(target) : FOR_VIEWS.includes(to);
  };
  const folders = [...Object.keys(LAYERS).filter((name) => !name.includes("/")), "terminal"];
  expect(imports.length).toBeGreaterThan(500);
  expect(readdirSync(join(ROOT, "src")).sort()).toEqual(folders.sort());
  expect(imports.filter((each) => !isAllowed(each))).toEqual([]);
});

test("nothing outside src/seat reaches into a seat", () => {
  expect(imports.filter(({ file, target }) => folderOf(file) !== "seat" && SEAT_INTERNALS.test(target))).toEqual([]);
});

test("no file imports itself by way of others", () => {
  const edges = Map.groupBy(imports, ({ file }) => file);
  const done = new Set<string>();
  const cyclesFrom = (file: string, path: string[]): string[] => {
    if (path.includes(file)) return [[...path.slice(path.indexOf(file)), file].join(" > ")];
    if (done.has(file)) return [];
    done.add(file);
    return (edges.get(file) ?? []).flatMap(({ target }) => cyclesFrom(target, [...path, file]));
  };
  expect([...edges.keys()].flatMap((file) => cyclesFrom(file, []))).toEqual([]);
});

test.each(["extension/managed.ts", "extension/standalone.ts", "cotal/connector.ts"])(
  "%s leaves its host's signals alone",
  (entry) => {
    const url = pathToFileURL(join(ROOT, "src", entry)).href;
    const script = `await import("${url}"); console.log(process.eventNames().filter((name) => /^SIG/.test(String(name))))`;
    expect(execFileSync(process.execPath, ["--input-type=module", "-e", script], { encoding: "utf8" })).toBe("[]\n");
  },
);
