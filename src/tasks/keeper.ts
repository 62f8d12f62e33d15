import { hasClaim, isOpen, type Owed, type TaskRecord } from "../api/task.ts";
import { describe, type Warn } from "../base/errors.ts";
import { pause } from "../base/time.ts";
import { label } from "../mailbox/batch-text.ts";
import type { Change } from "../mailbox/inbox.ts";
import type { Arrival } from "../mailbox/intake.ts";
import type { Mail } from "../mailbox/mail.ts";
import type { Letter, TaskKeeper } from "../mailbox/task-keeper.ts";
import type { Sender } from "../mesh/envelope.ts";
import { OutboxSender, readOutbox } from "../store/outbox.ts";
import { OWED_FORMAT } from "./queries.ts";
import { type Counter, handOn, maySend, sendLetter } from "./sending.ts";
import { begin, deferred, screen } from "./taking-in.ts";
import { asksForOutcome, isInHand, type Post, routeTo, taskIdOf } from "./task-mail.ts";

export const RETRY_MS = 500;

/** What the keeper of one mailbox needs of the seat's desk. */
export interface KeeperHost {
  post: () => Post;
  /** Why the store cannot be used. */
  readonly problem: string | undefined;
  failed: (error: unknown) => void;
  changed: () => void;
  warn: Warn;
  /** This mail is about to be shown. */
  showing: (keys: string[]) => void;
}

/** Answers a mailbox's questions about tasks. While the store fails, plain mail flows and all other mail waits. */
export class Keeper implements TaskKeeper {
  takesRequests = false;
  readonly outbox: OutboxSender<Owed>;
  readonly #host: KeeperHost;
  readonly #closed = new AbortController();
  /** The asides that have been shown, each with a key of the batch that it came with. */
  readonly #shownWith = new Map<string, string>();

  constructor(host: KeeperHost) {
    this.#host = host;
    const { store: tasks } = host.post().hub;
    this.outbox = new OutboxSender(tasks.store, {
      next: () => {
        const post = host.post();
        return readOutbox(
          tasks.database,
          OWED_FORMAT,
          "sender = ? AND kind = 'message' ORDER BY seq",
          post.me.seatId,
        ).find(({ body }) => maySend(body, post));
      },
      send: ({ body: { id, to = "", text, replyTo, contextId, part } }) =>
        host
          .post()
          .mailbox.send({ route: routeTo(to), text, replyTo, contextId, task: part }, id)
          .then(host.changed),
      onRefused: ({ body: { id, taskId } }, error) => {
        if (id === taskId) tasks.discard(id);
        else host.warn(`A message about task ${taskId} cannot be sent: ${describe(error)}`);
      },
      firstRetryMs: RETRY_MS,
      longestRetryMs: RETRY_MS,
    });
  }

  screen(arrival: Arrival): Arrival | Change[] {
    // A copy that is left alone comes again.
    return this.#guarded(() => screen(arrival, this.#host.post())) ?? [];
  }

  deferred(): ReadonlySet<string> {
    const post = this.#host.post();
    const keys = this.#host.problem ? undefined : this.#guarded(() => deferred(post));
    return new Set(keys ?? post.mailbox.inbox.where(mayConcernTask).map(({ key }) => key));
  }

  begin(mails: readonly Mail[]): string[] | undefined {
    if (this.#host.problem) return [];
    return this.#guarded(() => {
      const lines = begin(mails, this.#host.post());
      if (!lines) return undefined;
      const asides = this.#asides().filter(({ id }) => !this.#shownWith.has(id));
      for (const { id } of asides) this.#shownWith.set(id, mails[0]?.key ?? "");
      this.#host.showing(mails.map(({ key }) => key));
      return [...asides.map(lineOf), ...lines];
    });
  }

  /** What a session that was cut off must hear before it carries on. */
  get aside(): string | undefined {
    return this.#guarded(() => this.#asides().map(lineOf).join("\n")) || undefined;
  }

  changed(): void {
    this.#host.changed();
  }

  keeps(mail: Mail): boolean {
    if (this.#host.post().claims.mayHold(mail)) return true;
    return this.#guarded(() => this.#held().some(({ unread }) => unread.includes(mail.key))) ?? true;
  }

  isUndecided(mail: Mail): boolean {
    return this.#host.post().claims.isUndecided(mail);
  }

  retains(mail: Mail): boolean {
    if (mail.route.kind !== "anycast" || !mail.lease) return false;
    const task = this.#guarded(() => this.#held().find((each) => hasClaim(each) && each.id === taskIdOf(mail)));
    if (task) this.#host.post().claims.retain(task.id, mail.lease);
    return task !== undefined;
  }

  async mayNotify(mail: Mail): Promise<boolean> {
    const { hub, me, claims } = this.#host.post();
    if (mail.route.kind !== "anycast" || !claims.areInForce) return true;
    for (const { signal } = this.#closed; !signal.aborted; await pause(RETRY_MS, signal)) {
      const task = hub.store.get(taskIdOf(mail));
      if (!task || !hasClaim(task)) return true;
      if (task.holder?.seatId !== me.seatId) return false;
      if (claims.mayTell(task)) return true;
    }
    throw new Error("The seat is stopping.");
  }

  senders(): Sender[] {
    return this.#guarded(() => this.#held().flatMap((task) => (isOpen(task) ? task.from : []))) ?? [];
  }

  sendLetter(letter: Letter): Promise<string | undefined> {
    const counter = this.#counter();
    const isPlain = !letter.outcome && !letter.expectReply && letter.answering && !asksForOutcome(letter.answering);
    if (!isPlain || this.#guarded(() => this.#held())) return sendLetter(letter, counter).finally(this.#host.changed);
    const { id, to, text, thread } = letter;
    return counter.mailbox.send({ route: { kind: "dm", to: to.id }, text, ...thread }, id).then(() => undefined);
  }

  sendRequest(id: string, role: string, text: string): Promise<string | undefined> {
    return handOn(id, { id: `@${role}`, name: `@${role}` }, text, this.#counter()).finally(this.#host.changed);
  }

  /** Takes in where the seat's tasks stand. */
  follow(held: readonly TaskRecord[]): void {
    const { mailbox, hub } = this.#host.post();
    this.takesRequests = !held.some((task) => isInHand(task, mailbox));
    for (const [id, key] of this.#shownWith) {
      if (mailbox.inbox.finished.get(key)) hub.store.settle({ id });
      if (!mailbox.inFlight.has(key)) this.#shownWith.delete(id);
    }
  }

  /** Runs a change as one transaction, and waits for as long as the store cannot take it. */
  async stored<T>(change: () => T): Promise<T> {
    const { hub } = this.#host.post();
    for (const { signal } = this.#closed; !signal.aborted; await pause(RETRY_MS, signal)) {
      const done = this.#guarded(() => ({ result: hub.store.change(change) }));
      if (done) return done.result;
    }
    throw new Error("The seat is stopping.");
  }

  close(): void {
    this.takesRequests = false;
    this.#closed.abort();
    this.outbox.stop();
  }

  #counter(): Counter {
    return { ...this.#host.post(), outbox: this.outbox, stored: (change) => this.stored(change) };
  }

  #held(): TaskRecord[] {
    const { hub, me } = this.#host.post();
    return hub.store.heldBy(me.seatId) ?? [];
  }

  #asides(): Owed[] {
    const { hub, me } = this.#host.post();
    return hub.store.owedBy(me.seatId).filter(({ kind }) => kind === "aside") ?? [];
  }

  #guarded<T>(work: () => T): T | undefined {
    try {
      return work();
    } catch (error) {
      this.takesRequests = false;
      this.#host.failed(error);
      return undefined;
    }
  }
}

export function problemWith(error: unknown): string {
  return `Its tasks wait, since they cannot be stored. ${describe(error)}`;
}

function mayConcernTask(mail: Mail): boolean {
  return mail.route.kind !== "channel" && (asksForOutcome(mail) || mail.replyTo !== undefined);
}

/** An aside holds a peer's name and id, which must not start a line of their own. */
function lineOf({ text }: Owed): string {
  return text.split(/\s+/).map(label).join(" ");
}
