import { readTasks } from "../../src/tasks/queries.ts";
import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import type { BarePeer } from "../support/bare-peer.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";

/** A model that does each job with one command and then reports it, and stops when it is told that the job is not its own. */
export function nextMoveOnTasks({ messages }: ModelRequest): Move | undefined {
  const jobs = new Map<string, "given" | "worked">();
  let reporting: string | undefined;
  for (const { role, text } of messages) {
    if (role === "assistant") reporting = /^Reporting (job-\d+)/.exec(text)?.[1];
    if (role === "tool" && reporting && text.startsWith("Stored for")) jobs.delete(reporting);
    for (const [, given, worked, lost] of text.matchAll(
      /^  (job-\d+);|^worked on (job-\d+)|Task (job-\d+) from tester is no longer/gm,
    )) {
      if (lost) jobs.delete(lost);
      else if (given || jobs.has(worked!)) jobs.set((given ?? worked)!, given ? "given" : "worked");
    }
  }
  const [[job, stage] = []] = jobs;
  if (!job) return undefined;
  return stage === "given"
    ? { call: ["bash", { command: `sleep 0.2; echo worked on ${job}` }] }
    : {
        say: `Reporting ${job}.`,
        call: ["cotal_dm", { to: "tester", text: `Finished ${job}.`, replyTo: job, outcome: "done" }],
      };
}

/** Counts from the broker's stream of DMs who said that it finished each job, and from the home how each ended. */
export async function countOutcomes(world: World, peer: BarePeer, jobs: string[]) {
  const open = () => readTasks(world.home, (store) => store.list({ states: ["queued", "working", "asking"] }))!;
  const finishers = new Map(jobs.map((job) => [job, new Set<string>()]));
  const answers = await peer.js.consumers.get("DM_main", { filter_subjects: `cotal.main.inst.${peer.id}.>` });
  await until(
    () => open().length === 0,
    () => `every task to end: ${JSON.stringify(open())}`,
  );
  for await (const message of await answers.fetch({ max_messages: 1_000_000, expires: 3000 })) {
    const { from, parts } = message.json<{ from: { id: string }; parts: { text?: string }[] }>();
    finishers.get(/^Finished (job-\d+)/.exec(parts[0]?.text ?? "")?.[1] ?? "")?.add(from.id);
  }
  const stories = readTasks(world.home, (store) =>
    jobs.flatMap((job) => store.get(job) ?? []).map((task) => store.story(task)),
  )!;
  const ends = stories.map(({ steps }) => steps.filter(({ kind }) => kind === "ended").length);
  return {
    tasks: jobs.length,
    tasksNotDone:
      jobs.length - stories.filter(({ task }) => task.state === "done" && finishers.get(task.id)?.size).length,
    tasksFinishedTwice: [...finishers.values()].filter(({ size }) => size > 1).length,
    tasksEndedTwice: ends.filter((count) => count > 1).length,
  };
}
