import { chmodSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { until } from "../support/until.ts";
import { NEVER, project, write } from "./project.ts";
import { commit, git, scratch } from "./repository.ts";

const TEAM = { land: "cotal/team", push: "origin" };

/** Two homes, each with a clone of one bare repository, and a third clone for a person. */
function hosts() {
  const [one, two, dir] = [project(), project(), scratch()];
  const [bare, person] = [join(dir, "remote.git"), join(dir, "person")];
  git(dir, "clone", "-q", "--bare", one.repo, bare);
  git(dir, "clone", "-q", bare, person);
  for (const { repo } of [one, two]) {
    git(repo, "remote", "add", "origin", bare);
    git(repo, "fetch", "-q", "origin");
    git(repo, "reset", "-q", "--hard", "origin/main");
  }
  // As a forge's protection would.
  git(bare, "config", "receive.denyNonFastForwards", "true");
  const hook = (name: string, script: string, repository = bare) => {
    write(repository, { [`hooks/${name}`]: `#!/bin/sh\n${script}\n` });
    chmodSync(join(repository, "hooks", name), 0o755);
  };
  const subjects = () => git(bare, "log", "--first-parent", "--format=%s", "cotal/team").split("\n");
  const files = () => git(bare, "ls-tree", "-r", "--name-only", "cotal/team").split("\n");
  return { one, two, bare, person, hook, subjects, files };
}

test("two hosts land in turn, one that loses the race checks again, and no host's own commits are published", async () => {
  const { one, two, bare, hook, subjects, files } = hosts();
  commit(one.repo, { private: "x" }, "Not pushed");
  hook("pre-push", "echo >> ~/hook", join(one.repo, ".git"));
  const [ada, bob] = [await one.ready("ada", { ...TEAM, verify: "ls >> ~/checked" }), await two.ready("bob", TEAM)];
  expect(git(bare, "branch", "--list", "cotal/*")).toBe("");
  const [kept, quicker] = [await ada.work("a", { a: "a" }), await bob.work("b", { b: "b" })];
  let race: Promise<unknown> | undefined;
  const result = await ada.landKept(kept, { mayMove: () => (race ??= bob.landKept(quicker)).then(() => true) });

  expect(result).toMatchObject({ kind: "landed", commit: git(bare, "rev-parse", "cotal/team") });
  expect([subjects(), one.subjects("cotal/team")]).toEqual([0, 1].map(() => ["Do a", "Do b", "Begin"]));
  expect(files()).toEqual(["a", "a.txt", "b"]);
  expect([one.count("checked"), one.count("hook")]).toEqual([2 + 2 + 3, 0]);
  expect(await ada.look()).toMatchObject({ base: "origin/main", ahead: 2, behind: 0 });
  await bob.open("c");
  expect(bob.git("ls-files").split("\n")).toEqual(files());

  await ada.open("d");
  ada.git("merge", "-q", "--no-edit", "main");
  expect(await ada.land()).toMatchObject({ kind: "held", problem: { message: expect.stringContaining("publish") } });
  expect(files()).not.toContain("private");
});

test("a task that a lost host has pushed has landed by that commit, and a message that names a task proves nothing", async () => {
  const { one, two, subjects } = hosts();
  const [ada, bob] = [await one.ready("ada", TEAM), await two.ready("bob", TEAM)];
  const again = await bob.work("a", { a: "done another way" });
  const pushed = await ada.finish("a", { a: "a" });
  expect(await bob.landKept(again)).toEqual(pushed);
  expect(two.subjects("cotal/team")).toEqual(["Do a", "Begin"]);
  await bob.open();
  await bob.drop("a");
  expect(two.branches()).toContain("cotal-task/a");

  await ada.landKept(await ada.work("", { own: "x" }, "Own\n\nCotal-Task: cotal-task/b"), { trailers: [] });
  await ada.finish("bb", { bb: "bb" });
  await bob.finish("b", { b: "b" });
  expect(subjects()).toEqual(["Do b", "Do bb", "Own", "Do a", "Begin"]);
});

test("the branch follows the remote's base, and starts afresh by a merge after a squash, or anew once it is deleted", async () => {
  const { one, two, bare, person, subjects, files } = hosts();
  const [ada, bob] = [await one.ready("ada", TEAM), await two.ready("bob", TEAM)];
  const squash = (subject: string) => {
    git(person, "fetch", "-q");
    git(person, "merge", "-q", "--squash", "-Xtheirs", "origin/cotal/team");
    git(person, "commit", "-qm", subject);
  };
  await ada.finish("a", { a: "a" });
  commit(person, { p: "p" }, "By hand");
  git(person, "push", "-q");
  await bob.finish("b", { b: "b" });
  expect(subjects()).toEqual(["Do b", "Merge origin/main into cotal/team", "Do a", "Begin"]);

  squash("The first night");
  commit(person, { a: "better" });
  git(person, "push", "-q");
  await ada.open("c");
  await bob.finish("d", { d: "d" });
  expect(subjects().slice(0, 3)).toEqual(["Do d", "Start cotal/team afresh from origin/main", "Do b"]);
  expect(git(bare, "diff", "--name-only", "main...cotal/team")).toBe("d");

  squash("The second night");
  git(person, "push", "-q", "origin", "main", ":cotal/team");
  await bob.finish("e", { e: "e" });
  await ada.finish("c", { c: "c" });
  expect(subjects().slice(0, 3)).toEqual(["Do c", "Do e", "The second night"]);
  expect(files()).toEqual(["a", "a.txt", "b", "c", "d", "e", "p"]);
  for (const host of [one, two]) expect(host.branches().join()).not.toContain("before");
});

test("a remote that refuses or is gone holds the landing, is left alone for a while, and loses nothing", async () => {
  const { one, bare, hook, subjects } = hosts();
  const ada = await one.ready("ada", TEAM);
  const kept = await ada.work("a", { a: "a" });
  const landed = (work: typeof kept) => until(async () => (await ada.landKept(work)).kind === "landed", "a landing");
  hook("pre-receive", "echo >> ~/tries; echo The branch is frozen.; exit 1");
  const refused = { kind: "held", problem: { message: expect.stringMatching(/refused the push[^]*is frozen/) } };
  expect([await ada.landKept(kept), await ada.landKept(kept)]).toMatchObject([refused, refused]);
  expect([one.count("tries"), ada.landing().hold, one.subjects("cotal/team")]).toEqual([1, undefined, ["Begin"]]);
  rmSync(join(bare, "hooks/pre-receive"));
  await landed(kept);

  const next = await ada.work("b", { b: "b" });
  renameSync(bare, `${bare}.away`);
  expect(await ada.landKept(next)).toMatchObject({ kind: "held" });
  await one.restart();
  await ada.open("b");
  await ada.recheck();
  expect(ada.landing().hold?.message).toContain("origin cannot be reached");
  renameSync(`${bare}.away`, bare);
  await until(() => ada.recheck().then(() => !ada.landing().hold), "the hold to be lifted");
  await landed(next);
  expect(subjects()).toEqual(["Do b", "Do a", "Begin"]);
});

test("a push whose answer is lost lands once, and one that hangs ends with the daemon", async () => {
  const { one, subjects } = hosts();
  const ada = await one.ready("ada", TEAM);
  one.wrapGit(`case " $* " in *" push "*) /usr/bin/git "$@"; exit 128;; esac`);
  expect(await ada.finish("a", { a: "a" })).toMatchObject({ kind: "landed" });

  const kept = await ada.work("b", { b: "b" });
  one.wrapGit(`case " $* " in *" push "*) /usr/bin/git "$@"; echo >> ~/pushed; sleep 600;; esac`);
  const cutOff = ada.landKept(kept).catch(() => undefined);
  await until(() => one.count("pushed"), "the push");
  await Promise.all([one.restart(), cutOff]);
  expect(await ada.landKept(kept)).toMatchObject({ kind: "landed" });
  expect(subjects()).toEqual(["Do b", "Do a", "Begin"]);
});

test("commits that only one host has are neither published nor dropped, and those taken off the remote are kept", async () => {
  const { one, bare, subjects } = hosts();
  const local = await one.ready("ada", { land: "cotal/team" });
  await local.finish("a", { a: "a" });
  const ada = await one.ready("ada", TEAM, local.seatId);
  expect(ada.landing().hold?.message).toContain("has commits here that origin lacks");
  expect(await ada.finish("b", { b: "b" })).toMatchObject({ kind: "held" });
  git(one.repo, "push", "-q", "origin", "cotal/team");
  await ada.landing().recheck(ada.context, { isForced: true });
  expect(await ada.land()).toMatchObject({ kind: "landed" });

  const removed = git(bare, "rev-parse", "cotal/team");
  let isSetBack = false;
  const mayMove = async () => {
    if (!isSetBack) git(bare, "update-ref", "refs/heads/cotal/team", "cotal/team~");
    return (isSetBack = true);
  };
  await ada.landKept(await ada.work("c", { c: "c" }), { mayMove });
  expect(subjects()).toEqual(["Do c", "Do a", "Begin"]);
  expect(git(one.repo, "rev-parse", `cotal/team-before-${removed.slice(0, 8)}`)).toBe(removed);
});

test("a seat is refused for a remote or a base that does not exist, and if it disagrees with the others about pushing", async () => {
  const { one, two } = hosts();
  await expect(one.ready("ada", { push: "upstream" })).rejects.toThrow("has no remote named upstream. It has origin.");
  one.inService.add((await one.ready("bob", TEAM)).seatId);
  await expect(one.ready("cy", { land: "cotal/team" })).rejects.toThrow("Another seat pushes cotal/team to origin");
  git(two.repo, "switch", "-qc", "draft");
  const ada = two.seat("ada", TEAM);
  await expect(ada.open()).rejects.toThrow("origin has no branch draft");
  await expect(ada.landing().follow(ada.context, NEVER)).rejects.toThrow("origin has no branch draft");
});
