import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { contextOf } from "../support/world.ts";
import { bash, dm, say } from "../tasks/crew.ts";
import { commits, done } from "../tasks/workshop.ts";
import { KINDS } from "./kinds.ts";
import { personWith, SECRET } from "./person.ts";

const REVIEWER = "You are sent a task";

test.for(Object.keys(KINDS))("%s: the team that init writes refuses broken work, and lands good work", async (name) => {
  const { programs, files, source, prepare, complaint, hasNoSandbox } = KINDS[name]!;
  const person = await personWith(programs, files);
  const { world, shell, send, until, requestsOf, git } = person;
  await prepare?.(person);
  await shell("git add -A; git commit -q --allow-empty -m Prepare");

  const { verify, sandbox } = await world.json(["init"]);
  expect(sandbox.isOn, sandbox.reason).toBe(!hasNoSandbox);
  expect(readFileSync(join(world.cwd, "cotal-pi.yaml"), "utf8")).not.toContain(SECRET);
  const builders = world.script;
  const toldOf = (job: string) => contextOf(requestsOf(job).findLast(({ system }) => !system.includes(REVIEWER)));
  world.script = (request) => {
    if (!request.system.includes(REVIEWER)) return builders(request);
    const hasAnswered = request.messages.some(({ role }) => role === "assistant");
    return hasAnswered ? say("Bye.") : dm("operator", "Approved.", { outcome: "done" });
  };
  await world.json(["up"]);

  const change = (from: string, to: string) => `sed -i 's/${from}/${to}/' ${source}`;
  const first = await send(
    "builder-1",
    "one",
    commits(change("6 \\* 7", "6 * 8"), "Break it"),
    done(),
    commits(`${change("6 \\* 8", "2 * 21")} && ${verify} && echo PASSED-$?`, "Mend it"),
    bash(`(env; grep -rIs ${SECRET.slice(0, 6)} ~/.[a-z]*) | grep ${SECRET.slice(0, 6)}`),
    done(),
  );
  const task = await until(first, ({ state }) => state !== "working" && state !== "queued");
  const told = toldOf("one");
  expect(task, told).toMatchObject({ state: "done", failedChecks: 1 });
  expect(told).toMatch(complaint);
  expect(told).toContain("PASSED-0");
  if (!hasNoSandbox) expect(told).not.toContain(SECRET);

  // The builders share the checkout in which work is checked, and what was installed for it.
  const second = await send("builder-2", "two", commits(change("2 \\* 21", "3 * 14"), "Reword it"), done());
  const other = await until(second, ({ state }) => state !== "working" && state !== "queued");
  expect(other, toldOf("two")).toMatchObject({ state: "done", failedChecks: 0 });
  expect(git("diff", "--name-only", "main", "cotal/team")).toBe(source);
  expect(git("show", `cotal/team:${source}`)).toContain("3 * 14");
  expect(git("status", "--porcelain", "--untracked-files=no")).toBe("");
  for (const seat of ["builder-1", "builder-2"]) expect(world.log(seat)).not.toContain("The sandbox refused");
});
