import { expect, test } from "vitest";
import { killer, LINES, project, read, write } from "./project.ts";
import { commit, git } from "./repository.ts";

test("a kill at any step of a landing lands it exactly once", async () => {
  const world = project();
  const [ada, killAt] = [world.seat("ada", { verify: "true" }), killer(world)];
  let step = 0;
  for (let wasKilled = true; wasKilled; step++) {
    const task = `t${step}`;
    const kept = await ada.work(task, { [task]: "", "a.txt": task });
    let intended: string | undefined;
    const land = () => ada.landKept(kept, { intended, mayMove: async (commit) => (intended = commit) !== "" });
    wasKilled = await killAt(step, land);
    expect([step, await land()]).toEqual([
      step,
      expect.objectContaining({ kind: "landed", commit: git(world.repo, "rev-parse", "cotal/ada") }),
    ]);
    await ada.drop(task);
  }
  expect([step > 6, world.subjects().length, world.branches()]).toEqual([true, step + 1, ["cotal/ada", "main"]]);
});

test("a kill at any step of a change of task loses nothing and shows nothing to the other", async () => {
  const world = project({ "a.txt": LINES, ".gitignore": "*.log\n" });
  const [ada, killAt] = [world.seat(), killer(world)];
  const seen = () => [
    ada.git("status", "--porcelain", "--branch", "--ignored"),
    ada.git("diff", "HEAD"),
    ada.git("rev-parse", "HEAD"),
  ];
  const left = new Map<string, string[]>();
  for (const task of ["two", "one"]) {
    await ada.work(task, { [task]: "" });
    write(ada.folder, { "a.txt": task, [`${task}.draft`]: "", [`${task}.log`]: "", [`${task}.staged`]: "" });
    ada.git("add", `${task}.staged`);
    left.set(task, seen());
  }
  let step = 0;
  for (let wasKilled = true; wasKilled; step++) {
    wasKilled = await killAt(step, () => ada.open("two"));
    for (const task of step % 4 < 2 ? ["two", "one"] : ["one"]) {
      await ada.open(task);
      expect([step, seen()]).toEqual([step, left.get(task)]);
    }
  }
  expect(step).toBeGreaterThan(12);
});

test("a kill at any step of following the base and taking the tip loses nothing", async () => {
  const world = project();
  const [ada, killAt] = [world.seat(), killer(world)];
  await ada.finish("landed", { landed: "" });
  await ada.work("one", { first: "" });
  for (let [step, wasKilled] = [0, true]; wasKilled; step++) {
    commit(world.repo, { persons: `${step}` });
    wasKilled = await killAt(step, () => ada.open("one", true));
    await ada.open("one", true);
    const files = ["persons", "first", "landed"].map((name) => read(ada.folder, name));
    expect([files, ada.git("status", "--porcelain"), ada.landing().hold]).toEqual([[`${step}`, "", ""], "", undefined]);
  }
  expect(await ada.land()).toMatchObject({ kind: "landed", subject: "Do one" });
});
