import * as v from "valibot";
import { MIGRATIONS } from "../../api/migrations.ts";
import { ProviderWait } from "../../api/provider-trouble.ts";
import { describe } from "../../base/errors.ts";
import { masked } from "../../base/masking.ts";
import type { Seat } from "../../seat/seat.ts";
import { readSingle, Store, writeSingle } from "../../store/store.ts";
import { logFailure, type Policy } from "./policy.ts";

const LONG_WAIT_MS = 900_000;
const FORMAT = { schema: v.object({ waits: v.array(ProviderWait) }), migrations: MIGRATIONS.providerWaits };

/** Makes every seat that uses a provider keep a wait that the provider has asked of one of them. */
export function shareProviderWaits(seats: () => Seat[], store: Store): Policy {
  /** The longest wait for each model. */
  const waits = new Map(storedWaits(store).map((wait) => [wait.model, wait]));
  const save = (): void => {
    const kept = masked([...waits.values()].filter(({ until }) => until > Date.now()));
    store.changeSoon(() => writeSingle(store.database, "waits", FORMAT, { waits: kept }), waits);
  };
  const started = new WeakMap<Seat, { model?: string; isFallback?: boolean }>();
  const tell = (seat: Seat, { provider, model, until, reason }: ProviderWait): void => {
    const { model: own, isFallback } = started.get(seat) ?? {};
    // A fallback may be another model of the same provider, and is there to get round the first one's wait.
    const applies = isFallback ? own === model : own?.startsWith(`${provider}/`);
    if (applies && until > Date.now()) seat.send({ type: "holdRequests", until, reason }).catch(logFailure);
  };
  return ({ type, data }, seat) => {
    if (type === "pi.started") {
      started.set(seat, data);
      for (const wait of waits.values()) tell(seat, wait);
    }
    if (type === "seat.wish" && data.by === "person" && data.goal === "run") {
      // They may have raised the limit, and nothing else would find that out for days.
      const own = seat.status().record.model;
      const before = waits.size;
      for (const [model, { provider, until }] of waits)
        if (own?.startsWith(`${provider}/`) && until - Date.now() > LONG_WAIT_MS) waits.delete(model);
      if (waits.size < before) save();
    }
    if (type !== "provider.trouble") return;
    const { provider, message, retryAt = 0 } = data;
    const model = started.get(seat)?.model;
    if (retryAt <= (waits.get(model)?.until ?? 0)) return;
    const wait = { provider, model, until: retryAt, reason: `${provider} has asked for a wait: ${message}` };
    waits.set(model, wait);
    for (const each of seats()) tell(each, wait);
    save();
  };
}

/** Losing them costs one early request, so a failure stops nothing. */
function storedWaits({ home }: Store): ProviderWait[] {
  try {
    return readSingle(home, "waits", FORMAT)?.waits ?? [];
  } catch (error) {
    console.error(`The providers' waits cannot be read: ${describe(error)}`);
    return [];
  }
}
