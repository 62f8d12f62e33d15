// What a sandboxed agent's git can do to the person's repository, with the real bubblewrap.
import { createHash } from "node:crypto";
import { chmodSync, existsSync, readdirSync, readFileSync, renameSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import which from "which";
import { buildSpawnRequest } from "../../../src/config/seat-spec.ts";
import { runCommand } from "../../../src/process/check.ts";
import { confine } from "../../../src/process/sandbox/confine.ts";
import { policyOf } from "../../../src/process/sandbox/policy.ts";
import { markFor } from "../../../src/process/tree.ts";
import { NEVER, project, read, write } from "../../git/project.ts";
import { commit, git, repository } from "../../git/repository.ts";
import { suiteRequires } from "../../support/requirements.ts";
import { until } from "../../support/until.ts";
import { bash } from "../../tasks/crew.ts";
import { commits, done, workshop } from "../../tasks/workshop.ts";

suiteRequires(["sandbox"]);

const CARELESS = `git stash pop; git stash drop; git stash clear
git branch -D old; git branch -f topic main; git branch -f cotal/ada topic; git branch -f cotal-task/other topic
git branch cotal/bo; git tag -d v1; git tag -f v2 main; git tag v3; git pack-refs --all
git reflog expire --expire=now --all; git gc --quiet --prune=now
c=$(git rev-parse --git-common-dir); rm -rf $c/objects/* $c/refs/* $c/logs/* $c/packed-refs`;

/** Gives the person a stash, tags and branches, both packed and loose. It returns a way to see all of that. */
function furnish(repo: string) {
  git(repo, "switch", "-qc", "topic");
  commit(repo, { note: "of topic" });
  git(repo, "tag", "v1");
  git(repo, "branch", "old");
  git(repo, "switch", "-q", "main");
  git(repo, "gc", "-q");
  git(repo, "tag", "v2", "topic");
  git(repo, "branch", "cotal-task/other");
  write(repo, { "a.txt": "the person's edit" });
  git(repo, "stash");
  return () => {
    git(repo, "fsck", "--strict");
    const refs = git(repo, "for-each-ref", "refs/tags", "refs/stash", "refs/heads/old", "refs/heads/cotal-task/other");
    return [refs, git(repo, "reflog", "topic", "--"), git(repo, "stash", "show", "-p")];
  };
}

async function sandboxed(hasWorktree: boolean, files?: Record<string, string>) {
  const made = project(files);
  const { dir, repo, env } = made;
  env.PATH = `${dirname(which.sync("git"))}:${env.PATH}`;
  write(dir, { ".gitconfig": "[user]\nname = Ada\nemail = ada@example.invalid\n[protocol]\nallow = always\n" });
  const persons = furnish(repo);
  const ada = made.seat("ada", { sandbox: true });
  if (hasWorktree) await ada.open("one");
  const spec = hasWorktree ? ada.spec : buildSpawnRequest({ name: "ada", sandbox: true }, env, repo).spec;
  const policy = () => policyOf(spec, join(dir, "real home/seats/seat-1"), env);
  let count = 0;
  const run = async (command: string) => {
    const check = { command, cwd: spec.cwd, env, mark: markFor(dir + count++), timeoutMs: 0 };
    const verdict = await runCommand({ ...check, sandbox: { policy, onRefused: () => undefined } }, NEVER);
    return verdict!.output.replace(/\s*It exited with 0\.$/, "");
  };
  return { ...made, ada, persons, run, policy, folder: spec.cwd, own: hasWorktree ? "cotal-task/one" : "main" };
}

describe.each([
  ["a worktree", true],
  ["the person's checkout", false],
])("in %s", (_, hasWorktree) => {
  test("an agent reads every branch as it moves, and changes only its own", async () => {
    const { repo, run, persons, own, subjects, branches } = await sandboxed(hasWorktree);
    const [before, all] = [persons(), branches()];
    for (const line of CARELESS.split("\n")) await run(line);
    expect([persons(), branches()]).toEqual([before, all]);
    expect(await run("git branch -D old")).toMatch(/refused to write refs\/heads\/old|packed-refs.*busy/);
    expect(await run("git show v1:note")).toBe("of topic");
    git(repo, "branch", "-f", "old", "main");
    expect(await run("git log -1 --format=%s old")).toBe("Begin");
    expect(await run("touch b && git add b && git commit -qm One && git commit -q --amend -m Two")).toBe("");
    expect(subjects(own)).toEqual(["Two", "Begin"]);
    expect(git(repo, "reflog", "-2", "--format=%gs", own)).toBe("commit (amend): Two\ncommit: One");
  });

  test("its new branches are its own, and its commits on another's are kept beside that", async () => {
    const { repo, run, subjects, folder, own } = await sandboxed(hasWorktree);
    await run("git switch -qc try && git commit -q --allow-empty -m One");
    await run("git commit -q --allow-empty -m Two && git switch -q -");
    expect(subjects("try")).toEqual(["Two", "One", "Begin"]);
    expect(git(folder, "branch", "--show-current")).toBe(own);
    await run("git switch -q topic");
    const [kept = ""] = /refs\/cotal-pi\/refused\/\w+/.exec(await run("git commit -q --allow-empty -m Mine")) ?? [];
    expect([subjects("topic")[0], subjects(kept)[0]]).toEqual(["Change", "Mine"]);
    if (!existsSync(join(repo, ".git/reftable"))) expect(git(folder, "log", "-1", "--format=%s")).toBe("Mine");
    git(repo, "branch", "-f", "try", "topic");
    await run("git branch -f try main");
    expect(subjects("try")[0]).toBe("Change");
    if (hasWorktree) return;
    git(repo, "switch", "-q", "old");
    await run("git commit -q --allow-empty -m Asked");
    expect(subjects("old")[0]).toBe("Asked");
  });

  test("it has a stash of its own, which the person's gc leaves whole", async () => {
    const { repo, run, persons } = await sandboxed(hasWorktree);
    const before = persons();
    await run("echo one > a.txt && git stash -qm One && echo two > a.txt && git stash -qm Two");
    git(repo, "gc", "-q", "--prune=now");
    expect(await run("git stash pop -q && cat a.txt && git checkout -q a.txt")).toBe("two");
    expect(await run("git stash list --format=%gs")).toMatch(/^On \S+: One$/);
    expect(await run("git stash pop -q && cat a.txt")).toBe("one");
    expect([persons(), git(repo, "for-each-ref", "refs/cotal-pi/stash")]).toEqual([before, ""]);
  });

  test("packed commits arrive, and damaged ones move no branch", async () => {
    const { run, subjects, own, persons } = await sandboxed(hasWorktree);
    await run("echo 1 > b && git add b && git commit -qm Packed && git repack -qdl");
    const object = "$(git rev-parse --git-path objects/$(git rev-parse HEAD:b | sed 's,..,&/,'))";
    const damage = `echo 2 > b && git commit -qam Torn && f=${object} && rm -f "$f" && echo torn > "$f"; git read-tree HEAD^`;
    expect(await run(damage)).toContain(`refused to write refs/heads/${own}`);
    expect(subjects(own)).toEqual(["Packed", "Begin"]);
    if (hasWorktree) await run("git reflog expire --expire=now HEAD");
    persons();
  });

  test("a rebase can stop at a conflict and go on in a later command, also with rerere", async () => {
    const { repo, run, subjects, own } = await sandboxed(hasWorktree);
    git(repo, "config", "rerere.enabled", "true");
    await run("echo mine > note && git add note");
    expect(await run("git commit -qm Mine && git rebase topic")).toContain("CONFLICT");
    await run("echo both > note && git add note");
    await run("GIT_EDITOR=true git rebase --continue");
    expect(subjects(own)).toEqual(["Mine", "Change", "Begin"]);
  });

  test("the person can fetch and clean up while a command that has committed still runs", async () => {
    const { repo, run, folder, persons } = await sandboxed(hasWorktree);
    const running = run(`git switch -q --detach && echo new > b && git add b && git commit -qm Mine && touch ready
      until [ -e go ]; do sleep 0.05; done; git show HEAD:b`);
    try {
      await until(() => existsSync(join(folder, "ready")), "the commit");
      const succeeds = async (...args: string[]) => !(await execa("git", args, { cwd: repo, reject: false })).failed;
      await until(() => succeeds("fsck"), "the objects");
      git(repo, "fetch", "-q", ".", "topic");
      git(repo, "gc", "-q", "--prune=now");
    } finally {
      write(folder, { go: "" });
    }
    expect(await running).toBe("new");
    persons();
  });

  test("no login in git's config can be read, and the rest of it holds", async () => {
    const { dir, repo, run, policy, env } = await sandboxed(hasWorktree);
    git(repo, "submodule", "add", "-q", repository(join(dir, "library")), "lib");
    git(repo, "remote", "add", "origin", "https://ada:HUSH@git.invalid/a");
    git(repo, "remote", "add", "other", "ssh://git@git.invalid/a");
    git(repo, "config", "http.proxy", "ada:HUSH@proxy.invalid");
    git(repo, "config", "include.path", join(dir, "included"));
    for (const top of [repo, join(repo, "lib")]) git(top, "config", "http.https://git.invalid/.extraHeader", "A: HUSH");
    write(dir, {
      included: '[credential] helper = "!echo password=HUSH"\n[my]\nkey = kept\n',
      ".gitconfig": '[url "https://HUSH@git.invalid/"]\ninsteadOf = forge:\n',
    });
    const before = read(repo, ".git/config");
    expect(await run("git config my.key; git remote get-url origin; git remote get-url other")).toBe(
      "kept\nhttps://git.invalid/a\nssh://git@git.invalid/a",
    );
    const search = `grep -rl HUSH '${repo}' /run/cotal-pi-git ~/included ~/.gitconfig 2>/dev/null; echo searched`;
    expect(await run(search)).toBe("searched");
    const tool = await confine(policy()!, ["/bin/sh", "-c", search], env, "plain");
    expect((await execa(tool.file, tool.args, { env: tool.env })).stdout).toBe("searched");
    expect(read(repo, ".git/config")).toBe(before);
  });

  test("a commit is not lost when the process that ran its command is killed", async () => {
    const { run, policy, env, folder, own, subjects, ada } = await sandboxed(hasWorktree);
    const script = `
      const { confine } = await import(${JSON.stringify(import.meta.resolve("../../../src/process/sandbox/confine.ts"))});
      const command = ["/bin/sh", "-c", "touch b && git add b && git commit -qm Saved && touch ready && exec sleep 600"];
      const { file, args, env } = await confine(${JSON.stringify(policy())}, command, process.env, "shell");
      (await import("node:child_process")).spawn(file, args, { env });`;
    const pi = execa(process.execPath, ["--input-type=module", "-e", script], { env, extendEnv: false, reject: false });
    await until(() => existsSync(join(folder, "ready")), "the commit");
    pi.kill("SIGKILL");
    await pi;
    if (hasWorktree) expect((await ada.land()).kind).toBe("landed");
    else await run("true");
    expect(subjects(hasWorktree ? "cotal/ada" : own)).toEqual(["Saved", "Begin"]);
  });
});

test("in a partial clone, commits on top of what a command has fetched are kept", async () => {
  const { dir, repo, run, subjects } = await sandboxed(false);
  const remote = join(dir, "remote");
  renameSync(repo, remote);
  git(remote, "config", "uploadpack.allowFilter", "true");
  git(dir, "clone", "-q", "--filter=blob:none", `file://${remote}`, repo);
  for (const text of ["One", "Two"]) commit(remote, { "a.txt": text }, text);
  await run("git pull -q && touch b && git add b && git commit -qm Mine");
  expect(subjects("main")).toEqual(["Mine", "Two", "One", "Begin"]);
  git(repo, "fsck");
});

test("a fetch of part of a history cannot leave a worktree on a commit whose parents are missing", async () => {
  const { dir, repo, run } = await sandboxed(true);
  const remote = repository(join(dir, "remote"), { far: "1" });
  commit(remote, { far: "2" });
  await run(`git fetch -q --depth=1 'file://${remote}' main && git switch -q --detach FETCH_HEAD`);
  git(repo, "gc", "-q");
  expect(await run(`git fetch -q 'file://${remote}' main && git show FETCH_HEAD:far`)).toBe("2");
});

test("while the refs stay as they are, a command starts no git of ours, and it sees each change of them", async () => {
  const { repo, run, wrapGit, count, env, dir } = await sandboxed(true);
  wrapGit(`case $GIT_DIR in */of-*) echo >> '${dir}/calls'; esac`);
  env.PATH = `${dir}/bin:${env.PATH}`;
  const settle = () =>
    until(async () => {
      const before = count("calls");
      await run("true");
      return count("calls") === before;
    }, "a command without git");
  git(repo, "branch", "deep/down");
  await settle();
  expect(count("calls")).toBeGreaterThan(0);
  git(repo, "branch", "-f", "deep/down", "topic");
  expect(await run("git log -1 --format=%s deep/down")).toBe("Change");
});

test("our git starts no hook or file monitor that a sandboxed agent wrote, also for a seat without the sandbox", async () => {
  const { dir, repo, run, ada, seat } = await sandboxed(true);
  git(repo, "submodule", "add", "-q", repository(join(dir, "library")), "lib");
  git(repo, "commit", "-qm", "Add the library");
  git(repo, "config", "core.hooksPath", "hooks");
  await ada.open("two");
  await run(`git submodule update -q --init && git -C lib config core.fsmonitor "touch '${dir}/monitor ran'; false"
    mkdir hooks && echo "touch '${dir}/hook ran'" > hooks/post-index-change && chmod +x hooks/*`);
  await seat("ada", {}, ada.seatId).keep();
  expect(readdirSync(dir).filter((name) => name.endsWith(" ran"))).toEqual([]);
});

test("the content of Git LFS reaches the person's store, if it is what its name says", async () => {
  const { repo, run } = await sandboxed(true);
  const [good, bad] = ["good", "bad"].map((text) => {
    const id = createHash("sha256").update(text).digest("hex");
    return `lfs/objects/${id.slice(0, 2)}/${id.slice(2, 4)}/${id}`;
  });
  await run(
    `cd "$(git rev-parse --git-common-dir)"; for f in ${good} ${bad}; do mkdir -p \${f%/*}; printf good > $f; done`,
  );
  await run('rm -rf "$(git rev-parse --git-common-dir)/lfs"');
  expect([good, bad].map((name) => read(repo, ".git", name!))).toEqual(["good", undefined]);
});

test("a worktree has a config of its own, so that husky and submodules work, and it goes with the worktree", async () => {
  const { dir, repo, run, ada } = await sandboxed(true);
  const config = () => read(repo, ".git/config");
  git(repo, "submodule", "add", "-q", repository(join(dir, "library"), { lib: "library" }), "lib");
  git(repo, "commit", "-qm", "Add the library");
  git(repo, "config", "my.shared", "seen");
  await ada.open("two");
  const before = config();
  const prepare = "git config core.hooksPath .husky/_ && mkdir -p .husky/_ && echo '*' > .husky/_/.gitignore";
  await run(`${prepare} && echo 'echo hooked' > .husky/_/pre-commit && chmod +x .husky/_/pre-commit`);
  for (const _ of [1, 2]) expect(await run("git submodule update -q --init && cat lib/lib")).toBe("library");
  expect(await run("git config my.shared && touch b && git add b && git commit -qm Mine")).toBe("seen\nhooked");
  await run("git config --unset core.hooksPath");
  expect(await run("git config core.hooksPath; echo unset")).toBe("unset");
  await run(`git config core.fsmonitor "touch '${dir}/ran'"`);
  expect((await ada.land()).kind).toBe("landed");
  ada.git("status");
  expect([config(), read(dir, "ran")]).toEqual([before, undefined]);
  await ada.release();
  expect(readdirSync(ada.worktree.parent)).toEqual([]);
});

test("in the person's checkout, no program that git would start can be changed or made", async () => {
  const kept = {
    ".husky/pre-commit": '. "$(dirname -- "$0")/../tools/shared.sh"\nnpx lint-staged\n',
    "tools/shared.sh": "node tools/deep.js src/a.js",
    "tools/deep.js": "",
    "tools/my hook": "",
    "tools/filter.py": "",
    ".lintstagedrc": "",
  };
  const { repo, run } = await sandboxed(false, { ...kept, "a.txt": "", "src/a.js": "", "tools/free": "" });
  write(repo, { ".husky/_/pre-commit": '#!/bin/sh\necho "hooked"' });
  chmodSync(join(repo, ".husky/_/pre-commit"), 0o755);
  git(repo, "config", "core.hooksPath", ".husky/_");
  git(repo, "config", "hook.lint.command", '"./tools/my hook" src');
  git(repo, "config", "filter.tidy.clean", "python3 -u tools/filter.py %f");
  git(repo, "config", "alias.ship", "!cd . && sh tools/later.sh");
  const absent = [".husky/pre-push", "tools/later.sh", ".lintstagedrc.js"];
  const all = [...Object.keys(kept), ...absent, "src/a.js", "tools/free"];
  await run(`mv .husky moved; mv tools moved; for f in '${all.join("' '")}'; do echo mine >> "$f"; done`);
  const isChanged = (name: string) =>
    existsSync(join(repo, name)) && /mine/.test(readFileSync(join(repo, name), "utf8"));
  expect(all.filter(isChanged)).toEqual(["src/a.js", "tools/free"]);
  expect(await run("git commit -qam Mine")).toBe("hooked");
});

test("the submodules of the person's checkout keep their branches and their config", async () => {
  const { dir, repo, run } = await sandboxed(false);
  git(repo, "submodule", "add", "-q", repository(join(dir, "library")), "lib");
  const persons = furnish(join(repo, "lib"));
  const before = [persons(), read(repo, "lib/.git")];
  await run("git -C lib stash drop; git -C lib tag -d v2; echo 'gitdir: /tmp' > lib/.git");
  expect(await run("git commit -qm 'Add the library'")).toBe("");
  expect([persons(), read(repo, "lib/.git")]).toEqual(before);
});

test("a careless agent's task lands and leaves the rest alone, also across a change of the sandbox", async () => {
  const shop = await workshop();
  shop.world.env.PATH += `:${dirname(which.sync("bwrap"))}:${dirname(which.sync("socat"))}`;
  const persons = furnish(shop.world.cwd);
  const before = persons();
  await shop.world.json(["spawn", "--name", "ada", "--worktree", "--verify", "true"]);
  await shop.until(await shop.send("ada", "one", commits("touch one", "One"), done()), "done");
  await shop.world.json(["restart", "ada", "--sandbox", "--verify", "git branch -D old; true"]);
  const plays = [...CARELESS.split("\n").map((line) => bash(line)), commits("touch two", "Two"), done()];
  await shop.until(await shop.send("ada", "two", ...plays), "done");
  await shop.world.json(["restart", "ada", "--no-sandbox", "--verify", "true"]);
  await shop.until(await shop.send("ada", "three", commits("touch three", "Three"), done()), "done");
  expect([persons(), shop.subjects("cotal/ada")]).toEqual([before, ["One", "Two", "Three"]]);
});
