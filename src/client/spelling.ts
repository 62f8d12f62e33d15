import { UNSUPPORTED } from "../api/unsupported.ts";
import { UsageError } from "../base/errors.ts";

/** Plain JavaScript has no types to say that `maxCost` is no option, and the seat would run without a cap. */
export function refuseMisspelt(argument: unknown): void {
  if (typeof argument !== "object" || argument?.constructor !== Object || Symbol.asyncIterator in argument) return;
  for (const [key, value] of Object.entries(argument)) {
    // These have no flag.
    if (value === undefined || typeof value === "function" || value instanceof AbortSignal) continue;
    const flag = key.replace(/^-+/, "").replace(/_|(?<=[a-z])(?=[A-Z])/g, "-");
    if (flag !== key && !(key in UNSUPPORTED))
      throw new UsageError(`There is no option "${key}". Options are spelt like flags: try "${flag.toLowerCase()}".`);
  }
}
