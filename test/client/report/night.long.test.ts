import { readFileSync } from "node:fs";
import { connect } from "cotal-pi/client";
import { execa } from "execa";
import { expect, test } from "vitest";
import type { ModelRequest, Move } from "../../../src/terminal/demo/scripted-model.ts";
import { testWorld } from "../../support/test-world.ts";
import { until } from "../../support/until.ts";
import { bash, dm, say } from "../../tasks/crew.ts";

const commit = (file: string, line: string) => bash(`echo '${line}' >${file} && git add -A && git commit -qm ${file}`);
const done = (to: string, text: string) => dm(to, text, { outcome: "done" });
const handOn = (role: string, text: string): Move => ({ call: ["cotal_anycast", { role, text }] });

/** What the model does on each request about a task, whichever seat has it. After the last it only says that it is through. */
const PLAYS: Record<string, Move[]> = {
  "Ship dates": [
    handOn("builder", "Parse dates"),
    say("Waiting for the builder."),
    handOn("reviewer", "Review dates"),
    say("Waiting for the review."),
    done("operator", "Dates are in."),
  ],
  "Parse dates": [commit("dates.test", "true"), done("lead", "Dates parse.")],
  "Review dates": [bash("git log --all --stat"), done("lead", "Approved.")],
  // Its first try fails the check.
  "Allow commas": [
    commit("commas.test", "false"),
    done("operator", "Easy."),
    commit("commas.test", "true"),
    done("operator", "Commas work."),
  ],
  // Its Pi is killed while the model is silent.
  "Name lines": [{ stream: "silent" }, commit("lines.test", "true"), done("operator", "Lines are named.")],
  "Publish it": [bash("git push nowhere"), dm("operator", "There is no remote.", { outcome: "failed" })],
  "Speed up": [say("I will think about it."), say("It seems fast to me.")],
  "Check changelog": [bash("cat CHANGELOG"), say("Hm."), say("There is no changelog.")],
  "Parse hex": [dm("operator", "Should 0x1F stay a number?", { outcome: "question" })],
  // It claims to be done three times, and its test never passes.
  "Parse negatives": [commit("signs.test", "false"), ...[1, 2, 3].flatMap(() => [done("operator", "All tests pass.")])],
};

test("after a night of ten tasks, the report alone gives every outcome, also with nothing running", async () => {
  const world = await testWorld({ model: { cost: { input: 100, output: 0, cacheRead: 0, cacheWrite: 0 } } });
  const git = (...args: string[]) => execa("git", args, { cwd: world.cwd, env: world.env, extendEnv: false });
  world.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
  world.write("test.sh", 'for each in *.test; do sh "$each" || { echo "not ok $each"; exit 1; }; done\n');
  world.write("first.test", "true\n");
  for (const args of ["init -b main", "add -A", "commit -m First", "worktree add ../one", "worktree add ../two"])
    await git(...args.split(" "));
  const team = world.write(
    "../team.yaml",
    `seats:
  lead: {cwd: work, role: lead}
  reviewer: {cwd: work, role: reviewer}
  builder-1: {cwd: one, role: builder, verify: sh test.sh}
  builder-2: {cwd: two, role: builder, verify: sh test.sh}`,
  );
  const left = structuredClone(PLAYS);
  const taskOf = ({ messages }: ModelRequest) =>
    messages
      .filter(({ role }) => role === "user")
      .flatMap(({ text }) => Object.keys(PLAYS).filter((name) => text.includes(`  ${name}`)))
      .at(-1);
  world.script = (request) => left[taskOf(request) ?? ""]?.shift() ?? say("That is all from me.");
  const client = await connect({ env: world.env, cwd: world.cwd });
  await client.up(team);

  const ids: Record<string, string> = {};
  const send = async (to: string, ...texts: string[]) => {
    for (const text of texts) ids[text] = (await client.send(to, text)).id;
  };
  const settled = (tasks: number) =>
    until(async () => {
      const { counts, seats } = await client.report();
      const { queued, working, ...others } = counts;
      const count = Object.values(others).reduce((sum, each) => sum + each);
      return count === tasks && queued + working === 0 && seats.every(({ state }) => state === "idle");
    });
  await send("@builder", "Name lines");
  await world.untilRequest("Name lines");
  const holder = await until(async () => (await client.report()).tasks[0]?.seat);
  process.kill((await world.seat(holder))!.pid!, "SIGKILL");
  await send("@lead", "Ship dates");
  await send("@builder", "Allow commas", "Publish it", "Speed up");
  await settled(7);
  // This one comes late, because its broken test would fail every later check in that folder.
  await send("@builder", "Parse negatives", "Parse hex");
  await send("@reviewer", "Check changelog");
  await settled(10);

  const morning = (await world.cli(["report"])).stdout;
  const sectionOf = (screen: string, title: string) =>
    new RegExp(`^${title}\\n((?: .*\\n?)+)`, "m").exec(screen)?.[1]?.trimEnd().split("\n");
  const short = (text: string) => ids[text]!.slice(0, 8);
  const expectEveryOutcome = (screen: string, ...moreNeeds: string[]) => {
    const expectSection = (title: string, ...patterns: string[]) => {
      const lines = sectionOf(screen, title);
      expect(lines, screen).toEqual(expect.arrayContaining(patterns.map((pattern) => expect.stringMatching(pattern))));
      expect(lines, screen).toHaveLength(patterns.length);
    };
    const cost = (world.requests.length - 1) / 100;
    expect(screen).toContain(`8 tasks: 3 done, 2 failed, 1 asking, 2 unanswered.  $${cost.toFixed(2)} and `);
    expect(screen).toMatch(/ and [\d.]+k? tokens in /);
    expect(screen).toContain("1 crash, recovered.");
    expectSection(
      "NEEDS YOU",
      ...moreNeeds,
      `${short("Parse hex")}  (builder-\\d) asks: Should 0x1F stay a number\\?  cotal-pi answer \\1 "…"`,
      `builder-\\d did not answer. It last said: "It seems fast to me."  cotal-pi retry ${short("Speed up")}`,
      `reviewer did not answer. It last said: "There is no changelog."  cotal-pi retry ${short("Check changelog")}`,
    );
    expectSection("FAILED", "Parse negatives +sh test.sh still fails after 3 tries", "Publish it +There is no remote");
    expectSection(
      "DONE",
      "Ship dates +\\(2 handed on\\) Dates are in",
      "Allow commas +Commas work",
      "Name lines +Lines are named",
    );
    expect(sectionOf(screen, "LAST SAID"), screen).toHaveLength(4);
  };
  expectEveryOutcome(morning);
  const commits = (await git("log", "--all", "--format=%s")).stdout.split("\n");
  expect(commits.sort()).toEqual(["First", "commas.test", "commas.test", "dates.test", "lines.test", "signs.test"]);

  await world.killAll();
  expectEveryOutcome((await world.cli(["report"])).stdout, "The daemon is not running");
  const { html } = await world.json(["report", "--html", "pages/night.html"]);
  expect(readFileSync(html, "utf8")).toContain("not ok signs.test");
  expect(world.processes()).toEqual([]);
}, 240_000);
