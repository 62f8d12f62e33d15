// The real husky and the real Git LFS. Other tests have stand-ins for them.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { until as waitFor } from "../support/until.ts";
import { contextOf } from "../support/world.ts";
import { bash } from "../tasks/crew.ts";
import { commits, done } from "../tasks/workshop.ts";
import { personWith } from "./person.ts";

const ATTRIBUTES = { ".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n" };

describe.for([false, true])("with sandbox: %s", (sandbox) => {
  test.for([true, false])("husky's hooks run, where the person has installed them: %s", async (isInstalled) => {
    const { world, client, shell, send, until, requestsOf, git } = await personWith(["npm"], {
      ".gitignore": "node_modules\nmade\n",
      "package.json": JSON.stringify({
        scripts: { prepare: "husky", test: "test -s made" },
        devDependencies: { husky: "9.1.7" },
      }),
      ".husky/pre-commit": "if git diff --cached | grep -q '^+TODO'; then echo No TODO may be committed; exit 1; fi\n",
      ".husky/commit-msg": 'sed -i "1s/^/checked: /" "$1"\n',
      ".husky/post-checkout": 'echo "$@" > made\n',
    });
    await shell(`npm install ${isInstalled ? "" : "--ignore-scripts"}; git add -A; git commit -qm Lock`);
    const config = readFileSync(join(world.cwd, ".git/config"), "utf8");
    const { setup, verify, sandbox: plan } = await world.json(["init"]);
    await client.spawn({
      name: "ada",
      worktree: true,
      setup,
      verify,
      ...(sandbox && { sandbox, "allow-host": plan.hosts }),
    });
    const id = await send(
      "ada",
      "one",
      bash("cat made"),
      commits("echo TODO > a.txt", "Postpone"),
      commits("echo ready > a.txt", "Finish"),
      done(),
    );
    const task = await until(id, ({ state }) => state !== "working" && state !== "queued");
    const told = contextOf(requestsOf("one").at(-1));
    expect(task, told).toMatchObject({ state: "done", failedChecks: 0 });
    expect(told).toContain(`${"0".repeat(40)} ${git("rev-parse", "main")} 1`);
    expect(told).toContain("No TODO may be committed");
    expect(git("log", "--format=%s", "main..cotal/ada")).toBe("checked: Finish");
    if (sandbox || isInstalled) expect(readFileSync(join(world.cwd, ".git/config"), "utf8")).toBe(config);
  });

  test("Git LFS content is checked, pushed, and fetched when someone else has pushed", async () => {
    const { world, client, shell, send, until } = await personWith(["git-lfs"], ATTRIBUTES);
    const remote = `file://${world.dir}/remote.git`;
    await shell(`git lfs install; echo first > a.bin; git add -A; git commit -qm Large
      git init -q --bare -b main ../remote.git; git remote add origin ${remote}; git push -q origin main`);
    const verify = "grep -q first a.bin && ! grep -l oid *.bin";
    await client.spawn({ name: "ada", worktree: true, sandbox, verify, push: "origin" });
    await until(await send("ada", "one", commits("cat a.bin a.bin > b.bin", "Double"), done()), "done");
    const other = join(world.dir, "other");
    await shell(`git clone -q -b cotal/ada ${remote} ${other}`);
    expect(await shell("git show HEAD:b.bin; cat b.bin", other)).toMatch(/^version .*\noid .*\nsize 12\nfirst\nfirst$/);

    await shell("echo theirs > c.bin; git add -A; git commit -qm Theirs; git push -q", other);
    await until(await send("ada", "two", commits("cat a.bin c.bin > d.bin", "Join"), done()), "done");
    expect(await shell("git pull -q; cat d.bin", other)).toBe("first\ntheirs");
  });

  test("export and import carry Git LFS content", async () => {
    const [laptop, server] = [await personWith(["git-lfs"], ATTRIBUTES), await personWith(["git-lfs"], {})];
    await laptop.shell("git lfs install");
    await server.shell(`git lfs install; git pull -q ${laptop.world.cwd} main`);
    await laptop.client.spawn({ name: "ada", worktree: true, sandbox });
    await laptop.until(await laptop.send("ada", "one", commits("echo large > a.bin", "Add"), done()), "done");
    const archive = join(laptop.world.dir, "ada.tar.gz");
    await laptop.client.export("ada", { output: archive });
    await server.client.import(archive, { cwd: server.world.cwd });
    expect(await server.shell("git show cotal/ada:a.bin")).toContain("oid sha256:");
    await server.send("ada", "two", bash("echo It is $(cat a.bin)."), done());
    await waitFor(() => server.requestsOf("two").length > 1, "the agent to read the file");
    expect(server.requestsOf("two")[1]?.news).toContain("It is large.");
  });
});
