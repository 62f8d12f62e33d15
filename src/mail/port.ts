import type { ProviderTrouble } from "../api/pi-link.ts";
import type { CrashInquiry } from "../api/seat-record.ts";
import type { ParkCause } from "../api/set-aside.ts";
import type { Presence } from "../mesh/presence.ts";
import type { Batch, SessionState, TurnMoment } from "./mail.ts";
import type { ToolCall } from "./tools/tool-calls.ts";
import type { ToolReply } from "./tools/tool.ts";

export interface Activity extends Pick<Presence, "status" | "condition"> {
  /** For a person: why it waits, and when it will try again. */
  reason?: string;
  trouble?: ProviderTrouble;
  /** No request goes out before this time, so the provider's silence is no stall. */
  heldUntil?: number;
}

/** A mailbox as a Pi session uses it: in the same process for a standalone Pi, in the daemon for a seat. */
export interface MailPort {
  open: (state: SessionState) => void;
  /** At `idle` this waits for mail. It yields nothing if the session gets busy first. */
  next: (moment: TurnMoment) => Promise<Batch | undefined>;
  /** This mail has been read. An older Pi that is still running calls it by this name. */
  commit: (keys: string[]) => void;
  /** Takes back mail that the model never saw, to be batched again. */
  release: (keys: string[]) => void;
  /** Like `release`, but each of these comes again in a batch of its own, ahead of other mail. */
  isolate: (keys: string[]) => void;
  /** Sets mail aside unread. The session has already taken it out of its context. */
  park: (keys: string[], reason: string, cause?: ParkCause) => Promise<void>;
  /** A line or two for the model on who waits for its answer, if anyone does. */
  whoWaits: () => Promise<string | undefined>;
  report: (activity: Activity) => void;
  callTool: (call: ToolCall) => Promise<ToolReply>;
}

/** Faults that only a new Pi process cures, and `refused`, which only a person does. */
export type SessionFault = "watchdog" | "aborted" | "overflow" | "storage" | "refused";

/** What Pi's RPC events reveal and 0.79 does not tell its extensions. */
export type RunHint = "will-retry" | "will-not-retry" | "compaction-ended" | "some-were-lost";

export interface DaemonApi extends MailPort {
  /** Resolves when the next provider request may go out, and never if the daemon is ending this Pi. */
  mayGoOn: () => Promise<void>;
  /** When the session last took a person's prompt, so that a stored prompt is not given twice. */
  hello: (session: { lastPromptAt: number }) => void;
  progress: () => void;
  /** The provider is sending words that Pi's own events do not show. */
  streaming: () => void;
  fault: (fault: SessionFault, reason: string) => void;
}

/**
 * Whether this answer to `next` also lets a provider request go out, which saves the call of `mayGoOn`. An idle session
 * gets no batch only when its wait is called off, as when its Pi is about to end.
 */
export function permitsRequest(moment: TurnMoment, batch: Batch | undefined): boolean {
  return moment !== "idle" || Boolean(batch);
}

export interface BeginOptions {
  retryDelayMs: number;
  dispatchTimeoutMs: number;
  /** How often one quick tool call may be repeated in a row. The default is 20, and 0 is no limit. */
  maxRepeats?: number;
  /** Mail that the mailbox has parked, and that must leave the context. */
  leaveOut?: string[];
  /** What the model must hear if it is woken to carry on. */
  aside?: string;
  inquiry?: Omit<CrashInquiry, "reprieves">;
}

export interface ExtensionApi {
  /** This Pi is to outlive its daemon. `sweep` is the command that ends it if none comes. */
  outlive: (terms: { pid: number; sweep: string[] }) => void;
  /** Pi answers with a `Rejoined` as this status key, and then says again all that is still open. */
  rejoin: (statusKey: string) => void;
  begin: (options: BeginOptions) => void;
  /** Gives up the session for good, or throws if it is busy. The pid is Pi's own, and not that of a wrapper. */
  leave: () => Promise<{ pid: number }>;
  /** Lets one switch through, to this file. */
  allowSwitch: (to: { file: string; cwd: string }) => void;
  /** Takes this mail out of the context and releases it. A turn that works on it is ended. */
  leaveOut: (keys: string[]) => void;
  /** Lets no provider request out before this Unix time in ms, unless the model is changed. It may precede `begin`. */
  holdUntil: (time: number, reason: string) => void;
  hint: (hint: RunHint) => void;
  personAborts: () => void;
  /** Asks for its activity again, after a prompt that may have been a command and started no turn. */
  reportAgain: () => void;
}

/** The extension writes as this status key, and reads as this command, so the link is ordered with Pi's own events. */
export const LINK_NAME = "cotal-link";

/** The variable that tells a seat with no persona who it is. `--append-system-prompt` would displace the user's own file. */
export const INTRODUCTION = "COTAL_PI_INTRODUCTION";

/** This variable tells the extension that a person runs this Pi, and no daemon. */
export const VISIT = "COTAL_PI_VISIT";
