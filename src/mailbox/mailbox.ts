import { randomUUID } from "node:crypto";
import { describe, type Warn } from "../base/errors.ts";
import { covers } from "../api/grammar.ts";
import { type Identity, principalOf } from "../api/identity.ts";
import type { Profile } from "../config/profile.ts";
import { pause } from "../base/time.ts";
import type { Connection } from "../mesh/connection.ts";
import { type Lease, type Source } from "../mesh/lease.ts";
import { Peer } from "../mesh/peer.ts";
import type { Presence } from "../mesh/presence.ts";
import { type Moment, triggers } from "./attention.ts";
import { chooseBatch } from "./batch-choice.ts";
import { formatBatch, label, MAX_BODY_CHARS } from "./batch-text.ts";
import { moveBodyToFile } from "./bodies.ts";
import { type Change, type Inbox, LANE_CAPS, type Preferences } from "./inbox.ts";
import { admit, type Arrival, demoteChatter, leasesOf, modeOf, type Recipient } from "./intake.ts";
import type { Batch, Mail } from "./mail.ts";
import type { Activity, SessionState } from "../tools/port.ts";
import type { InboxStore } from "./spool.ts";

export interface MailboxOptions {
  connection: Connection;
  identity: Identity;
  profile: Profile;
  store: InboxStore;
  bodyFolder: string;
  warn: Warn;
  /** Called when mail arrives that would start a turn. */
  onWakingMail?: () => void;
  onBatch?: (mails: Mail[]) => void;
}

const BACKSTOP_PULL = 64;
const SYNC_RETRY_MS = 500;

/** A peer's mail from the broker to its acknowledgement. It outlives the sessions that read it. */
export class Mailbox implements Recipient {
  readonly principal: string;
  readonly profile: Profile;
  readonly inbox: Inbox;
  readonly inFlight = new Set<string>();
  /** Messages in flight that have had a reply. */
  readonly answered = new Set<string>();
  readonly peer: Peer;
  readonly #options: MailboxOptions;
  /** Suspects, which are batched one at a time. */
  readonly #isolated = new Set<string>();
  #activity: Activity = { status: "waiting" };
  /** What the agent has said of itself with `cotal_status`. Its status holds until the real one changes. */
  #declared: Partial<Pick<Presence, "status" | "activity">> = {};
  #meta: Presence["meta"];
  #waitingReader: ((batch: Batch | undefined) => void) | undefined;
  #unacknowledged: Lease[] = [];
  #acknowledging: Promise<void> | undefined;
  #closed = false;

  constructor(options: MailboxOptions) {
    this.#options = options;
    this.principal = principalOf(options.identity);
    this.profile = options.profile;
    this.inbox = options.store.inbox;
    this.peer = new Peer(options.connection, options.identity, options.profile, {
      room: (source) => this.#room(source),
      receive: (message, lease, historical = false) => this.#receive({ message, lease, historical, now: Date.now() }),
      leases: () => [...leasesOf(this.inbox.held.values()), ...this.#unacknowledged],
      finished: () => this.inbox.finishedLeases.filter((lease) => !this.#unacknowledged.includes(lease)),
      channels: () => this.channels,
      cursor: (channel) => this.inbox.cursors.get(channel),
      saveCursor: (channel, cursor) => this.record({ type: "cursor", channel, cursor }),
      warn: options.warn,
    });
    this.record(...demoteChatter(this));
    this.#publishPresence();
  }

  get channels(): string[] {
    const { joined, left } = this.inbox.preferences;
    const wanted = new Set([...this.profile.subscribe, ...joined]);
    return [...wanted].filter((channel) => !left.includes(channel) && covers(this.profile.allowSubscribe, channel));
  }

  get presence(): Presence {
    const { preferences } = this.inbox;
    const special = [...this.profile.quiet, ...this.profile.muted, ...preferences.modes.map(([channel]) => channel)];
    const modes = special
      .map((channel) => [channel, modeOf(channel, this.profile, preferences)])
      .filter(([, mode]) => mode !== "normal");
    const { status, condition } = this.#activity;
    const channelModes = modes.length > 0 ? Object.fromEntries(modes) : undefined;
    return { status, condition, ...this.#declared, attention: preferences.attention, channelModes, meta: this.#meta };
  }

  get warning(): string | undefined {
    return this.#options.store.problem ?? this.peer.degradation;
  }

  get hasWakingMail(): boolean {
    return this.inbox.held.values().some((mail) => triggers(mail.lane, "idle", this.inbox.preferences.attention));
  }

  open({ inFlight, committed }: SessionState): void {
    this.dismissReader();
    this.inFlight.clear();
    for (const key of inFlight) this.inFlight.add(key);
    // The last process may have died between writing a commit and telling us.
    this.commit(committed.filter((key) => !this.inbox.finished.has(key)));
  }

  async next(moment: Moment): Promise<Batch | undefined> {
    this.dismissReader();
    const batch = this.#takeBatch(moment);
    return batch || moment !== "idle" ? batch : new Promise((resolve) => (this.#waitingReader = resolve));
  }

  dismissReader(): void {
    this.#waitingReader?.(undefined);
    this.#waitingReader = undefined;
  }

  commit(keys: string[]): void {
    if (keys.length === 0) return;
    for (const key of keys) {
      this.inFlight.delete(key);
      this.answered.delete(key);
      this.#isolated.delete(key);
    }
    this.record({
      type: "finish",
      keys,
      shown: true,
      leases: leasesOf(keys.flatMap((key) => this.inbox.held.get(key) ?? [])),
    });
  }

  release(keys: string[]): void {
    for (const key of keys) this.inFlight.delete(key);
    this.#offer();
  }

  isolate(keys: string[]): void {
    for (const key of keys) this.#isolated.add(key);
    this.release(keys);
  }

  /** Keeps the text in a file, finishes the mail as not shown, and terminates it at the broker. */
  async park(keys: string[], reason: string): Promise<void> {
    const mails = this.inbox.where(({ key }) => keys.includes(key)).map((mail) => this.#withBodyInFile(mail));
    this.record({ type: "finish", keys, shown: false });
    await this.#options.store.sync();
    for (const lease of leasesOf(mails)) this.peer.settle(lease, "reject");
    for (const key of keys) for (const set of [this.inFlight, this.#isolated]) set.delete(key);
    for (const { id, file } of mails) this.#options.warn(`Parked message ${label(id)} in ${file}. ${reason}`);
    this.peer.roomChanged();
  }

  whoWaits(): string | undefined {
    const beingRead = this.inbox.where(
      ({ key, lane }) => lane === "direct" && this.inFlight.has(key) && !this.answered.has(key),
    );
    const read = [...this.inbox.contacts.values()].flatMap(({ name, open }) =>
      open && this.inbox.finished.get(open.replyTo) ? { from: { name }, id: open.replyTo } : [],
    );
    const names = [...read, ...beingRead].slice(-10).map(({ from, id }) => `${label(from.name)} (id ${label(id)})`);
    return names.length > 0 ? `Cotal mail not yet answered at this point: ${names.join(", ")}.` : undefined;
  }

  report(activity: Activity): void {
    if (activity.status !== this.#activity.status) delete this.#declared.status;
    this.#activity = activity;
    if (activity.status === "working") this.dismissReader();
    this.#publishPresence();
    this.peer.roomChanged();
  }

  declare(declared: Partial<Pick<Presence, "status" | "activity">>): void {
    Object.assign(this.#declared, declared);
    this.#publishPresence();
  }

  describeSession(meta: Presence["meta"]): void {
    this.#meta = meta;
    this.#publishPresence();
  }

  prefer(change: Partial<Preferences>): void {
    this.record({ type: "preferences", preferences: { ...this.inbox.preferences, ...change } });
    this.record(...demoteChatter(this));
    this.#publishPresence();
  }

  /** Marks mail as handed to the session, and returns the count of overflowed posts to report with it. */
  handOver(mails: readonly Mail[]): number {
    for (const { key } of mails) this.inFlight.add(key);
    const { overflowed } = this.inbox;
    if (overflowed > 0) this.record({ type: "overflow", count: 0 });
    return overflowed;
  }

  /** Replaces the text of suspect messages with the path of a file, so that they cannot break another session. */
  withhold(keys: readonly string[]): void {
    for (const mail of this.inbox.where(({ key }) => keys.includes(key))) {
      this.record({ type: "hold", mail: { ...this.#withBodyInFile(mail), withheld: true } });
    }
  }

  record(...changes: Change[]): void {
    if (changes.length === 0) return;
    this.#options.store.record(changes);
    for (const change of changes) if (change.type === "finish") this.#unacknowledged.push(...(change.leases ?? []));
    if (this.#unacknowledged.length > 0) this.#acknowledging ??= this.#acknowledgeOnceSaved();
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.dismissReader();
    await this.peer.close(async () => {
      await this.#acknowledging;
      const requests = this.inbox.where(({ lease }) => lease?.source === "role");
      if (requests.length > 0) this.record({ type: "forget", keys: requests.map(({ key }) => key) });
      for (const lease of leasesOf(requests)) this.peer.settle(lease, "giveBack");
    });
  }

  #room(source: Source): number {
    if (source === "backstop") return BACKSTOP_PULL;
    const direct = this.inbox.where(({ lane }) => lane === "direct").length + this.#unacknowledged.length;
    if (source === "inbox") return LANE_CAPS.direct - direct;
    return this.#activity.status === "idle" && direct === 0 ? 1 : 0;
  }

  #receive(arrival: Arrival): void {
    const changes = admit(arrival, this);
    this.record(
      ...changes.map((change) => (change.type === "hold" ? { ...change, mail: this.#shortened(change.mail) } : change)),
    );
    this.#offer();
  }

  #offer(): void {
    if (this.#waitingReader) {
      const batch = this.#takeBatch("idle");
      if (!batch) return;
      this.#waitingReader(batch);
      this.#waitingReader = undefined;
    } else if (this.hasWakingMail) this.#options.onWakingMail?.();
  }

  #takeBatch(moment: Moment): Batch | undefined {
    const now = Date.now();
    const [suspect] = this.inbox.where(({ key }) => this.#isolated.has(key) && !this.inFlight.has(key));
    const mails = suspect ? [suspect] : chooseBatch(this, moment, now);
    if (mails.length === 0) return undefined;
    const id = randomUUID().slice(-12);
    const text = formatBatch(id, mails, this.handOver(mails), now);
    this.#options.onBatch?.(mails);
    return { id, keys: mails.map(({ key }) => key), text };
  }

  #shortened(mail: Mail): Mail {
    if (mail.text.length <= MAX_BODY_CHARS) return mail;
    try {
      return this.#withBodyInFile(mail);
    } catch (error) {
      this.#options.warn(`A long message is kept whole, since its text cannot be saved apart: ${describe(error)}`);
      return mail;
    }
  }

  #withBodyInFile(mail: Mail): Mail {
    return moveBodyToFile(mail, this.#options.bodyFolder, this.inbox.held.values());
  }

  async #acknowledgeOnceSaved(): Promise<void> {
    for (let warned = false; this.#unacknowledged.length > 0;) {
      const saving = this.#unacknowledged.length;
      try {
        await this.#options.store.sync();
        for (const lease of this.#unacknowledged.splice(0, saving)) this.peer.settle(lease, "done");
        this.peer.roomChanged();
      } catch (error) {
        if (!warned) this.#options.warn(describe(error));
        warned = true;
        if (this.#closed) break;
        await pause(SYNC_RETRY_MS);
      }
    }
    this.#acknowledging = undefined;
  }

  #publishPresence(): void {
    this.peer.heartbeat.update(this.presence);
  }
}
