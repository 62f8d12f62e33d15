import { spawn } from "node:child_process";
import type { ExtensionAPI, ExtensionContext, ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Rejoined } from "../api/pi-link.ts";
import { runningTime, startTimer, type Timer } from "../base/time.ts";
import { type ExtensionApi, LINK_NAME, VISIT } from "../mail/port.ts";
import { noteEveryChild } from "../process/notes.ts";
import { holdTurnAtShutdown } from "./cut-off.ts";
import { DaemonLink, keepDialogs, READ_KEYS_TO_REPORT } from "./daemon-link.ts";
import { watchSummaries } from "./fetch-watch.ts";
import { claimProcess, registerHooks } from "./hooks.ts";
import { runWritersInOrder } from "./in-order.ts";
import { recover } from "./ledger/recovery.ts";
import { leaveOutOfSummary, withoutWithdrawn } from "./request-context.ts";
import { refuseUnconfinedTools } from "./sandbox-guard.ts";
import { SessionDelivery } from "./session-delivery.ts";
import { factsOf } from "./session-facts.ts";
import { registerTools } from "./tools.ts";

const CHECK_MS = 30_000;
// Ten minutes. Counting checks leaves out the time in which the machine did not run.
const MAX_UNANSWERED = 20;

/** Ends a Pi, with all that it started, once no daemon has answered it for ten minutes. */
class OrphanWatch {
  hasGivenUp = false;
  readonly #timer: NodeJS.Timeout;
  #unanswered = 0;

  constructor(ask: () => Promise<unknown>, [program = "", ...args]: string[]) {
    this.#timer = setInterval(() => {
      if (this.#unanswered++ === 0) void ask().then(() => (this.#unanswered = 0));
      if (this.#unanswered <= MAX_UNANSWERED) return;
      this.stop();
      this.hasGivenUp = true;
      // The sweep ends this process too, so it outlives the sweep only if that failed.
      const end = (): void => void process.kill(process.pid, "SIGTERM");
      spawn(program, args, { cwd: "/", stdio: "ignore", detached: true }).on("error", end).on("exit", end);
    }, CHECK_MS).unref();
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}

/** Keeps track of running tools and the last prompt, for a new daemon that has missed Pi's events. */
function watchWork(pi: ExtensionAPI): () => Pick<Rejoined, "tools" | "lastPromptAt"> {
  const tools = new Map<string, { name: string; since: number }>();
  let lastPromptAt = 0;
  // Pauses are noticed only while a timer waits.
  let noticing: Timer | undefined;
  pi.on("tool_execution_start", ({ toolCallId, toolName }) => {
    noticing ??= startTimer(Infinity).unref();
    tools.set(toolCallId, { name: toolName, since: runningTime() });
  });
  pi.on("tool_execution_end", ({ toolCallId }) => void tools.delete(toolCallId));
  pi.on("agent_end", () => {
    tools.clear();
    noticing?.cancel();
    noticing = undefined;
  });
  pi.on("message_start", ({ message }) => {
    if (message.role === "user") lastPromptAt = Date.now();
  });
  return () => ({
    lastPromptAt,
    tools: [...tools].map(([id, { name, since }]) => ({ id, name, forMs: runningTime() - since })),
  });
}

/** For a person's own Pi on a seat's session. The model keeps its tools and is not shown parked mail, but the mesh is shut. */
function visitSeat(pi: ExtensionAPI): void {
  let withdrawn: string[] = [];
  pi.on("session_start", (_event, ctx) => {
    ({ withdrawn } = recover(factsOf(ctx.sessionManager.getBranch()), true));
  });
  pi.on("context", ({ messages }) => ({ messages: withoutWithdrawn(messages, withdrawn) }));
  pi.on("session_before_compact", ({ preparation }) => leaveOutOfSummary(preparation, withdrawn));
  const refusal = "You are off the mesh while a person works with you here. Answer them in chat.";
  registerTools(pi, () => ({ callTool: () => Promise.reject(new Error(refusal)) }));
}

/** The entry for a supervised seat. The daemon holds the mailbox, so this Pi gets no secret and no connection. */
export default async function managedSeat(pi: ExtensionAPI): Promise<void> {
  await runWritersInOrder();
  refuseUnconfinedTools(pi);
  // Pi runs this function again for each session, and only `lasting` is kept from one to the next.
  const lasting = claimProcess<{ sweep?: string[] }>("managed", () => ({}));
  if (!lasting) return;
  noteEveryChild();
  let allowedFile: string | undefined;
  // Another extension must not move the seat to a session that the daemon would not reopen.
  pi.on("session_before_switch", ({ targetSessionFile }) => ({
    cancel: allowedFile === undefined || targetSessionFile !== allowedFile,
  }));
  pi.on("session_before_fork", () => ({ cancel: true }));
  if (process.env[VISIT]) return visitSeat(pi);
  let delivery: SessionDelivery | undefined;
  let link: DaemonLink | undefined;
  let orphanWatch: OrphanWatch | undefined;
  /** Set while the next daemon may take this Pi over. */
  let pid: number | undefined;
  let keptUi: ExtensionUIContext | undefined;
  const work = watchWork(pi);

  const rejoin = (answer: (words: Rejoined) => void): void => {
    if (!link || !delivery) return;
    const { tools, lastPromptAt } = work();
    answer({
      link: 1,
      pid: orphanWatch?.hasGivenUp ? undefined : pid,
      extension: import.meta.filename,
      lastPromptAt: Math.max(lastPromptAt, delivery.recovery.lastPromptAt),
      tools,
      awaitingProvider: delivery.ledger.request !== undefined || delivery.ledger.compacting,
    });
    link.retell();
    delivery.probe.hint("some-were-lost");
  };

  const connect = (ctx: ExtensionContext): void => {
    // A daemon answers this question at once, even while it holds requests back.
    const watch = (): void => void (orphanWatch ??= lasting.sweep && new OrphanWatch(daemon.whoWaits, lasting.sweep));
    const api: ExtensionApi = {
      outlive: (terms) => {
        [pid, lasting.sweep] = [terms.pid, terms.sweep];
        watch();
      },
      // The last answers of the daemon that died are still in pending promises, so those settle first.
      rejoin: (key) => setImmediate(rejoin, (words) => ui.setStatus(key, JSON.stringify(words))),
      begin: (options) => delivery?.begin(options),
      leave: async () => {
        if (!ctx.isIdle()) throw new Error("It has begun another turn.");
        pid = undefined;
        link?.leave();
        await delivery?.stop();
        return { pid: process.pid };
      },
      allowSwitch: ({ file, cwd }) => {
        // A change of branch may have removed the folder and made it again.
        process.chdir(cwd);
        allowedFile = file;
      },
      leaveOut: (keys) => delivery?.dispatch({ type: "leftOut", keys }),
      holdUntil: (until, reason) => delivery?.dispatch({ type: "held", hold: { until, reason } }),
      hint: (hint) => delivery?.probe.hint(hint),
      reportAgain: () => delivery?.reportAgain(),
      personAborts: () => delivery?.dispatch({ type: "personAborts" }),
    };
    // The context goes stale when the session is replaced, and the bare UI object does not.
    const { ui } = ctx;
    link = new DaemonLink(api, (line) => ui.setStatus(LINK_NAME, line));
    const { daemon } = link;
    const { progress, fault } = daemon;
    delivery = new SessionDelivery(pi, ctx, {
      port: daemon,
      supervised: true,
      readKeysToReport: READ_KEYS_TO_REPORT,
      progress,
      fault,
      warn: console.error,
    });
    watch();
    daemon.hello({ lastPromptAt: delivery.recovery.lastPromptAt });
  };

  pi.registerCommand(LINK_NAME, {
    description: "Used by the cotal-pi daemon",
    handler: async (line) => link?.receive(line),
  });
  holdTurnAtShutdown(pi);
  // After a switch 0.79 fires this twice, each time with another UI object.
  pi.on("session_start", (_event, ctx) => {
    if (!delivery) connect(ctx);
    if (link && ctx.ui !== keptUi) keepDialogs((keptUi = ctx.ui), link.questions);
  });
  pi.on("session_shutdown", () => {
    orphanWatch?.stop();
    return delivery?.stop();
  });
  registerHooks(pi, () => delivery);
  // These come after every other wait, and lead to each kind of paid request.
  pi.on("context", (_event, { signal }) => link?.permit(signal));
  pi.on("session_before_compact", ({ signal }) => link?.permit(signal));
  pi.on("cache_warming_decision", () => link?.permit(undefined));
  watchSummaries(pi, () => link?.daemon.streaming());
  registerTools(pi, () => delivery?.port);
}
