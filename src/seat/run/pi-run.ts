import { randomUUID } from "node:crypto";
import { basename } from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as v from "valibot";
import { Failure } from "../../api/errors.ts";
import { Rejoined } from "../../api/pi-link.ts";
import { type Channel, openChannel } from "../../base/call-channel.ts";
import { describe, inBackground } from "../../base/errors.ts";
import { within } from "../../base/time.ts";
import { withChecks } from "../../mail/port-checks.ts";
import { type Activity, type DaemonApi, type ExtensionApi, LINK_NAME, type SessionFault } from "../../mail/port.ts";
import type { PiHandle } from "../../pi/handle.ts";
import { PiProcess } from "../../pi/process.ts";
import { followsSpending, isProgress, type PiEvent, type PiState, type UiRequest } from "../../pi/rpc.ts";
import { type Stall, StallWatch } from "../../pi/stall-watch.ts";
import { isStorageError } from "../../process/shortage.ts";
import { stopWithTools, type Sweep } from "../../process/tree.ts";
import type { Fault } from "../machine/types.ts";
import { OpenDialogs } from "./dialogs.ts";
import { seatEventsOf } from "./pi-events.ts";
import { type RunOwner, SessionService } from "./session-service.ts";

// A lock that a killed Pi left behind makes 1.10 wait 30 s.
const READY_TIMEOUT_MS = 90_000;
const REJOIN_TIMEOUT_MS = 20_000;
// Each switch leaves up to 1 MB behind in Pi.
const MAX_SWITCHES = 50;
const SWITCHING = "denied: the seat is opening another session";
const STOPPING = "denied: the seat is stopping";
const IN_DOUBT = "Its task may have moved on to another host, so it waits until the mesh can say.";
const STDERR_ENTRIES_PER_SECOND = 10;
const FAULT_KINDS: Record<SessionFault | Stall["kind"], Fault["kind"]> = {
  watchdog: "crash",
  aborted: "crash",
  frozen: "crash",
  tool: "crash",
  provider: "silence",
  overflow: "overflow",
  storage: "shortage",
  refused: "lasting",
};

/** One Pi from launch to exit: the link to its extension, its dialogs and its signs of life. */
export class PiRun {
  readonly pi: PiProcess;
  readonly watch: StallWatch;
  readonly dialogs: OpenDialogs;
  readonly service: SessionService;
  /** When the session last took a prompt, as its extension found on opening it. */
  lastPromptAt: number | undefined;
  hasReported = false;
  /** It runs another extension than a new Pi would. */
  isOutdated = false;
  /** Unknown for a Pi that was taken over. */
  launchKey: string | undefined;
  readonly #owner: RunOwner;
  readonly #handle: PiHandle;
  readonly #link: Channel<ExtensionApi>;
  #reported: Activity = { status: "working" };
  #promptsOnTheirWay = 0;
  #switches = 0;
  #stage: "opening" | "begun" | "switching" | "ending" = "opening";
  /** Until Pi has answered this, what it says was meant for a daemon that is gone, and will be said again. */
  #rejoining: { statusKey: string; answered: (words?: string) => void } | undefined;
  #stderrBudget = { second: 0, left: STDERR_ENTRIES_PER_SECOND };

  constructor(handle: PiHandle, owner: RunOwner) {
    this.#owner = owner;
    this.#handle = handle;
    this.service = new SessionService(owner);
    this.dialogs = new OpenDialogs(
      (command) => this.pi.write(command),
      (event) => {
        if (event.type === "dialog.closed") this.watch.restartClocks();
        owner.emit(event);
        owner.activityChanged();
      },
    );
    this.#link = openChannel<ExtensionApi>(
      withChecks(this.#api(), (text) => owner.emit({ type: "pi.error", data: { text } })),
      (line) => this.pi.write({ type: "prompt", message: `/${LINK_NAME} ${line}` }),
      ["outlive", "rejoin", "begin", "leaveOut", "holdUntil", "hint", "personAborts", "reportAgain"],
    );
    this.watch = new StallWatch({
      limits: owner.limits,
      ping: () => this.pi.request({ type: "get_state" }),
      isExcused: () =>
        this.dialogs.all.length > 0 || this.#reported.heldUntil !== undefined || this.service.isHeldByDoubt,
      onStall: ({ kind, reason }) => {
        if (kind === "provider") owner.emit({ type: "provider.stalled", data: { text: reason } });
        this.#fault(kind, reason);
      },
    });
    this.pi = new PiProcess(handle, {
      event: (event) => this.#onEvent(event),
      streaming: () => this.watch.sawOutput(),
      stderr: (text) => this.#logStderr(text),
    });
  }

  get activity(): Activity {
    const [dialog] = this.dialogs.all;
    if (!dialog) return this.service.isHeldByDoubt ? { status: "waiting", reason: IN_DOUBT } : this.#reported;
    const code = dialog.kind === "confirm" || dialog.kind === "select" ? "approval" : "input";
    return { status: "waiting", condition: { code, message: dialog.question }, reason: `Dialog: ${dialog.question}` };
  }

  /** Ending Pi now would interrupt nothing. A seat that waits on its provider has no turn to finish. */
  get isTurnOver(): boolean {
    const { status } = this.#reported;
    return (
      this.dialogs.all.length === 0 &&
      (status === "waiting" || (status === "idle" && this.#owner.mailbox.inFlight.size === 0))
    );
  }

  get maySwitch(): boolean {
    return this.launchKey !== undefined && this.#switches < MAX_SWITCHES;
  }

  /** Once this resolves, the session gets no mail and makes no request, and no daemon would take this Pi over. */
  leaveSession(): Promise<{ pid: number }> {
    this.#stage = "switching";
    this.watch.stop();
    this.service.end();
    return this.#whileAlive(this.#link.remote.leave());
  }

  /** Follows `leaveSession`, and is followed by `ready` and `begin`, as a launch is. */
  async enterSession(file: string, cwd: string): Promise<void> {
    this.#switches++;
    this.lastPromptAt = undefined;
    this.hasReported = false;
    this.#reported = { status: "working" };
    this.service.reopen();
    await this.#whileAlive(this.#link.remote.allowSwitch({ file, cwd }));
    const { cancelled } = await this.pi.request<{ cancelled: boolean }>({ type: "switch_session", sessionPath: file });
    if (cancelled) throw new Failure("pi_failed", "An extension has cancelled the switch.");
    if (this.#stage === "switching") this.#stage = "opening";
  }

  /** Takes over a Pi that has outlived its daemon, or throws why that is not safe. */
  async rejoin(extension: string): Promise<void> {
    const { promise, resolve, reject } = Promise.withResolvers<true>();
    const answered = (words?: string): void => {
      const { success, output: pi } = v.safeParse(v.pipe(v.string(), v.parseJson(), Rejoined), words);
      if (!success) return reject(new Failure("pi_failed", "Its extension is of another version."));
      if (pi.pid === undefined) return reject(new Failure("pi_failed", "It was still starting, or already ending."));
      this.#rejoining = undefined;
      this.#handle.pid = pi.pid;
      this.lastPromptAt = pi.lastPromptAt;
      this.isOutdated = basename(pi.extension) !== basename(extension);
      this.watch.resume(pi.tools, pi.awaitingProvider);
      resolve(true);
    };
    this.#rejoining = { statusKey: randomUUID(), answered };
    void this.#link.remote.rejoin(this.#rejoining.statusKey);
    void this.pi.exited.then((how) => reject(new Failure("pi_failed", how)));
    if (!(await within(REJOIN_TIMEOUT_MS, promise)))
      throw new Failure("pi_failed", `It did not answer within ${REJOIN_TIMEOUT_MS / 1000} s.`);
  }

  async ready(sessionId: string): Promise<PiState> {
    const state = await within(READY_TIMEOUT_MS, this.pi.request<PiState>({ type: "get_state" }));
    if (!state) throw new Failure("pi_failed", `Pi did not answer within ${READY_TIMEOUT_MS / 1000} s.`);
    if (state.sessionId !== sessionId)
      throw new Failure("pi_failed", `Pi opened session ${state.sessionId}, not ${sessionId}.`);
    if (this.lastPromptAt === undefined) throw new Failure("pi_failed", "The cotal-pi extension did not start in Pi.");
    return state;
  }

  /** A stored prompt goes first, so that it starts the turn and is not left in a queue that a crash would lose. */
  async begin(prompt: string | undefined): Promise<void> {
    this.watch.start();
    const { pid } = this.pi;
    const { sweeper, mark } = this.#owner;
    if (pid && sweeper) void this.#link.remote.outlive({ pid, sweep: [...sweeper, mark] });
    if (prompt)
      await this.prompt(prompt).catch((error: unknown) =>
        this.#owner.emit({ type: "pi.error", data: { text: `Pi refused the prompt: ${describe(error)}` } }),
      );
    if (this.#stage === "ending") return;
    const aside = this.#owner.aside();
    this.#stage = "begun";
    const limits = this.#owner.limits();
    await this.#link.remote.begin({
      retryDelayMs: limits["retry-delay"],
      dispatchTimeoutMs: limits["dispatch-timeout"],
      maxRepeats: limits["max-repeats"],
      aside,
      inquiry: this.#owner.inquiry(),
      leaveOut: this.#owner.mailbox.leaveOut,
    });
  }

  /** Takes mail out of the session. For one that has not begun, `begin` passes the same keys. */
  leaveOut(keys: string[]): void {
    if (this.#stage !== "begun") return;
    void this.#link.remote.leaveOut(keys);
    this.dialogs.denyAll("denied: its task has ended");
  }

  doubt(isInDoubt: boolean): void {
    if (isInDoubt || !this.service.isHeldByDoubt) return;
    this.service.dispelDoubt();
    this.watch.restartClocks();
    this.#owner.activityChanged();
  }

  holdUntil(time: number, reason: string): void {
    if (this.lastPromptAt !== undefined) void this.#link.remote.holdUntil(time, reason);
  }

  async prompt(message: string): Promise<void> {
    this.#reported = { status: "working" };
    this.#owner.mailbox.chains.interrupt();
    this.#owner.activityChanged();
    this.#promptsOnTheirWay++;
    await this.pi.request({ type: "prompt", message, streamingBehavior: "steer" }).finally(() => {
      this.#promptsOnTheirWay--;
      return this.#link.remote.reportAgain();
    });
  }

  /** The extension hears first, so that the session says who aborted even if Pi dies next. */
  async abortForPerson(): Promise<void> {
    await this.#link.remote.personAborts();
    const aborted = this.pi.request({ type: "abort" });
    this.dialogs.denyAll("cancelled by the abort");
    await aborted;
  }

  /** Ends Pi and all that it started. */
  end(): Promise<Sweep> {
    this.#stage = "ending";
    this.watch.stop();
    this.service.end();
    return stopWithTools(this.pi.pid, this.#owner.mark, () => {
      // Signalled first, so that a denial does not let the turn go on.
      const stopped = this.pi.stop(this.#owner.mark);
      this.dialogs.denyAll(STOPPING);
      return stopped;
    });
  }

  /** A Pi that dies answers no call of the link. */
  #whileAlive<T>(call: Promise<T>): Promise<T> {
    return Promise.race([call, this.pi.exited.then((how) => Promise.reject(new Failure("pi_failed", how)))]);
  }

  #api(): DaemonApi {
    return {
      ...this.service.api(),
      hello: ({ lastPromptAt }) => {
        this.lastPromptAt = lastPromptAt;
        // The extension has been reloaded.
        if (this.#stage === "begun") void this.begin(undefined);
      },
      report: (activity) => this.#onReport(activity),
      streaming: () => this.watch.sawOutput(),
      fault: (fault, reason) => {
        // A hook that is waiting for a person is not a stuck one.
        if (fault !== "watchdog" || this.dialogs.all.length === 0) this.#fault(fault, `${reason.replace(/\.$/, "")}.`);
      },
    };
  }

  #onReport(activity: Activity): void {
    this.hasReported = true;
    // This event ends the turn before the prompt. Acting on it would let the seat sleep and lose the prompt.
    if (activity.status === "idle" && this.#promptsOnTheirWay > 0) return;
    const before = this.#reported;
    this.#reported = activity;
    if (before.heldUntil !== undefined) this.watch.restartClocks();
    this.#owner.activityChanged();
    if (activity.trouble && !isDeepStrictEqual(activity.trouble, before.trouble))
      this.#owner.emit({ type: "provider.trouble", data: activity.trouble });
    else if (!activity.trouble && activity.heldUntil && activity.heldUntil !== before.heldUntil)
      this.#owner.emit({
        type: "provider.held",
        data: { until: activity.heldUntil, reason: activity.condition?.message ?? "" },
      });
  }

  #onEvent(event: PiEvent): void {
    this.watch.saw(event);
    if (followsSpending(event)) this.#owner.mayHaveSpent();
    for (const each of seatEventsOf(event)) this.#owner.emit(each);
    if (event.type === "tool_execution_start") this.#owner.mailbox.chains.sawTool(event.toolName);
    if (event.type === "extension_ui_request") this.#onUiRequest(event);
    if (event.type === "message_end" && event.message.role === "assistant") this.#owner.answered();
    if (isProgress(event)) this.#owner.progressed();
    if (event.type === "extension_error" && event.event === "send_message" && isStorageError(event.error))
      this.#fault("storage", event.error);
    if (this.lastPromptAt === undefined && !this.#rejoining) return;
    if (event.type === "agent_end") void this.#link.remote.hint(event.willRetry ? "will-retry" : "will-not-retry");
    if (event.type === "auto_retry_end" && !event.success) void this.#link.remote.hint("will-not-retry");
    if (event.type === "compaction_end") void this.#link.remote.hint("compaction-ended");
  }

  #onUiRequest(request: UiRequest): void {
    const { statusKey, statusText } = request;
    if (this.#rejoining)
      return statusKey === this.#rejoining.statusKey ? this.#rejoining.answered(statusText) : undefined;
    if (statusKey === LINK_NAME && statusText)
      return inBackground(this.#link.receive(statusText), "A line from the extension was ignored", (text) =>
        this.#owner.emit({ type: "pi.error", data: { text } }),
      );
    this.dialogs.open(request, this.#owner.limits()["dialog-timeout"]);
    if (this.#stage === "ending") this.dialogs.denyAll(STOPPING);
    if (this.#stage === "switching") this.dialogs.denyAll(SWITCHING);
  }

  #fault(fault: keyof typeof FAULT_KINDS, message: string): void {
    const code = fault === "refused" ? "provider_refused" : "pi_failed";
    if (this.#stage !== "ending") this.#owner.fault(FAULT_KINDS[fault], { code, message });
  }

  #logStderr(text: string): void {
    const second = Math.floor(performance.now() / 1000);
    if (second !== this.#stderrBudget.second) this.#stderrBudget = { second, left: STDERR_ENTRIES_PER_SECOND };
    if (this.#stderrBudget.left-- > 0 && text.trim())
      this.#owner.emit({ type: "pi.stderr", data: { text: text.trim() } });
  }
}
