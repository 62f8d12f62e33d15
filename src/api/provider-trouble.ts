import * as v from "valibot";

/** `passing` and `quota` end by waiting. `login`, `credit` and `model` need a person. */
export const ProviderErrorClass = v.picklist(["passing", "quota", "login", "credit", "model", "overflow", "refused"]);
export type ProviderErrorClass = v.InferOutput<typeof ProviderErrorClass>;

export const ProviderTrouble = v.object({
  provider: v.string(),
  class: ProviderErrorClass,
  message: v.string(),
  /** The time that the provider itself named for the next try, in epoch milliseconds. */
  retryAt: v.optional(v.number()),
});
export type ProviderTrouble = v.InferOutput<typeof ProviderTrouble>;

/** A wait that a provider has asked for, in its answer to a request for that model. */
export const ProviderWait = v.object({
  provider: v.string(),
  model: v.optional(v.string()),
  until: v.number(),
  reason: v.string(),
});
export type ProviderWait = v.InferOutput<typeof ProviderWait>;
