import { randomBytes, randomUUID } from "node:crypto";
import { mkdirSync } from "node:fs";
import { Failure } from "../api/errors.ts";
import { completeIdentity } from "../api/identity.ts";
import { isRetired, type SeatRecord, wantedSettings } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { costed, NOTHING } from "../api/spent.ts";
import { isSamePath, PRIVATE_FOLDER } from "../base/files.ts";
import { isSame } from "../base/records.ts";
import { placed } from "../config/checkout.ts";
import type { Home } from "../config/home.ts";
import { createSession } from "../pi/session-file.ts";
import type { Store } from "../store/store.ts";
import { newEnvId, storeEnv } from "./env-store.ts";
import { withRequest } from "./machine/wishes.ts";
import { holderOn } from "./namesakes.ts";
import { idPrefix, idsNamed, readSeat, readSeats, refOf, removeSeat, seatPaths, writeSeat } from "./store.ts";

export interface NewSeat {
  /** The process of the command with which a foreground seat ends. */
  callerPid?: number;
  /** The model of a seat that has just proved the same settings. This one then begins asleep, and starts no Pi. */
  provedModel?: string;
}

export function refuseTakenName(home: Home, { spec: { name, mesh } }: SpawnRequest): void {
  // A damaged record may hold the name on any mesh, so that of the newest seat has to be readable.
  const ids = idsNamed(home, name);
  const newest = ids.slice(-1).flatMap((id) => readSeat(home, id) ?? []);
  const holder = holderOn(mesh, [...readSeats(home, ids.slice(0, -1), () => undefined), ...newest]);
  if (holder && (!isRetired(holder) || holder.foreground))
    throw new Failure("name_in_use", `The name "${name}" is in use.`, {
      fix: { lead: "Choose another --name, or free it with:", command: "retire", args: [refOf(home, holder)] },
    });
}

/** Stores a new seat, and makes its files. */
export function addSeat(store: Store, request: SpawnRequest, how: NewSeat): SeatRecord {
  const record = newRecord(request, how);
  const { spec, sessionId, envId } = record.settings;
  const paths = seatPaths(store.home, record.id);
  // The record comes first, so that no secret ever lies in a folder that is nobody's.
  writeSeat(store, record);
  try {
    mkdirSync(paths.folder, PRIVATE_FOLDER);
    storeEnv(paths.env, request.env, envId);
    createSession(paths.session(sessionId), sessionId, spec.cwd);
    return record;
  } catch (error) {
    removeSeat(store, record.id);
    throw error;
  }
}

function newRecord({ spec, identity, prompt }: SpawnRequest, { callerPid, provedModel }: NewSeat): SeatRecord {
  return {
    id: `${idPrefix(spec.name)}${Date.now().toString(36)}${randomBytes(2).toString("hex")}`,
    wish: { generation: 1, goal: "run", when: "now", by: "person" },
    met: 0,
    settings: {
      spec: placed(spec),
      identity: completeIdentity(identity),
      ownsInbox: identity.lifecycleUid === undefined,
      sessionId: randomUUID(),
      envId: newEnvId(),
    },
    asleep: provedModel !== undefined,
    provisional: true,
    foreground: callerPid !== undefined,
    callerPid,
    crashesInRow: 0,
    restarts: 0,
    crashes: [],
    suspects: [],
    prompt: prompt ? { text: prompt, at: Date.now() } : undefined,
    model: provedModel,
    ...costed(NOTHING),
    queue: { queued: 0 },
  };
}

/** The stored seat that a launcher means when it gives an identity that it has given before. */
export function findEarlierLife(home: Home, { spec, identity }: SpawnRequest): SeatRecord | undefined {
  if (!spec.launcher || !identity.actor || !identity.lifecycleUid) return undefined;
  const namesakes = idsNamed(home, spec.name);
  return readSeats(home, namesakes, console.error).findLast(
    ({ settings }) =>
      settings.identity.actor === identity.actor &&
      settings.identity.lifecycleUid === identity.lifecycleUid &&
      settings.spec.mesh.space === spec.mesh.space,
  );
}

/** A session belongs to its folder, so a launch in another is a new seat. */
export function mayBeRevived(record: SeatRecord, { spec }: SpawnRequest): boolean {
  return (
    isRetired(record) &&
    !record.foreground &&
    !record.provisional &&
    record.wish.goal !== "purge" &&
    isSamePath(record.settings.spec.cwd, spec.cwd)
  );
}

/** The seat as a restart with the launcher's settings would leave it. A prompt that it has had is not given again. */
export function revived(
  record: SeatRecord,
  { spec, prompt }: SpawnRequest,
  envId: string,
  callerPid: number,
): SeatRecord {
  const before = wantedSettings(record);
  const isRepeated = isSame(before.spec.launcher?.promptDigest, spec.launcher?.promptDigest);
  const settings = { ...before, spec, envId, fallback: undefined };
  return {
    ...withRequest({ ...record, settings }, { type: "restart", settings }),
    foreground: true,
    callerPid,
    prompt: prompt && !isRepeated ? { text: prompt, at: Date.now() } : record.prompt,
  };
}
