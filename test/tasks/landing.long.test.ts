import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import which from "which";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { commit } from "../git/repository.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, PI_VERSIONS } from "../support/world.ts";
import { bash, dm, say } from "./crew.ts";
import { asks, commits, done, workshop } from "./workshop.ts";

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  test("each task has a session and a branch of its own, and one that waits finds both again after a down", async () => {
    const shop = await workshop(undefined, { pi });
    const { client, world } = shop;
    await client.spawn({ name: "ada", worktree: true, verify: "test -e a.txt" });
    const first = await shop.send(
      "ada",
      "one",
      commits("echo 1 > one", "Add one"),
      bash("echo draft > draft"),
      asks("Which?"),
      bash("git status --short; git branch --show-current; ls"),
      commits("true", "Add the draft"),
      done(),
    );
    const { branch } = await shop.until(first, "asking");
    const second = await shop.send("ada", "two", bash("ls"), commits("echo 2 > two", "Add two"), done());
    expect(await shop.until(second, "done")).toMatchObject({
      branch: null,
      landed: { branch: "cotal/ada", commit: shop.git("rev-parse", "cotal/ada") },
    });
    expect(shop.requestsOf("two")[0]!.news).toContain(`cotal-task/${second.slice(0, 8)}`);
    expect(shop.requestsOf("two")[1]!.news.trim()).toBe("a.txt");
    expect(contextOf(shop.requestsOf("two").at(-1))).not.toContain("JOB one");
    expect(shop.git("show", `${branch}:draft`)).toBe("draft");

    await client.down();
    await client.up();
    await client.answer(first, "The first");
    await shop.until(first, "done");
    expect(shop.requestsOf("one")[4]!.news.trim().split("\n")).toEqual(["?? draft", branch, "a.txt", "draft", "one"]);
    expect(shop.subjects("cotal/ada")).toEqual(["Add two", "Add one"]);
    expect(shop.git("log", "-1", "--format=%an %(trailers:key=Cotal-Task,valueonly)", "cotal/ada")).toBe(
      `ada ${first}`,
    );
    expect(shop.git("branch", "--list", "cotal-task/*")).toBe("");
    expect(await world.seat("ada")).toMatchObject({ restarts: 0, warnings: [], worktree: { ahead: 2, behind: 0 } });
  });
});

test("a model that forgets to commit is told once, and what it never commits never lands", async () => {
  const shop = await workshop();
  await shop.client.spawn({ name: "ada", worktree: true });
  const forgets = await shop.send("ada", "forgets", bash("echo b > b.txt"), done(), commits("true", "Add b"), done());
  const never = await shop.send("ada", "never", bash("echo c > c.txt"), done(), done());
  const idle = await shop.send("ada", "idle", done());
  await shop.until(forgets, "done");
  expect(shop.requestsOf("forgets")[2]!.news).toMatch(/not committed.*b\.txt/);
  const failed = await shop.until(never, "failed");
  expect(failed.reason).toContain(`c.txt are kept on ${failed.branch}`);
  expect(shop.git("show", `${failed.branch}:c.txt`)).toBe("c");
  expect(await shop.until(idle, "done")).toMatchObject({ noChange: true, landed: null, branch: null });
  expect(shop.subjects("cotal/ada")).toEqual(["Add b"]);
});

test("a conflict goes back to its agent with markers, and three failed checks fail a task and spoil no other", async () => {
  const shop = await workshop();
  const verify = "if test -e broken; then echo 'not ok 1 - adds up'; exit 1; fi";
  await shop.client.spawn({ name: "ada", worktree: true, land: "cotal/team", verify });
  await shop.client.spawn({ name: "bob", worktree: true, land: "cotal/team", verify });
  const slow = await shop.send(
    "ada",
    "slow",
    commits("echo ada > a.txt", "Say ada"),
    asks("Now?"),
    done(),
    bash("cat a.txt"),
    commits("echo both > a.txt", "Resolve"),
    done(),
  );
  await shop.until(slow, "asking");
  const bad = await shop.send("bob", "bad", commits("touch broken", "Break it"), done(), done(), done());
  const quick = await shop.send("bob", "quick", commits("echo bob > a.txt", "Say bob"), done());
  await shop.until(quick, "done");
  await shop.client.answer(slow, "Yes");
  expect(await shop.until(slow, "done")).toMatchObject({ failedChecks: 0 });
  expect(shop.requestsOf("slow")[4]!.news).toMatch(/<<<<<<<[^]*ada[^]*=======[^]*bob[^]*>>>>>>>/);
  const failed = await shop.until(bad, "failed");
  expect(failed).toMatchObject({
    failedChecks: 3,
    reason: expect.stringContaining("adds up"),
    commits: [{ subject: "Break it" }],
  });
  expect([shop.subjects("cotal/team"), shop.git("show", "cotal/team:a.txt")]).toEqual([["Say bob", "Say ada"], "both"]);
});

test("a change that passes only by editing its test waits for accept, and an answer sends it back", async () => {
  const shop = await workshop({ code: "1\n", "test/check.sh": "grep -q 1 code\n" });
  const { client, world } = shop;
  await client.spawn({ name: "ada", worktree: true, verify: "sh test/check.sh" });
  const weaken = commits("echo 2 > code; echo true > test/check.sh", "Make it two");
  const back = await shop.send(
    "ada",
    "back",
    weaken,
    done(),
    commits("git checkout main test; echo 12 > code", "Keep the test"),
    done(),
  );
  const asking = await shop.until(back, "asking");
  expect([asking.question, asking.needsPerson]).toEqual([expect.stringContaining("test/check.sh"), true]);
  expect((await world.cli(["status"])).stdout).toContain(`cotal-pi accept ${back.slice(0, 8)}`);
  await client.answer(back, "Leave the test alone");
  await shop.until(back, "done");
  expect(shop.requestsOf("back")[2]!.news).toMatch(/has not landed[^]*Leave the test alone/);

  const wanted = await shop.send("ada", "wanted", weaken, done());
  await shop.until(wanted, "asking");
  expect((await world.cli(["accept", wanted.slice(0, 8)])).stdout).toMatch(/Accepted \w+\. Landed on cotal\/ada/);
  expect(shop.git("show", "cotal/ada:test/check.sh")).toBe("true");
  await expect(client.accept(back)).rejects.toMatchObject({ code: "no_dialog" });
});

test("a task that is cancelled during its check never lands, and a daemon that is killed during one lands it once", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  const [began, go] = [join(world.dir, "began"), join(world.dir, "go")];
  await client.spawn({
    name: "ada",
    worktree: true,
    verify: `test ! -e job || { cat job >> ${began}; until test -e ${go}; do sleep 0.05; done; }`,
  });
  const untilChecked = (name: string) => until(() => existsSync(began) && readFileSync(began, "utf8").includes(name));
  const cancelled = await shop.send("ada", "cancelled", commits("echo first > job", "Cancelled"), done());
  await untilChecked("first");
  await client.cancel(cancelled);
  const killed = await shop.send("ada", "killed", commits("echo second > job", "Killed"), done());
  await untilChecked("second");
  expect((await client.tasks(killed)).tasks).toMatchObject([{ state: "working", phase: "checking" }]);
  await world.killAll();
  writeFileSync(go, "");
  await client.up();
  await shop.until(killed, "done");
  expect(shop.subjects("cotal/ada")).toEqual(["Killed"]);
  expect(shop.subjects((await shop.until(cancelled, "cancelled")).branch!)).toEqual(["Cancelled"]);
});

test("a task that handed work on wakes in its own session with that work merged in", async () => {
  const shop = await workshop();
  const { client } = shop;
  await client.spawn({ name: "lead", worktree: true, land: "cotal/team" });
  await client.spawn({ name: "bob", role: "builder", worktree: true, land: "cotal/team" });
  const part = shop.job("part", commits("echo p > part", "Add the part"), dm("lead", "Made.", { outcome: "done" }));
  const whole = await shop.send(
    "lead",
    "whole",
    { call: ["cotal_anycast", { role: "builder", text: part }] },
    say("Waiting."),
    commits("cat part > whole", "Add the whole"),
    done(),
  );
  await shop.until(whole, "done");
  expect(shop.requestsOf("whole")[2]!.news).toContain("Landed on cotal/team");
  expect([shop.subjects("cotal/team"), shop.git("show", "cotal/team:whole")]).toEqual([
    ["Add the part", "Add the whole"],
    "p",
  ]);
});

test("the commits of a plain message have landed when send --wait returns, and those that fail the check are kept", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  await client.spawn({ name: "ada", worktree: true, verify: "test ! -e broken" });
  await client.send(
    "ada",
    shop.job("plain", commits("echo b > b.txt", "Add b"), say("Added."), commits("touch broken", "Break it")),
    { wait: true },
  );
  expect(shop.subjects("cotal/ada")).toEqual(["Add b"]);
  await client.send("ada", "More", { wait: true });
  expect(shop.subjects("cotal/ada")).toEqual(["Add b"]);
  expect((await world.seat("ada"))!.warnings).toEqual([
    expect.stringMatching(/kept on cotal-seat\/ada\. They fail the check/),
  ]);
});

test("the landing branch follows the base, and tasks wait with a reason while it is checked out", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  await client.spawn({ name: "ada", worktree: true });
  await shop.until(await shop.send("ada", "one", commits("touch one", "One"), done()), "done");
  shop.git("merge", "--squash", "cotal/ada");
  shop.git("commit", "-qm", "The night");
  commit(world.cwd, { mine: "" }, "Mine");
  const two = await shop.send("ada", "two", commits("cp mine two", "Two"), asks("Now?"), done());
  await shop.until(two, "asking");
  shop.git("switch", "-q", "cotal/ada");
  await client.answer(two, "Yes");
  await world.untilSeat("ada", ({ needsPerson, reason }) => needsPerson && reason?.includes("checked out"));
  shop.git("switch", "-q", "main");
  await shop.until(two, "done");
  expect(shop.subjects("cotal/ada")).toEqual(["Two"]);
});

test("a red tip is told at once, and after two tasks have failed on it the rest wait until it is put right", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  await client.spawn({ name: "ada", worktree: true, verify: "test -e fixed" });
  for (const name of ["one", "two"])
    await shop.until(await shop.send("ada", name, commits(`touch ${name}`, name), done(), done(), done()), "failed");
  expect(world.log("ada")).toContain("The check fails before any task has changed anything");
  const third = await shop.send("ada", "three", commits("touch three", "Three"), done());
  await world.untilSeat("ada", ({ needsPerson, queued }) => needsPerson && queued === 1);
  expect(shop.requestsOf("three")).toEqual([]);
  commit(world.cwd, { fixed: "" });
  await shop.until(third, "done");
});

test("a role task moves with its branch when its seat has reached its cap", async () => {
  const shop = await workshop(undefined, { model: { cost: { input: 1000, output: 0, cacheRead: 0, cacheWrite: 0 } } });
  const { client } = shop;
  await client.spawn({ name: "ada", role: "builder", worktree: true, land: "cotal/team", "max-cost": 0.25 });
  const bobIsUp = Promise.withResolvers<void>();
  const id = await shop.send(
    "@builder",
    "moves",
    ({ system }) => (system.includes("you are ada") ? commits("touch half", "Add half") : bash("git status --short")),
    ({ system }) => (system.includes("you are ada") ? bash("touch rest") : commits("true", "Add the rest")),
    ({ system }) => (system.includes("you are ada") ? bobIsUp.promise.then(() => bash("true")) : done()[0]!),
  );
  await until(() => shop.requestsOf("moves").length === 3);
  await client.spawn({ name: "bob", role: "builder", worktree: true, land: "cotal/team" });
  bobIsUp.resolve();
  expect(await shop.until(id, "done")).toMatchObject({ seat: "bob" });
  expect(shop.git("ls-tree", "--name-only", "cotal/team").split("\n")).toEqual(["a.txt", "half", "rest"]);
});

test("--task-timeout counts only work, and --session-per-task needs no worktree", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  await client.spawn({ name: "ada", "session-per-task": true, "task-timeout": "3s" });
  const waits = await shop.send("ada", "waits", asks("Which?"), done());
  await shop.until(waits, "asking");
  const hangs = await shop.send("ada", "hangs", bash("sleep 600"));
  expect((await shop.until(hangs, "failed")).reason).toContain("3 s that one task may take");
  await client.answer(waits, "That");
  await shop.until(waits, "done");
  expect(contextOf(shop.requestsOf("waits").at(-1))).not.toContain("JOB hangs");
  expect(await world.cli(["send", "ada", "More", "--task", "--timeout", "1m"])).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining("--task-timeout"),
  });
});

test("a task wakes when the work that it handed on waits for a seat that has reached its cap", async () => {
  const shop = await workshop(undefined, { model: { cost: { input: 1000, output: 0, cacheRead: 0, cacheWrite: 0 } } });
  await shop.client.spawn({ name: "lead", "session-per-task": true });
  await shop.client.spawn({ name: "bob", role: "builder", "max-cost": 0.05 });
  const bothAreSent = () => until(() => shop.requestsOf("whole").length === 3).then(() => bash("true"));
  const give = (name: string): Move => ({
    call: ["cotal_anycast", { role: "builder", text: shop.job(name, bothAreSent) }],
  });
  await shop.send("lead", "whole", give("begun"), give("queued"), say("Waiting."));
  await until(() => occurrences(contextOf(shop.requestsOf("whole").at(-1)), "cannot go on") === 2);
});

test("edits that git failed to keep after a turn are kept when the seat stops", async () => {
  const shop = await workshop();
  const [wrapper, fails] = [join(shop.world.bin, "git"), join(shop.world.dir, "fails")];
  const script = `#!/bin/sh\ncase " $* " in *" write-tree "*) rm '${fails}' 2> /dev/null && exit 128; esac\nexec ${which.sync("git")} "$@"\n`;
  rmSync(wrapper, { force: true });
  writeFileSync(wrapper, script, { mode: 0o755 });
  await shop.client.spawn({ name: "ada", worktree: true });
  await shop.client.send("ada", shop.job("edit", bash(`echo edited > a.txt; touch '${fails}'`)), { wait: true });
  await until(() => shop.world.log("ada").includes("Git failed for its worktree"));
  await shop.client.down();
  expect(shop.git("show", "cotal-seat/ada:a.txt")).toBe("edited");
});

test("a turn that follows at once waits until the last one's edits are kept, so an unfinished merge keeps its parent", async () => {
  const shop = await workshop({ list: "" });
  // Only the keeping of edits writes a tree. This gives an agent that does not wait the time to commit meanwhile.
  const git = `#!/bin/sh\ncase " $* " in *" write-tree "*) sleep 1; esac\nexec ${which.sync("git")} "$@"\n`;
  rmSync(join(shop.world.bin, "git"), { force: true });
  writeFileSync(join(shop.world.bin, "git"), git, { mode: 0o755 });
  for (const name of ["ada", "bo"]) await shop.client.spawn({ name, worktree: true, land: "cotal/team" });
  const afterBo = (line: string, move: Move) => async () => {
    await shop.until(await shop.send("bo", line, commits(`echo ${line} >> list`, line), done()), "done");
    return move;
  };
  const keepsBothSides = bash("sed -i '/^[<=>]/d' list; git commit -qam Resolve; true");
  const finishes = dm("operator", "Finished.", { outcome: "done" });
  const id = await shop.send(
    "ada",
    "a",
    afterBo("b", commits("echo a >> list", "a")),
    finishes,
    [bash("cat list"), say("That is a conflict.")],
    [keepsBothSides, keepsBothSides, afterBo("c", finishes)],
    // These come only if the merge was lost.
    [keepsBothSides, finishes, keepsBothSides, finishes],
  );
  await shop.until(id, "done");
  expect(shop.git("show", "cotal/team:list")).toBe("a\nb\nc");
});
