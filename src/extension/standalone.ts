import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { DEFAULT_LIMITS } from "../api/seat-options.ts";
import { describe, inBackground } from "../base/errors.ts";
import { plainText } from "../mail/batch.ts";
import { MAX_FINISHED_KEYS } from "../mail/inbox.ts";
import { claimProcess, registerHooks } from "./hooks.ts";
import { SessionDelivery } from "./session-delivery.ts";
import { INBOX_MESSAGE, NOTE_MESSAGE } from "./session-facts.ts";
import { type StandaloneConfig, StandalonePeer, takeStandaloneConfig } from "./standalone-peer.ts";
import { registerTools, type ToolViews } from "./tools.ts";

/** Pi's own `wrapTextWithAnsi`. Its measure of width is the one that the TUI checks lines against. */
type Wrap = (text: string, width: number) => string[];

interface View {
  render: (width: number) => string[];
  invalidate: () => void;
}

type Style = (line: string, index: number, isIndented: boolean) => string;

const INDENT = "  ";

function registerMessageViews(pi: ExtensionAPI, wrap: Wrap): void {
  for (const type of [INBOX_MESSAGE, NOTE_MESSAGE]) {
    pi.registerMessageRenderer(type, ({ content }, _options, theme) =>
      view(wrap, textOf(content), (line, _index, isIndented) =>
        isIndented ? line : theme.fg(line.startsWith("[") ? "accent" : "dim", line),
      ),
    );
  }
}

function toolViews(wrap: Wrap): ToolViews {
  return (name) => ({
    renderCall: (args, theme) => {
      const { text, ...rest } = (args ?? {}) as Record<string, unknown>;
      const heading = [name, ...Object.values(rest)].join(" ").replace(/\s+/g, " ");
      return view(wrap, typeof text === "string" ? `${heading}\n${text}` : heading, (line, index) =>
        theme.fg(index === 0 ? "toolTitle" : "toolOutput", line),
      );
    },
    renderResult: ({ content }, _options, theme) => view(wrap, textOf(content), (line) => theme.fg("toolOutput", line)),
  });
}

export function view(wrap: Wrap, text: string, style: Style): View {
  // A terminal moves a tab to its next stop, which no measure of width can know.
  const lines = plainText(text).replaceAll("\t", "   ").split("\n");
  // The indent marks a peer's text, so its continuation lines keep it wherever there is room for a wide character too.
  const wrapLine = (line: string, index: number, width: number): string[] =>
    line.startsWith(INDENT) && width >= INDENT.length + 2
      ? wrap(style(line.slice(INDENT.length), index, true), width - INDENT.length).map((row) => INDENT + row)
      : wrap(style(line, index, false), width);
  let cached: { width: number; lines: string[] } | undefined;
  return {
    render: (width) => {
      if (cached?.width !== width)
        cached = { width, lines: lines.flatMap((line, index) => wrapLine(line, index, width)) };
      return cached.lines;
    },
    invalidate: () => (cached = undefined),
  };
}

function textOf(content: string | readonly { type: string; text?: string }[]): string {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("\n");
}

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
    const host = { port: peer.port, supervised: false, commitsToReport: MAX_FINISHED_KEYS, warn };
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
