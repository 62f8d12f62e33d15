import { randomUUID } from "node:crypto";
import { OPERATOR_NAME } from "../api/identity.ts";
import { MESH_TOOLS, type MeshTool } from "../api/seat-options.ts";
import type { ParkCause } from "../api/set-aside.ts";
import type { Profile } from "../config/profile.ts";
import type { Wire } from "../mesh/dial.ts";
import type { Draft, Sender } from "../mesh/envelope.ts";
import type { Peer } from "../mesh/peer.ts";
import type { Presence } from "../mesh/presence.ts";
import { chooseBatch, formatBatch } from "./batch.ts";
import { type Chains, loopStage } from "./chains.ts";
import type { Change, Inbox, Preferences } from "./inbox.ts";
import { demoteChatter, leasesOf, type Recipient } from "./intake.ts";
import {
  type Batch,
  type Contact,
  type Mail,
  type SessionState,
  type SetAside,
  triggers,
  type TurnMoment,
} from "./mail.ts";
import { type Declared, presenceOf, type SelfReport, whoWaits } from "./presence.ts";
import { MailReceiver, type ReceiverOptions } from "./receiver.ts";
import { parked } from "./set-aside.ts";
import type { TaskHooks } from "./task-hooks.ts";

export interface MailboxOptions extends ReceiverOptions {
  /** Called when mail arrives that would start a turn. */
  onWakingMail?: () => void;
  onBatch?: (mails: Mail[]) => void;
  /** Looks for a peer that is on no roster, and whose inbox takes mail. */
  findAbsent?: (wire: Wire, name: string) => Promise<Sender | undefined>;
}

/** A peer's mail as a session sees it: in batches, each to be finished or given back. It outlives the sessions. */
export class Mailbox implements Recipient {
  readonly principal: string;
  readonly profile: Profile;
  readonly inbox: Inbox;
  readonly inFlight: Set<string>;
  readonly chains: Chains;
  readonly peer: Peer;
  /** Messages in flight that have had a reply. */
  readonly answered = new Set<string>();
  /** Those of them whose reply had an outcome. */
  readonly concluded = new Set<string>();
  tasks: TaskHooks | undefined;
  readonly #options: MailboxOptions;
  readonly #receiver: MailReceiver;
  /** Mail that may have broken a session, and so is batched one message at a time. */
  readonly #isolated = new Set<string>();
  readonly #self: SelfReport = { activity: { status: "waiting" }, declared: {} };
  #tools: readonly MeshTool[] = MESH_TOOLS;
  #waitingReader: ((batch: Batch | undefined) => void) | undefined;

  constructor(options: MailboxOptions) {
    const receiver = new MailReceiver(options, {
      isIdle: () => this.#self.activity.status === "idle",
      arrived: () => this.offer(),
      tasks: () => this.tasks,
    });
    this.#options = options;
    this.#receiver = receiver;
    this.principal = receiver.principal;
    this.profile = receiver.profile;
    this.inbox = receiver.inbox;
    this.inFlight = receiver.inFlight;
    this.chains = receiver.chains;
    this.peer = receiver.peer;
    this.record(...demoteChatter(this));
    this.#publishPresence();
  }

  get channels(): string[] {
    return this.#receiver.channels;
  }

  /** The mesh tools that the model has. */
  get tools(): readonly MeshTool[] {
    return this.#tools;
  }

  set tools(tools: readonly MeshTool[]) {
    this.#tools = tools;
    if (this.inbox.preferences.attention === "focus") this.prefer({ attention: "focus" });
  }

  get presence(): Presence {
    return { ...presenceOf(this.#self, this.profile, this.inbox.preferences), channels: this.channels };
  }

  get warning(): string | undefined {
    return this.#options.store.problem ?? this.peer.degradation;
  }

  get hasWakingMail(): boolean {
    const { held, preferences } = this.inbox;
    return held
      .values()
      .some((mail) => triggers(mail.lane, "idle", preferences.attention) && !this.tasks?.isUndecided(mail));
  }

  /** Mail that the session has open, and that was set aside or dismissed while no Pi ran. */
  get leaveOut(): string[] {
    return [...this.inFlight].filter((key) => this.#isWithdrawn(key));
  }

  /** Takes over what a session says that it holds. Gives the keys that it has read without our having heard of it. */
  open({ inFlight, committed: read }: SessionState): string[] {
    this.dismissReader();
    this.inFlight.clear();
    for (const key of inFlight) this.inFlight.add(key);
    this.tasks?.changed();
    // The last process may have died after it saved that mail was read, and before it told us.
    const unheard = read.filter((key) => !this.inbox.finished.has(key));
    this.markRead(unheard);
    return unheard;
  }

  async next(moment: TurnMoment): Promise<Batch | undefined> {
    this.dismissReader();
    const batch = this.#takeBatch(moment);
    return batch || moment !== "idle" ? batch : new Promise((resolve) => (this.#waitingReader = resolve));
  }

  dismissReader(): void {
    this.#waitingReader?.(undefined);
    this.#waitingReader = undefined;
  }

  /** Hands a batch to the session that waits for one, or else asks for a session if the mail is worth it. */
  offer(): void {
    const reader = this.#waitingReader;
    if (reader) {
      // Listeners may call back into the mailbox, and must not cancel the reader that this batch is for.
      this.#waitingReader = undefined;
      const batch = this.#takeBatch("idle");
      if (batch) reader(batch);
      else this.#waitingReader = reader;
    } else if (this.hasWakingMail) this.#options.onWakingMail?.();
  }

  /** Finishes mail that the model has read. The broker is told once that is on the disk. */
  markRead(read: string[]): void {
    this.#endFlight(read);
    const keys = read.filter((key) => !this.inbox.setAside.has(key));
    const mails = keys.flatMap((key) => this.inbox.held.get(key) ?? []);
    const leases = leasesOf(mails.filter((mail) => !this.tasks?.retains(mail)));
    if (keys.length === 0) return;
    this.record({ type: "finish", keys, shown: true, leases });
    this.tasks?.read(keys);
  }

  release(keys: string[]): void {
    for (const key of keys) this.inFlight.delete(key);
    this.tasks?.changed();
    this.offer();
  }

  isolate(keys: string[]): void {
    for (const key of keys) this.#isolated.add(key);
    this.release(keys);
  }

  /** Sets mail aside unread. Once that is on the disk, the broker is told. */
  async park(keys: string[], reason: string, cause?: ParkCause): Promise<void> {
    for (const mail of this.inbox.where(({ key }) => keys.includes(key)))
      this.#receiver.setAside(parked(mail, reason, this.#receiver.bodies.save(mail), Date.now(), cause));
    this.#endFlight(keys);
    await this.sync();
  }

  /** The sender of this parked mail has been told, or will be by other means. */
  markNoticed(entry: SetAside): void {
    // A person may have decided on the message meanwhile.
    if (this.inbox.setAside.get(entry.mail.key) === entry)
      this.#options.store.record([{ type: "setAside", entry: { ...entry, owesNotice: false } }]);
  }

  /** Resolves once everything recorded would survive a power cut. */
  sync(): Promise<void> {
    return this.#receiver.sync();
  }

  /** Sends a message, with a count of the answers in a row that led to it, by which loops are found. */
  send(draft: Draft, id: string = randomUUID()): Promise<string> {
    const beingRead = this.inbox.where(({ key }) => this.inFlight.has(key));
    // A notice answers mail that was parked, and so is not being read.
    const aside = this.inbox.setAside.get(draft.replyTo ?? "")?.mail;
    return this.#receiver.send(draft, id, aside ? [...beingRead, aside] : beingRead);
  }

  /** The operator, if it has had no answer. */
  get waitingOperator(): Contact | undefined {
    return this.inbox.contacts
      .values()
      .find(({ id, name, open }) => open && name === OPERATOR_NAME && this.#receiver.isOperator(id));
  }

  async findAbsent(name: string): Promise<Sender | undefined> {
    const { wire } = this.peer.connection;
    const found = wire && (await this.#options.findAbsent?.(wire, name));
    return found?.id === this.principal ? undefined : found;
  }

  /** A sentence about a tool, with a space in front, or nothing if the model lacks that tool. */
  toolHint(tool: MeshTool, sentence: string): string {
    return this.#tools.includes(tool) ? ` ${sentence}` : "";
  }

  whoWaits(): string | undefined {
    return whoWaits(this, this.answered);
  }

  report(activity: SelfReport["activity"]): void {
    if (activity.status !== this.#self.activity.status) delete this.#self.declared.status;
    this.#self.activity = activity;
    if (activity.status === "working") this.dismissReader();
    this.#publishPresence();
    this.peer.roomChanged();
  }

  declare(declared: Declared): void {
    Object.assign(this.#self.declared, declared);
    this.#publishPresence();
  }

  describeSession(meta: Presence["meta"]): void {
    this.#self.meta = meta;
    this.#publishPresence();
  }

  prefer(change: Partial<Preferences>): void {
    const preferences = { ...this.inbox.preferences, ...change };
    // In focus a mention is shown only by cotal_inbox.
    if (preferences.attention === "focus" && !this.#tools.includes("cotal_inbox")) preferences.attention = "dnd";
    this.record({ type: "preferences", preferences });
    this.record(...demoteChatter(this));
    this.#publishPresence();
  }

  /** Marks mail as handed to the session, and returns the count of overflowed posts to report with it. */
  handOver(mails: readonly Mail[]): number {
    for (const { key } of mails) this.inFlight.add(key);
    if (mails.some(({ fromOperator }) => fromOperator)) this.chains.interrupt();
    this.peer.heartbeat.noteWork();
    const { overflowed } = this.inbox;
    if (overflowed > 0) this.record({ type: "overflow", count: 0 });
    return overflowed;
  }

  /** Replaces the text of suspect messages with the path of a file, so that they cannot break another session. */
  withhold(keys: readonly string[]): void {
    for (const mail of this.inbox.where(({ key }) => keys.includes(key)))
      this.record({ type: "hold", mail: { ...this.#receiver.bodies.moveOut(mail), withheld: true } });
  }

  record(...changes: Change[]): void {
    this.#receiver.record(...changes);
  }

  close(): Promise<void> {
    this.dismissReader();
    return this.#receiver.close();
  }

  #isWithdrawn(key: string): boolean {
    return this.inbox.setAside.has(key) || this.inbox.finished.get(key) === false;
  }

  /** The session is done with this mail, in one way or another. */
  #endFlight(keys: readonly string[]): void {
    for (const set of [this.inFlight, this.answered, this.concluded, this.#isolated])
      for (const key of keys) set.delete(key);
  }

  #takeBatch(moment: TurnMoment): Batch | undefined {
    const now = Date.now();
    const mails = chooseBatch(this, moment, now, this.#isolated, this.tasks?.deferred(moment));
    if (mails.length === 0) return undefined;
    const preface = this.tasks ? this.tasks.begin(mails) : [];
    if (!preface) return this.#takeBatch(moment);
    const id = randomUUID().slice(-12);
    const nearLoop = mails.filter((mail) => loopStage(mail, this.#receiver.maxRepeats) !== "free");
    const shown = mails.map((mail) => ({ ...mail, about: this.#textRepliedTo(mail) }));
    const canPost = this.#tools.includes("cotal_send");
    const text = formatBatch(id, shown, this.handOver(mails), now, { nearLoop, preface, canPost });
    this.#options.onBatch?.(mails);
    return { id, keys: mails.map(({ key }) => key), text };
  }

  #textRepliedTo({ replyTo }: Mail): string | undefined {
    return replyTo && (this.chains.startOf(replyTo) ?? this.tasks?.textOfSent(replyTo));
  }

  #publishPresence(): void {
    this.peer.heartbeat.update(this.presence);
  }
}
