// The daemon's part of an import, which is all or nothing however it is cut off.
import { closeSync, existsSync, fsyncSync, mkdirSync, openSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pLimit from "p-limit";
import { commandLine } from "../api/command-line.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { isActive, type SeatRecord } from "../api/seat-record.ts";
import type { SeatStatus } from "../api/status.ts";
import { describe } from "../base/errors.ts";
import { PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";
import { readRecord, writeRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";
import { markFor, reap, SEAT_MARKER } from "../pi/process-tree.ts";
import { closeMovedTasks } from "../seat/exported.ts";
import { readSeats, SEAT_FORMAT, seatPaths } from "../seat/store.ts";
import { logFailure } from "../supervisor/policies/policy.ts";
import type { Supervisor } from "../supervisor/supervisor.ts";
import { refuseClashes, refuseRepeat } from "./admission.ts";
import { arrivingSite, examine, putInPlace, takeBack } from "./arriving-worktree.ts";
import { mergedPeriod, PLAN, type Plan, PLAN_FORMAT, readCarriedTasks, stagedPaths } from "./plan.ts";
import { arrivalFolder, clearScratch, receiptOf, unsettledImports } from "./scratch.ts";

const GIT_GRACE_MS = 2000;
const oneAtATime = pLimit(1);

/** Takes in the seats that a command has staged. Those that were running have started, or say why not, when it returns. */
export async function takeIn(supervisor: Supervisor, staged: string): Promise<SeatStatus[]> {
  const { home } = supervisor;
  const ids = await oneAtATime(async () => {
    for (const left of unsettledImports(home)) await settle(supervisor, left);
    const plan = readRecord(join(staged, PLAN), PLAN_FORMAT);
    if (!plan) throw new Failure("interrupted", "Nothing was imported, because the importing command has ended.");
    refuseRepeat(home, plan.id);
    refuseClashes(home, stagedRecords(home, staged, plan));
    // From here on it does not depend on that command.
    const folder = arrivalFolder(home, plan.id);
    renameSync(staged, folder);
    const seatIds = plan.seats.map(({ id }) => id);
    await supervisor.replace(seatIds, () => commit(supervisor, folder, plan).finally(() => settle(supervisor, folder)));
    return seatIds;
  });
  const started = ids.map(async (id) => {
    const seat = await supervisor.require(id);
    // Its status says why a start has failed.
    if (isActive(seat.status().record)) await seat.send({ type: "begin" }).catch(logFailure);
    await seat.send({ type: "settle" });
    await seat.send({ type: "join" }).catch(logFailure);
    return seat.status().shown;
  });
  return Promise.all(started);
}

/** To be called before the seats are adopted. Gives what is wrong with each import that it could not finish or undo. */
export async function settleImports(supervisor: Supervisor): Promise<Map<string, string>> {
  const problems = new Map<string, string>();
  await clearScratch(supervisor.home).catch(logFailure);
  for (const folder of unsettledImports(supervisor.home))
    await reap(SEAT_MARKER, new Set([markFor(folder)]), GIT_GRACE_MS)
      .then(() => settle(supervisor, folder))
      .catch((error: unknown) => problems.set(folder, describe(error)));
  return problems;
}

/** Does all that can be refused or may fail, and notes first how to take it back. */
async function commit(supervisor: Supervisor, folder: string, staged: Plan): Promise<void> {
  const { home, periods } = supervisor;
  const records = stagedRecords(home, folder, staged);
  const moves = [];
  for (const record of records) {
    const [site, carried] = [
      arrivingSite(home, folder, record),
      staged.seats.find(({ id }) => id === record.id)?.worktree,
    ];
    if (site && carried) moves.push({ site, carried, before: await examine(home, folder, site, carried) });
  }
  const plan = { ...staged, undo: moves.map(({ before }) => before) };
  writeRecord(join(folder, PLAN), PLAN_FORMAT, plan);
  for (const { site, before, carried } of moves) await putInPlace(site, before, carried);
  await withNames(home, async () => {
    refuseClashes(home, records);
    const merged = plan.periods.map((period) => mergedPeriod(periods.of(period.team), period));
    // A store that cannot be opened must fail the import now.
    changeTasks(home.tasks, () => undefined);
    const committed = { ...plan, periods: merged, isCommitted: true };
    writeRecord(join(folder, PLAN), PLAN_FORMAT, committed);
    syncFolder(folder);
    finish(supervisor, folder, committed);
  });
}

async function settle(supervisor: Supervisor, folder: string): Promise<void> {
  const { home } = supervisor;
  const plan = readRecord(join(folder, PLAN), PLAN_FORMAT);
  try {
    if (plan?.isCommitted) finish(supervisor, folder, plan);
    else if (plan) await undo(home, folder, plan);
  } catch (cause) {
    const what = plan?.isCommitted ? "finished" : "undone";
    const message = `The import in ${folder} is not ${what} yet. ${describe(cause)} Put that right, and run: ${commandLine("reload")}`;
    throw new Failure(problemOf(cause).code, message, { cause });
  }
  // The plan goes first, so that no half of the folder is ever acted on.
  rmSync(join(folder, PLAN), { force: true });
  rmSync(folder, { recursive: true, force: true });
}

async function undo(home: Home, folder: string, plan: Plan): Promise<void> {
  for (const record of stagedRecords(home, folder, plan)) {
    const before = plan.undo.find(({ seatId }) => seatId === record.id);
    const site = before && arrivingSite(home, folder, record);
    if (before && site) await takeBack(site, before);
  }
}

/** It may run again after any step. The seats come last, so that none starts before its tasks and its budget are here. */
function finish({ home, periods }: Supervisor, folder: string, plan: Plan): void {
  const waiting = plan.seats.map(({ id }) => id).filter((id) => existsSync(stagedPaths(home, folder, id).folder));
  if (!existsSync(receiptOf(home, plan.id))) {
    storeTasks(home, folder, plan);
    for (const period of plan.periods) periods.set(period);
    writeFileSync(receiptOf(home, plan.id), "", { ...PRIVATE_FILE, flush: true });
  }
  mkdirSync(home.seats, PRIVATE_FOLDER);
  for (const id of waiting) {
    const place = seatPaths(home, id).folder;
    if (existsSync(place)) renameSync(place, join(folder, `replaced-${id}`));
    renameSync(stagedPaths(home, folder, id).folder, place);
  }
  syncFolder(home.seats);
}

function storeTasks(home: Home, folder: string, { seats, owed, cutOff }: Plan): void {
  const tasks = readCarriedTasks(folder);
  const [ids, seatIds] = [new Set(tasks.map(({ task }) => task.id)), seats.map(({ id }) => id)];
  changeTasks(home.tasks, (store) => {
    for (const left of readSeats(home, seatIds, logFailure)) {
      closeMovedTasks(store, left, ({ id }) => ids.has(id));
      store.forgetSeat(left.id);
    }
    const kept = new Set<string>();
    for (const { task, steps } of tasks) {
      const here = store.get(task.id);
      // What a seat that never left has done with a task, this home knows best.
      if (here?.holder && !seatIds.includes(here.holder.seatId) && !task.holder) kept.add(task.id);
      else store.put(here?.from.seatId ? { ...task, from: here.from, origin: here.origin } : task, steps);
    }
    for (const each of owed) store.owe(each);
    const reason = "Its sender moved to another host, where the answer cannot reach it.";
    for (const id of cutOff) if (!kept.has(id)) store.apply(id, { type: "stopped", state: "failed", reason });
  });
}

function stagedRecords(home: Home, folder: string, { seats }: Plan): SeatRecord[] {
  return seats.flatMap(({ id }) => readRecord(stagedPaths(home, folder, id).record, SEAT_FORMAT) ?? []);
}

function syncFolder(path: string): void {
  const folder = openSync(path, "r");
  try {
    fsyncSync(folder);
  } finally {
    closeSync(folder);
  }
}
