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
  mesh: ["config"],
  mailbox: ["mesh", "store"],
  tools: ["mailbox"],
  sandbox: ["config"],
  extension: ["sandbox", "tools"],
  pi: ["api"],
  journal: ["config"],
  store: ["journal"],
  tasks: ["mailbox", "pi", "sandbox"],
  worktree: ["tasks"],
  init: ["worktree"],
  hosts: ["tasks"],
  seat: ["pi", "tools", "journal", "hosts", "worktree"],
  report: ["tasks", "journal"],
  notify: ["report"],
  supervisor: ["seat", "notify"],
  move: ["supervisor"],
  daemon: ["move", "event-plane"],
  "event-plane": ["mesh"],

  client: ["daemon", "init"],
  connector: ["config"],
  demo: ["client"],
};
// Views and commands see these, and nothing behind the client.
const FOR_VIEWS = ["base", "api", "client", "terminal", "demo"];
const SEAT_INTERNALS =
  /^src\/seat\/(runner|parts|starting|ending|commands|[a-z]+-commands|wishing|session-service|machine|machine-types|wishes|faults|pi-run|mesh-link|record-writer)\.ts$/;

const imports = globSync(["src/**/*.ts", "commands/**/*.ts"], { cwd: ROOT }).flatMap((file) =>
  [...readFileSync(join(ROOT, file), "utf8").matchAll(/(?:\bfrom |\bimport[ (])"(\.[^"]+|@earendil-works)/g)].map(
    ([, target]) => ({ file, target: target!.startsWith(".") ? join(dirname(file), target!) : target! }),
  ),
);
const folderOf = (file: string) => (file.startsWith("src/") ? file.split("/")[1]! : file.split("/")[0]!);
const reach = (folder: string): string[] => [folder, ...LAYERS[folder]!.flatMap(reach)];

test("imports run one way, commands act only through the client, and only the extension knows Pi", () => {
  const isAllowed = ({ file, target }: (typeof imports)[number]) => {
    const [from, to] = [folderOf(file), folderOf(target)];
    if (to === "@earendil-works") return from === "extension";
    if (from !== "commands" && from !== "terminal") return reach(from).includes(to);
    return to === "client" ? /\/(index|types)\.ts$/.test(target) : FOR_VIEWS.includes(to);
  };
  expect(imports.length).toBeGreaterThan(500);
  expect(readdirSync(join(ROOT, "src")).sort()).toEqual([...Object.keys(LAYERS), "terminal"].sort());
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

test.each(["extension/managed.ts", "extension/standalone.ts", "connector/connector.ts"])(
  "%s leaves its host's signals alone",
  (entry) => {
    const url = pathToFileURL(join(ROOT, "src", entry)).href;
    const script = `await import("${url}"); console.log(process.eventNames().filter((name) => /^SIG/.test(String(name))))`;
    expect(execFileSync(process.execPath, ["--input-type=module", "-e", script], { encoding: "utf8" })).toBe("[]\n");
  },
);
