import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Rejoined } from "../api/takeover.ts";
import { type ExtensionApi, LINK_NAME, VISIT } from "../tools/port.ts";
import { holdTurnAtShutdown } from "./cut-off.ts";
import { keepDialogs } from "./dialogs.ts";
import { registerHooks } from "./hooks.ts";
import { OrphanWatch } from "./orphan.ts";
import { claimProcess } from "./process-state.ts";
import { refuseUnconfinedTools } from "./sandbox-guard.ts";
import { SessionDelivery } from "./session-delivery.ts";
import { watchSummaries } from "./summary-watch.ts";
import { COMMITS_TO_REPORT, SupervisorLink } from "./supervisor-link.ts";
import { registerTools } from "./tools.ts";
import { visitSeat } from "./visiting.ts";
import { watchWork } from "./work-watch.ts";

/** The entry for a supervised seat. The supervisor holds the mailbox, so this Pi gets no secret and no connection. */
export default function managedSeat(pi: ExtensionAPI): void {
  refuseUnconfinedTools(pi);
  if (!claimProcess("managed", () => true)) return;
  // A seat is one session. Another extension must not move it to one that the supervisor would not reopen.
  pi.on("session_before_switch", () => ({ cancel: true }));
  pi.on("session_before_fork", () => ({ cancel: true }));
  if (process.env[VISIT]) return visitSeat(pi);
  let delivery: SessionDelivery | undefined;
  let link: SupervisorLink | undefined;
  let outliving: { pid: number; watch: OrphanWatch } | undefined;
  const work = watchWork(pi);

  const rejoin = (answer: (words: Rejoined) => void): void => {
    if (!link || !delivery) return;
    const { tools, lastPromptAt } = work();
    answer({
      link: 1,
      pid: outliving?.watch.hasGivenUp ? undefined : outliving?.pid,
      extension: import.meta.filename,
      lastPromptAt: Math.max(lastPromptAt, delivery.recovery.lastPromptAt),
      tools,
      awaitingProvider: delivery.ledger.request !== undefined || delivery.ledger.compacting,
    });
    link.retell();
    delivery.probe.hint("some-were-lost");
  };

  const connect = (ctx: ExtensionContext): void => {
    const api: ExtensionApi = {
      // A supervisor answers this question at once, even while it holds requests back.
      outlive: ({ pid, sweep }) => (outliving ??= { pid, watch: new OrphanWatch(supervisor.whoWaits, sweep) }),
      // The last answers of the supervisor that died are still on their way through promises.
      rejoin: (key) => setImmediate(rejoin, (words) => ui.setStatus(key, JSON.stringify(words))),
      begin: (options) => delivery?.begin(options),
      leaveOut: (keys) => delivery?.dispatch({ type: "leftOut", keys }),
      holdUntil: (until, reason) => delivery?.dispatch({ type: "held", hold: { until, reason } }),
      hint: (hint) => delivery?.probe.hint(hint),
      reportAgain: () => delivery?.reportAgain(),
      personAborts: () => delivery?.dispatch({ type: "personAborts" }),
    };
    // The context goes stale when the session is replaced, and the bare UI object does not.
    const { ui } = ctx;
    link = new SupervisorLink(api, (line) => ui.setStatus(LINK_NAME, line));
    keepDialogs(ui, link.questions);
    const { supervisor } = link;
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
  holdTurnAtShutdown(pi);
  pi.on("session_start", (_event, ctx) => (delivery ? undefined : connect(ctx)));
  pi.on("session_shutdown", () => {
    outliving?.watch.stop();
    return delivery?.stop();
  });
  registerHooks(pi, () => delivery);
  // These come after every other wait, and lead to each kind of paid request.
  pi.on("context", (_event, { signal }) => link?.permit(signal));
  pi.on("session_before_compact", ({ signal }) => link?.permit(signal));
  pi.on("cache_warming_decision", () => link?.permit(undefined));
  watchSummaries(pi, () => link?.supervisor.streaming());
  registerTools(pi, () => delivery?.port);
}
