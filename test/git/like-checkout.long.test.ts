import { chmodSync, chownSync, mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { SeatOptions } from "../../src/api/seat-options.ts";
import { planSandbox } from "../../src/config/init/team-text.ts";
import { buildSpawnRequest } from "../../src/config/seat-spec.ts";
import { movedEnv } from "../../src/process/moved-env.ts";
import { commandIn } from "../../src/git/setup.ts";
import { runCommand } from "../../src/process/check.ts";
import { toolEnv } from "../../src/seat/launch.ts";
import { requires } from "../support/requirements.ts";
import { commits, done, workshop } from "../tasks/workshop.ts";
import { NEVER, project, read, write } from "./project.ts";
import { commit, git, repository, scratch } from "./repository.ts";

test("paths into the checkout move to the worktree, and an environment that imports the checkout leaves PATH", () => {
  const dir = scratch();
  write(dir, {
    "repo/src/a.py": "",
    "venv/pyvenv.cfg": "",
    "venv/lib/python3.12/site-packages/a.pth": `${dir}/repo/src\n`,
    "other/pyvenv.cfg": "",
    "other/lib/python3.12/site-packages/a.pth": `${dir}/repo-2\n`,
  });
  symlinkSync("repo", join(dir, "link"));
  const staying = { URL: "https://example.com:1/a", PI_CODING_AGENT_DIR: `${dir}/repo/pi`, HOME: dir };
  const env = {
    ...staying,
    PATH: `${dir}/repo/.venv/bin:${dir}/venv/bin:${dir}/other/bin:${dir}/repo/node:/bin`,
    PYTHONPATH: `${dir}/link/src:${dir}/repo-2`,
  };
  expect(movedEnv(env, `${dir}/repo`, "/w", `${dir}/repo/node`)).toEqual({
    ...staying,
    PATH: `/w/.venv/bin:${dir}/other/bin:/w/node:${dir}/repo/node:/bin`,
    PYTHONPATH: `/w/src:${dir}/repo-2`,
  });
  expect(movedEnv(env, dir, "/w")).toEqual(env);
});

test("Pi, the setup and the check each use their own checkout", async () => {
  const { world, client, send, until, git: inRepo } = await workshop({ "src/a": "old\n", ".gitignore": "set-up\n" });
  await client.spawn({
    name: "ada",
    worktree: true,
    env: [`CODE=${world.cwd}/src`],
    setup: 'touch "$CODE/set-up"',
    verify: 'test "$CODE" -ef src && test -e src/set-up && grep -q new "$CODE/a"',
  });
  await until(await send("ada", "one", commits('echo new > "$CODE/a"', "Renew"), done()), "done");
  expect([inRepo("show", "cotal/ada:src/a"), read(world.cwd, "src/a"), read(world.cwd, "src/set-up")]).toEqual([
    "new",
    "old\n",
    undefined,
  ]);
});

test.each([false, true])("hooks in an ignored folder run, with sandbox: %s", async (sandbox) => {
  if (sandbox) requires("sandbox");
  const { repo, seat } = project({
    ".gitignore": "made\n",
    ".husky/pre-commit": "echo refused by the hook; exit 1",
    ".husky/post-checkout": 'echo "$@" > made; echo spoiled > a.txt',
    "a.txt": "a",
  });
  write(repo, { ".husky/_/.gitignore": "*" });
  for (const name of ["pre-commit", "post-checkout"]) {
    write(repo, { [`.husky/_/${name}`]: `#!/bin/sh\nexec sh "$(dirname "$0")/../${name}" "$@"` });
    chmodSync(join(repo, ".husky/_", name), 0o755);
  }
  git(repo, "config", "core.hooksPath", ".husky/_");
  const ada = seat("ada", { sandbox, verify: "test -s made && ! grep spoiled a.txt" });
  for (const task of ["one", "two"]) {
    await ada.open(task);
    expect(read(ada.folder, "made")).toBe(`${"0".repeat(40)} ${ada.git("rev-parse", "HEAD")} 1\n`);
    expect(ada.git("status", "--porcelain")).toBe("");
    const command = `touch ${task} && git add -A && git -c user.name=a -c user.email=a@b commit -m Work`;
    expect((await runCommand(commandIn(ada.context, command), NEVER))?.output).toContain("refused by the hook");
    ada.git("commit", "--no-verify", "-m", "Work");
    expect((await ada.land()).kind).toBe("landed");
  }
});

test("named files reach the setup, each task and the check, but never a commit or a place behind a link", async () => {
  const { dir, repo, seat, filesOf } = project({ ".gitignore": ".env\nkeys/\nother\n" });
  write(repo, { ".env": "A=1", "keys/a": "key", other: "", loose: "", ".gitignore": ".env\nkeys/\nother\nloose\n" });
  const ada = seat("ada", { copy: [".env", "keys", "loose"], setup: "test -s .env", verify: "grep A=2 .env" });
  await ada.open("one");
  expect([".env", "keys/a", "other", "loose"].map((name) => read(ada.folder, name))).toEqual([
    "A=1",
    "key",
    undefined,
    undefined,
  ]);
  expect(ada.told.join()).toContain("It goes without loose");
  write(repo, { ".env": "A=2" });
  expect((await ada.finish("two", { b: "" })).kind).toBe("landed");
  expect([read(ada.folder, ".env"), filesOf()]).toEqual(["A=2", [".gitignore", "b"]]);

  mkdirSync(join(dir, "outside"));
  rmSync(join(ada.folder, "keys"), { recursive: true });
  symlinkSync(join(dir, "outside"), join(ada.folder, "keys"));
  await ada.open("two");
  expect(read(dir, "outside/a")).toBeUndefined();
});

test("an AGENTS.md that is ignored or lies above reaches the model once", async () => {
  const { world, client, send, until, requestsOf } = await workshop();
  const cwd = repository(join(world.cwd, "group/repo"), { ".gitignore": "AGENTS.md\n" });
  write(world.cwd, { "../AGENTS.md": "RULE-TOP", "group/AGENTS.md": "RULE-ABOVE", "group/repo/AGENTS.md": "RULE-OWN" });
  await client.spawn({ name: "ada", worktree: true, cwd });
  await until(await send("ada", "one", commits("touch b", "Add b"), done()), "done");
  expect(requestsOf("one")[0]?.system.match(/RULE-[A-Z]+/g)).toEqual(["RULE-TOP", "RULE-ABOVE", "RULE-OWN"]);
});

test("isolation: worktree in an agent file gives a worktree, unless the seat says no", () => {
  const { repo, env } = project();
  write(repo, { "a.md": "---\nisolation: worktree\n---\n", "b.md": "---\nisolation: remote\n---\n" });
  const specOf = (options: SeatOptions) => buildSpawnRequest(options, env, repo).spec;
  const { worktree, persona } = specOf({ persona: "a.md", setup: "true" });
  expect([worktree?.checkout, worktree?.setup, persona?.ignored]).toEqual([repo, "true", undefined]);
  expect(specOf({ persona: "a.md", worktree: false }).worktree).toBeUndefined();
  expect(specOf({ persona: "b.md" })).toMatchObject({ worktree: undefined, persona: { ignored: ["isolation"] } });
});

test("work lands under safe.bareRepository=explicit, and with one safe.directory for the checkout", async () => {
  const { dir, repo, seat } = project();
  write(dir, { ".gitconfig": `[safe]\nbareRepository = explicit\ndirectory = ${repo}\n` });
  // Only root can give the repository to another user.
  if (process.getuid?.() === 0) for (const path of [repo, `${repo}/.git`]) chownSync(path, 12345, 12345);
  const ada = seat("ada", { verify: "git status" });
  await ada.open("one");
  commit(ada.folder, { b: "" });
  expect((await ada.land()).kind).toBe("landed");
});

test("a git that is too old is refused by its version", async () => {
  const { seat, wrapGit } = project();
  wrapGit('test "$3" = version && { echo git version 2.34.1; exit; }');
  await expect(seat().open()).rejects.toThrow("needs git 2.38 or newer, and this is 2.34.1");
});

test("a private scope keeps its registry in the sandbox, without its login, and init allows its host", async () => {
  requires("sandbox");
  const { dir, repo, env, ready } = project({ "package.json": "{}", ".npmrc": "@own:registry=https://own.example/" });
  write(dir, { ".npmrc": "@acme:registry=https://me:SECRET@npm.example:8443/a/\n//npm.example/:_authToken=SECRET\n" });
  const { hosts } = planSandbox({ has: (name) => name === "package.json", read: () => "" }, false, repo, env);
  expect(hosts).toEqual(["registry.npmjs.org", "npm.example:8443", "own.example"]);
  const ada = await ready("ada", { sandbox: true });
  const verdict = await runCommand(commandIn(ada.context, "cat ~/.npmrc"), NEVER);
  expect(verdict?.output).toMatch(/^@acme:registry=https:\/\/npm.example:8443\/a\/\s+It exited with 0.$/);
});

test("only inside the sandbox does PATH lead to programs that the agent can write", async () => {
  requires("sandbox");
  const { repo, env, seat } = project();
  env.PATH = `${repo}/bin:${env.PATH}`;
  const ada = seat("ada", { sandbox: true, verify: 'test "${PATH%%:*}" -ef bin' });
  expect(toolEnv(ada.spec, env, undefined).PATH).toBe(env.PATH);
  expect((await ada.finish("one", { "bin/a": "" })).kind).toBe("landed");
});
