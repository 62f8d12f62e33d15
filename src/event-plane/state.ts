import { existsSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { readRecord, writeRecordAsync } from "../base/records.ts";
import { OpenRun } from "./mapping.ts";
import { Place } from "./session-tail.ts";

/** How far the frames have come. */
const Progress = v.object({
  threadId: v.string(),
  seq: v.number(),
  place: v.optional(Place),
  open: v.optional(OpenRun),
});
export type Progress = v.InferOutput<typeof Progress>;

const PlaneState = v.object({
  epoch: v.string(),
  /** Where the chat stream stored our last frame. */
  storedAt: v.number(),
  progress: Progress,
  /** A frame that is saved before it is sent, so that it can be sent again unchanged. */
  pending: v.optional(v.object({ id: v.string(), body: v.string(), progress: Progress })),
});
export type PlaneState = v.InferOutput<typeof PlaneState>;

const FORMAT = { schema: PlaneState, migrations: [] };

export function readState(folder: string): PlaneState | undefined {
  return readRecord(fileIn(folder), FORMAT);
}

export async function saveState(folder: string, state: PlaneState): Promise<void> {
  // A write would make the folder of a purged seat again.
  if (!existsSync(folder)) throw new Failure("no_such_seat", "The seat has been removed.");
  await writeRecordAsync(fileIn(folder), FORMAT, state);
}

function fileIn(folder: string): string {
  return join(folder, "event-plane.json");
}
