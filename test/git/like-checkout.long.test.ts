import { chmodSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { movedEnv } from "../../src/git/environment.ts";
import { done, commits, workshop } from "../tasks/workshop.ts";
import { project, read, write } from "./project.ts";
import { commit, git, scratch } from "./repository.ts";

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
