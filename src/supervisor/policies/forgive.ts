import type { Policy } from "./policy.ts";
import { whenIdle } from "./when-idle.ts";

const FORGIVE_AFTER_MS = 600_000;

/** Crashes that were followed by ten quiet minutes are no crash loop. */
export function forgiveCrashes(): Policy {
  return whenIdle(
    ({ record }) => (record.crashesInRow > 0 ? FORGIVE_AFTER_MS : 0),
    (seat) => seat.send({ type: "forgiveCrashes" }),
  );
}
