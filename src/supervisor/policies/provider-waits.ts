import type { Seat } from "../../seat/seat.ts";
import { logFailure, type Policy } from "./policy.ts";

/** Makes every seat that uses a provider keep a wait that the provider has asked of one of them. */
export function shareProviderWaits(seats: () => Seat[]): Policy {
  const waits = new Map<string, { until: number; reason: string }>();
  const tell = (seat: Seat): void => {
    const wait = waits.get(providers.get(seat) ?? "");
    if (wait && wait.until > Date.now()) seat.send({ type: "holdRequests", ...wait }).catch(logFailure);
  };
  const providers = new WeakMap<Seat, string | undefined>();
  return ({ type, data }, seat) => {
    if (type === "pi.started") {
      providers.set(seat, data.model?.split("/")[0]);
      tell(seat);
    }
    if (type !== "provider.trouble") return;
    const { provider, message, retryAt = 0 } = data;
    if (retryAt <= (waits.get(provider)?.until ?? 0)) return;
    waits.set(provider, { until: retryAt, reason: `${provider} has asked for a wait: ${message}` });
    for (const each of seats()) if (providers.get(each) === provider) tell(each);
  };
}
