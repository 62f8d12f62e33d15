import { mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import { git, repository } from "../git/repository.ts";
import { contextOf, World } from "../support/world.ts";
import { alternate, ratioRow, timed } from "./measure.ts";

const SANDCASTLE = "@ai-hero/sandcastle@0.13.0";
const BYTES_PER_TOKEN = 4;
const CHECK = "sh check.sh";
const ITEMS = Array.from({ length: 24 }, (_, index) => `Read notes.txt, then write and commit part-${index + 1}.txt`);

const TEAM = `seats:
  - name: builder
    role: builder
    count: 2
    worktree: true
    land: cotal/team
    verify: ${CHECK}
    mesh-tools: cotal_dm
`;

const SHELL_LOOP = `set -e
worker() {
  n=0
  while read -r item; do
    n=$((n + 1))
    [ $((n % 2)) = "$1" ] || continue
    flock ../lock git worktree add -q -b "task-$n" "../task-$n" main
    (cd "../task-$n" && pi -p "$item" </dev/null && ${CHECK})
    flock ../lock sh -c "git merge -q --no-edit task-$n && git worktree remove ../task-$n"
  done <../items.txt
}
worker 0 & first=$!
worker 1
wait $first
`;

// Its own way of merging is not meant for runs at the same time, so git merges each branch. Each run writes
// git's global config, so each worker needs its own.
const SANDCASTLE_LOOP = `import { execFileSync } from "node:child_process";
import { pi, run } from "@ai-hero/sandcastle";
import { noSandbox } from "@ai-hero/sandcastle/sandboxes/no-sandbox";
const items = ${JSON.stringify(ITEMS)}.entries();
async function worker(name) {
  const sandbox = noSandbox({ env: { GIT_CONFIG_GLOBAL: process.env.HOME + "/" + name } });
  for (const [index, prompt] of items) {
    const branch = "task-" + index;
    const agent = pi("scripted/model", { captureSessions: false });
    await run({ agent, sandbox, prompt, branchStrategy: { type: "branch", branch } });
    execFileSync("git", ["merge", "-q", "--no-edit", branch]);
  }
}
await Promise.all([worker("first"), worker("second")]);
`;

/** Three working requests, and a fourth that says so in whichever way the agent can. */
function play(request: ModelRequest): Move {
  const [file] = /part-\d+\.txt/.exec(contextOf(request))!;
  const summary = `I wrote and committed ${file}.`;
  const moves: Move[] = [
    { call: ["read", { path: "notes.txt" }] },
    { call: ["write", { path: file, content: `This is ${file}.\n` }] },
    { call: ["bash", { command: `${CHECK} && git add -A && git commit -qm 'Add ${file}'` }] },
    request.tools.some(({ name }) => name === "cotal_dm")
      ? { call: ["cotal_dm", { to: "operator", text: summary, outcome: "done" }] }
      : { say: summary },
  ];
  return moves[request.messages.filter(({ role }) => role === "assistant").length] ?? { say: "Done." };
}

/** Has `work` land the items on a branch of a new project. It says how long that took. */
async function night(branch: string, work: (world: World) => Promise<number>) {
  const world = await World.create({ spares: true, keepRequests: false });
  try {
    const notes = Array.from({ length: 200 }, (_, line) => `Line ${line} says how a part is written.`.padEnd(40));
    repository(world.cwd, {
      "notes.txt": notes.join("\n"),
      "check.sh": "test -s notes.txt\n",
      ".gitignore": ".sandcastle/\n",
    });
    world.write("../.gitconfig", "[user]\nname = Person\nemail = person@example.com\n");
    let bytes = 0;
    world.script = (request) => ((bytes += Number(request.headers["content-length"])), play(request));
    const seconds = (await work(world)) / 1000;
    const landed = git(world.cwd, "ls-tree", "--name-only", branch).match(/^part-/gm)?.length;
    if (landed !== ITEMS.length) throw new Error(`${landed} of ${ITEMS.length} items are on ${branch}.`);
    return { seconds, tokens: bytes / BYTES_PER_TOKEN };
  } finally {
    await world.close();
  }
}

const runIn = (world: World, program: string, ...args: string[]) =>
  timed(() => execa(program, args, { cwd: world.cwd, env: world.env, extendEnv: false, stdin: "ignore" }));

const ours = () =>
  night("cotal/team", async (world) => {
    await world.json(["up", world.write("../team.yaml", `defaults:\n  cwd: work\n${TEAM}`)]);
    const backlog = world.write("../BACKLOG.md", ITEMS.map((item) => `- [ ] ${item}\n`).join(""));
    await world.untilSpare();
    const began = Date.now();
    await world.json(["add", backlog]);
    await world.json(["wait", "--until-idle"]);
    return statSync(join(world.cwd, ".git/refs/heads/cotal/team")).mtimeMs - began;
  });

const shellLoop = () =>
  night("main", (world) => {
    world.write("../items.txt", `${ITEMS.join("\n")}\n`);
    return runIn(world, "sh", "-c", SHELL_LOOP);
  });

export async function backlog() {
  const folder = mkdtempSync(join(tmpdir(), "cotal-pi-sandcastle-"));
  try {
    await execa("npm", ["install", "--prefix", folder, "--ignore-scripts", "--no-audit", SANDCASTLE]);
    writeFileSync(join(folder, "loop.mjs"), SANDCASTLE_LOOP);
    const sandcastle = () => night("main", (world) => runIn(world, "node", join(folder, "loop.mjs")));
    const samples = await alternate(3, ours, shellLoop, sandcastle);
    const [tokens, seconds] = (["tokens", "seconds"] as const).map((key) =>
      samples.map((side) => side.map((sample) => sample[key])),
    );
    const landing = "From `add` until 24 tasks have landed";
    return [
      ratioRow("Input tokens for 24 tasks", tokens!, "The shell loop", "tokens", 1.15),
      ratioRow("Input tokens for 24 tasks", [tokens![0]!, tokens![2]!], "Sandcastle", "tokens"),
      ratioRow(landing, seconds!, "The shell loop", "s", 0.5),
      ratioRow(landing, [seconds![0]!, seconds![2]!], "Sandcastle", "s", 0.5),
    ];
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
