import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { describe, inBackground, type Warn } from "../base/errors.ts";
import { syncFile } from "../base/files.ts";
import { untilDoneOrAborted } from "../base/time.ts";
import type { Batch, TurnMoment } from "../mail/mail.ts";
import type { BeginOptions, MailPort, SessionFault } from "../mail/port.ts";
import { activityOf } from "./activity.ts";
import { finishedEntries } from "./cut-off.ts";
import { canSend, newLedger, step } from "./ledger/ledger.ts";
import { recover, type Recovery } from "./ledger/recovery.ts";
import type { Ledger, LedgerEffect, LedgerEvent } from "./ledger/state.ts";
import { classify } from "./provider-errors.ts";
import {
  ABORT_ENTRY,
  factsOf,
  HELD_ENTRY,
  INBOX_MESSAGE,
  NOTE_MESSAGE,
  READ_ENTRY,
  REMINDER_ENTRY,
  SEEN_ENTRY,
  WITHDRAWN_ENTRY,
} from "./session-facts.ts";
import { SettleProbe } from "./settle-probe.ts";
import { ensureTools } from "./tools.ts";
import { Waits } from "./waits.ts";

export interface DeliveryOwner {
  port: MailPort;
  supervised: boolean;
  /** How many of the keys that the session read last are reported on opening, in case the mailbox missed them. */
  readKeysToReport: number;
  progress: () => void;
  fault: (fault: SessionFault, reason: string) => void;
  warn: Warn;
}

export function batchMessage({ id, keys, text }: Batch): Parameters<ExtensionAPI["sendMessage"]>[0] {
  return { customType: INBOX_MESSAGE, content: text, display: true, details: { version: 1, batchId: id, ids: keys } };
}

/** Runs the ledger for one Pi session: feeds it events, carries out its effects and keeps its timers. */
export class SessionDelivery {
  readonly probe: SettleProbe;
  readonly recovery: Recovery;
  readonly port: MailPort;
  readonly waits = new Waits((event) => this.dispatch(event));
  ledger: Ledger;
  /** Who waited for an answer at the latest compaction. */
  reminder: string | undefined;
  readonly #pi: ExtensionAPI;
  readonly #ctx: ExtensionContext;
  readonly #owner: DeliveryOwner;
  #reported = "";
  #waitingForMail = false;
  #saving: Promise<void> = Promise.resolve();
  #stopped = false;

  constructor(pi: ExtensionAPI, ctx: ExtensionContext, owner: DeliveryOwner) {
    this.#pi = pi;
    this.#ctx = ctx;
    this.#owner = owner;
    this.port = owner.port;
    this.recovery = recover(factsOf(finishedEntries(ctx.sessionManager)), owner.supervised);
    const { batches, read, dueToMarkRead } = this.recovery;
    this.ledger = newLedger(owner.supervised, this.recovery);
    this.reminder = this.recovery.reminder;
    ensureTools(pi, ctx.sessionManager.getBranch(), owner.supervised, owner.warn);
    this.probe = new SettleProbe({
      isIdle: () => !this.isAlive() || ctx.isIdle(),
      getsHints: owner.supervised,
      settled: () => this.dispatch({ type: "settled", aborted: false }),
      compactionOver: () => this.endCompaction(false),
    });
    this.port.open({
      inFlight: [...batches.flatMap(({ keys }) => keys), ...dueToMarkRead],
      committed: read.splice(0).slice(-owner.readKeysToReport),
    });
    if (dueToMarkRead.length > 0) this.#perform({ type: "markRead", keys: dueToMarkRead });
  }

  begin({ dispatchTimeoutMs, ...options }: BeginOptions): void {
    this.waits.dispatchTimeoutMs = dispatchTimeoutMs;
    this.dispatch({ type: "begin", ...options, note: this.recovery.note });
  }

  dispatch(event: LedgerEvent): void {
    if (!this.isAlive()) return;
    const [ledger, effects] = step(this.ledger, event);
    this.ledger = ledger;
    for (const effect of effects) this.#perform(effect);
    this.waits.follow(this.ledger);
    this.#report();
    this.#waitForMail();
  }

  reportAgain(): void {
    this.#reported = "";
    this.#report();
  }

  endCompaction(rewritten: boolean): void {
    if (!this.ledger.compacting && !rewritten) return;
    this.dispatch({ type: "compactionEnded", rewritten });
    this.probe.compactionEnded();
  }

  /** After a compaction, notes who has had no answer. Later requests show that with the summary, so it starts no turn. */
  async noteWhoWaits(): Promise<void> {
    this.reminder = undefined;
    const text = await this.port.whoWaits();
    if (text && this.isAlive() && this.#append(REMINDER_ENTRY, { text })) this.reminder = text;
  }

  /**
   * Steers at the last moment before Pi reads its queue, not when mail arrives. A batch that sits in that queue is
   * run, parked or dropped by an abort, depending on the Pi.
   */
  async steer(moment: TurnMoment, signal: AbortSignal | undefined): Promise<void> {
    if (!canSend(this.ledger)) return;
    if (!this.ledger.batches.some(({ stage }) => stage === "ready"))
      await untilDoneOrAborted(this.#fetch(moment), signal);
    if (!signal?.aborted) this.dispatch({ type: "steerWindow" });
  }

  /** Tells the mailbox that this mail has been read, once the proof is on the disk. */
  reportRead(keys: string[]): void {
    if (keys.length > 0) this.#onceSaved(() => this.port.commit(keys));
  }

  /** An SDK host's `dispose()` fires no event. It only makes the context throw. */
  isAlive(): boolean {
    try {
      if (!this.#stopped) this.#ctx.isIdle();
    } catch {
      void this.stop();
    }
    return !this.#stopped;
  }

  stop(): Promise<void> {
    this.#stopped = true;
    this.probe.stop();
    this.waits.stop();
    return this.#saving;
  }

  #perform(effect: LedgerEffect): void {
    const wake = { triggerTurn: true, deliverAs: "steer" } as const;
    switch (effect.type) {
      case "send":
        return this.#pi.sendMessage(batchMessage(effect.batch), wake);
      case "sendNote":
        return this.#pi.sendMessage({ customType: NOTE_MESSAGE, content: effect.text, display: true }, wake);
      case "recordSeen":
        return void this.#append(SEEN_ENTRY, { batchIds: effect.batchIds });
      case "recordAbort":
        return void this.#append(ABORT_ENTRY, {});
      case "markRead":
        return this.#append(READ_ENTRY, { ids: effect.keys }) ? this.reportRead(effect.keys) : undefined;
      case "release":
        return this.port.release(effect.keys);
      case "isolate":
        return this.port.isolate(effect.keys);
      case "withdraw": {
        const { batchIds, park } = effect;
        if (this.#append(WITHDRAWN_ENTRY, { batchIds }) && park)
          this.#onceSaved(() => this.port.park(park.keys, park.reason, park.cause));
        return;
      }
      case "recordHeld":
        return void this.#append(HELD_ENTRY, { batchIds: effect.batchIds });
      case "abort":
        return this.#ctx.abort();
      case "compact":
        return this.#compact();
      case "progress":
        return this.#owner.progress();
      case "fault":
        return this.#owner.fault(effect.fault, effect.reason);
    }
  }

  #append(type: string, data: object): boolean {
    try {
      this.#pi.appendEntry(type, { version: 1, ...data });
      return true;
    } catch (error) {
      this.dispatch({ type: "storageFailed", message: describe(error) });
      return false;
    }
  }

  /** The mailbox is told only once the session file, which holds the proof, is on the disk. */
  #onceSaved(tell: () => void | Promise<void>): void {
    const file = this.#ctx.sessionManager.getSessionFile();
    this.#saving = this.#saving
      .then(() => (file ? syncFile(file) : undefined))
      .then(tell)
      .catch((error: unknown) => this.dispatch({ type: "storageFailed", message: describe(error) }));
  }

  #compact(): void {
    const provider = this.#ctx.model?.provider ?? "";
    this.#ctx.compact({
      onComplete: () => this.dispatch({ type: "ownCompactionEnded" }),
      onError: ({ message }) =>
        this.dispatch({
          type: "ownCompactionEnded",
          failure: { message, provider, cause: classify({ text: message }, Date.now()) },
        }),
    });
  }

  #report(): void {
    if (this.ledger.run === "closed") return;
    const activity = activityOf(this.ledger, this.waits.retryAt);
    const text = JSON.stringify(activity);
    if (text === this.#reported) return;
    this.#reported = text;
    this.port.report(activity);
  }

  #waitForMail(): void {
    if (this.#waitingForMail || this.#stopped || this.ledger.run !== "idle" || !canSend(this.ledger)) return;
    this.#waitingForMail = true;
    const waited = this.#fetch("idle").then(() => {
      this.#waitingForMail = false;
      this.#waitForMail();
    });
    inBackground(waited, "Waiting for mail failed", this.#owner.warn);
  }

  async #fetch(moment: TurnMoment): Promise<void> {
    // A crash is blamed on a suspect only if the daemon knows that no other mail is in flight.
    if (this.ledger.suspects.length > 0) await this.#saving;
    const batch = await this.port.next(moment);
    if (batch) this.dispatch({ type: "offered", batch });
  }
}
