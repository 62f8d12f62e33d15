import { once } from "node:events";
import { readFileSync, realpathSync, renameSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join, relative } from "node:path";
import { connect } from "cotal-pi/client";
import { expect, onTestFinished, test } from "vitest";
import { git, scratch } from "../git/repository.ts";
import { until } from "../support/until.ts";
import { bash } from "./crew.ts";
import { commits, done, workshop } from "./workshop.ts";

const TEAM = { worktree: true, land: "cotal/team", push: "origin" };
const TOKEN = "token-of-the-person-1234";

test("two homes land on one remote with credentials that only the supervisor has, and wait out an outage", async () => {
  const [one, two, dir] = [await workshop(), await workshop(), scratch()];
  const [bare, ssh, seen] = [join(dir, "remote.git"), join(dir, "ssh"), join(dir, "seen")];
  one.git("clone", "-q", "--bare", ".", bare);
  // It stands in for ssh, and runs the command here if it has the token.
  writeFileSync(ssh, `#!/bin/sh\ntest "$GITEA_TOKEN" = ${TOKEN} && exec sh -c "$2"\nexit 1\n`, { mode: 0o755 });
  const login = { GIT_SSH_COMMAND: ssh, GIT_SSH_VARIANT: "simple", GITEA_TOKEN: TOKEN };
  for (const [name, { world, git }] of Object.entries({ ada: one, bob: two })) {
    git("remote", "add", "origin", `127.0.0.1:${bare}`);
    const client = await connect({ env: { ...world.env, ...login }, cwd: world.cwd });
    await client.spawn({ name, ...TEAM, setup: `env >> ${seen}`, verify: `env >> ${seen}` });
  }
  await one.client.restart("ada");
  await one.until(await one.send("ada", "a", bash(`env >> ${seen}`), commits("echo a > a", "Add a"), done()), "done");

  renameSync(bare, `${bare}.away`);
  const second = await two.send("bob", "b", commits("cp a b", "Add b"), done());
  const isHeld = async () => JSON.stringify(await two.world.seat("bob")).includes("origin cannot be reached");
  await until(isHeld, "the reason");
  await two.client.down();
  await two.client.up();
  renameSync(`${bare}.away`, bare);
  const { landed } = await two.until(second, "done");

  expect(landed).toEqual({ branch: "cotal/team", commit: git(bare, "rev-parse", "cotal/team") });
  expect(git(bare, "log", "--format=%an %s", "main..cotal/team")).toBe("bob Add b\nada Add a");
  expect(two.git("rev-parse", "cotal/team")).toBe(landed!.commit);
  expect(readFileSync(seen, "utf8")).not.toMatch(/GITEA_TOKEN|GIT_SSH/);
});

test("up says that a remote at a relative path lacks the base, and wait sees at once that it has been pushed", async () => {
  const [{ client, world, git: inRepo, send }, dir] = [await workshop(), scratch()];
  const bare = join(dir, "remote.git");
  git(dir, "init", "-q", "--bare", bare);
  inRepo("remote", "add", "origin", relative(realpathSync(world.cwd), realpathSync(bare)));
  const up = async (more: string) => {
    writeFileSync(
      join(world.cwd, "cotal-pi.yaml"),
      `seats:\n  - { name: ada, worktree: true, land: cotal/team${more} }\n`,
    );
    return (await client.up()).seats[0]?.detail;
  };
  expect(await up("")).toBeUndefined();
  expect(await up(", push: origin")).toContain("Its tasks are held. origin has no branch main");
  expect((await world.seat("ada")).worktree).toMatchObject({ base: "main", ahead: 0 });
  await send("ada", "a", commits("echo a > a", "Add a"), done());
  expect(await client.wait({ "until-idle": true })).toMatchObject({ isDone: false });

  inRepo("push", "-q", "origin", "main");
  expect(await client.wait({ "until-idle": true })).toMatchObject({ isDone: true });
  expect(git(bare, "log", "--format=%s", "main..cotal/team")).toBe("Add a");
});

test("a spawn is refused for a remote that is unknown or wants a password, and no credential is shown", async () => {
  const { client, world, git } = await workshop();
  const server = createServer((_, response) => response.writeHead(401, { "WWW-Authenticate": "Basic" }).end());
  onTestFinished(() => void server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://hush@127.0.0.1:${(server.address() as AddressInfo).port}/repo.git`;
  const refusal = (push: string) => client.spawn({ name: "ada", ...TEAM, push }).then(() => "", String);

  expect(await refusal("origin")).toContain("has no remote named origin");
  git("remote", "add", "origin", url);
  const [ofUrl, ofLogin] = [await refusal(url), await refusal("origin")];
  expect(ofUrl).toContain("must be the name of a git remote");
  expect(ofLogin).toMatch(/origin cannot be reached[^]*prompts disabled/);
  expect(ofUrl + ofLogin + world.log("ada")).not.toContain("hush");
  expect(git("branch", "--list", "cotal*")).toBe("");
});

test("a task whose push was cut off cannot be cancelled until the remote tells whether it has landed", async () => {
  const [{ client, world, git: inRepo, send, until: untilTask }, dir] = [await workshop(), scratch()];
  const bare = join(dir, "remote.git");
  inRepo("clone", "-q", "--bare", ".", bare);
  inRepo("remote", "add", "origin", bare);
  // The remote takes the commit, and is gone before it has said so.
  const receive = join(dir, "receive");
  writeFileSync(receive, `#!/bin/sh\ngit receive-pack "$1"\nmv "$1" "$1.away"\nexit 1\n`, { mode: 0o755 });
  inRepo("config", "remote.origin.receivepack", receive);
  await client.spawn({ name: "ada", ...TEAM });
  const id = await send("ada", "a", commits("echo a > a", "Add a"), done());
  await until(async () => JSON.stringify(await world.seat("ada")).includes("origin cannot be reached"), "the reason");

  await expect(client.cancel(id)).rejects.toThrow("may have landed");
  renameSync(`${bare}.away`, bare);
  await client.restart("ada");
  expect((await untilTask(id, "done")).landed?.commit).toBe(git(bare, "rev-parse", "cotal/team"));
});
