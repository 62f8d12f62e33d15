import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { batchMarker } from "../mail/batch.ts";
import { ResponseWatch } from "./fetch-watch.ts";
import { canSend } from "./ledger/ledger.ts";
import { needsCredentials } from "./ledger/state.ts";
import { wordedForPi } from "./provider-errors.ts";
import { leaveOutOfSummary, requestContext } from "./request-context.ts";
import { batchMessage, type SessionDelivery } from "./session-delivery.ts";
import { batchIdOf, endsTurn, keysShownBy, replyOf, roundOf } from "./session-facts.ts";
import { reloadCredentials } from "./waits.ts";

/** Turns Pi's events into the ledger's. `current` yields nothing until the session has started. */
export function registerHooks(pi: ExtensionAPI, current: () => SessionDelivery | undefined): void {
  const response = new ResponseWatch();
  let repliedAt = 0;

  pi.on("before_agent_start", async () => {
    const delivery = current();
    if (delivery?.ledger.run !== "idle") return undefined;
    // Mail that started a run now would make 0.79 throw the prompt away.
    delivery.probe.stop();
    delivery.dispatch({ type: "prompted" });
    if (!canSend(delivery.ledger)) return undefined;
    // A person starts this turn, so channel posts that would not start a turn by themselves are added to it.
    const batch = await delivery.port.next("prompt");
    if (!batch) return undefined;
    delivery.dispatch({ type: "addedToPrompt", batch });
    return { message: batchMessage(batch) };
  });

  pi.on("agent_start", () => {
    current()?.probe.runStarted();
    current()?.dispatch({ type: "runStarted" });
  });

  pi.on("message_start", ({ message }) => {
    const batchId = batchIdOf(message);
    if (batchId) current()?.dispatch({ type: "entered", batchId });
  });

  // Every request passes here, Pi's own retries too, and before Pi looks up the key, which a long wait could outlast.
  pi.on("context", async ({ messages }, ctx) => {
    const delivery = current();
    if (!delivery) return undefined;
    await delivery.waits.waitOutHold(ctx.signal);
    if (needsCredentials(delivery.ledger.trouble)) reloadCredentials(ctx);
    const { shown, batchIds } = requestContext(messages, delivery.ledger, delivery.reminder);
    delivery.dispatch({ type: "context", batchIds });
    response.start(ctx.model?.baseUrl);
    const isChanged = shown.length < messages.length || shown.some((message, index) => message !== messages[index]);
    return isChanged ? { messages: shown } : undefined;
  });

  // A later extension can still take a batch out of the context that we saw.
  pi.on("before_provider_request", ({ payload }) => {
    const batchIds = current()?.ledger.request?.batchIds.filter((id) => containsText(payload, batchMarker(id))) ?? [];
    current()?.dispatch({ type: "payload", batchIds });
  });

  pi.on("after_provider_response", ({ status, headers }) => {
    response.record(status, headers);
    current()?.dispatch({ type: "response", status });
  });

  pi.on("message_end", ({ message }) => {
    const delivery = current();
    if (!delivery || message.role !== "assistant") return undefined;
    repliedAt = performance.now();
    const reply = replyOf(message, response.finish(), Date.now());
    delivery.dispatch({ type: "replied", reply });
    if (reply.kind !== "error") return undefined;
    const errorMessage = wordedForPi(reply.message, reply.cause);
    return errorMessage === reply.message ? undefined : { message: { ...message, errorMessage } };
  });

  // The first event at which the reply and the tool results are in the session file.
  pi.on("turn_end", async ({ message, toolResults }, { signal }) => {
    const delivery = current();
    delivery?.reportRead(toolResults.flatMap(keysShownBy));
    const byTools = toolResults.length > 0 && toolResults.every(endsTurn);
    delivery?.dispatch({ type: "turnEnded", aborted: signal?.aborted ?? false, byTools });
    const ending = delivery?.ledger.reply?.kind;
    if (ending === "toolUse" && message.role === "assistant")
      delivery?.dispatch({ type: "toolsRan", round: roundOf(message, toolResults, performance.now() - repliedAt) });
    if (ending === "stop" || ending === "toolUse")
      await delivery?.steer(ending === "stop" ? "boundary" : "midrun", signal);
  });

  pi.on("agent_end", () => {
    const delivery = current();
    delivery?.dispatch({ type: "runEnded" });
    delivery?.probe.runEnded(delivery.ledger.reply?.kind === "error");
  });

  pi.on("agent_settled", ({ aborted }) => {
    current()?.probe.stop();
    current()?.dispatch({ type: "settled", aborted });
  });

  pi.on("session_before_compact", async ({ reason, willRetry, signal, preparation }) => {
    const delivery = current();
    if (!delivery) return;
    delivery.dispatch({ type: "compactionStarted", overflow: reason === "overflow" && willRetry });
    delivery.probe.compactionStarted();
    signal.addEventListener("abort", () => delivery.endCompaction(false));
    await delivery.waits.waitOutHold(signal);
    leaveOutOfSummary(preparation, delivery.ledger.withdrawn);
  });
  pi.on("session_compact", () =>
    current()
      ?.noteWhoWaits()
      .finally(() => current()?.endCompaction(true)),
  );
  pi.on("session_compact_failed", () => current()?.endCompaction(false));
  pi.on("session_tree", () => current()?.endCompaction(true));
  pi.on("model_select", () => current()?.dispatch({ type: "modelChanged" }));
}

/** Every provider has its own payload shape. The search runs from the end, where new mail is. */
function containsText(value: unknown, text: string): boolean {
  if (typeof value === "string") return value.includes(text);
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return false;
  return Object.values(value).findLastIndex((inner) => containsText(inner, text)) !== -1;
}

/**
 * State that outlives an extension's module. Pi runs the factory again for each new, resumed or forked session, and
 * evaluates the file again on reload.
 */
export interface ProcessState<T> {
  /** The copy of the extension that owns this process. A second copy would clash over tool names. */
  owner: string;
  value: T;
}

const KEY = Symbol.for("cotal-pi.extension");

/** Yields nothing if another copy came first. */
export function claimProcess<T>(owner: string, create: () => T): T | undefined {
  const state: ProcessState<T> = Reflect.get(globalThis, KEY) ?? { owner, value: create() };
  Reflect.set(globalThis, KEY, state);
  return state.owner === owner ? state.value : undefined;
}
