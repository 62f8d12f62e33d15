import { realpathSync, rmSync } from "node:fs";
import { join, relative } from "node:path";
import { expect, test } from "vitest";
import { commandIn } from "../../src/git/setup.ts";
import { runCommand } from "../../src/process/check.ts";
import { requires } from "../support/requirements.ts";
import { until } from "../support/until.ts";
import { LINES, NEVER, project, read, write } from "./project.ts";
import { commit, git } from "./repository.ts";

const FILES = { "a.txt": LINES, ".gitignore": "deps/\n" };
const CHECK = "echo >> ~/checks; ! ls | grep '^brok'";
const TEAM = { land: "cotal/team" };

test("a task lands as one commit of the seat, which is the very commit that was checked, in a clean checkout", async () => {
  const { dir, repo, seat, subjects, filesOf } = project(FILES);
  const ada = seat("ada", {
    setup: "mkdir deps; pwd > deps/where",
    verify: "git rev-parse HEAD >> ~/checked; ls > ~/seen; cp deps/where ~; touch left",
  });
  await ada.finish("zero", { zero: "" });
  await ada.work("one", { first: "1" }, "Add the first\n\nIt was missing.\n\nCotal-Task: forged");
  commit(ada.folder, { second: "2" }, "Add the second");
  write(ada.folder, { draft: "" });
  const result = await ada.land();
  const tip = git(repo, "rev-parse", "cotal/ada");
  expect(result).toEqual({
    kind: "landed",
    branch: "cotal/ada",
    commit: tip,
    subject: "Add the first",
    wasFlaky: false,
  });
  expect(git(repo, "log", "-1", "--format=%an %cn%n%B", tip)).toBe(
    "ada ada\nAdd the first\n\nIt was missing.\n\n* Add the second\n\nCotal-Task: cotal-task/one",
  );
  expect([subjects().length, filesOf().includes("draft"), read(dir, "checked")]).toEqual([
    3,
    false,
    expect.stringContaining(tip),
  ]);
  expect([read(dir, "seen"), read(dir, "where")]).toEqual([
    "a.txt\ndeps\nfirst\nsecond\nzero\n",
    expect.stringContaining("/gates/"),
  ]);
  expect(git(repo, "status", "--porcelain", "--branch")).toBe("## main");
});

test("a check that edits files and switches to a branch spoils neither the next check nor that branch", async () => {
  const { repo, seat } = project(FILES);
  git(repo, "branch", "side");
  const ada = seat("ada", { verify: "! grep -q spoilt a.txt && git switch -q side && echo spoilt > a.txt" });
  for (const task of ["one", "two"])
    expect(await ada.finish(task, { [task]: "" })).toMatchObject({ kind: "landed", wasFlaky: false });
  expect(git(repo, "rev-parse", "side")).toBe(git(repo, "rev-parse", "main"));
});

test("the seat's own session lands turn after turn", async () => {
  const { seat, subjects } = project(FILES);
  const ada = seat();
  await ada.finish("", { "a.txt": "first\n" }, "First");
  await ada.drop("");
  commit(ada.folder, { "a.txt": "second\n" }, "Second");
  await ada.land();
  expect(await ada.keep()).toMatchObject({ hasCommits: false });
  await ada.finish("task", { other: "" });
  await ada.open();
  expect([subjects(), read(ada.folder, "other")]).toEqual([["Do task", "Second", "First", "Begin"], ""]);
});

test("work that passes alone and fails with the tip does not land, and a flaky check is named", async () => {
  const { seat, subjects, count } = project(FILES);
  const verify =
    "echo >> ~/checks; echo start; seq 9999; test -e flaky && ! test -e ~/ran && touch ~/ran && exit 1; ! test -e x -a -e y || ! echo 'not ok 1 - both'";
  const ada = seat("ada", { verify });
  const second = await ada.work("two", { y: "" });
  await ada.finish("one", { x: "" });
  const result = await ada.landKept(second);
  const output = expect.stringMatching(/^start\n.*left out.*not ok 1 - both\nIt exited with 1\.$/s);
  expect(result).toMatchObject({ kind: "failed", command: verify, output, failedTests: ["both"], isTipRed: false });
  expect([read((result as { file: string }).file), count("checks")]).toEqual([expect.stringContaining("\n5000\n"), 3]);
  expect(await ada.finish("three", { flaky: "" })).toMatchObject({ kind: "landed", wasFlaky: true });
  expect(subjects()).toEqual(["Do three", "Do one", "Begin"]);
});

test("a task without a change is done only on a green tip, and a message that names a task proves nothing", async () => {
  const { repo, seat, count } = project(FILES);
  const ada = seat("ada", { verify: CHECK });
  commit(repo, { other: "" }, "Pretend\n\nCotal-Task: cotal-task/real");
  for (const task of ["one", "two"]) {
    await ada.open(task);
    write(ada.folder, { draft: "" });
    expect([await ada.land(), count("checks")]).toEqual([{ kind: "unchanged" }, 1]);
  }
  const kept = await ada.work("real", { real: "" });
  expect(await ada.landKept(kept, { intended: "1".repeat(40) })).toMatchObject({ kind: "landed", subject: "Do real" });
  git(repo, "merge", "-q", "cotal/ada");
  commit(repo, { broken: "" });
  await ada.open("three");
  expect(await ada.land()).toMatchObject({ kind: "failed", isTipRed: true });
});

test("no side of a conflict is picked, and a busy branch alone is never the same conflict again", async () => {
  const { seat, filesOf } = project(FILES);
  const [ada, bo] = [seat("ada", TEAM), seat("bo", TEAM)];
  const conflict = (isAgain: boolean) => ({ kind: "conflict", files: ["a.txt"], isAgain });
  await ada.work("one", { "a.txt": "ada\n" });
  for (const round of ["a", "b"]) {
    await bo.finish(round, { "a.txt": `${round}\n`, [round]: "" });
    expect(await ada.land()).toEqual(conflict(false));
    await ada.open("one", true);
    expect(await ada.land()).toEqual(conflict(true));
    await ada.resume();
    ada.git("commit", "-qam", "With markers");
    expect(await ada.land()).toEqual(conflict(true));
    commit(ada.folder, { "a.txt": `ada and ${round}\n` });
  }
  expect([(await ada.land()).kind, filesOf("cotal/team")]).toEqual(["landed", [".gitignore", "a", "a.txt", "b"]]);
});

test("a merge that is committed just while its edits are being kept still has its parent", async () => {
  const { repo, seat, wrapGit } = project({ list: "" });
  const [ada, bo] = [seat("ada", TEAM), seat("bo", TEAM)];
  await ada.work("a", { list: "a\n" });
  await bo.finish("b", { list: "b\n" });
  await ada.open("a", true);
  write(ada.folder, { list: "a\nb\n" });
  const commits = `env -u GIT_INDEX_FILE /usr/bin/git -c user.name=a -c user.email=a -C "$2" commit -qam Resolve`;
  wrapGit(`test "$3" = write-tree && ${commits} > /dev/null`);
  await expect(ada.keep()).rejects.toThrow("update-ref failed");
  wrapGit("");
  expect(await ada.keep()).toMatchObject({ uncommitted: [] });
  await bo.finish("c", { list: "b\nc\n" });
  expect([(await ada.land()).kind, git(repo, "show", "cotal/team:list")]).toEqual(["landed", "a\nb\nc"]);
});

test("files that the tip merges as a union do not conflict, and no other driver is used", async () => {
  const names = ["NEWS", "my docs/deep/a.log", "my docs/strict.log", "b.log", "ours"];
  const all = (text: string) => Object.fromEntries(names.map((name) => [name, text]));
  const { repo, seat } = project({
    ...all(""),
    ".gitattributes": "/NEWS text merge=union\r\nours merge=ours\n# b.log merge=union\n",
    "my docs/.gitattributes": "*.log merge=union\nstrict.log -merge\n",
  });
  git(repo, "config", "merge.ours.driver", "true");
  const ada = seat();
  const [second, third] = [await ada.work("two", all("two\n")), await ada.work("three", { NEWS: "three\n" })];
  await ada.finish("one", all("one\n"));
  const files = ["b.log", "my docs/strict.log", "ours"];
  expect([await ada.landKept(second), await ada.open("two", true)]).toMatchObject([{ files }, { conflicts: files }]);
  expect([(await ada.landKept(third)).kind, git(repo, "show", "cotal/ada:NEWS")]).toEqual(["landed", "three\none"]);
});

test.each<[string, string[][]]>([
  ["resets to before its start", [["reset", "--hard", "HEAD~2"]]],
  ["squashes onto the newer tip", [["reset", "--soft", "cotal/team"]]],
  ["rebases onto the newer tip", [["rebase", "cotal/team"]]],
  ["merges the newer tip", [["merge", "--no-edit", "cotal/team"]]],
  ["resets to the base", [["reset", "--hard", "main"]]],
])("an agent that %s undoes no landed work", async (_, moves) => {
  const { repo, seat, filesOf, subjects } = project(FILES);
  const [ada, bo] = [seat("ada", TEAM), seat("bo", TEAM)];
  await bo.finish("before", { before: "" });
  await ada.work("one", { first: "" });
  await bo.finish("after", { after: "" });
  commit(repo, { persons: "" });
  for (const move of moves) ada.git(...move);
  commit(ada.folder, { second: "" });
  expect(await ada.land()).toMatchObject({ kind: "landed" });
  expect(filesOf("cotal/team").filter((name) => name !== "first")).toEqual([
    ".gitignore",
    "a.txt",
    "after",
    "before",
    "second",
  ]);
  expect([subjects("cotal/team").length, git(repo, "rev-list", "--merges", "cotal/team")]).toEqual([4, ""]);
});

test("a task brings back nothing that a person has taken off the branch since it was cut", async () => {
  const { repo, seat, filesOf } = project(FILES);
  const ada = seat();
  await ada.finish("unwanted", { unwanted: "" });
  const [one] = [await ada.work("one", { first: "" }), await ada.work("two", { second: "" })];
  git(repo, "branch", "-f", "cotal/ada", "main");
  await ada.landKept(one);
  await ada.open("two", true);
  await ada.land();
  expect([filesOf(), git(repo, "log", "-1", "--format=%B", "cotal/ada")]).toEqual([
    [".gitignore", "a.txt", "first", "second"],
    "Do two\n\nCotal-Task: cotal-task/two",
  ]);
});

test("a task that merged other landing branches keeps them as parents", async () => {
  const { repo, seat } = project(FILES);
  const [lead, ada, bo] = [seat("lead"), seat(), seat("bo", { land: "parts" })];
  await ada.finish("a", { a: "" });
  await bo.finish("b", { b: "" });
  for (const branch of ["cotal/ada", "parts"]) {
    await lead.open(branch);
    lead.git("merge", "--no-edit", branch);
    expect(await lead.land()).toMatchObject({ kind: "landed", subject: "Do the task" });
    expect(git(repo, "rev-parse", "cotal/lead^2")).toBe(git(repo, "rev-parse", branch));
  }
});

test("a task that was cancelled never lands, and one that is stopped leaves no check behind", async () => {
  const { dir, seat, subjects } = project(FILES);
  const ada = seat("ada", { verify: "! test -e slow || { echo $$ > ~/pid; sleep 600; }" });
  expect(await ada.landKept(await ada.work("one", { first: "" }), { mayMove: async () => false })).toEqual({
    kind: "refused",
    commit: expect.any(String),
  });
  const [slow, waiting] = [new AbortController(), new AbortController()];
  const [two, three] = [await ada.work("two", { slow: "" }), await ada.work("three", { third: "" })];
  const [first, second] = [ada.landKept(two, {}, slow.signal), ada.landKept(three, {}, waiting.signal)];
  const pid = Number(await until(() => read(dir, "pid")));
  await ada.open("four");
  waiting.abort();
  await expect(second).rejects.toThrow(/aborted/);
  slow.abort();
  await expect(first).rejects.toThrow(/aborted/);
  expect(() => process.kill(pid, 0)).toThrow(/ESRCH/);
  expect(subjects()).toEqual(["Begin"]);
});

test("a landing that is asked for again lands once, even after the person has squashed it", async () => {
  const { repo, seat, restart, subjects } = project(FILES);
  const ada = seat();
  const kept = await ada.work("one", { "a.txt": "one\n" });
  const landed = (await ada.landKept(kept)) as { commit: string };
  git(repo, "merge", "--squash", "cotal/ada");
  git(repo, "commit", "-qm", "Squash");
  await ada.finish("two", { "a.txt": "two\n" });
  await restart();
  expect([await ada.landKept(kept, { intended: landed.commit }), subjects()]).toEqual([
    landed,
    ["Do two", "Squash", "Begin"],
  ]);
});

test("an error from git is never taken for merged", async () => {
  const { seat, wrapGit, subjects } = project(FILES);
  const ada = seat();
  const kept = await ada.work("one", { first: "" });
  const { commit: other } = (await ada.finish("two", { second: "" })) as { commit: string };
  for (const [command, code] of [
    ["merge-tree", 1],
    ["merge-tree", 128],
    ["update-ref", 1],
    ["rev-list", 1],
    ["log", 128],
  ]) {
    wrapGit(`test "$3" = ${command} && { echo broken >&2; exit ${code}; }`);
    const intended = command === "rev-list" ? kept.head : undefined;
    expect([command, await ada.landKept(kept, { intended })]).toMatchObject([
      command,
      { kind: "held", problem: { code: "worktree_failed" }, isError: true },
    ]);
  }
  wrapGit("");
  await ada.drop("one");
  expect([ada.git("rev-parse", "cotal/ada"), ada.git("rev-parse", "cotal-task/one"), subjects().length]).toEqual([
    other,
    kept.head,
    2,
  ]);
});

test("a red tip is told at once, lets a fix land, and holds the rest once two tasks have failed on it", async () => {
  const { repo, seat, restart, count } = project({ ...FILES, broken: "" });
  const [ada, bo] = [seat("ada", { verify: CHECK }), seat("bo", { verify: CHECK })];
  await ada.open("one");
  const heard = new Promise<void>((resolve) => ada.landing().onChange(resolve));
  ada.landing().examineTip(ada.context);
  await heard;
  expect(ada.landing().notice?.message).toMatch(/fails before any task/);
  for (const task of ["one", "two"]) {
    expect(ada.landing().hold).toBeUndefined();
    const kept = await ada.work(task, { [task]: "" });
    for (let round = 0; round < (task === "one" ? 3 : 1); round++)
      expect(await ada.landKept(kept)).toMatchObject({ kind: "failed", isTipRed: true });
    await restart();
  }
  await ada.landing().noteFailure(ada.context, "cotal-task/two");
  const [kept, checks] = [await ada.work("three", { three: "" }), count("checks")];
  expect(await ada.landKept(kept)).toEqual({ kind: "held", problem: ada.landing().hold });
  await ada.recheck();
  expect(count("checks")).toBe(checks);
  commit(repo, { unrelated: "" });
  await ada.recheck();
  expect(ada.landing().hold?.message).toMatch(/Two tasks have failed/);

  await bo.open("fix");
  bo.git("rm", "-q", "broken");
  bo.git("commit", "-qm", "Fix");
  expect(await bo.land()).toMatchObject({ kind: "landed" });
  git(repo, "merge", "-q", "cotal/bo");
  await ada.recheck();
  expect([ada.landing().hold, ada.landing().notice, (await ada.landKept(kept)).kind]).toEqual([
    undefined,
    undefined,
    "landed",
  ]);
});

test("a check that cannot start excuses nothing and blames nobody, unless the change is its cause", async () => {
  const { seat, subjects } = project({ ...FILES, "run.sh": "true" });
  const ada = seat("ada", { verify: "no-such-program" });
  const kept = await ada.work("one", { first: "" });
  expect(await ada.landKept(kept)).toMatchObject({
    kind: "held",
    problem: { message: expect.stringContaining("cannot start") },
  });
  expect([ada.landing().hold?.code, subjects()]).toEqual(["needs_person", ["Begin"]]);
  const mended = seat("ada", { verify: "sh run.sh" }, ada.seatId);
  await mended.recheck();
  expect([mended.landing().hold, (await mended.landKept(kept)).kind]).toEqual([undefined, "landed"]);
  expect(await mended.finish("two", { "run.sh": "no-such-program" })).toMatchObject({
    kind: "failed",
    isTipRed: false,
  });
});

test("a branch that a person has checked out is refused, or later held", async () => {
  const { repo, seat, count } = project(FILES);
  await expect(seat("bo", { land: "main" }).open()).rejects.toThrow(/already checked out/);
  const ada = seat("ada", { verify: CHECK });
  const kept = await ada.work("one", { first: "" });
  const mayMove = async () => git(repo, "checkout", "-q", "cotal/ada") === "";
  expect(await ada.landKept(kept, { mayMove })).toMatchObject({
    kind: "held",
    problem: { message: expect.stringContaining(repo) },
  });
  await ada.recheck();
  expect([git(repo, "status", "--porcelain"), ada.landing().hold?.code]).toEqual(["", "worktree_failed"]);
  git(repo, "checkout", "-q", "main");
  await ada.recheck();
  expect([ada.landing().hold, (await ada.landKept(kept)).kind, count("checks")]).toEqual([undefined, "landed", 1]);
});

test("two teams do not share a branch by accident", async () => {
  const { dir, repo, seat, inService } = project(FILES);
  write(dir, { "one.yaml": "" });
  const ada = seat("ada", { ...TEAM, team: join(dir, "one.yaml") });
  const rival = seat("bo", { ...TEAM, team: join(dir, "two.yaml") });
  await ada.open();
  inService.add(ada.seatId);
  await expect(rival.open()).rejects.toThrow(/belongs to the team of .*one\.yaml/);
  await seat("cy", TEAM).finish("one", { first: "" });
  inService.clear();
  await expect(rival.open()).rejects.toThrow(/belongs to the team/);
  git(repo, "merge", "-q", "cotal/team");
  await rival.open();
});

test("a branch that someone else has moved is checked before anything is built on it, also in mid-landing", async () => {
  const { dir, repo, seat, subjects } = project(FILES);
  const ada = seat("ada", { verify: CHECK });
  const kept = await ada.work("one", { first: "" });
  const aside = join(dir, "aside");
  git(repo, "worktree", "add", "-q", "--detach", aside);
  const push = (files: Record<string, string>) => (
    commit(aside, files, "Theirs"),
    git(aside, "branch", "-f", "cotal/ada")
  );
  const mayMove = async () => push({ broken: "" }) === "";
  expect(await ada.landKept(kept, { mayMove })).toMatchObject({
    kind: "held",
    problem: { message: expect.stringContaining("has moved") },
  });
  rmSync(join(aside, "broken"));
  git(aside, "add", "-A");
  push({ fine: "" });
  await ada.recheck();
  expect([ada.landing().hold, (await ada.landKept(kept)).kind, subjects()]).toEqual([
    undefined,
    "landed",
    ["Do one", "Theirs", "Theirs", "Begin"],
  ]);
});

test("seats that land at once each land once, and their checks never overlap", async () => {
  const { seat, subjects, count } = project(FILES);
  const verify = "mkdir ~/port || echo >> ~/overlaps; sleep 0.05; rmdir ~/port";
  const seats = ["a", "b", "c", "d"].map((name, at) => seat(name, { verify, ...(at < 3 ? TEAM : {}) }));
  const results = await Promise.all(seats.map((each) => each.finish(each.spec.name, { [each.spec.name]: "" })));
  expect([results.map(({ kind }) => kind), subjects("cotal/team").length, count("overlaps")]).toEqual([
    Array(4).fill("landed"),
    4,
    0,
  ]);
});

test("a task costs a bounded number of git processes", async () => {
  const { seat, wrapGit, count } = project(FILES);
  const ada = seat("ada", { verify: "true" });
  await ada.finish("one", { first: "" });
  await ada.drop("one");
  wrapGit("echo $3 >> ~/calls");
  await ada.finish("two", { second: "" });
  await ada.drop("two");
  expect(count("calls")).toBeLessThanOrEqual(28);
});

test("a sandboxed seat's check runs in its sandbox, where it cannot reach the agent's files, and the agent can read its output", async () => {
  requires("sandbox");
  const { dir, seat, subjects } = project({ ...FILES, "pkg/b.txt": "b" });
  const verify = "touch here && ! touch ~/escaped && ! ls $(cat agent) && test -e ../deps/lib && ! ls | grep ^brok";
  const ada = seat("ada", { cwd: "pkg", sandbox: true, setup: "mkdir ../deps; touch ../deps/lib", verify });
  await ada.work("one", {
    "pkg/agent": join(realpathSync(join(dir, "home")), relative(join(dir, "home"), ada.folder), "a.txt"),
  });
  write(ada.folder, { draft: "draft" });
  expect(await ada.land()).toMatchObject({ kind: "landed" });
  const { file } = (await ada.finish("two", { "pkg/broken": "" })) as { file: string };
  const shown = await runCommand(commandIn(ada.context, `cat '${file}'`), NEVER);
  await ada.open("one");
  expect([shown?.output, read(dir, "escaped"), read(ada.folder, "draft"), subjects()]).toEqual([
    expect.stringContaining("broken"),
    undefined,
    "draft",
    ["Do one", "Begin"],
  ]);
});
