import type { SeatRecord } from "../api/seat-record.ts";
import { hasCode } from "../base/errors.ts";
import { ifReadable } from "../base/masking.ts";
import type { Home } from "../config/home.ts";
import { learnEnvSecrets, learnMeshSecrets } from "../config/secrets.ts";
import { readEnv } from "./env-store.ts";
import { readSeats, seatIds, seatPaths } from "./store.ts";

/** From now on this process masks what the seat was given. */
export function learnSeatSecrets(home: Home, { id, settings }: Pick<SeatRecord, "id" | "settings">): void {
  learnMeshSecrets(home, settings.spec.mesh);
  try {
    const env = ifReadable(() => readEnv(seatPaths(home, id).env, settings.envId));
    if (env) learnEnvSecrets(env);
  } catch (error) {
    // The seat's start reports this.
    if (!hasCode(error, "damaged_record", "newer_format")) throw error;
  }
}

/** One seat can print the secrets of another. `status` reports the records that cannot be read. */
export function learnHomeSecrets(home: Home): void {
  learnMeshSecrets(home);
  for (const record of readSeats(home, seatIds(home), () => undefined)) learnSeatSecrets(home, record);
}
