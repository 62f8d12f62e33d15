import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { DEFAULT_LIMITS } from "../api/seat-options.ts";
import { describe, inBackground } from "../base/errors.ts";
import { plainText } from "../mail/batch.ts";
import { MAX_FINISHED_KEYS } from "../mail/inbox.ts";
import { claimProcess, registerHooks } from "./hooks.ts";
import { SessionDelivery } from "./session-delivery.ts";
import { type StandaloneConfig, StandalonePeer, takeStandaloneConfig } from "./standalone-peer.ts";
import { registerTools } from "./tools.ts";
import { registerMessageViews, toolViews, type Wrap } from "./views.ts";

interface Shared {
  config: StandaloneConfig;
  peer?: StandalonePeer;
  /** The one session of this process that gets the mail. */
  reader?: SessionDelivery;
}

const DISPOSAL_CHECK_MS = 500;

/** The entry for Pi's TUI and SDK hosts, called by the loader once it has found an identity. */
export function activate(pi: ExtensionAPI, { url, wrap }: { url: string; wrap: Wrap }): void {
  const shared = claimProcess<Shared>(url, () => ({ config: takeStandaloneConfig(process.env, process.cwd()) }));
  if (!shared) return;
  let delivery: SessionDelivery | undefined;
  let disposalCheck: NodeJS.Timeout | undefined;

  const leave = async (forGood: boolean): Promise<void> => {
    clearInterval(disposalCheck);
    if (!delivery || shared.reader !== delivery) return;
    await delivery.stop();
    const { peer } = shared;
    peer?.mailbox.dismissReader();
    if (peer) peer.warn = console.error;
    if (!forGood) return;
    shared.peer = undefined;
    await peer?.close();
  };

  const enter = (ctx: ExtensionContext, isFork: boolean): void => {
    const isNew = !shared.peer;
    const peer = (shared.peer ??= new StandalonePeer(shared.config, ctx));
    const { ui, hasUI } = ctx;
    const warn = (message: string): void =>
      hasUI ? ui.notify(`cotal: ${plainText(message)}`, "warning") : console.error(`cotal: ${plainText(message)}`);
    peer.warn = warn;
    if (isNew && shared.config.warning) warn(shared.config.warning);
    peer.enterSession(pi, ctx, isFork);
    const host = { port: peer.port, supervised: false, readKeysToReport: MAX_FINISHED_KEYS, warn };
    const started = new SessionDelivery(pi, ctx, {
      ...host,
      progress: () => undefined,
      fault: (_fault, reason) => warn(reason),
    });
    delivery = shared.reader = started;
    // Pi's RPC mode misses the start of a run that begins inside `session_start`.
    setImmediate(() =>
      started.begin({
        retryDelayMs: DEFAULT_LIMITS["retry-delay"],
        dispatchTimeoutMs: DEFAULT_LIMITS["dispatch-timeout"],
      }),
    );
    disposalCheck = setInterval(
      () => started.isAlive() || inBackground(leave(true), "Leaving the mesh failed", console.error),
      DISPOSAL_CHECK_MS,
    ).unref();
    if (isNew) peer.mailbox.peer.joined().catch((error: unknown) => peer.warn(`${describe(error)} Still trying.`));
  };

  // 0.79 fires this twice over RPC, and an SDK host may have several sessions open.
  pi.on("session_start", ({ reason }, ctx) => (shared.reader?.isAlive() ? undefined : enter(ctx, reason === "fork")));
  pi.on("session_shutdown", ({ reason }) => leave(reason === "quit"));
  // A seat that this Pi talks to would otherwise take a long exchange with work in it for a loop.
  pi.on("tool_execution_start", ({ toolName }) => shared.peer?.mailbox.chains.sawTool(toolName));
  pi.on("input", () => shared.peer?.mailbox.chains.interrupt());
  registerHooks(pi, () => delivery);
  registerTools(pi, () => delivery?.port, toolViews(wrap));
  registerMessageViews(pi, wrap);
}
