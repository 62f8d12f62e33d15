import { nanos } from "@nats-io/nats-core";
import { type EndState, hasClaim, isOpen, type Owed, type TaskRecord } from "../api/task.ts";
import { digest } from "../base/digest.ts";
import { describe, type Warn } from "../base/errors.ts";
import type { Mail } from "../mailbox/mail.ts";
import { type Lease, readHandle, VERDICTS } from "../mesh/lease.ts";
import { isForRole } from "../tasks/machine.ts";
import { type Claims, routeTo, type TaskContext, taskIdOf } from "../tasks/task-mail.ts";
import { contest, told, type Verdict } from "./contest.ts";
import { type Answer, type Claim, KEYS, type Outcome } from "./records.ts";
import type { Shelves } from "./site.ts";
import type { Tenure } from "./tenure.ts";

/** A claim that the mesh has confirmed in that epoch of that tenure. */
interface Standing {
  tenure: Tenure;
  epoch: number;
  hasOutcome: boolean;
  former?: string;
}

// A request that has just been given back can arrive before the news of that, so its first copies come again soon.
const EARLY_COPIES = 3;

/** One seat's claims on role requests. It keeps nothing that matters: the next one asks the mesh again. */
export class RoleClaims implements Claims {
  readonly #tenure: () => Tenure | undefined;
  readonly #warn: Warn;
  readonly #standings = new Map<string, Standing>();
  readonly #retained = new Map<string, Lease>();
  readonly #asking = new Set<string>();
  #last: { context: TaskContext; changed: () => void } | undefined;
  #unlisten: (() => void) | undefined;

  constructor(tenure: () => Tenure | undefined, warn: Warn) {
    this.#tenure = tenure;
    this.#warn = warn;
  }

  get areInForce(): boolean {
    const site = this.#tenure()?.site;
    return site !== undefined && site.denial === undefined;
  }

  follow(context: TaskContext, held: readonly TaskRecord[], changed: () => void): void {
    const { store, mailbox } = context;
    const { seatId } = context.me;
    const requests = held.filter((task) => isForRole(task) && (isOpen(task) || hasClaim(task)));
    this.#last = { context, changed };
    if (!this.areInForce) {
      for (const { id } of requests.filter(hasClaim)) store.apply(id, { type: "unclaimed", seatId });
      return;
    }
    const isBegun = (mail: Mail): boolean => held.some(({ id }) => id === taskIdOf(mail));
    const offered = mailbox.inbox.where((mail) => mail.route.kind === "anycast" && !isBegun(mail));
    const ids = new Set([...requests.map(({ id }) => id), ...offered.map(taskIdOf)]);
    for (const map of [this.#standings, this.#retained]) for (const id of map.keys()) if (!ids.has(id)) map.delete(id);
    this.#tickWhile(ids.size > 0);
    for (const mail of offered) if (!this.#standing(taskIdOf(mail))) this.#bid(mail, context);
    for (const task of requests) {
      if (hasClaim(task)) this.#move(task, context);
      else if (store.apply(task.id, { type: "claimed", seatId })) changed();
    }
  }

  isUndecided(mail: Mail): boolean {
    const tenure = this.areInForce ? this.#tenure() : undefined;
    if (!tenure) return false;
    if (mail.route.kind === "anycast") return !this.#standing(taskIdOf(mail));
    // What came while the lease was certainly ours is ours, so an outage holds none of that up.
    const { isConfirmed, life, confirmedAt, site } = tenure;
    return (
      !isConfirmed && life !== undefined && mail.lease !== undefined && mail.receivedAt > confirmedAt + site.awayMs / 2
    );
  }

  mayHold(mail: Mail): boolean {
    return this.#standings.has(taskIdOf(mail)) || this.#asking.has(taskIdOf(mail));
  }

  formerHolder(mail: Mail): string | undefined {
    return this.#standings.get(taskIdOf(mail))?.former;
  }

  isInDoubt(task: TaskRecord): boolean {
    return this.areInForce && hasClaim(task) && isOpen(task) && !this.#standing(task.id);
  }

  mayTell(task: TaskRecord): boolean {
    if (!this.areInForce || !hasClaim(task)) return true;
    return this.#standing(task.id)?.hasOutcome === true;
  }

  retain(taskId: string, lease: Lease): void {
    this.#retained.set(taskId, lease);
  }

  /** For a seat that leaves its mesh. */
  forget(): void {
    this.#tickWhile(false);
    this.#last = undefined;
  }

  #standing(id: string): Standing | undefined {
    const [standing, tenure] = [this.#standings.get(id), this.#tenure()];
    return tenure?.isConfirmed && standing?.tenure === tenure && standing.epoch === tenure.site.epoch
      ? standing
      : undefined;
  }

  /** At each heartbeat, extends the broker leases of the requests that the seat holds, and retries what has failed. */
  #tickWhile(isBusy: boolean): void {
    if (isBusy) {
      this.#unlisten ??= this.#tenure()?.site.listen(() => {
        for (const lease of this.#retained.values()) this.#last?.context.mailbox.peer.settle(lease, "renew");
        this.#last?.changed();
      });
    } else {
      this.#unlisten?.();
      this.#unlisten = undefined;
    }
  }

  #bid(mail: Mail, context: TaskContext): void {
    const { mailbox } = context;
    const [id, role] = [taskIdOf(mail), mail.route.kind === "anycast" ? mail.route.role : ""];
    this.#contest(id, KEYS.claim(mail.from.id, `@${role}`, id), undefined, context, (verdict, { wire }, beatMs) => {
      const lease = mailbox.inbox.held.get(mail.key)?.lease;
      if (verdict.kind === "mine") return;
      if (verdict.kind === "ended")
        return mailbox.record({ type: "finish", keys: [mail.key], shown: false, leases: lease ? [lease] : [] });
      mailbox.record({ type: "forget", keys: [mail.key] });
      if (!lease) return;
      // It comes again just when its holder could be away, and not a whole ack_wait later.
      const delayMs = readHandle(lease).count <= EARLY_COPIES ? beatMs : verdict.leftMs + beatMs;
      // The broker takes a delay with a fraction for none at all.
      wire.nc.publish(lease.handle, `${VERDICTS.giveBack} ${JSON.stringify({ delay: nanos(Math.ceil(delayMs)) })}`);
    });
  }

  #move(task: TaskRecord, context: TaskContext): void {
    const { store, me, mailbox } = context;
    const { id, stage } = task;
    const proposal = stage.name === "recording" ? stage.proposal : undefined;
    const { seatId } = me;
    const key = KEYS.claim(task.from.id, task.to.id, id);
    const owed = (): Owed[] => store.owedBy(seatId).filter((each) => each.taskId === id && each.kind === "message");
    const outcome = proposal
      ? outcomeOf(proposal, [...proposal.owed, ...owed()])
      : "outcome" in stage
        ? outcomeOf({ ...task, ...stage }, owed())
        : undefined;
    const standing = this.#standing(id);
    if (!standing || (outcome && !standing.hasOutcome))
      return this.#contest(id, key, outcome, context, (verdict) =>
        store.change(() => {
          const isMine = verdict.kind === "mine";
          if (!isMine) store.apply(id, { type: "lost", seatId, to: verdict.seat });
          else if (outcome) store.apply(id, { type: "recorded", seatId });
          if (isMine && verdict.isTold) for (const each of owed()) store.settle(each);
        }),
      );
    if (!outcome || proposal || task.unread.length > 0 || owed().length > 0) return;
    this.#ask(id, context, async (shelves, ours) => {
      await shelves.tasks.put(key, told(ours, outcome));
      return () => {
        const lease = this.#retained.get(id);
        store.apply(id, { type: "told", seatId });
        if (lease) mailbox.record({ type: "finish", keys: [], shown: false, leases: [lease] });
      };
    });
  }

  #contest(
    id: string,
    key: string,
    outcome: Outcome | undefined,
    context: TaskContext,
    onVerdict: (verdict: Verdict, shelves: Shelves, beatMs: number) => void,
  ): void {
    const publish = ({ id: messageId, to = "", part: task, ...draft }: Answer): Promise<unknown> =>
      context.mailbox.peer.send({ ...draft, route: routeTo(to), task }, messageId);
    this.#ask(id, context, async (shelves, ours, tenure) => {
      const { site } = tenure;
      const { epoch } = site;
      const verdict = await contest(site, shelves, key, { ...ours, outcome }, publish);
      return () => {
        onVerdict(verdict, shelves, site.beatMs);
        if (verdict.kind !== "mine") return void this.#standings.delete(id);
        const former = verdict.former ?? this.#standings.get(id)?.former;
        this.#standings.set(id, { tenure, epoch, hasOutcome: outcome !== undefined, former });
      };
    });
  }

  /** Asks one thing at a time about a task. What the work gives is run unless the seat has left its mesh since. */
  #ask(
    id: string,
    context: TaskContext,
    work: (shelves: Shelves, ours: Claim, tenure: Tenure) => Promise<() => void>,
  ): void {
    const tenure = this.#tenure();
    const shelves = tenure?.isConfirmed ? tenure.site.shelves : undefined;
    if (!tenure?.life || !shelves || this.#asking.has(id)) return;
    this.#asking.add(id);
    const ours = { seat: { id: context.me.id, name: context.me.name }, life: tenure.life };
    tenure.site
      .queue(() => work(shelves, ours, tenure))
      .then((takeIn) => {
        if (this.#last?.context.mailbox === context.mailbox) takeIn();
        this.#asking.delete(id);
        this.#last?.changed();
      })
      .catch((error: unknown) => {
        this.#asking.delete(id);
        if (!tenure.site.problem) this.#warn(`The claim on task ${id} is tried again: ${describe(error)}`);
      });
  }
}

function outcomeOf(
  { outcome: state, answer, reason }: { outcome: EndState; answer?: string; reason?: string },
  owed: Owed[],
): Outcome {
  const message = owed.find(({ kind }) => kind === "message");
  const { id = "", to, text = "", replyTo, contextId, part } = message ?? {};
  return {
    state,
    mark: digest(JSON.stringify([state, answer, reason])),
    answer: message && { id, to, text, replyTo, contextId, part },
  };
}
