import { nanos } from "@nats-io/nats-core";
import { hasClaim, type Owed, type TaskRecord } from "../api/task-record.ts";
import { type EndState, isOpen } from "../api/task.ts";
import { describe, type Warn } from "../base/errors.ts";
import { digest } from "../base/text.ts";
import type { Mail } from "../mail/mail.ts";
import type { HostBuckets, MeshHost } from "../mesh/hosts/host.ts";
import type { NameLease } from "../mesh/hosts/leases.ts";
import { type ClaimAnswer, KEYS, LeaseRecord, type Outcome, RoleClaim } from "../mesh/hosts/records.ts";
import { ACK_PAYLOADS, type Lease, readHandle } from "../mesh/lease.ts";
import { isForRole } from "./machine/machine.ts";
import { type Claims, routeTo, type TaskContext, taskIdOf } from "./task-mail.ts";

// Who gets a role request, and whose outcome counts.

type ClaimResult =
  /** `former` had begun it. */
  | { kind: "mine"; former?: string; isTold?: boolean }
  /** Another seat has it, or is about to publish its outcome. */
  | { kind: "theirs"; seat: string; leftMs: number }
  | { kind: "ended"; seat: string };

const ENVELOPE_BYTES = 200;

/** Writes our claim, with its outcome if it has one, unless another stands. `publish` sends an answer whose holder cannot. */
export async function contest(
  host: MeshHost,
  buckets: HostBuckets,
  key: string,
  ours: RoleClaim,
  publish: (answer: ClaimAnswer) => Promise<unknown>,
): Promise<ClaimResult> {
  for (;;) {
    const { value: claim, revision } = await buckets.tasks.read(key, RoleClaim);
    const isOurs = claim?.seat.id === ours.seat.id;
    if (claim?.outcome && isOurs && claim.outcome.mark === ours.outcome?.mark)
      return { kind: "mine", isTold: claim.outcome.isTold };
    if (claim && !claim.outcome?.isTold) {
      const leftMs = isOurs ? 0 : await untilFree(host, buckets, claim);
      if (leftMs > 0) return { kind: "theirs", seat: claim.seat.name, leftMs };
      if (claim.outcome?.answer) await publish(claim.outcome.answer);
      if (claim.outcome) await buckets.tasks.put(key, told(claim, claim.outcome));
    }
    if (claim?.outcome) return { kind: "ended", seat: claim.seat.name };
    // It is written even if it is ours, so that a rival who has just read it fails.
    if (await buckets.tasks.swap(key, fitting(ours, buckets), revision))
      return { kind: "mine", former: isOurs ? undefined : claim?.seat.name };
  }
}

/** The claim once its sender has been told. The answer's text is left out. */
function told(claim: RoleClaim, { state, mark }: Outcome): RoleClaim {
  return { ...claim, outcome: { state, mark, isTold: true } };
}

/** How long until another seat may take a claim: 0 if its seat is retired, and else until that seat's host counts as away. */
async function untilFree(host: MeshHost, buckets: HostBuckets, { seat, life }: RoleClaim): Promise<number> {
  const { value: lease } = await buckets.hosts.read(KEYS.name(seat.name), LeaseRecord);
  if (lease?.life !== life || lease.state === "retired") return 0;
  return (await host.untilAway(buckets, lease.site)).leftMs;
}

function fitting(claim: RoleClaim, { wire }: HostBuckets): RoleClaim {
  const fits = Buffer.byteLength(JSON.stringify(claim)) + ENVELOPE_BYTES <= (wire.nc.info?.max_payload ?? Infinity);
  if (fits || !claim.outcome?.answer) return claim;
  const text = `It ended as ${claim.outcome.state}. The answer was too long to be kept, and is on the host of ${claim.seat.name}.`;
  return { ...claim, outcome: { ...claim.outcome, answer: { ...claim.outcome.answer, text } } };
}

/** A claim that the mesh has confirmed in that epoch of that lease. */
interface ConfirmedClaim {
  nameLease: NameLease;
  epoch: number;
  hasOutcome: boolean;
  former?: string;
}

// A request that has just been given back can arrive before the news of that, so its first copies come again soon.
const EARLY_COPIES = 3;

/** One seat's claims on role requests. It stores nothing, since the mesh is asked again after a restart. */
export class RoleClaims implements Claims {
  readonly #nameLease: () => NameLease | undefined;
  readonly #warn: Warn;
  readonly #confirmed = new Map<string, ConfirmedClaim>();
  readonly #retained = new Map<string, Lease>();
  readonly #asking = new Set<string>();
  #last: { context: TaskContext; changed: () => void } | undefined;
  #unlisten: (() => void) | undefined;

  constructor(nameLease: () => NameLease | undefined, warn: Warn) {
    this.#nameLease = nameLease;
    this.#warn = warn;
  }

  get areInForce(): boolean {
    const host = this.#nameLease()?.host;
    return host !== undefined && host.denial === undefined;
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
    for (const map of [this.#confirmed, this.#retained]) for (const id of map.keys()) if (!ids.has(id)) map.delete(id);
    this.#followHeartbeat(ids.size > 0);
    for (const mail of offered) if (!this.#confirmedClaim(taskIdOf(mail))) this.#claimOffered(mail, context);
    for (const task of requests) {
      if (hasClaim(task)) this.#advance(task, context);
      else if (store.apply(task.id, { type: "claimed", seatId })) changed();
    }
  }

  isUndecided(mail: Mail): boolean {
    const nameLease = this.areInForce ? this.#nameLease() : undefined;
    if (!nameLease) return false;
    if (mail.route.kind === "anycast") return !this.#confirmedClaim(taskIdOf(mail));
    // Mail that came while this host certainly held the seat's name may be shown even during an outage.
    const { isConfirmed, life, confirmedAt, host } = nameLease;
    return (
      !isConfirmed && life !== undefined && mail.lease !== undefined && mail.receivedAt > confirmedAt + host.awayMs / 2
    );
  }

  mayHold(mail: Mail): boolean {
    return this.#confirmed.has(taskIdOf(mail)) || this.#asking.has(taskIdOf(mail));
  }

  formerHolder(mail: Mail): string | undefined {
    return this.#confirmed.get(taskIdOf(mail))?.former;
  }

  isInDoubt(task: TaskRecord): boolean {
    return this.areInForce && hasClaim(task) && isOpen(task) && !this.#confirmedClaim(task.id);
  }

  mayTell(task: TaskRecord): boolean {
    if (!this.areInForce || !hasClaim(task)) return true;
    return this.#confirmedClaim(task.id)?.hasOutcome === true;
  }

  retain(taskId: string, lease: Lease): void {
    this.#retained.set(taskId, lease);
  }

  /** For a seat that leaves its mesh. */
  forget(): void {
    this.#followHeartbeat(false);
    this.#last = undefined;
  }

  #confirmedClaim(id: string): ConfirmedClaim | undefined {
    const [confirmedClaim, nameLease] = [this.#confirmed.get(id), this.#nameLease()];
    return nameLease?.isConfirmed &&
      confirmedClaim?.nameLease === nameLease &&
      confirmedClaim.epoch === nameLease.host.epoch
      ? confirmedClaim
      : undefined;
  }

  /** At each heartbeat, extends the broker leases of the requests that the seat holds, and retries what has failed. */
  #followHeartbeat(isBusy: boolean): void {
    if (isBusy) {
      this.#unlisten ??= this.#nameLease()?.host.listen(() => {
        for (const lease of this.#retained.values()) this.#last?.context.mailbox.peer.settle(lease, "renew");
        this.#last?.changed();
      });
    } else {
      this.#unlisten?.();
      this.#unlisten = undefined;
    }
  }

  #claimOffered(mail: Mail, context: TaskContext): void {
    const { mailbox } = context;
    const [id, role] = [taskIdOf(mail), mail.route.kind === "anycast" ? mail.route.role : ""];
    this.#contest(id, KEYS.claim(mail.from.id, `@${role}`, id), undefined, context, (result, { wire }, beatMs) => {
      const lease = mailbox.inbox.held.get(mail.key)?.lease;
      if (result.kind === "mine") return;
      if (result.kind === "ended")
        return mailbox.record({ type: "finish", keys: [mail.key], shown: false, leases: lease ? [lease] : [] });
      mailbox.record({ type: "forget", keys: [mail.key] });
      if (!lease) return;
      // The broker is asked to deliver it again just when its holder could count as away, which is sooner than its ack_wait.
      const delayMs = readHandle(lease).count <= EARLY_COPIES ? beatMs : result.leftMs + beatMs;
      // The broker takes a delay with a fraction for none at all.
      wire.nc.publish(lease.handle, `${ACK_PAYLOADS.giveBack} ${JSON.stringify({ delay: nanos(Math.ceil(delayMs)) })}`);
    });
  }

  #advance(task: TaskRecord, context: TaskContext): void {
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
    const confirmedClaim = this.#confirmedClaim(id);
    if (!confirmedClaim || (outcome && !confirmedClaim.hasOutcome))
      return this.#contest(id, key, outcome, context, (result) =>
        store.change(() => {
          const isMine = result.kind === "mine";
          if (!isMine) store.apply(id, { type: "lost", seatId, to: result.seat });
          else if (outcome) store.apply(id, { type: "recorded", seatId });
          if (isMine && result.isTold) for (const each of owed()) store.removeOwed(each);
        }),
      );
    if (!outcome || proposal || task.unread.length > 0 || owed().length > 0) return;
    this.#ask(id, context, async (buckets, ours) => {
      await buckets.tasks.put(key, told(ours, outcome));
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
    onResult: (result: ClaimResult, buckets: HostBuckets, beatMs: number) => void,
  ): void {
    const publish = ({ id: messageId, to = "", part: task, ...draft }: ClaimAnswer): Promise<unknown> =>
      context.mailbox.peer.send({ ...draft, route: routeTo(to), task }, messageId);
    this.#ask(id, context, async (buckets, ours, nameLease) => {
      const { host } = nameLease;
      const { epoch } = host;
      const result = await contest(host, buckets, key, { ...ours, outcome }, publish);
      return () => {
        onResult(result, buckets, host.beatMs);
        if (result.kind !== "mine") return void this.#confirmed.delete(id);
        const former = result.former ?? this.#confirmed.get(id)?.former;
        this.#confirmed.set(id, { nameLease, epoch, hasOutcome: outcome !== undefined, former });
      };
    });
  }

  /** Runs one request to the mesh at a time for a task. The function that `work` gives is run unless the seat has left the mesh. */
  #ask(
    id: string,
    context: TaskContext,
    work: (buckets: HostBuckets, ours: RoleClaim, nameLease: NameLease) => Promise<() => void>,
  ): void {
    const nameLease = this.#nameLease();
    const buckets = nameLease?.isConfirmed ? nameLease.host.buckets : undefined;
    if (!nameLease?.life || !buckets || this.#asking.has(id)) return;
    this.#asking.add(id);
    const ours = { seat: { id: context.me.id, name: context.me.name }, life: nameLease.life };
    nameLease.host
      .queue(() => work(buckets, ours, nameLease))
      .then((takeIn) => {
        if (this.#last?.context.mailbox === context.mailbox) takeIn();
        this.#asking.delete(id);
        this.#last?.changed();
      })
      .catch((error: unknown) => {
        this.#asking.delete(id);
        if (!nameLease.host.problem) this.#warn(`The claim on task ${id} is tried again: ${describe(error)}`);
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
