import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { placed, plainName } from "../../src/config/checkout.ts";
import { readTeam } from "../../src/config/team.ts";
import { stampOf } from "../../src/git/look.ts";
import { submoduleWarning } from "../../src/git/prepare.ts";
import { sharingWarnings } from "../../src/git/sharing.ts";
import { ownBranchOf } from "../../src/git/work.ts";
import { readWorktreeRecord, trustFlags } from "../../src/git/worktree.ts";
import { project, read, write } from "./project.ts";
import { commit, git, repository } from "./repository.ts";

test("seats that are made at once each get a worktree and a branch, whatever their names", async () => {
  const { repo, ready, branches } = project();
  const config = readFileSync(join(repo, ".git/config"), "utf8");
  const names = ["ada", "v1.2", "Ada L", "Ada-L", "a..b", "x.lock", "-f", "~^:?*[", ".", "日本語", "𠮷".repeat(64)];
  const seats = await Promise.all(names.map((name) => ready(name)));
  expect(seats.map(({ folder }) => git(folder, "branch", "--show-current"))).toEqual(names.map(ownBranchOf));
  expect(seats.filter(({ folder }) => !existsSync(join(folder, "a.txt")))).toEqual([]);
  expect(branches()).toHaveLength(2 * names.length + 1);
  expect(["ada", "v1.2", "日本語"].map(plainName)).toEqual(["ada", "v1.2", "日本語"]);
  expect(git(repo, "status", "--porcelain", "--branch")).toBe("## main");
  expect(readFileSync(join(repo, ".git/config"), "utf8")).toBe(config);
});

test("a subfolder, a bare repository, a linked or detached checkout and a branch that exists all work", async () => {
  const { dir, repo, ready } = project({ "a.txt": "a", "pkg/b.txt": "b" });
  const inSubfolder = await ready("sub", { cwd: "pkg" });
  expect(inSubfolder.spec.cwd).toBe(join(inSubfolder.folder, "pkg"));

  git(dir, "clone", "-q", "--bare", repo, "bare.git");
  expect(await (await ready("bare", { cwd: "../bare.git" })).look()).toMatchObject({ base: "main", uncommitted: 0 });

  git(repo, "worktree", "add", "-qb", "cotal/old", "../linked");
  commit(join(dir, "linked"), { "c.txt": "c" });
  git(join(dir, "linked"), "checkout", "-q", "--detach");
  const linked = await ready("linked", { cwd: "../linked" });
  expect(existsSync(join(linked.folder, "c.txt"))).toBe(true);
  expect(await linked.look()).toMatchObject({ ahead: 0 });
  expect(await (await ready("old")).look()).toMatchObject({ ahead: 1, files: ["c.txt"] });
});

test("what cannot have a worktree is told why, and nothing is left of the attempt", async () => {
  const { dir, repo, seat, branches } = project();
  const refused = async (made: ReturnType<typeof seat>, why: RegExp) => {
    await expect(made.open()).rejects.toThrow(why);
    expect(await made.release(false)).toBeUndefined();
    expect(existsSync(made.folder)).toBe(false);
  };
  expect(() => seat("ada", { cwd: dir })).toThrow(/is in no git repository/);
  expect(() => seat("ada", { worktree: undefined, setup: "true" })).toThrow(/needs a worktree/);
  await refused(seat("ada", { cwd: repository(join(dir, "empty"), {}) }), /has no commit yet/);
  mkdirSync(join(repo, "new"));
  await refused(seat("ada", { cwd: "new" }), /has no folder new/);
  await refused(seat("ada", { setup: "touch junk; echo broken >&2; exit 3" }), /broken\nIt exited with 3/);
  expect(branches()).toEqual(["main"]);
  git(repo, "checkout", "-qb", "cotal/ada");
  await refused(seat(), /already checked out/);
  expect(branches()).toEqual(["cotal/ada", "main"]);
});

test("setup runs until it has succeeded once, and again when it changes or the worktree is made anew", async () => {
  const { dir, repo, seat, ready } = project();
  const setup = "echo ran >> ~/runs; test -e ~/go";
  const runs = () => readFileSync(join(dir, "runs"), "utf8").split("\n").length - 1;
  const ada = seat("ada", { setup });
  await expect(ada.open()).rejects.toMatchObject({ code: "setup_failed" });
  writeFileSync(join(dir, "go"), "");
  await ada.open();
  await ada.open();
  expect(runs()).toBe(2);

  commit(ada.folder, { "work.txt": "work" });
  rmSync(ada.folder, { recursive: true });
  await ada.open();
  git(repo, "worktree", "remove", ada.folder);
  await ada.open();
  expect([runs(), existsSync(join(ada.folder, "work.txt"))]).toEqual([4, true]);
  await ready("ada", { setup: `${setup} # changed` });
  expect(runs()).toBe(5);
});

test("a worktree belongs to one seat, and a later seat of its name inherits the work", async () => {
  const { seat, ready, inService } = project();
  const first = await ready();
  inService.add(first.seatId);
  const rival = seat();
  await expect(rival.open()).rejects.toThrow(/Another seat named "ada"/);
  await rival.release(false);
  inService.clear();

  writeFileSync(join(first.folder, "draft.txt"), "draft");
  const failed = seat("ada", { setup: "false" });
  await expect(failed.open()).rejects.toThrow(/setup failed/);
  await failed.release(false);
  const heir = await ready();
  expect(await heir.look()).toMatchObject({ files: ["draft.txt"] });
  rmSync(join(first.folder, "draft.txt"));
  await first.release();
  expect(existsSync(heir.folder)).toBe(true);
});

test("a purge removes a worktree and a branch only when they hold no work", async () => {
  const { dir, repo, ready, branches } = project({ "a.txt": "a", ".gitignore": "ignored\n" });
  git(repo, "submodule", "add", "-q", repository(join(dir, "library")), "library");
  git(repo, "commit", "-qm", "Add a library");
  git(repo, "config", "status.showUntrackedFiles", "no");
  const fill = (folder: string) => git(folder, "submodule", "update", "-q", "--init");
  const cases: Record<string, [(folder: string, seat: Awaited<ReturnType<typeof ready>>) => unknown, RegExp?]> = {
    clean: [(folder) => (fill(folder), writeFileSync(join(folder, "ignored"), ""))],
    merged: [async (_, seat) => (await seat.finish("", { "m.txt": "m" }), git(repo, "merge", "-q", "cotal/merged"))],
    untracked: [(folder) => writeFileSync(join(folder, "new.txt"), ""), /worktree, because .* not committed/],
    edited: [(folder) => writeFileSync(join(folder, "a.txt"), "b"), /worktree, because .* not committed/],
    unmerged: [
      async (folder, seat) => (
        await seat.finish("", { "u.txt": "u" }),
        git(folder, "branch", "cotal/other", "cotal/unmerged")
      ),
      /^Kept the branch cotal\/unmerged, because it has 1 unmerged commit\.$/,
    ],
    removed: [
      (folder) => (commit(folder, { "r.txt": "r" }), rmSync(folder, { recursive: true })),
      /^Kept the branch cotal-seat\/removed, because its work has not landed\.$/,
    ],
    detached: [
      (folder) => (git(folder, "checkout", "-q", "--detach"), commit(folder, { "d.txt": "d" })),
      /^Kept the branch cotal-seat\/detached, because its work has not landed\.$/,
    ],
    locked: [(folder) => git(repo, "worktree", "lock", folder), /worktree, because someone has locked/],
    forgotten: [(folder) => rmSync(join(folder, ".git")), /worktree, because git no longer knows/],
    submodule: [
      (folder) => (
        fill(folder),
        commit(join(folder, "library"), { "s.txt": "s" }),
        git(folder, "commit", "-qam", "Up")
      ),
      /worktree, because a submodule/,
    ],
  };
  for (const [name, [act, kept]] of Object.entries(cases)) {
    const seat = await ready(name);
    expect(submoduleWarning(seat)).toContain("git submodule update");
    await act(seat.folder, seat);
    expect([name, await seat.release()]).toEqual([name, kept && expect.stringMatching(kept)]);
    expect([name, existsSync(seat.folder)]).toEqual([name, /worktree/.test(String(kept))]);
    expect([name, branches().some((branch) => branch.endsWith(`/${name}`))]).toEqual([name, kept !== undefined]);
  }
});

test("a look counts the commits and files of the landing branch, and what is not committed", async () => {
  const { repo, ready } = project();
  const ada = await ready();
  const stamp = () => stampOf(ada, readWorktreeRecord(ada.folder)!);
  await ada.finish("", { "one ü.txt": "" });
  writeFileSync(join(ada.folder, "a.txt"), "edited");
  const [before, first] = [stamp(), await ada.look()];
  expect(first).toMatchObject({ ahead: 1, behind: 0, changed: 2, uncommitted: 1, files: ["a.txt", "one ü.txt"] });
  expect(stamp()).toBe(before);

  commit(repo, { "theirs.txt": "" });
  expect(stamp()).not.toBe(before);
  expect(await ada.look()).toMatchObject({ ahead: 1, behind: 1, files: ["a.txt", "one ü.txt"] });
  await ada.finish("", { "two.txt": "" });
  const second = await ada.look();
  expect(second).toMatchObject({ ahead: 3, behind: 0, files: ["a.txt", "one ü.txt", "two.txt"] });
  git(repo, "branch", "-m", "trunk");
  expect(await ada.look()).toMatchObject({ ahead: 4 });
});

test("a worktree is trusted just as its project is", async () => {
  const { dir, env, repo, ready } = project();
  const ada = await ready();
  mkdirSync(join(dir, ".pi/agent"), { recursive: true });
  const flagsWith = (decisions: object) => {
    writeFileSync(join(dir, ".pi/agent/trust.json"), JSON.stringify(decisions));
    return trustFlags(ada.spec, env);
  };
  expect(flagsWith({ [repo]: true })).toEqual(["--approve"]);
  expect(flagsWith({ [dir]: true, [repo]: false })).toEqual(["--no-approve"]);
  expect(flagsWith({})).toEqual([]);
});

test("a worktree gets the files of .pi that no commit holds, and no commit gets them", async () => {
  const { dir, repo, ready } = project({ ".gitignore": "/.pi/settings.json\n", ".pi/prompts/a.md": "committed" });
  const own = { ".pi/settings.json": "{}", ".pi/extensions/[my] gate.ts": "gate", ".pi/sessions/old.jsonl": "" };
  write(repo, { ...own, ".pi/prompts/a.md": "edited" });
  const ada = await ready("ada", { verify: "test ! -e .pi/settings.json" });
  await ada.open("a");
  const names = [...Object.keys(own), ".pi/prompts/a.md"];
  expect(names.map((name) => read(ada.folder, name))).toEqual(["{}", "gate", undefined, "committed"]);
  expect(await ada.finish("a", { ".pi/extensions/new.ts": "" })).toMatchObject({ kind: "landed" });
  expect(ada.git("diff", "--name-only", "main", "cotal/ada")).toBe(".pi/extensions/new.ts");

  // A committed .gitignore leaves no place for our own rules.
  await ada.open("b");
  write(ada.folder, { ".pi/.gitignore": "npm\n" });
  ada.git("add", ".pi/.gitignore");
  ada.git("commit", "-qm", "Ignore Pi's packages");
  await ada.land();
  await ada.open("d");
  expect(ada.git("status", "--porcelain")).toBe("");
  write(dir, { ".pi/agent/trust.json": JSON.stringify({ [repo]: true }) });
  await expect(ada.open("e")).rejects.toThrow(".pi/extensions/[my] gate.ts");
});

test("only seats that can write in one checkout are warned of", async () => {
  const { dir, env, repo } = project({ "pkg/a.txt": "" });
  const file = join(repo, "cotal-pi.yaml");
  const seats = `
defaults: { worktree: no, setup: make }
seats:
  top:
  below: { cwd: pkg }
  reader: { tools: "read, grep" }
  apart: { worktree: yes }
  outside: { cwd: ${dir} }
  outside2: { cwd: ${dir} }`;
  writeFileSync(file, seats);
  const specs = readTeam(file, env).groups.map(({ request }) => placed(request.spec));
  expect(sharingWarnings(specs, new Set(["top"]))).toEqual([expect.stringMatching(/^below and top can write/)]);
  expect(sharingWarnings(specs, new Set(["apart", "outside"]))).toEqual([]);
  writeFileSync(file, "seats:\n  ada:\n    worktree: maybe");
  expect(() => readTeam(file, env)).toThrow(/:3: worktree: must be true or false/);
});
