import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { recover } from "./recovery.ts";
import { withoutWithdrawn } from "./request-context.ts";
import { factsOf } from "./session-facts.ts";
import { registerTools } from "./tools.ts";

/** For a person's own Pi on a seat's session. The model keeps its tools and is not shown parked mail, but the mesh is shut. */
export function visitSeat(pi: ExtensionAPI): void {
  let withdrawn: string[] = [];
  pi.on("session_start", (_event, ctx) => {
    ({ withdrawn } = recover(factsOf(ctx.sessionManager.getBranch()), true));
  });
  pi.on("context", ({ messages }) => ({ messages: withoutWithdrawn(messages, withdrawn) }));
  pi.on("session_before_compact", ({ preparation }) => {
    for (const part of ["messagesToSummarize", "turnPrefixMessages"] as const)
      preparation[part] = withoutWithdrawn(preparation[part], withdrawn);
  });
  const refusal = "You are off the mesh while a person works with you here. Answer them in chat.";
  registerTools(pi, () => ({ callTool: () => Promise.reject(new Error(refusal)) }));
}
