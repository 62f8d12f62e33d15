import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readTasks } from "../../../src/tasks/queries.ts";
import { git } from "../../git/repository.ts";
import { occurrences } from "../../support/until.ts";
import { contextOf } from "../../support/world.ts";
import { bash } from "../../tasks/crew.ts";
import { asks, commits, done, workshop } from "../../tasks/workshop.ts";
import { move } from "./two-hosts.ts";

test("tasks that wait find their files and their conversations on another host, also half-way through a merge", async () => {
  const [laptop, server] = [await workshop(), await workshop()];
  rmSync(server.world.cwd, { recursive: true });
  git(laptop.world.dir, "clone", "-q", laptop.world.cwd, server.world.cwd);
  server.world.script = laptop.world.script;
  await laptop.client.spawn({ name: "ada", worktree: true, land: "night", verify: "test -e a.txt" });
  const look = bash("pwd; git status --short");
  const draft = await laptop.send(
    "ada",
    "draft",
    commits("echo 1 > one", "Add one"),
    bash("echo draft > draft"),
    asks("Which?"),
    look,
    commits("true", "Add the draft"),
    done(),
  );
  await laptop.until(draft, "asking");
  const clash = await laptop.send(
    "ada",
    "clash",
    commits("echo mine > a.txt", "Say mine"),
    asks("Now?"),
    done(),
    asks("Whose?"),
    look,
    commits("echo both > a.txt", "Resolve"),
    done(),
  );
  await laptop.until(clash, "asking");
  const first = await laptop.send("ada", "first", commits("echo first > a.txt", "Say first"), done());
  await laptop.until(first, "done");
  await laptop.client.answer(clash, "Yes");
  await laptop.until(clash, ({ question }) => question === "Whose?");

  await move(laptop.world, server.world, ["ada"]);
  const { cwd } = (await server.world.seat("ada"))!;
  for (const [id, name, status] of [
    [draft, "draft", "?? draft"],
    [clash, "clash", "UU a.txt"],
  ] as const) {
    await server.client.answer(id, "Go on");
    await server.until(id, "done");
    const requests = server.world.requests.filter((request) => contextOf(request).includes(`JOB ${name}`));
    expect(occurrences(requests[0]!.news, "moved to another machine")).toBe(1);
    expect(requests[1]!.news.trim().split("\n")).toEqual([cwd, status]);
  }
  expect(server.subjects("night")).toEqual(["Say first", "Add one", "Say mine"]);

  expect(readTasks(server.world.home, (tasks) => tasks.get(first)?.repository)).toBe(join(server.world.cwd, ".git"));

  await move(server.world, laptop.world, ["ada"]);
  expect(laptop.git("rev-parse", "night")).toBe(server.git("rev-parse", "night"));
  expect(laptop.git("for-each-ref", "refs/heads/cotal-task", "refs/cotal-pi/*/cotal-task/*")).toBe("");
}, 240_000);
