import { join } from "node:path";
import * as v from "valibot";
import { MIGRATIONS } from "../api/migrations.ts";
import { ProviderWait } from "../api/provider-trouble.ts";
import { masked } from "../base/masking.ts";
import { readRecord, writeRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";

const FORMAT = { schema: v.object({ waits: v.array(ProviderWait) }), migrations: MIGRATIONS.providerWaits };

export interface WaitStore {
  read: () => ProviderWait[];
  write: (waits: ProviderWait[]) => void;
}

/** Keeps the providers' waits for the next daemon. Losing them costs one early request, so a failure stops nothing. */
export function storedWaits(home: Home): WaitStore {
  const path = join(home.root, "provider-waits.json");
  const attempt = <T>(act: () => T): T | undefined => {
    try {
      return act();
    } catch (error) {
      console.error(new Date().toISOString(), `${path} cannot be used:`, error);
      return undefined;
    }
  };
  return {
    read: () => attempt(() => readRecord(path, FORMAT))?.waits ?? [],
    write: (waits) => attempt(() => writeRecord(path, FORMAT, { waits: masked(waits) })),
  };
}
