import { existsSync, mkdirSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CannotStart } from "../../src/api/errors.ts";
import { unlandedBranches } from "../../src/git/work.ts";
import { writeWorktreeRecord } from "../../src/git/worktree.ts";
import { LINES, project, read, write } from "./project.ts";
import { commit, git, repository } from "./repository.ts";

const FILES = { "a.txt": LINES, "b.txt": "b\n", ".gitignore": "*.log\ndeps/\n" };
const status = (folder: string) => git(folder, "status", "--porcelain", "--branch", "--ignored", "-uall");

test("no task sees another's files, and each finds its own as it left them", async () => {
  const { repo, seat, count } = project(FILES);
  const ada = seat("ada", {
    setup: "echo >> ~/runs; mkdir deps; echo lib > deps/lib; touch made; echo x | tee -a a.*",
  });
  await ada.open("one");
  const clean = status(ada.folder).replace("one", "two");
  expect(await ada.keep()).toMatchObject({ hasCommits: false, uncommitted: [] });
  commit(ada.folder, { "done.txt": "done" });
  const head = ada.git("rev-parse", "HEAD");
  write(ada.folder, { "staged.txt": "1" });
  ada.git("add", "staged.txt");
  write(ada.folder, { "staged.txt": "2", "new ü/draft.txt": "draft", "run.log": "log", "deps/extra": "extra" });
  repository(join(ada.folder, "inner"));
  mkdirSync(join(ada.folder, "empty"));
  rmSync(join(ada.folder, "b.txt"));
  const left = status(ada.folder);

  const uncommitted = ["b.txt", "inner/", "new ü/draft.txt", "staged.txt"];
  expect(await ada.keep()).toEqual({ branch: "cotal-task/one", head, hasCommits: true, uncommitted });
  expect(git(repo, "show", "cotal-task/one:new ü/draft.txt")).toBe("draft");
  await ada.resume();
  expect(status(ada.folder)).toBe(left);

  await ada.open("two");
  expect([status(ada.folder), existsSync(join(ada.folder, "empty"))]).toEqual([clean, false]);
  await ada.open("one");
  expect([status(ada.folder), ada.git("rev-parse", "HEAD"), ada.git("show", ":staged.txt")]).toEqual([left, head, "1"]);
  expect([read(ada.folder, "deps/extra"), read(ada.folder, "inner/a.txt"), count("runs")]).toEqual(["extra", "a\n", 1]);
});

test("setup runs again when a lockfile or an installed file has changed, and a task may mend the lockfile it broke", async () => {
  const { seat, count } = project({ ...FILES, "pkg/yarn.lock": "1" });
  const ada = seat("ada", {
    setup: "echo >> ~/runs; grep -q '[0-9]' pkg/yarn.lock && mkdir deps && cp pkg/yarn.lock deps/lib",
  });
  const installed = () => [read(ada.folder, "deps/lib"), count("runs")];
  await ada.work("one", { "pkg/yarn.lock": "2" });
  await ada.open("two");
  expect(installed()).toEqual(["1", 1]);
  write(ada.folder, { "deps/lib": "patched" });
  await ada.open("one");
  expect(installed()).toEqual(["2", 2]);
  await ada.open("two");
  expect(installed()).toEqual(["patched", 3]);
  await ada.work("three", { "pkg/yarn.lock": "broken" });
  await ada.open("three");
  expect([read(ada.folder, "pkg/yarn.lock"), ada.told.at(-1)]).toEqual([
    "broken",
    expect.stringContaining("setup failed"),
  ]);
});

test("commits on a detached HEAD, a side branch or the landing branch are the task's work", async () => {
  const { repo, seat, filesOf, branches } = project(FILES);
  const ada = seat();
  const cases: [string, string[][], string[]][] = [
    ["detached", [["checkout", "--detach"]], ["first", "second"]],
    ["side", [["checkout", "-b", "side"]], ["first", "second"]],
    ["apart", [["checkout", "-b", "apart", "main"]], ["first", "second"]],
    ["landing", [["checkout", "cotal/ada"]], ["first", "second"]],
    ["amended", [["reset", "--hard", "HEAD~"]], ["second"]],
  ];
  for (const [task, moves, files] of cases) {
    await ada.work(task, { first: "1" });
    for (const move of moves) ada.git(...move);
    commit(ada.folder, { second: "2" });
    const { head } = await ada.keep();
    expect([task, filesOf(head).slice(3), git(repo, "rev-parse", `cotal-task/${task}`)]).toEqual([task, files, head]);
    expect(git(repo, "rev-parse", "cotal/ada")).toBe(git(repo, "rev-parse", "main"));
  }
  const { head } = await ada.work("looks", { first: "1" });
  ada.git("checkout", "--detach", "main");
  expect((await ada.keep()).head).toBe(head);

  await ada.work("twice", { first: "one way" });
  ada.git("checkout", "--detach", "main");
  commit(ada.folder, { first: "another way" });
  await ada.keep();
  const tries = branches().filter((name) => name.startsWith("cotal-task/twice"));
  expect(tries.map((name) => git(repo, "show", `${name}:first`))).toEqual(["another way", "one way"]);
});

test("a conflict leaves markers and an unfinished merge, which outlast other work", async () => {
  const { seat } = project(FILES);
  const ada = seat();
  await ada.work("one", { "a.txt": LINES.replace("2", "one"), "b.txt": "one\n" });
  write(ada.folder, { draft: "draft" });
  await ada.finish("two", { "a.txt": LINES.replace("2", "two"), "b.txt": "two\n", "c.txt": "c" });
  expect(await ada.open("one", true)).toEqual({ conflicts: ["a.txt", "b.txt"], hasEdits: true });
  expect(read(ada.folder, "a.txt")).toMatch(/<{7} .*yours.*\none\n={7}\ntwo\n>{7} .*landed/);
  write(ada.folder, { "b.txt": "both\n" });
  ada.git("add", "b.txt");
  const left = status(ada.folder);
  expect(left).toBe("## cotal-task/one\nUU a.txt\nM  b.txt\nA  c.txt\n?? draft");

  await ada.open("three");
  expect(status(ada.folder)).toBe("## cotal-task/three");
  expect([await ada.open("one", true), status(ada.folder)]).toEqual([{ conflicts: ["a.txt"], hasEdits: true }, left]);
  commit(ada.folder, { "a.txt": LINES.replace("2", "both") });
  expect(ada.git("rev-parse", "HEAD^2")).toBe(ada.git("rev-parse", "cotal/ada"));
  expect(await ada.land()).toMatchObject({ kind: "landed", subject: "Do one" });
});

test("a task that waited for others wakes on a tip that holds their work, with its edits still uncommitted", async () => {
  const { seat } = project(FILES);
  const [ada, bo] = [seat("ada", { land: "cotal/team" }), seat("bo", { land: "cotal/team" })];
  await ada.open("lead");
  write(ada.folder, { "a.txt": LINES.replace("1", "edit") });
  await bo.finish("part", { "a.txt": LINES.replace("9", "part") });
  expect(await ada.open("lead", true)).toEqual({ conflicts: [], hasEdits: true });
  expect(read(ada.folder, "a.txt")).toBe(LINES.replace("1", "edit").replace("9", "part"));
  expect(await ada.keep()).toMatchObject({ hasCommits: false, uncommitted: ["a.txt"] });
});

test("a task moves to another seat with its commits, its edits and its ignored files", async () => {
  const { seat } = project(FILES);
  const [ada, bo] = [seat(), seat("bo")];
  await ada.work("one", { first: "1" });
  write(ada.folder, { draft: "draft", "run.log": "log" });
  const left = status(ada.folder);
  await bo.open("one");
  expect(status(bo.folder)).toBe(left);
  await ada.open("two");
  expect([status(ada.folder), status(bo.folder)]).toEqual(["## cotal-task/two", left]);
});

test("a git that is killed is worth another try, and the task that it was opening can move to another seat", async () => {
  const { seat, ready, wrapGit } = project(FILES);
  const [ada, bo] = [await ready(), seat("bo")];
  wrapGit('test "$3" != read-tree || kill -KILL $$');
  const error: unknown = await ada.open("one").catch((thrown: unknown) => thrown);
  expect([error instanceof CannotStart, String(error)]).toEqual([false, expect.stringContaining("SIGKILL")]);
  wrapGit("");
  await bo.open("one");
  await ada.open("two");
  expect([status(ada.folder), status(bo.folder)]).toEqual(["## cotal-task/two", "## cotal-task/one"]);
});

test("a person's commit on a task's branch is kept, and their checkout of it is left alone", async () => {
  const { repo, seat } = project(FILES);
  const ada = seat();
  await ada.open("one");
  write(ada.folder, { draft: "draft" });
  await ada.keep();
  git(repo, "checkout", "-q", "cotal-task/one");
  commit(repo, { draft: "finished" });
  await expect(ada.open("one")).rejects.toThrow(/checked out in/);
  await ada.drop("one");
  expect(status(repo)).toBe("## cotal-task/one");
  git(repo, "checkout", "-q", "main");
  await ada.open("one");
  expect([status(ada.folder), read(ada.folder, "draft")]).toEqual(["## cotal-task/one", "finished"]);
});

test("a worktree of the released version becomes the first branch that is asked for", async () => {
  const { repo, seat, subjects, count } = project(FILES);
  const ada = seat("ada", { setup: "echo >> ~/runs" });
  const start = git(repo, "rev-parse", "HEAD");
  git(repo, "worktree", "add", "-qb", "cotal/ada", ada.folder);
  const made = { owner: ada.seatId, repository: join(repo, ".git"), base: "refs/heads/main", start, isWhole: true };
  writeWorktreeRecord(ada.folder, { ...made, setUpBy: "echo >> ~/runs" });
  commit(ada.folder, { earlier: "1" }, "Earlier");
  write(ada.folder, { "b.txt": "edited", draft: "draft", "deps/lib": "lib" });
  const left = status(ada.folder);
  await ada.open("open");
  expect(status(ada.folder)).toBe(left.replace("cotal/ada", "cotal-task/open"));
  await ada.open("next");
  expect([status(ada.folder), count("runs")]).toEqual(["## cotal-task/next\n!! deps/lib", 0]);
  await ada.open("open");
  ada.git("commit", "-qam", "Finish");
  await ada.land();
  expect(subjects()).toEqual(["Finish", "Earlier", "Begin"]);
});

test("only a branch without work is dropped, and the rest stay listed after a purge", async () => {
  const { repo, env, seat, branches } = project(FILES);
  const ada = seat("ada", { verify: "true" });
  await ada.work("failed", { first: "1" });
  await ada.open("draft");
  write(ada.folder, { draft: "" });
  await ada.open("empty");
  await ada.finish("landed", { second: "2" });
  for (const task of ["failed", "draft", "empty", "landed"]) await ada.drop(task);
  expect(await ada.keep()).toMatchObject({ hasCommits: false, uncommitted: [] });
  git(repo, "merge", "-q", "cotal/ada");
  expect(await ada.release()).toBeUndefined();
  expect([branches(), git(repo, "worktree", "list").includes("\n")]).toEqual([
    ["cotal-task/draft", "cotal-task/failed", "main"],
    false,
  ]);
  expect(await unlandedBranches({ folder: repo, env })).toEqual([
    { branch: "cotal-task/draft", subject: "", commits: 0, uncommitted: ["draft"] },
    { branch: "cotal-task/failed", subject: "Do failed", commits: 1, uncommitted: [] },
  ]);
});

test("the locks of a killed git hold nothing up", async () => {
  const { repo, seat } = project(FILES);
  const ada = seat("ada", { verify: "true" });
  await ada.finish("one", { first: "1" });
  const gate = git(repo, "worktree", "list", "--porcelain").match(/worktree .*\/gates\/(.*)/)![1]!;
  const locks = [
    "refs/heads/cotal/ada",
    "refs/heads/cotal-task/two",
    "packed-refs",
    "worktrees/ada/index",
    "worktrees/ada/HEAD",
    `worktrees/${gate}/index`,
  ];
  for (const lock of locks.map((name) => join(repo, ".git", `${name}.lock`))) {
    writeFileSync(lock, "");
    utimesSync(lock, 1, 1);
  }
  expect(await ada.finish("two", { second: "2" })).toMatchObject({ kind: "landed" });
});
