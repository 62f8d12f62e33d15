import { isRetired, type SeatRecord, wantedSettings } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { isSamePath } from "../base/files.ts";
import { tryLock } from "../base/lock.ts";
import { pause, timeLimit } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { idPrefix, readSeats, seatIds, seatPaths } from "./store.ts";
import { isSame, withRequest } from "./wishes.ts";

// Longer than a process takes to stop, or a daemon to sweep up after one.
const HANDOVER_MS = 5000;
const LOOK_MS = 50;

/** The stored seat that a launcher means when it gives an identity that it has given before. */
export function findEarlierLife(home: Home, { spec, identity }: SpawnRequest): SeatRecord | undefined {
  if (!spec.launcher || !identity.actor || !identity.lifecycleUid) return undefined;
  const namesakes = seatIds(home).filter((id) => id.startsWith(idPrefix(spec.name)));
  return readSeats(home, namesakes, console.error).findLast(
    ({ settings }) =>
      settings.identity.actor === identity.actor &&
      settings.identity.lifecycleUid === identity.lifecycleUid &&
      settings.spec.mesh.space === spec.mesh.space,
  );
}

/** A launcher may be back before the last process of that identity has been cleared away. */
export async function untilHandedBack(home: Home, request: SpawnRequest): Promise<void> {
  const earlier = findEarlierLife(home, request);
  if (!earlier?.foreground) return;
  for (const limit = timeLimit(HANDOVER_MS); !limit.aborted; await pause(LOOK_MS)) {
    const unlock = tryLock(seatPaths(home, earlier.id).lock);
    if (unlock) return unlock();
  }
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
export function revived(record: SeatRecord, { spec, prompt }: SpawnRequest, envId: string): SeatRecord {
  const before = wantedSettings(record);
  const isRepeated = isSame(before.spec.launcher?.promptDigest, spec.launcher?.promptDigest);
  const settings = { ...before, spec, envId, fallback: undefined };
  return {
    ...withRequest({ ...record, settings }, { type: "restart", settings }),
    foreground: true,
    prompt: prompt && !isRepeated ? { text: prompt, at: Date.now() } : record.prompt,
  };
}
