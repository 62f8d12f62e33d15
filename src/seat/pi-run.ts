import { describe } from "../base/errors.ts";
import type { Limits } from "../api/limits.ts";
import { type Channel, openChannel } from "../base/call-channel.ts";
import { within } from "../base/time.ts";
import { isStorageError } from "../extension/provider-errors.ts";
import type { Mailbox } from "../mailbox/mailbox.ts";
import { type Activity, type ExtensionApi, LINK_NAME, type SessionFault, type SupervisorApi } from "../tools/port.ts";
import { callTool } from "../tools/tool-calls.ts";
import { DENIAL, type Dialog, dialogOf, type DialogResponse } from "../pi/dialog.ts";
import { logLinesOf } from "./log-lines.ts";
import { costOf, isProgress, type PiEvent, type PiState, type UiRequest } from "../pi/events.ts";
import { type PiLaunch, PiProcess } from "../pi/process.ts";
import type { SeatLog } from "../journal/seat-log.ts";
import { diagnose, isPingDue, observe, restartClocks, type Stall, type SignsOfLife } from "../pi/signs-of-life.ts";

export type Fault = SessionFault | Stall["kind"];

export interface RunOwner {
  mailbox: Mailbox;
  log: SeatLog;
  limits: () => Limits;
  /** Whether the turn should finish without new mail. */
  isDraining: () => boolean;
  activityChanged: () => void;
  /** The model has produced a message, at this cost. */
  produced: (costUsd: number) => void;
  /** The model has answered, or a tool has finished. */
  progressed: () => void;
  reachedBoundary: () => void;
  fault: (fault: Fault, reason: string) => void;
}

// A lock that a killed Pi left behind makes 1.10 wait 30 s.
const READY_TIMEOUT_MS = 90_000;
const STDERR_ENTRIES_PER_SECOND = 10;

/** One Pi from launch to exit: the link to its extension, its dialogs and its signs of life. */
export class PiRun {
  readonly pi: PiProcess;
  dialogs: Dialog[] = [];
  signs: SignsOfLife = {
    lastOutputAt: performance.now(),
    awaitingProvider: false,
    tools: [],
    ping: { at: performance.now(), answered: true },
  };
  /** When the session last took a prompt, as its extension found on opening it. */
  lastPromptAt: number | undefined;
  hasReported = false;
  readonly #owner: RunOwner;
  readonly #link: Channel<ExtensionApi>;
  #reported: Activity = { status: "working" };
  #begun = false;
  #ending = false;
  #stderrBudget = { second: 0, left: 0 };

  constructor(launch: PiLaunch, owner: RunOwner) {
    this.#owner = owner;
    this.#link = openChannel<ExtensionApi>(
      this.#api(),
      (line) => this.pi.write({ type: "prompt", message: `/${LINK_NAME} ${line}` }),
      ["begin", "hint", "personAborts", "reportAgain"],
    );
    this.pi = new PiProcess(launch, {
      event: (event) => this.#onEvent(event),
      streaming: () => (this.signs.lastOutputAt = performance.now()),
      stderr: (text) => this.#logStderr(text),
    });
  }

  get activity(): Activity {
    const [dialog] = this.dialogs;
    if (!dialog) return this.#reported;
    const code = dialog.kind === "confirm" || dialog.kind === "select" ? "approval" : "input";
    return { status: "waiting", condition: { code, message: dialog.question }, reason: `Dialog: ${dialog.question}` };
  }

  /** No tool is running and no reply is streaming, so ending Pi now interrupts nothing. */
  get isBetweenTurns(): boolean {
    return this.#reported.status !== "working" && this.dialogs.length === 0;
  }

  async ready(sessionId: string): Promise<PiState> {
    const state = await within(READY_TIMEOUT_MS, this.pi.request<PiState>({ type: "get_state" }));
    if (!state) throw new Error(`Pi did not answer within ${READY_TIMEOUT_MS / 1000} s.`);
    if (state.sessionId !== sessionId) throw new Error(`Pi opened session ${state.sessionId}, not ${sessionId}.`);
    if (this.lastPromptAt === undefined) throw new Error("The cotal-pi extension did not start in Pi.");
    return state;
  }

  /** A stored prompt goes first, so that it starts the turn and is not left in a queue that a crash would lose. */
  async begin(prompt: string | undefined): Promise<void> {
    if (prompt)
      await this.prompt(prompt).catch((error: unknown) =>
        this.#owner.log.write("error", `Pi refused the prompt: ${describe(error)}`),
      );
    const limits = this.#owner.limits();
    this.#begun = true;
    await this.#link.remote.begin({
      retryDelayMs: limits["retry-delay"],
      dispatchTimeoutMs: limits["dispatch-timeout"],
    });
  }

  prompt(message: string): Promise<void> {
    this.#reported = { status: "working" };
    this.#owner.activityChanged();
    return this.pi
      .request({ type: "prompt", message, streamingBehavior: "steer" })
      .finally(() => this.#link.remote.reportAgain());
  }

  /** The extension hears first, so that the session says who aborted even if Pi dies next. */
  async abortForPerson(): Promise<void> {
    await this.#link.remote.personAborts();
    const aborted = this.pi.request({ type: "abort" });
    for (const dialog of this.dialogs) this.respond(dialog, DENIAL, "cancelled by the abort");
    await aborted;
  }

  respond(dialog: Dialog, response: DialogResponse, how: string): void {
    this.pi.write({ type: "extension_ui_response", id: dialog.id, ...response });
    this.dialogs = this.dialogs.filter(({ id }) => id !== dialog.id);
    this.signs = restartClocks(this.signs, performance.now());
    this.#owner.log.write("dialog", `${dialog.question} (${how})`);
    this.#owner.activityChanged();
  }

  tick(): void {
    for (const dialog of this.dialogs) {
      if (dialog.expiresAt && Date.parse(dialog.expiresAt) <= Date.now())
        this.respond(dialog, DENIAL, "denied: nobody answered in time");
    }
    const now = performance.now();
    const stall = diagnose(this.signs, this.#owner.limits(), now, this.dialogs.length > 0);
    if (stall) return this.#fault(stall.kind, stall.reason);
    if (!isPingDue(this.signs, this.#owner.limits(), now)) return;
    const ping: SignsOfLife["ping"] = (this.signs.ping = { at: now, answered: false });
    // A refusal shows life as well as an answer does, and an exit is seen elsewhere.
    const answered = (): boolean => (ping.answered = true);
    this.pi.request({ type: "get_state" }).then(answered, answered);
  }

  async end(): Promise<void> {
    this.#ending = true;
    this.#owner.mailbox.dismissReader();
    // Signalled first, so that a denial does not let the turn go on.
    const stopped = this.pi.stop();
    for (const dialog of this.dialogs) this.respond(dialog, DENIAL, "denied: the seat is stopping");
    await stopped;
  }

  #api(): SupervisorApi {
    const { mailbox } = this.#owner;
    return {
      hello: ({ lastPromptAt }) => {
        this.lastPromptAt = lastPromptAt;
        // The extension has been reloaded.
        if (this.#begun) void this.begin(undefined);
      },
      open: (state) => mailbox.open(state),
      next: (moment) => {
        // Pi asks between turns and waits for the answer, so giving none keeps it from another paid request.
        const draining = this.#owner.isDraining();
        if (this.#ending || (draining && moment === "idle")) return new Promise(() => undefined);
        return draining ? Promise.resolve(undefined) : mailbox.next(moment);
      },
      commit: (keys) => mailbox.commit(keys),
      release: (keys) => mailbox.release(keys),
      report: (activity) => {
        this.#reported = activity;
        this.hasReported = true;
        this.#owner.activityChanged();
      },
      callTool: (call) => callTool(mailbox, call),
      progress: () => this.#owner.reachedBoundary(),
      fault: (fault, reason) => {
        // A hook that is waiting for a person is not a stuck one.
        if (fault !== "watchdog" || this.dialogs.length === 0) this.#fault(fault, `${reason.replace(/\.$/, "")}.`);
      },
    };
  }

  #onEvent(event: PiEvent): void {
    this.signs = observe(this.signs, event, performance.now());
    for (const [kind, text] of logLinesOf(event)) this.#owner.log.write(kind, text);
    if (event.type === "extension_ui_request") this.#onUiRequest(event);
    if (event.type === "compaction_end" || (event.type === "message_end" && event.message.role === "assistant"))
      this.#owner.produced(costOf(event));
    if (isProgress(event)) this.#owner.progressed();
    if (event.type === "extension_error" && event.event === "send_message" && isStorageError(event.error))
      this.#fault("storage", event.error);
    if (this.lastPromptAt === undefined) return;
    if (event.type === "agent_end") void this.#link.remote.hint(event.willRetry ? "will-retry" : "will-not-retry");
    if (event.type === "auto_retry_end" && !event.success) void this.#link.remote.hint("will-not-retry");
    if (event.type === "compaction_end") void this.#link.remote.hint("compaction-ended");
  }

  #onUiRequest(request: UiRequest): void {
    if (request.statusKey === LINK_NAME && request.statusText) return void this.#link.receive(request.statusText);
    const dialog = dialogOf(request, this.#owner.limits()["dialog-timeout"], Date.now());
    if (!dialog) return;
    if (this.#ending) return this.respond(dialog, DENIAL, "denied: the seat is stopping");
    this.dialogs = [...this.dialogs, dialog];
    this.#owner.log.write(
      "dialog",
      `${dialog.question}${dialog.choices.length > 0 ? ` [${dialog.choices.join(" / ")}]` : ""}`,
    );
    this.#owner.activityChanged();
  }

  #fault(fault: Fault, reason: string): void {
    if (!this.#ending) this.#owner.fault(fault, reason);
  }

  #logStderr(text: string): void {
    const second = Math.floor(performance.now() / 1000);
    if (second !== this.#stderrBudget.second) this.#stderrBudget = { second, left: STDERR_ENTRIES_PER_SECOND };
    if (this.#stderrBudget.left-- > 0 && text.trim()) this.#owner.log.write("stderr", text.trim());
  }
}
