// A chain is a run of messages that each answer the last, with no work and no person in between. A long one is a loop.
import type { Draft, Message } from "../mesh/envelope.ts";
import type { Route } from "../mesh/subjects.ts";
import { remember } from "./inbox.ts";
import type { Mail } from "./mail.ts";

/** What we last said to one peer or channel, and heard before it. */
interface Exchange {
  said: string;
  heard: string | undefined;
  chain: number;
  at: number;
}

const REMEMBERED = 1000;
const COMPARED_CHARS = 200;
// A shorter text turns up in other messages by chance.
const MIN_QUOTE_CHARS = 12;
// The same question after a longer pause is a poll.
const REFLEX_MS = 5000;

/** Counts the place in its chain of each message that comes or goes. The first is 1. */
export class Chains {
  readonly #sent = new Map<string, { chain: number; said: string }>();
  readonly #exchanges = new Map<string, Exchange>();
  readonly #inFlight: ReadonlySet<string>;
  /** The mail that was being read when work was last done. */
  #workedOn = new Set<string>();
  #hasWorkedSinceSending = false;

  constructor(inFlight: ReadonlySet<string>) {
    this.#inFlight = inFlight;
  }

  get sentIds(): Iterable<string> {
    return this.#sent.keys();
  }

  /** How a message of ours began, if it is among the latest. */
  startOf(id: string): string | undefined {
    return this.#sent.get(id)?.said;
  }

  /** A call of any tool other than the mesh tools counts as work. */
  sawTool(name: string): void {
    if (!name.startsWith("cotal_")) this.interrupt();
  }

  /** Work was done or a person spoke, so the next message begins a new chain. */
  interrupt(): void {
    this.#workedOn = new Set(this.#inFlight);
    this.#hasWorkedSinceSending = true;
  }

  /** If a peer sends no count, it is inferred from the message that it answers, or from text that it repeats. */
  placeOfArrival({ chain, replyTo, text, route, from }: Message, now: number): number {
    if (chain !== undefined) return chain;
    const answered = this.#sent.get(replyTo ?? "");
    if (answered !== undefined) return answered.chain + 1;
    const last = this.#exchanges.get(partnerOf(route, from.id));
    if (!last) return 1;
    const isEcho = last.said.length < MIN_QUOTE_CHARS ? text.trimEnd().endsWith(last.said) : text.includes(last.said);
    const isReflex = gist(text) === last.heard && now - last.at < REFLEX_MS;
    return isEcho || isReflex ? last.chain + 1 : 1;
  }

  /** A message that names none of the mail being read follows from all of it, as when it is passed round a ring. */
  placeOfDraft({ replyTo }: Draft, beingRead: readonly Mail[]): number {
    if (this.#hasWorkedSinceSending) return 1;
    const answered = beingRead.filter(({ id }) => id === replyTo);
    const causes = (answered.length > 0 ? answered : beingRead).filter(({ key }) => !this.#workedOn.has(key));
    return Math.max(0, ...causes.map(({ chain = 1 }) => chain)) + 1;
  }

  /** To be called before the message leaves, since its answer can overtake the broker's confirmation. */
  sending(id: string, { route, text, replyTo, chain = 1 }: Draft, beingRead: readonly Mail[], now: number): void {
    this.#hasWorkedSinceSending = false;
    remember(this.#sent, id, { chain, said: gist(text) }, REMEMBERED);
    if (route.kind === "anycast") return;
    const answered = beingRead.find((mail) => mail.id === replyTo);
    const exchange = { said: gist(text), heard: answered && gist(answered.text), chain, at: now };
    remember(this.#exchanges, partnerOf(route, route.kind === "dm" ? route.to : ""), exchange, REMEMBERED);
  }
}

/**
 * The last two messages before the limit carry a warning, so each of two partners gets one. A limit of 0 means none.
 */
export function loopStage({ chain = 1 }: Pick<Mail, "chain">, limit: number): "free" | "warned" | "held" {
  if (limit === 0 || chain === 1 || chain < limit - 1) return "free";
  return chain > limit ? "held" : "warned";
}

function partnerOf(route: Route, peer: string): string {
  return route.kind === "channel" ? `#${route.channel}` : peer;
}

function gist(text: string): string {
  // A slice would keep the whole string alive.
  return structuredClone(text.trim().slice(0, COMPARED_CHARS));
}
