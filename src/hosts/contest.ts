// Who gets a role request, and whose outcome counts.
import { type Answer, Claim, KEYS, type Outcome, SeatLease } from "./records.ts";
import type { Shelves, Site } from "./site.ts";

export type Verdict =
  /** `former` had begun it. */
  | { kind: "mine"; former?: string; isTold?: boolean }
  /** Another seat has it, or is about to publish its outcome. */
  | { kind: "theirs"; seat: string; leftMs: number }
  | { kind: "ended"; seat: string };

const ENVELOPE_BYTES = 200;

/** Writes our claim, with its outcome if it has one, unless another stands. `publish` sends an answer whose holder cannot. */
export async function contest(
  site: Site,
  shelves: Shelves,
  key: string,
  ours: Claim,
  publish: (answer: Answer) => Promise<unknown>,
): Promise<Verdict> {
  for (;;) {
    const { value: claim, revision } = await shelves.tasks.read(key, Claim);
    const isOurs = claim?.seat.id === ours.seat.id;
    if (claim?.outcome && isOurs && claim.outcome.mark === ours.outcome?.mark)
      return { kind: "mine", isTold: claim.outcome.isTold };
    if (claim && !claim.outcome?.isTold) {
      const leftMs = isOurs ? 0 : await untilFree(site, shelves, claim);
      if (leftMs > 0) return { kind: "theirs", seat: claim.seat.name, leftMs };
      if (claim.outcome?.answer) await publish(claim.outcome.answer);
      if (claim.outcome) await shelves.tasks.put(key, told(claim, claim.outcome));
    }
    if (claim?.outcome) return { kind: "ended", seat: claim.seat.name };
    // It is written even if it is ours, so that a rival who has just read it fails.
    if (await shelves.tasks.swap(key, fitting(ours, shelves), revision))
      return { kind: "mine", former: isOurs ? undefined : claim?.seat.name };
  }
}

/** What is kept once the sender has been told: none of the text. */
export function told(claim: Claim, { state, mark }: Outcome): Claim {
  return { ...claim, outcome: { state, mark, isTold: true } };
}

/** A claim follows its seat, on whichever host that has its lease. A seat that is only stopped keeps it. */
async function untilFree(site: Site, shelves: Shelves, { seat, life }: Claim): Promise<number> {
  const { value: lease } = await shelves.hosts.read(KEYS.name(seat.name), SeatLease);
  if (lease?.life !== life || lease.state === "retired") return 0;
  return (await site.untilAway(shelves, lease.site)).leftMs;
}

function fitting(claim: Claim, { wire }: Shelves): Claim {
  const fits = Buffer.byteLength(JSON.stringify(claim)) + ENVELOPE_BYTES <= (wire.nc.info?.max_payload ?? Infinity);
  if (fits || !claim.outcome?.answer) return claim;
  const text = `It ended as ${claim.outcome.state}. The answer was too long to be kept, and is on the host of ${claim.seat.name}.`;
  return { ...claim, outcome: { ...claim.outcome, answer: { ...claim.outcome.answer, text } } };
}
