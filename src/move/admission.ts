import { existsSync } from "node:fs";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { describeMesh } from "../api/mesh-address.ts";
import { hasOpenWish, isRetired, type SeatRecord } from "../api/seat-record.ts";
import type { Home } from "../config/home.ts";
import { holderOn } from "../seat/namesakes.ts";
import { prefixOf, readHome, refOf } from "../seat/store.ts";
import { receiptOf } from "./scratch.ts";

export function refuseRepeat(home: Home, archiveId: string): void {
  if (existsSync(receiptOf(home, archiveId)))
    throw new Failure(
      "already_imported",
      `Nothing was changed. This archive has been imported here already. See ${commandLine("status", [], ["--all"])}.`,
    );
}

/** A seat takes the place only of the copy that it left when it was exported from here. */
export function refuseClashes(home: Home, arriving: readonly SeatRecord[]): void {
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
