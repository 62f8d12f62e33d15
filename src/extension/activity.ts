// Turns the ledger into the status that a person and other peers see.
import type { ProviderErrorClass } from "../api/pi-link.ts";
import type { Activity } from "../mail/port.ts";
import type { Ledger, Trouble } from "./ledger/state.ts";

const ADVICE: Partial<Record<ProviderErrorClass, string>> = {
  quota: "The provider's quota is spent",
  login: "A person must log in to the provider again, or fix its key",
  credit: "A person must add credit at the provider",
  model: "A person must choose another model, or make this one available",
};

/** What the session says of itself. `retryAt` is when our own back-off ends. */
export function activityOf(ledger: Ledger, retryAt: number | undefined): Activity {
  const { run, trouble, compacting, ownCompaction, hold, isRequestWaiting, loop } = ledger;
  const isWorking = compacting || ownCompaction === "running";
  // Tools and requests that were already under way go on during a hold.
  if (hold && (isRequestWaiting || (run !== "running" && !isWorking))) {
    const why = trouble ?? { code: "rate_limit", message: hold.reason };
    return { ...waiting(why, Math.max(hold.until, retryAt ?? 0)), heldUntil: hold.until };
  }
  // A full context is mended by a compaction, which may take minutes and needs nobody.
  const isMakingRoom = trouble?.code === "context" && (isWorking || run === "running" || run === "ended");
  if (trouble && !isMakingRoom) return waiting(trouble, retryAt);
  if (run !== "idle" || isWorking) return { status: "working" };
  if (loop) return waiting({ code: "input", message: `${loop}. That turn is held until a person restarts the seat` });
  return { status: "idle" };
}

function waiting({ code, message, provider, cause }: Trouble, nextTry?: number): Activity {
  const advice = cause && ADVICE[cause.class];
  const when = nextTry ? `; next try at ${new Date(nextTry).toISOString()}` : "";
  return {
    status: "waiting",
    condition: { code, message },
    reason: `${advice ? `${advice}: ` : ""}${message}${when}`,
    trouble: cause && provider ? { provider, class: cause.class, message, retryAt: cause.retryAt } : undefined,
  };
}
