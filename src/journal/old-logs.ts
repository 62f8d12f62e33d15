import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { LogKind } from "../api/events.ts";
import { maskAssignments } from "../api/secret-names.ts";
import { ifPresent, listFolder } from "../base/files.ts";
import { parseJsonLines } from "../base/records.ts";
import type { JournalStore, NewEvent } from "./store.ts";

const FILES = ["log.jsonl.1", "log.jsonl"];
const Line = v.object({ at: v.pipe(v.string(), v.isoTimestamp()), seat: v.string(), kind: LogKind, text: v.string() });

/**
 * Takes the seats' text logs, which came before the journal, into it. The files stay, and are read again if they have
 * grown, since a daemon of that version may still be running.
 */
export function importOldLogs(store: JournalStore, seatsFolder: string): void {
  const imported = store.database.prepare("SELECT signature, through FROM old_logs WHERE seat_id = ?");
  const changed = listFolder(seatsFolder).flatMap((seatId) => {
    const stats = statSync(join(seatsFolder, seatId, "log.jsonl"), { throwIfNoEntry: false });
    const signature = `${stats?.size} ${stats?.mtimeMs}`;
    return stats && imported.get(seatId)?.signature !== signature ? { seatId, signature } : [];
  });
  // One seat at a time, so that neither memory nor the wait of other writers grows with their number.
  for (const { seatId, signature } of changed) {
    const lines = readOldLog(join(seatsFolder, seatId), seatId);
    store.change(() => {
      const through = Number(imported.get(seatId)?.through ?? 0);
      store.append(lines.filter(({ at }) => at > through));
      const latest = lines.reduce((most, { at }) => Math.max(most, at), through);
      store.database.prepare("INSERT OR REPLACE INTO old_logs VALUES (?, ?, ?)").run(seatId, signature, latest);
    });
  }
}

function readOldLog(folder: string, seatId: string): NewEvent[] {
  return FILES.flatMap(
    (name) => parseJsonLines(ifPresent(() => readFileSync(join(folder, name), "utf8")) ?? "").entries,
  )
    .filter((line) => v.is(Line, line))
    .map(({ at, seat, kind, text }) => ({
      at: Date.parse(at),
      seat,
      seatId,
      type: "log.imported",
      data: { kind, text: maskAssignments(text) },
    }));
}
