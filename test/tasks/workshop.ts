import { connect } from "cotal-pi/client";
import type { Task } from "../../src/api/task.ts";
import { readTasks } from "../../src/tasks/queries.ts";
import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import { git, repository } from "../git/repository.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { contextOf, type WorldOptions } from "../support/world.ts";
import { bash, dm, say } from "./crew.ts";

type Play = Move | ((request: ModelRequest) => Move | Promise<Move>);

export const commits = (command: string, subject: string) =>
  bash(`${command} && git add -A && git commit -qm '${subject}'`);
export const done = (text = "Finished.") => [dm("operator", text, { outcome: "done" })];
export const asks = (text: string) => [dm("operator", text, { outcome: "question" })];

/** A repository, and a model that plays each job's moves. It goes by its conversation alone, as a real one does. */
export async function workshop(files: Record<string, string> = { "a.txt": "a\n" }, options?: WorldOptions) {
  const world = await testWorld(options);
  const client = await connect({ env: world.env, cwd: world.cwd });
  repository(world.cwd, files);
  const jobs = new Map<string, Play[]>();
  const jobOf = (request: ModelRequest) => /JOB (\w+)/.exec(contextOf(request))?.[1] ?? "";
  world.script = (request) => {
    const move =
      jobs.get(jobOf(request))?.[request.messages.filter(({ role }) => role === "assistant").length] ?? say("Bye.");
    return typeof move === "function" ? move(request) : move;
  };
  const story = (id: string) => readTasks(world.home, (tasks) => tasks.story(tasks.get(id)!))!;
  const job = (name: string, ...plays: (Play | Play[])[]) => (jobs.set(name, plays.flat()), `JOB ${name}`);
  return {
    world,
    client,
    job,
    git: (...args: string[]) => git(world.cwd, ...args),
    subjects: (branch: string) =>
      git(world.cwd, "log", "--reverse", "--format=%s", `main..${branch}`).split("\n").filter(Boolean),
    send: async (to: string, name: string, ...plays: (Play | Play[])[]) =>
      (await client.send(to, job(name, ...plays), { task: true })).id,
    requestsOf: (name: string) => world.requests.filter((request) => jobOf(request) === name),
    until: (id: string, wanted: string | ((task: Task) => unknown)) =>
      until(
        () => {
          const { task } = story(id);
          return (typeof wanted === "string" ? task.state === wanted : wanted(task)) ? task : undefined;
        },
        () =>
          `task to be ${String(wanted)}: ${JSON.stringify(story(id))}\n${world.log(story(id).task.seat ?? "").slice(-3500)}`,
      ),
  };
}
