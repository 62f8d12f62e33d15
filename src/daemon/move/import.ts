// An import is all or nothing. Files and worktrees are put in place first, after a note of how to undo that.
// One transaction then stores the rest with a receipt, and an import that has no receipt is undone.
import { existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import type { DaemonApi } from "../../api/calls.ts";
import { commandLine } from "../../api/command-line.ts";
import { Failure, problemOf } from "../../api/errors.ts";
import { principalOf } from "../../api/identity.ts";
import { describeMesh } from "../../api/mesh-address.ts";
import type { Imported } from "../../api/results.ts";
import { hasOpenWish, isActive, isRetired, type SeatRecord } from "../../api/seat-record.ts";
import { type SeatEnv, SeatSpec } from "../../api/seat-spec.ts";
import { spentBy } from "../../api/spent.ts";
import { describe } from "../../base/errors.ts";
import { ifPresent, PRIVATE_FOLDER, syncNow } from "../../base/files.ts";
import { type Format, parseRecord, readRecord, writeRecord } from "../../base/records.ts";
import type { Home } from "../../config/home.ts";
import { captureEnv } from "../../config/seat-env.ts";
import { replaceMail } from "../../mail/spool.ts";
import { findPair } from "../../pi/install.ts";
import { readEnv } from "../../seat/env-store.ts";
import { closeMovedTasks } from "../../seat/exported.ts";
import { requireEnv } from "../../seat/launch.ts";
import { holderOn } from "../../seat/namesakes.ts";
import { prefixOf, readHome, readSeats, refOf, seatPaths, writeSeat } from "../../seat/store.ts";
import { operatorIdentity } from "../../store/operator.ts";
import { setTotal } from "../../store/spending.ts";
import { type Store, writeSingle } from "../../store/store.ts";
import { logFailure } from "../log.ts";
import type { Operator } from "../operator/operator.ts";
import type { Supervisor } from "../supervisor.ts";
import { localMeshesOf, type Manifest, Word } from "./archive.ts";
import { type Arrival, relocateArchive, unpackedPaths } from "./relocate.ts";
import { Before, contextIn, examineWorktree, placeWorktree, undoWorktree } from "./worktrees.ts";

const Undo = v.object({
  archiveId: Word,
  /** `before` is there for a seat that brings a worktree. */
  seats: v.array(v.object({ id: Word, spec: SeatSpec, envId: v.optional(v.string()), before: v.optional(Before) })),
});
type Undo = v.InferOutput<typeof Undo>;

const UNDO_FILE = "undo.json";
const UNDO_FORMAT: Format<Undo> = { schema: Undo, migrations: [] };

/** `callId` lets a caller whose daemon has died learn from the next one that the import went through. */
const Receipt = v.object({
  callId: v.string(),
  from: v.string(),
  seatIds: v.array(v.string()),
  warnings: v.array(v.string()),
});
type Receipt = v.InferOutput<typeof Receipt>;

const RECEIPT_FORMAT: Format<Receipt> = { schema: Receipt, migrations: [] };

/** Stores the seats of an unpacked archive. */
export async function importSeats(
  supervisor: Supervisor,
  operator: Operator,
  folder: string,
  manifest: Manifest,
  { callId, cwd, env }: Parameters<DaemonApi["import"]>[0],
): Promise<void> {
  const { home, store } = supervisor;
  if (hasReceipt(store, manifest.id))
    throw new Failure(
      "already_imported",
      `Nothing was changed. This archive has been imported here already. See ${commandLine("status", [], ["--all"])}.`,
    );
  const warnings: string[] = [];
  const warn = (text: string): void => void warnings.push(text);
  const principal = principalOf(operatorIdentity(store));
  const arrival = await relocateArchive({ home, folder, manifest, env, cwd, operator: principal, warn });
  const records = arrival.seats.map(({ record }) => record);
  const seatIds = records.map(({ id }) => id);
  await requirePrograms(operator, records, env);
  refuseClashes(store, records);
  await supervisor.replace(seatIds, async () => {
    try {
      await placeWorktrees(home, folder, manifest, records);
      // Nothing is awaited from here to the commit, so no new seat can take a name in between.
      refuseClashes(store, records);
      mkdirSync(home.seats, PRIVATE_FOLDER);
      for (const id of seatIds) {
        ifPresent(() => renameSync(seatPaths(home, id).folder, replacedFolder(folder, id)));
        renameSync(unpackedPaths(home, folder, id).folder, seatPaths(home, id).folder);
      }
      syncNow(home.seats);
      store.change(() => {
        storeArrival(supervisor, arrival);
        const receipt = { callId, from: manifest.host, seatIds, warnings };
        writeSingle(store.database, receiptKey(manifest.id), RECEIPT_FORMAT, receipt);
      });
      supervisor.spending.readPeriodsAgain();
    } finally {
      await settleImport(store, folder);
    }
  });
}

/** What a call has imported. Those of its seats that were running have started by then, or say why not. */
export async function resultOfImport(supervisor: Supervisor, callId: string): Promise<Imported> {
  const sql = "SELECT body FROM singles WHERE key LIKE ? AND body ->> 'callId' = ?";
  const [row] = supervisor.store.database.rows(sql, receiptKey("%"), callId);
  if (!row)
    throw new Failure(
      "daemon_lost",
      `Nothing was imported, because the daemon ended. Run ${commandLine("import")} again.`,
    );
  const { from, seatIds, warnings } = parseRecord(supervisor.home.state, RECEIPT_FORMAT, String(row.body));
  const started = seatIds.map(async (id) => {
    const seat = supervisor.require(id);
    // Its status says why a start has failed.
    if (isActive(seat.status().record)) await seat.send({ type: "begin" }).catch(logFailure);
    await seat.send({ type: "settle" });
    await seat.send({ type: "join" }).catch(logFailure);
    return seat.status().shown;
  });
  return { seats: await Promise.all(started), from, warnings };
}

/** Undoes an import that has no receipt, and deletes the folder. It may be cut off anywhere and run again. */
export async function settleImport(store: Store, folder: string): Promise<void> {
  const { home } = store;
  try {
    const undo = readRecord(join(folder, UNDO_FILE), UNDO_FORMAT);
    // The copies that the seats replace may go only once the receipt is on the disk.
    if (undo && hasReceipt(store, undo.archiveId)) await store.synced();
    else
      for (const { id, spec, envId, before } of undo?.seats ?? []) {
        const [unpacked, place] = [unpackedPaths(home, folder, id), seatPaths(home, id).folder];
        if (!existsSync(unpacked.folder)) renameSync(place, unpacked.folder);
        ifPresent(() => renameSync(replacedFolder(folder, id), place));
        const context = contextIn(folder, id, spec, readEnv(unpacked.env, envId) ?? {});
        if (context && before) await undoWorktree(context, before);
      }
  } catch (cause) {
    const message = `The import in ${folder} is not settled yet. ${describe(cause)} Put that right, and run: ${commandLine("reload")}`;
    throw new Failure(problemOf(cause).code, message, { cause });
  }
  // The undo file is deleted first, so that a half-deleted folder is never undone.
  rmSync(join(folder, UNDO_FILE), { force: true });
  rmSync(folder, { recursive: true, force: true });
}

/** The shell that ssh starts often lacks the PATH of a login. */
async function requirePrograms(operator: Operator, records: readonly SeatRecord[], env: SeatEnv): Promise<void> {
  try {
    await findPair(captureEnv(env));
    for (const mesh of localMeshesOf(records).values()) await operator.join({ mesh, path: env.PATH ?? "" });
  } catch (cause) {
    const { code, message } = problemOf(cause);
    throw new Failure(code, `Nothing was imported. ${message}`, { cause });
  }
}

/** A seat takes the place only of the copy that it left when it was exported from here. */
function refuseClashes(store: Store, arriving: readonly SeatRecord[]): void {
  const { home } = store;
  store.flush();
  const { records, unreadable } = readHome(home);
  const others = records.filter((record) => !isRetired(record) && !arriving.some(({ id }) => id === record.id));
  for (const { id, settings, moves = 0 } of arriving) {
    const { name, mesh } = settings.spec;
    const damage = unreadable.get(id);
    if (damage) throw damage;
    const copy = records.find((record) => record.id === id);
    const purge = commandLine("retire", [id], ["--purge"]);
    if (copy && (!copy.exported || hasOpenWish(copy)))
      throw new Failure(
        "already_imported",
        `Nothing was changed. ${name} is in this home already. To replace it, first run: ${purge}`,
      );
    // The count of the arriving seat includes this import.
    if (copy && moves - 1 <= (copy.moves ?? 0))
      throw new Failure(
        "already_imported",
        `Nothing was changed. The copy of ${name} in this home is no older than the archive's. Start it with: ${commandLine("resume", [refOf(home, copy)], ["--force"])}`,
      );
    const namesake = holderOn(
      mesh,
      others.filter((other) => prefixOf(other.id) === prefixOf(id)),
    );
    if (namesake)
      throw new Failure(
        "name_in_use",
        `Nothing was imported. The name "${name}" is in use on ${describeMesh(mesh)}. Free it with: ${commandLine("retire", [refOf(home, namesake)])}`,
      );
    const twin = others.find((other) => other.settings.identity.actor === settings.identity.actor);
    if (twin)
      throw new Failure(
        "identity_in_use",
        `Nothing was imported. The seat "${twin.settings.spec.name}" has the identity of ${name}. Retire it first.`,
      );
  }
}

/** Touches no worktree until all of them have been found fit, and the note of how to undo the import is on the disk. */
async function placeWorktrees(home: Home, folder: string, manifest: Manifest, records: SeatRecord[]): Promise<void> {
  const seats = [];
  for (const { id, settings } of records) {
    const { spec, envId } = settings;
    const context = contextIn(folder, id, spec, requireEnv(settings, unpackedPaths(home, folder, id)));
    const carried = manifest.seats.find((seat) => seat.id === id)?.worktree;
    seats.push({
      id,
      spec,
      envId,
      context,
      carried,
      before: context && carried && (await examineWorktree(home, folder, context, carried)),
    });
  }
  // The schema keeps only its own fields.
  writeRecord(join(folder, UNDO_FILE), UNDO_FORMAT, v.parse(Undo, { archiveId: manifest.id, seats }));
  syncNow(folder);
  for (const { context, before, carried } of seats)
    if (context && before && carried) await placeWorktree(context, before, carried);
}

function storeArrival(
  { home, store, spending, tasks: taskStore }: Supervisor,
  { seats, tasks, cutOff, owed, periods }: Arrival,
): void {
  const [seatIds, arriving] = [seats.map(({ record }) => record.id), new Set(tasks.map(({ task }) => task.id))];
  for (const left of readSeats(home, seatIds, logFailure)) {
    closeMovedTasks(taskStore, left, ({ id }) => arriving.has(id));
    taskStore.forgetSeat(left.id);
  }
  // The periods come first, since they go by what the seats had spent when this home last knew of them.
  for (const { counted, ...period } of periods) spending.mergePeriod(period, counted);
  for (const { record, inbox } of seats) {
    writeSeat(store, record);
    setTotal(store.database, "seat_id", record.id, spentBy(record));
    replaceMail(store, record.id, inbox);
  }
  for (const each of owed) taskStore.owe(each);
  for (const { task, steps, messages } of tasks) {
    const here = taskStore.get(task.id);
    // What a seat that never left has done with a task, this home knows best.
    if (here?.holder && !seatIds.includes(here.holder.seatId) && !task.holder) continue;
    taskStore.put(here?.from.seatId ? { ...task, from: here.from, origin: here.origin } : task, steps);
    if (task.holder) taskStore.noteMessages(task.id, task.holder.seatId, messages);
    const reason = "Its sender moved to another host, where the answer cannot reach it.";
    if (cutOff.includes(task.id)) taskStore.apply(task.id, { type: "stopped", state: "failed", reason });
  }
}

function hasReceipt({ database }: Store, archiveId: string): boolean {
  return database.rows("SELECT 1 FROM singles WHERE key = ?", receiptKey(archiveId)).length > 0;
}

function receiptKey(archiveId: string): string {
  return `import ${archiveId}`;
}

/** Where the copy that a seat had left in this home lies until the import is settled. */
function replacedFolder(folder: string, id: string): string {
  return join(folder, `replaced-${id}`);
}
