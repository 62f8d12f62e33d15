import { isRetired, type SeatRecord, wantedSettings } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { isSamePath } from "../base/files.ts";
import type { Home } from "../config/home.ts";
import { idsNamed, readSeats } from "./store.ts";
import { isSame, withRequest } from "./wishes.ts";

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
