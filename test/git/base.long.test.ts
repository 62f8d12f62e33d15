import { expect, test } from "vitest";
import { commitsToPick, goneAmong, personsGit } from "../../src/git/results.ts";
import { LINES, project, write } from "./project.ts";
import { commit, git } from "./repository.ts";

const FILES = { "a.txt": LINES };
const CHECK = "! test -e broken && ! test -e x -a -e y";
const squash = (repo: string, what = "cotal/ada") => (
  git(repo, "merge", "--squash", what),
  git(repo, "commit", "-qm", "Squash")
);
const pick = (repo: string, what: string) => git(repo, "cherry-pick", what);

test.each<[string, (repo: string) => unknown]>([
  ["a merge", (repo) => git(repo, "merge", "--no-edit", "cotal/ada")],
  ["a squash", squash],
  ["a squash that was then edited", (repo) => (squash(repo), commit(repo, { "a.txt": "rewritten\n" }))],
  ["a squash that was then reverted", (repo) => (squash(repo), git(repo, "revert", "--no-edit", "HEAD"))],
  [
    "cherry-picks",
    (repo) => (pick(repo, "cotal/ada~"), commit(repo, { "a.txt": "rewritten\n" }), pick(repo, "cotal/ada")),
  ],
])("after %s the branch starts afresh, even from a red base", async (_, take) => {
  const { repo, seat } = project(FILES);
  const ada = seat("ada", { verify: CHECK });
  await ada.finish("one", { "a.txt": LINES.replace("2", "one") });
  await ada.finish("two", { second: "" });
  commit(repo, { broken: "" });
  take(repo);
  expect(await ada.look()).toMatchObject({ ahead: 0, changed: 0 });
  await ada.open("three");
  expect([ada.git("rev-parse", "HEAD", "cotal/ada"), ada.landing().hold]).toEqual([
    git(repo, "rev-parse", "main", "main"),
    undefined,
  ]);
});

test("otherwise the base is merged in, and work that it lacks is never dropped", async () => {
  const { repo, seat, filesOf, subjects } = project(FILES);
  const ada = seat("ada", { verify: CHECK });
  await ada.finish("one", { "a.txt": "one\n" });
  await ada.finish("two", { "a.txt": "two\n" });
  squash(repo, "cotal/ada~");
  commit(repo, { persons: "" });
  expect(await ada.look()).toMatchObject({ branch: "cotal/ada", ahead: 2, behind: 2, files: ["a.txt"] });
  await ada.open("three");
  expect([subjects()[0], filesOf(), git(repo, "show", "cotal/ada:a.txt")]).toEqual([
    "Merge main into cotal/ada",
    ["a.txt", "persons"],
    "two",
  ]);
  expect(await ada.look()).toMatchObject({ ahead: 3, behind: 0 });
});

test("a person may amend their own commit, and may undo a merge without losing the work", async () => {
  const { repo, seat, filesOf } = project(FILES);
  const ada = seat();
  commit(repo, { secret: "" });
  await ada.open("one");
  git(repo, "reset", "-q", "--hard", "HEAD~");
  await ada.finish("two", { second: "" });
  expect(filesOf()).toEqual(["a.txt", "second"]);
  squash(repo);
  await ada.open("three");
  git(repo, "reset", "-q", "--hard", "HEAD~");
  await ada.open("four");
  expect(filesOf()).toEqual(["a.txt", "second"]);
});

test.each([
  ["conflicts", { x: "theirs" }, /main conflicts with cotal\/ada in x/],
  ["fails the check", { y: "" }, /fails its check once main is merged/],
])("a base that %s needs a person, until they have put it right", async (_, files, why) => {
  const { repo, seat, subjects, restart, wrapGit, count } = project(FILES);
  const ada = seat("ada", { verify: CHECK });
  await ada.finish("one", { x: "ours" });
  commit(repo, files);
  await ada.open("two");
  await restart();
  wrapGit("echo >> ~/calls");
  await ada.recheck();
  expect([ada.landing().hold?.message, subjects()[0], count("calls")]).toEqual([
    expect.stringMatching(why),
    "Do one",
    1,
  ]);
  git(repo, "revert", "--no-edit", "HEAD");
  await ada.recheck();
  expect([ada.landing().hold, subjects()[0]]).toEqual([undefined, "Merge main into cotal/ada"]);
});

test("a landing branch that was deleted is made again, and a base that was renamed is still followed", async () => {
  const { repo, seat, subjects } = project(FILES);
  const ada = seat();
  await ada.finish("one", { first: "" });
  const kept = await ada.work("two", { second: "" });
  squash(repo);
  git(repo, "branch", "-D", "cotal/ada");
  await ada.landKept(kept);
  git(repo, "branch", "-m", "trunk");
  commit(repo, { persons: "" });
  await ada.finish("three", { third: "" });
  expect(subjects()).toEqual(["Do three", "Merge trunk into cotal/ada", "Do two", "Squash", "Begin"]);
  expect(await ada.look()).toMatchObject({ base: "trunk", behind: 0 });
});

test("a base that was squashed into another branch and deleted gives way to that one", async () => {
  const { repo, seat, filesOf } = project(FILES);
  git(repo, "switch", "-qc", "feature");
  commit(repo, { feature: "" });
  const ada = seat();
  await ada.finish("one", { first: "" });
  git(repo, "switch", "-q", "main");
  squash(repo, "feature");
  git(repo, "branch", "-D", "feature");
  commit(repo, { later: "" });
  await ada.finish("two", { second: "" });
  expect(filesOf()).toEqual(["a.txt", "feature", "first", "later", "second"]);
});

test("work goes on after the person has rewritten the base and git has pruned the old commits", async () => {
  const { repo, seat, filesOf } = project(FILES);
  const ada = seat();
  await ada.finish("one", { first: "" });
  const landed = git(repo, "rev-parse", "cotal/ada");
  squash(repo);
  await ada.open("two");
  await ada.drop("one");
  git(repo, "commit", "--amend", "-qm", "Reworded");
  git(repo, "reflog", "expire", "--expire=now", "--all");
  git(repo, "gc", "-q", "--prune=now");
  expect(() => git(repo, "cat-file", "-e", landed)).toThrow();
  await ada.finish("three", { third: "" });
  expect(filesOf()).toEqual(["a.txt", "first", "third"]);
});

test("a branch that is deleted once its work is picked holds nothing up, although the base was amended", async () => {
  const { repo, seat, filesOf } = project(FILES);
  commit(repo, { secret: "", mine: "" });
  const ada = seat();
  await ada.finish("one", { first: "" });
  git(repo, "rm", "-q", "secret");
  git(repo, "commit", "-q", "--amend", "--no-edit");
  pick(repo, "cotal/ada");
  git(repo, "branch", "-D", "cotal/ada");
  expect(await goneAmong(personsGit(repo, process.env), ["cotal/ada"], "main")).toEqual([]);
  await ada.finish("two", { second: "" });
  expect(filesOf()).toEqual(["a.txt", "first", "mine", "second"]);
});

test("a commit that has been picked is not offered again, although its patch has changed", async () => {
  const { repo, seat } = project(FILES);
  commit(repo, { "a.txt": LINES.replace("2", "secret") });
  await seat().finish("one", { "a.txt": LINES.replace("2", "secret").replace("5", "five") });
  write(repo, { "a.txt": LINES.replace("2", "harmless") });
  git(repo, "commit", "-qa", "--amend", "--no-edit");
  const toPick = () => commitsToPick(personsGit(repo, process.env), "cotal/ada", "refs/heads/main");
  expect(await toPick()).toEqual([git(repo, "rev-parse", "cotal/ada")]);
  pick(repo, "cotal/ada");
  expect(await toPick()).toEqual([]);
});

test("a branch that lacks the commits of a base that is gone does not take its place", async () => {
  const { repo, seat, filesOf } = project(FILES);
  git(repo, "branch", "old");
  commit(repo, { newer: "" });
  const ada = seat();
  await ada.finish("one", { first: "" });
  git(repo, "switch", "-q", "old");
  commit(repo, { aside: "" });
  git(repo, "branch", "-D", "main");
  await ada.finish("two", { second: "" });
  expect([filesOf(), ada.told.at(-1)]).toEqual([
    ["a.txt", "first", "newer", "second"],
    expect.stringContaining("main is gone, so cotal/ada gets none of your new commits"),
  ]);
});

test("a commit that the person takes back after a merge of the work leaves the branch too", async () => {
  const { repo, seat, filesOf } = project(FILES);
  const ada = seat();
  await ada.finish("one", { first: "" });
  squash(repo);
  commit(repo, { secret: "" });
  await ada.open("two");
  git(repo, "reset", "-q", "--hard", "HEAD~");
  await ada.finish("three", { third: "" });
  expect(filesOf()).toEqual(["a.txt", "first", "third"]);
});

test.each([
  ["Put it back", ["a.txt", "first", "second"]],
  ["give that work up", ["a.txt", "second"]],
])("nothing lands while the branch is gone with its work, until the person chooses: %s", async (choice, files) => {
  const { repo, seat, filesOf, branches } = project(FILES);
  const ada = seat();
  await ada.finish("one", { first: "" });
  git(repo, "branch", "-m", "cotal/ada", "to-review");
  const kept = await ada.work("two", { second: "" });
  expect(await ada.landKept(kept)).toMatchObject({ kind: "held" });
  expect(branches()).not.toContain("cotal/ada");
  const [, command] = new RegExp(`${choice} with "git (.+?)"`).exec(ada.landing().hold!.message)!;
  git(repo, ...command!.split(" "));
  await ada.recheck();
  expect([ada.landing().hold, (await ada.landKept(kept)).kind, filesOf()]).toEqual([undefined, "landed", files]);
});

test("a first seat begins anew where an earlier one's branch was deleted", async () => {
  const { repo, seat, filesOf } = project(FILES);
  await seat("ada", { land: "cotal/team" }).finish("one", { first: "" });
  git(repo, "branch", "-D", "cotal/team");
  await seat("bob", { land: "cotal/team" }).finish("two", { second: "" });
  expect(filesOf("cotal/team")).toEqual(["a.txt", "second"]);
});
