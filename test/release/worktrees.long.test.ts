import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import which from "which";
import type { ModelRequest } from "../../src/terminal/demo/scripted-model.ts";
import { requires } from "../support/requirements.ts";
import { contextOf } from "../support/world.ts";
import { bash, dm, say } from "../tasks/crew.ts";
import { asks, commits, done, workshop } from "../tasks/workshop.ts";
import { releasedCli } from "./released-program.ts";

/** The released daemon, with a worktree seat. */
async function releaseWithWorktree(...flags: string[]) {
  const shop = await workshop();
  if (flags.includes("--sandbox")) {
    requires("sandbox");
    shop.world.env.PATH += `:${dirname(which.sync("bwrap"))}:${dirname(which.sync("socat"))}`;
  }
  const release = await releasedCli(shop.world, "0a2bfce");
  const json = async (...args: string[]) => JSON.parse((await release(...args, "--json")).stdout);
  const seat = await json("spawn", "--name", "ada", "--worktree", "--verify", "test -e a.txt", ...flags);
  return { shop, release, seat, send: async (job: string) => (await json("send", "ada", job, "--task")).id };
}

test.each([
  ["reload", []],
  ["down", []],
  ["reload", ["--sandbox"]],
])(
  "a task that is asking at an upgrade by %s %j keeps its session and its edits, and the next task sees neither",
  async (way, flags) => {
    const { shop, release, send } = await releaseWithWorktree(...flags);
    const { world, client } = shop;
    const plays = [
      bash("echo draft > draft"),
      asks("Which?"),
      say("Waiting."),
      bash("git status --short"),
      commits("true", "Add it"),
    ];
    const old = await send(shop.job("old", ...plays, done()));
    await release("wait");
    await world.untilRequest("", 2);
    if (way === "down") await release("down", "--drain");
    await world.json([way === "down" ? "up" : "reload"]);

    const next = await shop.send("ada", "next", bash("ls"), commits("echo 2 > two", "Add two"), done());
    await shop.until(next, "done");
    expect(shop.requestsOf("next")[1]!.news.trim()).toBe("a.txt");
    await client.answer(old, "The first");
    await shop.until(old, "done");
    expect(shop.requestsOf("old")[4]!.news.trim()).toBe("?? draft");
    expect(shop.subjects("cotal/ada")).toEqual(["Add two", "Add it"]);
    expect(world.log("ada")).not.toContain('"warning"');
  },
);

test("a task that made all its commits before the upgrade is done with them, whatever else lies in its folder", async () => {
  const { shop, release, send } = await releaseWithWorktree();
  const plays = [
    commits("echo 1 > one", "Add one"),
    bash("touch stray"),
    asks("Enough?"),
    say("Waiting."),
    done(),
    done(),
  ];
  const id = await send(shop.job("old", ...plays));
  await release("wait");
  await release("down", "--drain");
  await shop.client.up();
  await shop.client.answer(id, "Yes");
  expect(await shop.until(id, "done")).toMatchObject({
    noChange: false,
    landed: { branch: "cotal/ada", commit: shop.git("rev-parse", "cotal/ada") },
  });
});

test("a task whose Pi is taken over inside a tool, with cotal/NAME checked out, lands through the gate", async () => {
  const { shop, seat, send } = await releaseWithWorktree();
  const { world } = shop;
  const go = join(world.dir, "go");
  const held = commits(`echo 1 > one; until test -e ${go}; do sleep 0.05; done`, "Add one");
  const id = await send(shop.job("old", held, commits("echo 2 > two", "Add two"), done()));
  await world.untilRequest("JOB old");
  expect(await world.json(["reload"])).toMatchObject({ seats: [{ pid: seat.pid, state: "working" }] });
  writeFileSync(go, "");

  expect(await shop.until(id, "done")).toMatchObject({
    landed: { branch: "cotal/ada", commit: shop.git("rev-parse", "cotal/ada") },
  });
  expect(shop.subjects("cotal/ada")).toEqual(["Add one"]);
  expect(shop.git("ls-tree", "--name-only", "cotal/ada")).toBe("a.txt\none\ntwo");
  expect(world.log("ada")).not.toContain('"warning"');
});

test("the team that the released init wrote still runs, and its lead's commit keeps the builder's as a parent", async () => {
  const folder = join(import.meta.dirname, "team-v2");
  const files = readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), "utf8")]);
  const shop = await workshop(Object.fromEntries(files));
  const { world } = shop;
  world.write("../bin/npm", "#!/bin/sh\n", 0o755);
  await world.json(["up"]);

  // Each does what its persona says.
  const found = (request: ModelRequest, pattern: RegExp) => pattern.exec(contextOf(request))![1]!;
  const handOn = (role: string, text: string) => ({ call: ["cotal_anycast", { role, text }] as [string, object] });
  const review = shop.job(
    "review",
    (request) => bash(`git diff --name-only cotal/lead...${found(request, /review (cotal\S+)/)}`),
    (request) => dm(found(request, /(builder-\d)/), "Approved", { outcome: "done" }),
  );
  const build = shop.job(
    "build",
    commits("git merge -q cotal/lead && echo shed > shed", "Add the shed"),
    bash("git branch --show-current"),
    ({ news }) => handOn("reviewer", `${review} ${news.trim()}`),
    say("Waiting."),
    dm("lead", "Built.", { outcome: "done" }),
  );
  const id = await shop.send(
    "lead",
    "lead",
    bash("git merge -q main"),
    handOn("builder", build),
    say("Waiting."),
    (request) => bash(`git merge --no-edit ${found(request, /Landed on (\S+)/)}`),
    done(),
  );

  expect((await shop.until(id, "done")).landed).toMatchObject({ branch: "cotal/lead" });
  expect(shop.requestsOf("review")[1]!.news.trim()).toBe("shed");
  const builder = found(shop.requestsOf("lead").at(-1)!, /Landed on (cotal\/builder-\d)/);
  expect(shop.git("rev-parse", "cotal/lead^1", "cotal/lead^2")).toBe(shop.git("rev-parse", "main", builder));
  shop.git("merge", "-q", "cotal/lead");
  expect(readFileSync(join(world.cwd, "shed"), "utf8")).toBe("shed\n");
});
