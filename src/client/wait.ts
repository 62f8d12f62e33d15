import { once } from "node:events";
import { commandLine } from "../api/command-line.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import { countOf } from "../api/report-text.ts";
import type { ItemResult } from "../api/report.ts";
import { retiredUnderOwnName, type SeatStatus } from "../api/status.ts";
import { describe, UsageError } from "../base/errors.ts";
import { counted } from "../base/text.ts";
import { pause, timeLimit } from "../base/time.ts";
import { projectHere } from "../seat/project.ts";
import { withSeats } from "../seat/store.ts";
import { isAnyStuck } from "../tasks/outlook.ts";
import { readTasks, type TaskQueries } from "../tasks/queries.ts";
import { latestDay, ownTasks } from "../tasks/summary.ts";
import { changes, type Context } from "./daemon-client.ts";
import { status } from "./status.ts";
import { meshOfTask } from "./task-control.ts";
import { unstoredBacklog } from "./tasks.ts";
import type { Waited } from "./types.ts";

// A busy team changes many times a second, and the seats are asked for their status at each look.
const PAUSE_MS = 200;
const COLLECT_MS = 2000;
// An `up` or a peer may be on its way.
const STUCK_MS = 30_000;
const DONE: ItemResult[] = ["landed", "done", "noChange", "rejected"];

export async function wait(context: Context, options: CheckedOf<"wait"> = {}): Promise<Waited> {
  const { timeout: timeoutMs = 0, "until-idle": isUntilIdle, since, everywhere } = options;
  if (since !== undefined && !isUntilIdle) throw new UsageError("--since needs --until-idle.");
  const deadline = timeoutMs > 0 ? timeLimit(timeoutMs) : new AbortController().signal;
  return isUntilIdle ? waitUntilIdle(context, options, deadline) : waitForTasks(context, deadline, everywhere);
}

async function waitUntilIdle(
  context: Context,
  { since, everywhere }: CheckedOf<"wait">,
  deadline: AbortSignal,
): Promise<Waited> {
  const { home, daemon, say, warn } = context;
  const folder = everywhere ? undefined : context.cwd;
  const timedOut = once(deadline, "abort");
  await collectAnswersAndRoles(context, warn);
  say("Waiting until nothing more can happen without you");
  await Promise.race([daemon.call((api) => api.untilIdle({ folder })), timedOut]);
  const { seats: all, needs, openTasks, waits, waitAdvice } = await status(context, undefined, { all: true, folder });
  if (deadline.aborted) throw timeout(openTasks);
  const seats = needingPerson(all);
  const own = readTasks(home, (store) => ownTasks(store, since ?? latestDay(store)), projectHere(context, everywhere));
  const { counts, ownCounts = {} } = own ?? {};
  const isAllDone = countOf(ownCounts, DONE) === countOf(ownCounts);
  const isDone = seats.length === 0 && isAllDone && !needs.some(({ kind }) => kind === "notReverted");
  return { openTasks, needs, seats, waits, waitAdvice, counts, ownCounts: own?.ownCounts, isDone };
}

async function waitForTasks(context: Context, deadline: AbortSignal, everywhere: boolean | undefined): Promise<Waited> {
  const { home, say, warn } = context;
  const told = new Set<string>();
  const warnOnce = (text: string): void => {
    if (!told.has(text)) warn(text);
    told.add(text);
  };
  let [collectedAt, open, movedAt] = [-Infinity, 0, performance.now()];
  let rolesOfPeers = new Set<string>();
  for await (const _ of changes(home, "tasks", deadline)) {
    if (performance.now() - collectedAt > COLLECT_MS) {
      rolesOfPeers = await collectAnswersAndRoles(context, warnOnce);
      collectedAt = performance.now();
    }
    const project = projectHere(context, everywhere);
    const read = <T>(ask: (store: TaskQueries) => T): T | undefined => readTasks(home, ask, project);
    const {
      seats: all,
      needs,
      openTasks,
      waits = [],
      waitAdvice,
    } = await status(context, undefined, { all: true, folder: project && context.cwd });
    const seats = needingPerson(all);
    open = openTasks;
    if (needs.length + seats.length > 0) return { openTasks, needs, seats };
    if (open === 0) open = (await unstoredBacklog(context, project)).length + (read((store) => store.openCount) ?? 0);
    // A task that has ended in the meantime may need a person.
    if (open === 0) return { openTasks: 0, needs: withSeats(home, read((store) => store.needs()) ?? []), seats };
    if (waits.length === 0 || !read((store) => isAnyStuck(all, store.openSamples(), rolesOfPeers)))
      movedAt = performance.now();
    if (performance.now() - movedAt > STUCK_MS) return { openTasks, needs, seats, waits, waitAdvice };
    for (const why of waits) warnOnce(why);
    say(`Waiting for ${counted(open, "open task")}`);
    await pause(PAUSE_MS, deadline);
  }
  throw timeout(open);
}

function timeout(open: number): Failure {
  return new Failure(
    "timeout",
    `Timed out with ${open} still open. See ${commandLine("tasks", [], ["--state", "open"])}.`,
  );
}

/** A seat that has lost its broker gets it back by itself. */
function needingPerson(all: SeatStatus[]): SeatStatus[] {
  return [...all.filter(({ state }) => state !== "retired"), ...retiredUnderOwnName(all)].filter(
    ({ needsPerson, connected, state }) => needsPerson && (connected || state === "stopped" || state === "retired"),
  );
}

/** For `status --check`. A role that a peer or another host has is somebody's. */
export async function isAnyTaskStuck(context: Context, everywhere: boolean | undefined): Promise<boolean> {
  const { seats } = await status(context, undefined, { all: true });
  const open = readTasks(context.home, (store) => store.openSamples(), projectHere(context, everywhere)) ?? [];
  return isAnyStuck(seats, open, await collectAnswersAndRoles(context, context.warn), { withPaused: true });
}

/** Takes in the answers of peers, and gives each `@role`  that somebody has on a mesh where tasks wait. */
async function collectAnswersAndRoles(context: Context, warn: (text: string) => void): Promise<Set<string>> {
  const { home, daemon } = context;
  const held = new Set<string>();
  for (const mesh of readTasks(home, (store) => store.meshesAwaitedByOperator()) ?? []) {
    await daemon
      .call(async (api) => api.rolesHeld(daemon.on(await meshOfTask(context, mesh))))
      .then(
        (roles) => roles.forEach((role) => held.add(role)),
        (error: unknown) => warn(`Answers from ${mesh} cannot be read. ${describe(error)}`),
      );
  }
  return held;
}
