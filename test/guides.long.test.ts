import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import type { Move, Script } from "../src/terminal/demo/scripted-model.ts";
import { runInTerminal } from "./cotal/support/stand-in-manager.ts";
import { commit, git } from "./git/repository.ts";
import { testWorld } from "./support/test-world.ts";
import { until } from "./support/until.ts";
import { ROOT, type World } from "./support/world.ts";
import { bash, dm } from "./tasks/crew.ts";
import { commits } from "./tasks/workshop.ts";

const DONE = dm("operator", "It is done.", { outcome: "done" });

/** The part of a page that lies between two of its headings. */
function guideIn(page: string, from: string, to: string) {
  const text = readFileSync(join(ROOT, "docs", page), "utf8");
  const [start, end] = [text.indexOf(`# ${from}\n`), text.indexOf(`# ${to}\n`)];
  if (start === -1 || end < start) throw new Error(`${page} does not lead from "${from}" to "${to}"`);
  return text.slice(start, end);
}

/** Runs each command of a guide in a small project, and gives all that they printed. `write` is given each list that it shows. */
async function follow(guide: string, script?: Script, write?: (world: World, list: string) => void) {
  const world = await testWorld();
  world.env.PATH += `:${dirname(process.execPath)}`;
  world.script = script ?? (({ news }) => (news.includes("Your operator:") ? DONE : { say: "All tidy." }));
  const shell = (line: string) =>
    execa("sh", ["-c", line], { cwd: world.cwd, env: world.env, extendEnv: false, stdin: "ignore" });
  world.write("package.json", JSON.stringify({ scripts: { test: "true" } }));
  await shell("git init -q && git add . && git -c user.name=Test -c user.email=test@example.com commit -qm Begin");

  const blocks = guide.matchAll(/^```(sh|markdown)\n([^`]+)\n```$/gm);
  let printed = "";
  const steps = [...blocks].flatMap(([, kind, block]) =>
    (kind === "sh" ? block!.split("\n") : [block!]).map((line) => ({ kind, line })),
  );
  for (const { kind, line } of steps) {
    if (kind === "markdown") {
      write?.(world, `${line}\n`);
      continue;
    }
    if (!line.includes(" attach ")) {
      printed += `${(await shell(line)).stdout}\n`;
      continue;
    }
    const terminal = await runInTerminal(world, {
      command: "sh",
      args: ["-c", line],
      env: { ...world.env, TERM: "xterm" },
    });
    await until(() => terminal.screen().includes("All tidy."), terminal.screen);
    terminal.type("\u0004");
    expect(await terminal.exitCode).toBe(0);
    printed += terminal.screen();
  }
  return { world, printed };
}

test(
  "the guide to a night's work, over two nights with the person's own commits in between",
  { timeout: 400_000 },
  async () => {
    const work: [cue: string, move: Move][] = [
      ["Review commit", bash("true")],
      ["Give an example", commits("test -e mine && echo example >> docs", "Examples")],
      ["Format dates", commits("test -e mine && touch format", "Format")],
      ["Document the date", commits("test -e parse && touch docs", "Document")],
      ["Cache the parsed", commits("touch cache", "Cache")],
      ["Parse dates", commits("touch parse", "Parse")],
    ];
    const script: Script = ({ messages }) => {
      const asked = messages.findLastIndex(({ role }) => role === "user");
      const moves = [work.find(([cue]) => messages[asked]!.text.includes(cue))?.[1], DONE];
      return moves[messages.slice(asked).filter(({ role }) => role === "assistant").length] ?? { say: "Bye." };
    };
    let backlog = "";
    const guide = guideIn("backlog.md", "Get a backlog done overnight", "Write a backlog");
    const { world, printed } = await follow(guide, script, ({ cwd }, list) => {
      if (backlog) commit(cwd, { mine: "" }, "My own work");
      commit(cwd, { "BACKLOG.md": (backlog += list) }, "Plan the night");
    });
    const log = git(world.cwd, "log", "--reverse", "--format=%s").split("\n");
    expect([log.slice(0, 2), log.slice(2, 5).toSorted(), log.slice(5, 8), log.slice(8).toSorted()], printed).toEqual([
      ["Begin", "Plan the night"],
      ["Cache", "Document", "Parse"],
      ['Revert "Cache"', "My own work", "Plan the night"],
      ["Examples", "Format"],
    ]);
    expect(git(world.cwd, "ls-files", "cache", "docs", "format", "parse")).toBe("docs\nformat\nparse");
    expect(git(world.cwd, "log", "--format=%b")).toContain("Closes #4");
    expect(world.processes()).toEqual([]);
  },
);

test("the guide to CI", { timeout: 240_000 }, async () => {
  const { world, printed } = await follow(guideIn("client.md", "Run it from CI or a program", "Use the client"));
  expect([printed, world.processes()]).toEqual([expect.stringMatching(/^It is done\.\n[^]*Tasks: 1 done\./), []]);
  expect(readFileSync(join(world.cwd, "report.html"), "utf8")).toContain("Update the changelog");
});

test("the guide to taking over by hand", async () => {
  const { world, printed } = await follow(guideIn("seats.md", "Take over by hand", "Recover from a crash"));
  expect(printed).toContain("bea has resumed.");
  expect(await world.untilSeat("bea", "idle")).toMatchObject({ paused: false, restarts: 0 });
});
