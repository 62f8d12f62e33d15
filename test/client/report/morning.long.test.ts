import { readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { runInTerminal } from "../../cotal/support/stand-in-manager.ts";
import { commit } from "../../git/repository.ts";
import { until } from "../../support/until.ts";
import { CLI } from "../../support/world.ts";
import { bash, dm } from "../../tasks/crew.ts";
import { commits, done, workshop } from "../../tasks/workshop.ts";

test("the morning shows each item's change and time, and what is left to take, also after a purge", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  const said = async (...args: string[]) => (await world.cli(args)).stdout;
  const flaky = join(world.cwd, "..", "has-failed");
  const verify = `test ! -e one || test -e ${flaky} || { touch ${flaky}; false; }`;
  await client.spawn({ name: "ada", worktree: true, land: "cotal/team", verify });
  const board = await runInTerminal(world, {
    command: process.execPath,
    args: [CLI, "tasks", "--watch"],
    env: { ...world.env, NO_COLOR: "1" },
  });
  await until(() => board.screen().includes("0 under way, 0 queued, 0 ended."), board.screen);
  const send = async (key: string, job: string) => (await client.send("ada", job, { task: true, key })).id;
  const givesUp = [dm("operator", "Too hard.", { outcome: "failed" })];
  const one = await send("AB-1", shop.job("one", commits("echo first > one", "Add one"), done()));
  const two = await send("AB-2", shop.job("two", commits("echo 2 > two", "Add two"), bash("echo 3 > draft"), givesUp));
  await shop.until(one, "done");
  await shop.until(two, "failed");
  await until(() => /AB-2 +failed[^]*AB-1 +landed|AB-1 +landed[^]*AB-2 +failed/.test(board.screen()), board.screen);
  board.type("\u0003");
  await board.exitCode;

  expect(await said("tasks", "AB-1")).toMatch(/^time +\w+: .*model \w+, tools \w+, check \w+/m);
  const patch = await said("tasks", "AB-1", "--diff");
  expect(patch).toContain("+first");
  await execa("git", ["apply", "--check"], { cwd: world.cwd, input: `${patch}\n` });
  expect((await world.cli(["tasks", "--diff"])).stderr).toContain("give its key or id");

  const expectMorning = async (...flags: string[]) => {
    const report = await said("report", ...flags);
    expect(report).toContain(`NOT LANDED\n  cotal-task/${two.slice(0, 8)} (AB-2): 1 commit, 1 file not committed.`);
    expect(report).toMatch(/\nTake the work with: git merge cotal\/team$/);
    expect(report).not.toContain("Nothing needs you");
    return report;
  };
  await until(async () => (await client.report()).unlanded[0]?.uncommitted.length);
  const report = await expectMorning();
  expect(report).toMatch(/^2 tasks: 1 landed, 1 failed\./);
  expect(report).toMatch(`AB-1  ada  JOB one  ${shop.git("rev-parse", "cotal/team").slice(0, 8)} Finished.`);
  expect(report).toContain(`The check "${verify}" is flaky: it failed and then passed for AB-1.`);

  await client.retire("ada", { purge: true });
  expect(await said("tasks", "AB-2", "--diff")).toMatch(/b\/draft\n[^]*\+3\n[^]*b\/two\n[^]*\+2$/);
  const { html } = await client.report({ html: "../report.html" });
  expect(readFileSync(html!, "utf8")).toContain("<ins>+first\n</ins>");
  expect(await expectMorning("--since", new Date().toISOString())).toMatch(/^No tasks\./);
  shop.git("merge", "--squash", "cotal/team");
  shop.git("commit", "-m", "Take the night");
  expect((await client.report()).takeCommand).toBeNull();

  await client.spawn({ name: "bob", worktree: true, land: "cotal/team" });
  await shop.until(await shop.send("bob", "three", commits("echo 3 > three", "Add three"), done()), "done");
  expect(await said("report")).toMatch(/LANDED\n.*JOB three +[\da-f]{8} .*\n +AB-1 .* merged [\da-f]{8} /);
}, 120_000);

test("the report's command brings back no commit that the person has amended, and a branch that is gone is named", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  const land = async (name: string) =>
    shop.until(await shop.send("ada", name, commits(`touch ${name}`, `Add ${name}`), done()), "done");
  commit(world.cwd, { ".env": "SECRET=1", mine: "" }, "Mine");
  await client.spawn({ name: "ada", worktree: true });
  await land("one");
  shop.git("commit", "--amend", "-m", "Mine, reworded");
  expect((await client.report()).takeCommand).toBe("git merge cotal/ada");
  shop.git("rm", ".env");
  shop.git("commit", "--amend", "--no-edit");
  await land("two");

  const tip = shop.git("rev-parse", "--short=12", "cotal/ada");
  shop.git("branch", "-m", "cotal/ada", "to-review");
  const { stdout } = await world.cli(["report"]);
  expect(stdout).toContain(`Put it back with "git branch cotal/ada ${tip}"`);
  expect(stdout).not.toContain("Nothing needs you");
  shop.git("branch", "cotal/ada", tip);

  const { takeCommand, notes } = await client.report();
  expect(notes).toMatchObject([{ text: expect.stringContaining("Do not merge cotal/ada") }]);
  shop.git(...takeCommand!.split(" ").slice(1));
  expect(shop.git("log", "--format=%s").split("\n")).toEqual(["Add two", "Add one", "Mine, reworded", "Begin"]);
  expect([shop.git("log", "--", ".env"), (await client.report()).takeCommand]).toEqual(["", null]);
});
