import { covers } from "../api/grammar.ts";
import { type Identity, principalOf } from "../api/identity.ts";
import { describe, type Warn } from "../base/errors.ts";
import { masked } from "../base/masking.ts";
import type { Profile } from "../config/profile.ts";
import type { Connection } from "../mesh/connection.ts";
import type { Draft, Message } from "../mesh/envelope.ts";
import type { Lease, Source } from "../mesh/lease.ts";
import { Peer, type PeerListener } from "../mesh/peer.ts";
import { Acknowledger } from "./acknowledger.ts";
import { MAX_BODY_CHARS } from "./batch.ts";
import { Bodies } from "./bodies.ts";
import { Chains, loopStage } from "./chains.ts";
import { type Change, type Inbox, LANE_CAPS } from "./inbox.ts";
import { admit, leasesOf, type Recipient } from "./intake.ts";
import type { Mail, SetAside } from "./mail.ts";
import { looping } from "./set-aside.ts";
import type { InboxStore } from "./spool.ts";
import type { TaskHooks } from "./task-hooks.ts";

export interface ReceiverOptions {
  connection: Connection;
  identity: Identity;
  profile: Profile;
  store: InboxStore;
  bodyFolder: string;
  warn: Warn;
  isOperator?: (principal: string) => boolean;
  /** How long a chain of answers may grow. With none, or with 0, no message is held for that. */
  maxRepeats?: () => number;
  onSetAside?: (entry: SetAside) => void;
  bindInbox?: PeerListener["bindInbox"];
}

/** What the receiver needs of the side that hands mail to a session. */
export interface MailReader {
  isIdle: () => boolean;
  arrived: () => void;
  tasks: () => TaskHooks | undefined;
}

const BACKSTOP_PULL = 64;

/** The broker's side of a mailbox: it takes mail in while there is room, keeps it, and tells the broker its outcome. */
export class MailReceiver implements Recipient {
  readonly principal: string;
  readonly profile: Profile;
  readonly inbox: Inbox;
  readonly inFlight = new Set<string>();
  readonly chains = new Chains(this.inFlight);
  readonly bodies: Bodies;
  readonly peer: Peer;
  readonly #options: ReceiverOptions;
  readonly #reader: MailReader;
  readonly #acknowledger: Acknowledger;

  constructor(options: ReceiverOptions, reader: MailReader) {
    const { store, warn } = options;
    const { inbox } = store;
    const principal = principalOf(options.identity);
    const sync = (): Promise<void> => this.sync();
    const saved = (leases: Lease[]): Lease[] => {
      const { unsaved } = this.#acknowledger;
      return leases.filter((lease) => !unsaved.includes(lease));
    };
    this.#options = options;
    this.#reader = reader;
    this.principal = principal;
    this.profile = options.profile;
    this.inbox = inbox;
    this.bodies = new Bodies(options.bodyFolder, inbox);
    this.#acknowledger = new Acknowledger({
      sync,
      settle: (acks) => this.peer.settleAll(acks),
      roomChanged: () => this.peer.roomChanged(),
      warn,
    });
    this.peer = new Peer(options.connection, options.identity, options.profile, {
      room: (source) => this.#room(source),
      receive: (message, lease, historical = false) => this.#receive(message, lease, historical),
      leases: () => [...leasesOf(inbox.held.values()), ...this.#acknowledger.unsaved],
      finished: () => saved(inbox.finishedLeases),
      setAside: () => saved(leasesOf(inbox.setAside.values().map(({ mail }) => mail))),
      channels: () => this.channels,
      bindInbox: options.bindInbox,
      cursor: (channel) => inbox.cursors.get(channel),
      saveCursor: (channel, cursor) => this.record({ type: "cursor", channel, cursor }),
      warn,
    });
  }

  get channels(): string[] {
    const { joined, left } = this.inbox.preferences;
    const wanted = new Set([...this.profile.subscribe, ...joined]);
    return [...wanted].filter((channel) => !left.includes(channel) && covers(this.profile.allowSubscribe, channel));
  }

  get maxRepeats(): number {
    return this.#options.maxRepeats?.() ?? 0;
  }

  isOperator(principal: string): boolean {
    try {
      return this.#options.isOperator?.(principal) ?? false;
    } catch (error) {
      this.#options.warn(`A message is taken as a peer's, since the operator is not known: ${describe(error)}`);
      return false;
    }
  }

  record(...changes: Change[]): void {
    if (changes.length === 0) return;
    this.#options.store.record(changes);
    this.#reader.tasks()?.changed();
    for (const change of changes) {
      if (change.type === "finish") this.#acknowledger.add(change.leases ?? [], "done");
      if (change.type === "setAside") this.#acknowledger.add(leasesOf([change.entry.mail]), "reject");
    }
  }

  setAside(entry: SetAside): void {
    this.record({ type: "setAside", entry });
    this.#options.onSetAside?.(entry);
  }

  /** `causes` is the mail that led to it. */
  send(draft: Draft, id: string, causes: readonly Mail[]): Promise<string> {
    // The operator may first read it after the seat has retired, when nobody knows its secrets any more.
    const text = draft.route.kind === "dm" && this.isOperator(draft.route.to) ? masked(draft.text) : draft.text;
    const counted = { ...draft, text, chain: draft.chain ?? this.chains.placeOfDraft(draft, causes) };
    this.chains.sending(id, counted, causes, Date.now());
    return this.peer.send(counted, id);
  }

  /** Resolves once everything recorded would survive a power cut. */
  async sync(): Promise<void> {
    await this.bodies.sync();
    await this.#options.store.sync();
  }

  async close(): Promise<void> {
    await this.peer.close(async () => {
      await this.#acknowledger.close();
      const requests = this.inbox.where((mail) => mail.lease?.source === "role" && !this.#reader.tasks()?.keeps(mail));
      if (requests.length > 0) this.record({ type: "forget", keys: requests.map(({ key }) => key) });
      for (const lease of leasesOf(requests)) this.peer.settle(lease, "giveBack");
    });
  }

  #room(source: Source): number {
    if (source === "backstop") return BACKSTOP_PULL;
    const direct = this.inbox.where(({ lane }) => lane === "direct").length + this.#acknowledger.pending;
    if (source === "inbox") return LANE_CAPS.direct - direct;
    return this.#reader.isIdle() && direct === 0 && this.#reader.tasks()?.takesRequests !== false ? 1 : 0;
  }

  #receive(received: Message, lease: Lease | undefined, historical: boolean): void {
    const now = Date.now();
    const fromOperator = this.isOperator(received.from.id) || undefined;
    const message = { ...received, chain: fromOperator ? 1 : this.chains.placeOfArrival(received, now) };
    const changes: Change[] = [];
    const arrival = { message, lease, historical, fromOperator, now };
    const screened = this.#reader.tasks()?.screen(arrival) ?? arrival;
    for (const change of Array.isArray(screened) ? screened : admit(screened, this)) {
      if (change.type !== "hold") changes.push(change);
      else if (this.#isLooping(change.mail)) this.setAside(looping(this.#shortened(change.mail), this.maxRepeats, now));
      else changes.push({ ...change, mail: this.#shortened(change.mail) });
    }
    this.record(...changes);
    this.#reader.arrived();
  }

  /** A quiet post wakes nobody, and mail that was let in once stays in. */
  #isLooping(mail: Mail): boolean {
    return mail.lane !== "quiet" && !this.inbox.held.has(mail.key) && loopStage(mail, this.maxRepeats) === "held";
  }

  #shortened(mail: Mail): Mail {
    if (mail.text.length <= MAX_BODY_CHARS) return mail;
    try {
      return this.bodies.moveOut(mail);
    } catch (error) {
      this.#options.warn(`A long message is kept whole, since its text cannot be saved apart: ${describe(error)}`);
      return mail;
    }
  }
}
