import type { Settings } from "../api/seat-record.ts";
import type { Home } from "../config/home.ts";
import { learnEnvSecrets, learnMeshSecrets } from "../config/secrets.ts";
import { readableEnv, readWholeEnv } from "./env-store.ts";
import { readSeats, seatIds, type SeatPaths, seatPaths } from "./store.ts";

/** From now on this process masks what the seat was given. */
export function learnSeatSecrets(home: Home, paths: SeatPaths, settings: Settings): void {
  learnMeshSecrets(home, settings.spec.mesh);
  const env = readableEnv(paths.env, settings.envId, readWholeEnv);
  if (env) learnEnvSecrets(env);
}

/** One seat can print the secrets of another. `status` reports the records that cannot be read. */
export function learnHomeSecrets(home: Home, env?: NodeJS.ProcessEnv): void {
  learnMeshSecrets(home);
  if (env) learnEnvSecrets(env);
  for (const { id, settings } of readSeats(home, seatIds(home), () => undefined))
    learnSeatSecrets(home, seatPaths(home, id), settings);
}
