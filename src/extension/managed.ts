import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Channel, openChannel } from "../base/call-channel.ts";
import { type ExtensionApi, LINK_NAME, type SupervisorApi } from "../tools/port.ts";
import { registerHooks } from "./hooks.ts";
import { claimProcess } from "./process-state.ts";
import { SessionDelivery } from "./session-delivery.ts";
import { registerTools } from "./tools.ts";

const COMMITS_TO_REPORT = 1024;

/** The entry for a supervised seat. The supervisor holds the mailbox, so this Pi gets no secret and no connection. */
export default function managedSeat(pi: ExtensionAPI): void {
  if (!claimProcess("managed", () => true)) return;
  let delivery: SessionDelivery | undefined;
  let link: Channel<SupervisorApi> | undefined;

  const connect = (ctx: ExtensionContext): void => {
    const api: ExtensionApi = {
      begin: (options) => delivery?.begin(options),
      holdUntil: (until, reason) => delivery?.dispatch({ type: "held", hold: { until, reason } }),
      hint: (hint) => delivery?.probe.hint(hint),
      reportAgain: () => delivery?.reportAgain(),
      personAborts: () => delivery?.dispatch({ type: "personAborts" }),
    };
    // The context goes stale when the session is replaced, and the bare UI object does not.
    const { ui } = ctx;
    link = openChannel<SupervisorApi>(api, (line) => ui.setStatus(LINK_NAME, line), [
      "hello",
      "open",
      "commit",
      "release",
      "isolate",
      "report",
      "progress",
      "fault",
    ]);
    const supervisor: SupervisorApi = link.remote;
    const { progress, fault } = supervisor;
    delivery = new SessionDelivery(pi, ctx, {
      port: supervisor,
      supervised: true,
      commitsToReport: COMMITS_TO_REPORT,
      progress,
      fault,
      warn: console.error,
    });
    supervisor.hello({ lastPromptAt: delivery.recovery.lastPromptAt });
  };

  pi.registerCommand(LINK_NAME, {
    description: "Used by the cotal-pi supervisor",
    handler: async (line) => link?.receive(line),
  });
  pi.on("session_start", (_event, ctx) => (delivery ? undefined : connect(ctx)));
  pi.on("session_shutdown", () => delivery?.stop());
  // A seat is one session. Another extension must not move it to one that the supervisor would not reopen.
  pi.on("session_before_switch", () => ({ cancel: true }));
  pi.on("session_before_fork", () => ({ cancel: true }));
  registerHooks(pi, () => delivery);
  registerTools(pi, () => delivery?.port);
}
