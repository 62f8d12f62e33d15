// An exported seat is a copy that was left behind. It is kept whole, in case the move fails.
import type { Advice } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { principalOf } from "../api/identity.ts";
import type { SeatRecord } from "../api/seat-record.ts";
import type { TaskRecord } from "../api/task-record.ts";
import type { TaskStore } from "../tasks/store.ts";

export function exportedAdvice(seat: string, late = 0): Advice {
  const stranded = late > 0 ? ` Mail has come for it since (${late}), which did not move with it.` : "";
  return {
    message: `Exported, so it may be running on another host.${stranded}`,
    fix: { lead: "If the move failed, start it here with:", command: "resume", seat, flags: ["--force"] },
  };
}

export function exportedFailure(refusal: string, seat: string): Failure {
  const { message, fix } = exportedAdvice(seat);
  return new Failure("exported", `${refusal} ${message}`, { fix });
}

export function refuseIfExported({ exported, settings: { spec } }: SeatRecord): void {
  if (exported) throw exportedFailure(`${spec.name} stays as it is.`, spec.name);
}

/** Whether its mail has been read for an archive, so that what the local mesh gets for it now stays behind. */
export function hasLeftMesh({ exported, settings }: SeatRecord): boolean {
  return exported?.unread !== undefined && settings.spec.mesh.kind === "local";
}

/** Whether a task for this seat went into its archive, so that this home will not hear how it ends. */
export function tookAlong({ exported }: SeatRecord, task: TaskRecord): boolean {
  return exported?.unread !== undefined && task.createdAt <= exported.at;
}

/** On a shared mesh its mail follows it. */
export function refuseMailIfLeft(record: SeatRecord | undefined): void {
  if (!record?.exported || record.settings.spec.mesh.kind !== "local") return;
  const { name } = record.settings.spec;
  throw exportedFailure(`Nothing was sent, because mail cannot follow ${name}.`, name);
}

export function reserveRequests(store: TaskStore, { id: seatId, settings }: SeatRecord, ids: readonly string[]): void {
  const holder = { seatId, id: principalOf(settings.identity), name: settings.spec.name };
  store.change(() => {
    for (const id of ids) store.apply(id, { type: "reserved", holder });
  });
}

export function freeRequests(store: TaskStore, seatId: string): void {
  store.change(() => {
    for (const { id } of store.heldBy(seatId)) store.apply(id, { type: "freed", seatId });
  });
}

/** Ends this home's copies of the tasks that went with a seat, so that none is given back, failed or done again here. */
export function closeMovedTasks(
  store: TaskStore,
  record: SeatRecord,
  isSpared: (task: TaskRecord) => boolean = () => false,
): void {
  const { id: seatId, settings, exported } = record;
  const reason = `It moved to another host with ${settings.spec.name}, and its outcome is recorded there.`;
  store.change(() => {
    const byName = store.queuedFor(principalOf(settings.identity));
    const moved = [
      ...store.heldBy(seatId),
      ...byName.filter(({ createdAt }) => settings.spec.mesh.kind === "remote" || createdAt <= (exported?.at ?? 0)),
    ];
    for (const task of moved.filter((each) => !isSpared(each))) {
      // Only a seat of this home is told. Any other sender hears from the new host.
      store.apply(task.id, { type: "stopped", state: "cancelled", reason, isSilent: !task.from.seatId });
      store.apply(task.id, { type: "gaveBack", seatId });
    }
  });
}
