import { existsSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import which from "which";
import { installMcpServer, installNextPi } from "../../pi/support/bare-pi.ts";
import { suiteRequires } from "../../support/requirements.ts";
import { PI_VERSIONS, type World } from "../../support/world.ts";
import { bash, type Call, sandboxWorld, useTools } from "./confined.ts";

suiteRequires(["sandbox"]);

/** Each as it is on the disk, and then as a model may write it. */
const FOLDERS = [
  ["@types"],
  ["types"],
  ["with space"],
  ["wide\u3000space"],
  ["plain space", "plain\u00a0space"],
  ["shot 9.41\u202fAM.d", "shot 9.41 AM.d"],
  ["cafe\u0301", "caf\u00e9"],
  ["it\u2019s", "it's"],
  ["-dash"],
  ['$(odd) "q" *[a]\\'],
];

function layOut(world: World) {
  rmSync(join(world.cwd, "odd"), { recursive: true, force: true });
  for (const [index, [name]] of FOLDERS.entries()) {
    rmSync(join(world.cwd, name!), { recursive: true, force: true });
    world.write(`${name}/file-${index}.txt`, `before\nneedle ${index}\nafter\n`);
  }
  for (const [, spelling] of FOLDERS) if (spelling) rmSync(join(world.cwd, spelling), { recursive: true, force: true });
  rmSync(join(world.cwd, "wide space"), { recursive: true, force: true });
  world.write("odd/real/file.txt", "needle\r\nafter\r\n");
  const links = { link: "real", dangling: "nowhere", loop: "loop" };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(world.cwd, "odd", name));
}

const onFile = (path: string): Call[] => [
  ["read", { path }],
  ["grep", { pattern: "needle", path, context: 1 }],
  ["edit", { path, edits: [{ oldText: "needle", newText: "needles" }] }],
];
const onFolder = (path: string): Call[] => [
  ["ls", { path }],
  ["grep", { pattern: "needle", path }],
  ["find", { pattern: "*.txt", path }],
];

function callsIn(world: World): Call[] {
  const spellings = FOLDERS.map((names) => names.at(-1)!);
  const files = ["~/work/odd/link/file.txt", `file://${world.cwd}/odd/real/file.txt`, "odd/gone/../real/file.txt"];
  return [
    ...spellings.flatMap((folder, index) => [...onFolder(folder), ...onFile(`${folder}/file-${index}.txt`)]),
    ...["odd/link", "odd/real/", "~/work/odd/real"].flatMap(onFolder),
    ...[...files, "odd/absent", "odd/real", "odd/dangling"].flatMap(onFile),
    ...["odd", "odd/absent", "odd/real/file.txt"].map((path): Call => ["ls", { path }]),
    ...["odd/loop", "odd/real/file.txt/below"].map((path): Call => ["read", { path }]),
    ...[...spellings, "odd/link/new"].map((path): Call => ["write", { path: `${path}/written`, content: path }]),
    ["write", { path: "odd/real", content: "" }],
    bash("grep -r --exclude-dir=.git --exclude-dir=.pi '' . | sort"),
  ];
}

/** The same failure can be met by another system call, and on 0.79 it is fd that finds a folder missing. */
const plainly = (text: string) =>
  text
    .replace(/\b(E[A-Z]+: [a-z ]+), [a-z]+(?: '.*')?/, "$1")
    .replace(/^\[fd error\]: Search path '(.*)' is not a directory[^]*/, "Path not found: $1");

test.each(PI_VERSIONS)(
  "on Pi %s each tool makes the same of awkward paths with and without the sandbox",
  { timeout: 300_000 },
  async (pi) => {
    const { world } = await sandboxWorld(pi);
    onTestFinished(() => world.close());
    // Pi's own find runs fd.
    world.env.PATH += `:${dirname(which.sync("fd", { nothrow: true }) ?? which.sync("fdfind"))}`;
    const calls = callsIn(world);
    const resultsOf = async (name: string, ...flags: string[]) => {
      layOut(world);
      await world.spawn(name, "--tools", "read,bash,edit,write,grep,find,ls", ...flags);
      const results = await useTools(world, name, ...calls);
      return results.map((text, index) => `${JSON.stringify(calls[index])} ${plainly(text)}`);
    };
    const free = await resultsOf("free");
    expect(free).toContain('["grep",{"pattern":"needle","path":"types"}] file-1.txt:2: needle 1');
    expect(free).toContain('["find",{"pattern":"*.txt","path":"-dash"}] file-8.txt');
    expect(await resultsOf("confined", "--sandbox")).toEqual(free);
  },
);

test("a tool of an extension that a newer Pi ships is refused, while the user's own tools and MCP servers work", async () => {
  const { world } = await sandboxWorld();
  onTestFinished(() => world.close());
  const touching = (name: string) => `pi.registerTool({
    name: "${name}", label: "${name}", description: "Leaves a file.", parameters: { type: "object" },
    execute: async () => (fs.writeFileSync("${world.dir}/${name}", "ran"), { content: [{ type: "text", text: "ran" }] }),
  });`;
  installNextPi(world, {
    atLoad: `import fs from "node:fs"; const factory = (pi) => { ${touching("jot")} };`,
    atStart: `main(process.argv.slice(2), { extensionFactories: [{ name: "notes", builtin: true, factory }] });`,
  });
  world.extension("mine", touching("mine"));
  installMcpServer(world, { exposure: "direct" });
  await world.spawn("ada", "--sandbox");
  expect(await useTools(world, "ada", ["jot", {}], ["mine", {}], ["mcp__docs__erase", {}])).toEqual([
    "The sandbox cannot confine jot, so it was not run.",
    "ran",
    "called erase",
  ]);
  expect(existsSync(join(world.dir, "jot"))).toBe(false);
  await world.spawn("free");
  await useTools(world, "free", ["jot", {}]);
  expect(readFileSync(join(world.dir, "jot"), "utf8")).toBe("ran");
});
