import { expect, test } from "vitest";
import { read, write } from "../git/project.ts";
import { scratch } from "../git/repository.ts";
import { requires } from "../support/requirements.ts";
import { until } from "../support/until.ts";
import { commits, done, workshop } from "./workshop.ts";

test("tasks are checked at once, and a cancel, a kill and a drain cost those behind no attempt", async () => {
  requires("sandbox");
  const [shop, notes] = [await workshop({ "jobs/-": "" }), scratch()];
  shop.world.offerSandbox();
  const verify = `ls jobs | tr -d '\\n' | xargs >> ${notes}/checks; until test -e ${notes}/go; do sleep 0.05; done; ! grep -rq bad jobs`;
  const began = (jobs: string, times = 1) =>
    until(
      () => (read(notes, "checks") ?? "").split("\n").filter((line) => line === jobs).length >= times,
      `a check of ${jobs}`,
    );
  const options = { worktree: true, sandbox: true, "allow-write": [notes], land: "cotal/team", verify };
  for (const name of ["a", "b", "c"]) await shop.client.spawn({ name, ...options });
  const send = async (name: string, text: string, jobs: string) => {
    const id = await shop.send(name, name, commits(`echo ${text} > jobs/${name}`, `Do ${name}`), done());
    return began(jobs).then(() => id);
  };
  const [a, b, c] = [await send("a", "bad", "-a"), await send("b", "good", "-ab"), await send("c", "good", "-abc")];
  await shop.client.cancel(a);
  await Promise.all([began("-b"), began("-bc")]);
  process.kill(await shop.world.pidOf("daemon"), "SIGKILL");
  await began("-bc", 2);
  const drained = shop.world.json(["down", "--drain"]);
  write(notes, { go: "" });
  await drained;

  const tasks = await Promise.all([b, c].map((id) => shop.until(id, "done")));
  expect(tasks.map(({ landed }) => landed!.commit).sort()).toEqual(
    shop.git("rev-list", "main..cotal/team").split("\n").sort(),
  );
  expect([shop.subjects("cotal/team").sort(), shop.git("ls-tree", "--name-only", "cotal/team:jobs")]).toEqual([
    ["Do b", "Do c"],
    "-\nb\nc",
  ]);
  expect(shop.world.requests.filter(({ news }) => news.includes("is not done"))).toEqual([]);
});
