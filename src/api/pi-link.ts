import * as v from "valibot";

/** Raise it when a daemon could no longer take over a Pi that runs the extension of the last release. */
export const LINK_VERSION = 1;

/** What a running Pi first tells a new daemon. */
export const Rejoined = v.object({
  link: v.literal(LINK_VERSION),
  /** Missing if no daemon ever let it work, or if it has given up waiting for one. */
  pid: v.optional(v.number()),
  /** The file that it has loaded as our extension. */
  extension: v.string(),
  lastPromptAt: v.number(),
  tools: v.array(v.object({ id: v.string(), name: v.string(), forMs: v.number() })),
  awaitingProvider: v.boolean(),
});
export type Rejoined = v.InferOutput<typeof Rejoined>;

/**
 * The file beside a session that has a line for each time that its Pi was stopped in mid-turn, in epoch milliseconds.
 * A tool that is told to end still gets a result, which may even look like success,
 * so the session alone cannot tell that it was cut off.
 */
export function stopTimePath(sessionFile: string): string {
  return `${sessionFile}.stopped`;
}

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

/** How a dialog was closed that nobody answered. */
export const DIALOG_TIMED_OUT = "denied: nobody answered in time";

export const Dialog = v.object({
  id: v.string(),
  kind: v.picklist(["confirm", "select", "input", "editor"]),
  question: v.string(),
  /** Empty where any text will do. */
  choices: v.array(v.string()),
  expiresAt: v.nullable(v.string()),
});
export type Dialog = v.InferOutput<typeof Dialog>;
