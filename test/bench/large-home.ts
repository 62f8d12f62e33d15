// Homes with a long history. It is written by the task machine, the store and the journal, with no Pi and no model.
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import type { SeatEvent } from "../../src/api/events.ts";
import type { SeatStatus } from "../../src/api/status.ts";
import { type Holder, stateOf } from "../../src/api/task-record.ts";
import type { TaskStep } from "../../src/api/task.ts";
import { JournalStore, type NewEvent } from "../../src/store/journal/store.ts";
import { addOperatorMessage } from "../../src/store/operator.ts";
import { Store } from "../../src/store/store.ts";
import { advance, created, type TaskEvent } from "../../src/tasks/machine/machine.ts";
import { TaskStore } from "../../src/tasks/store.ts";
import { commit, git, repository } from "../git/repository.ts";
import type { World } from "../support/world.ts";

// The journal keeps 8 MB of each seat, so it takes this many to hold the events of 20,000 tasks.
const SEATS = 20;
const TASK_EVERY_MS = 60_000;
const FAILS_EVERY = 25;
const OPERATOR = { id: "local.operator", name: "operator" };
const COST = { usd: 0.01, tokens: 4000, estimatedTokens: 0 };
const WORDS = "The parser drops the last field of a quoted line, so keep it and add a test that shows it. ";

/** Leaves a team of sleeping seats down, with tasks whose keys run from 1. The last one has just ended. */
export async function fillHome(world: World, count: number) {
  repository(world.cwd);
  commit(world.cwd, { "a.txt": "b\n" });
  world.write("cotal-pi.yaml", `seats:\n  - { name: seat, role: builder, count: ${SEATS}, sleep-after: 100ms }\n`);
  await world.json(["up"]);
  const seats: SeatStatus[] = (await world.json(["status"])).seats;
  await world.json(["down"]);
  const [store, journal] = [new Store(world.home), new JournalStore(world.home, "write")];
  const tasks = new TaskStore(store);
  const [head, now] = [git(world.cwd, "rev-parse", "HEAD"), Date.now()];
  const write = (key: number) => {
    const seat = seats[key % SEATS]!;
    const { task, steps, events } = history(world, seat, key, head, now - (count - key + 1) * TASK_EVERY_MS);
    tasks.put(task, steps);
    journal.append(events);
    const answer = { id: task.lastMessageId!, at: steps.at(-1)!.at, space: "main", text: task.answer! };
    addOperatorMessage(store.database, answer.id, { ...answer, from: task.holder!, replyTo: task.id });
  };
  store.change(() =>
    journal.database.transaction(() => {
      for (let key = 1; key <= count; key++) write(key);
    }),
  );
  tasks.close();
  journal.close();
  await store.close();
}

/** One task from its sending to its landing or its failure, by way of three tool calls. */
function history(world: World, seat: SeatStatus, key: number, head: string, began: number) {
  const [id, seatId] = [randomUUID(), seat.id];
  const holder: Holder = { id: seat.principal, name: seat.name, seatId };
  const [text, to] = [`Fix case ${key}\n\n${WORDS.repeat(4)}`, { id: "@builder", name: "@builder" }];
  const sent = { id, mesh: seat.mesh, from: OPERATOR, to, text, key: String(key), project: world.cwd };
  const [steps, events]: [TaskStep[], NewEvent[]] = [[], []];
  let at = began;
  let { task } = created({ ...sent, origin: "operator" }, at);
  const emit = (event: SeatEvent) => events.push({ at: (at += 1000), seat: seat.name, seatId, ...event });
  const note = (kind: TaskStep["kind"], words: string) => {
    const { state } = stateOf(task);
    const who = { seat: task.holder?.name ?? null, seatId: task.holder?.seatId ?? null };
    steps.push({ seq: 0, at: new Date(at).toISOString(), taskId: id, kind, state, ...who, text: words });
    if (task.holder)
      emit({
        type: "task.changed",
        data: { id, step: kind, state, text: words, byOperator: true, needsPerson: false },
      });
  };
  const apply = (event: TaskEvent) => {
    const next = advance(task, event, at)!;
    task = next.task;
    for (const step of next.steps) note(step.kind, step.text);
  };

  note("sent", text);
  apply({ type: "begun", holder, key: id, hasSession: true, repository: join(world.cwd, ".git") });
  emit({ type: "task.focus", data: { ids: [id] } });
  emit({ type: "mail.shown", data: { id, route: "@builder", from: "operator", text } });
  emit({ type: "seat.state", data: { state: "working" } });
  for (const [turn, name] of ["read", "edit", "bash"].entries()) {
    const call = { callId: `call-${key}-${turn}`, name };
    emit({ type: "cost.spent", data: { ...COST, totalUsd: (Math.floor(key / SEATS) * 3 + turn + 1) * COST.usd } });
    emit({ type: "tool.started", data: { ...call, text: `src/parser/case-${key}.ts` } });
    emit({ type: "tool.ended", data: { ...call, isError: false, text: WORDS.repeat(2) } });
  }
  const outcome = key % FAILS_EVERY === FAILS_EVERY - 1 ? "failed" : "done";
  apply({ type: "concluded", seatId, messageId: randomUUID(), text: WORDS, outcome, hasCheck: true });
  apply({ type: "read", seatId, keys: [id] });
  emit({ type: "mail.read", data: { ids: [id] } });
  emit({ type: "task.focus", data: { ids: [] } });
  emit({ type: "seat.state", data: { state: "idle" } });
  if (outcome === "done") {
    apply({ type: "kept", seatId, branch: task.branch!, head, hasCommits: true, uncommitted: [] });
    const result = { kind: "landed", branch: "main", commit: head, subject: "Fix a case", wasFlaky: false } as const;
    apply({ type: "judged", seatId, head, result, command: "npm test", landingBranch: "main", isBranchGone: true });
  }
  return { task: { ...task, costUsd: 3 * COST.usd, tokens: 3 * COST.tokens }, steps, events };
}

/** A backlog in JSON Lines. In a chain, each item waits for the one before it. */
export function backlog(world: World, prefix: string, count: number, isChain = false) {
  const items = Array.from({ length: count }, (_, index) => ({
    key: `${prefix}-${index + 1}`,
    title: `Fix case ${index + 1}`,
    body: WORDS.repeat(4),
    after: isChain && index > 0 ? [`${prefix}-${index}`] : [],
  }));
  return world.write(`../${prefix}.jsonl`, items.map((item) => JSON.stringify(item)).join("\n"));
}

/** A repository whose files lie a hundred to a folder. */
export function fillRepository(world: World, files: number) {
  repository(world.cwd, { "package.json": '{ "scripts": { "test": "true" } }\n' });
  for (let file = 0; file < files; file++) world.write(`src/${Math.floor(file / 100)}/${file}.txt`, `${file % 100}\n`);
  git(world.cwd, "add", ".");
  git(world.cwd, "commit", "-qm", "Add the files");
}
