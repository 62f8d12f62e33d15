import { expect, test } from "vitest";
import { Chains, loopStage } from "../../src/mail/chains.ts";
import type { Mail } from "../../src/mail/mail.ts";

interface Play {
  /** The peer's next message, given the round and what we last sent. */
  peer: (round: number, last?: { id: string; text: string; chain: number }) => Partial<Mail>;
  before?: (chains: Chains) => void;
  after?: (chains: Chains) => void;
  pauseMs?: number;
}

/** The furthest place that a peer's message reaches in a thousand rounds, in each of which we answer it. */
function longestChain({ peer, before, after, pauseMs = 10 }: Play) {
  const inFlight = new Set<string>();
  const chains = new Chains(inFlight);
  let [longest, last] = [0, undefined as Parameters<Play["peer"]>[1]];
  for (let round = 0; round < 1000; round++) {
    const id = `theirs-${round}`;
    const message = { id, from: { id: "local.bob" }, route: { kind: "dm" }, ...peer(round, last) } as never;
    const mail = { ...(message as Mail), key: id, chain: chains.placeOfArrival(message, round * pauseMs) };
    longest = Math.max(longest, mail.chain);
    inFlight.add(id);
    before?.(chains);
    const draft = { route: { kind: "dm" as const, to: "local.bob" }, text: `Thanks for ${id}!`, replyTo: id };
    last = { id: `ours-${round}`, text: draft.text, chain: chains.placeOfDraft(draft, [mail]) };
    chains.sending(last.id, { ...draft, chain: last.chain }, [mail], round * pauseMs);
    after?.(chains);
    inFlight.clear();
  }
  return longest;
}

const counting: Play["peer"] = (round, last) => ({
  text: `${round}`,
  replyTo: last?.id,
  chain: (last?.chain ?? 0) + 1,
});

test.each<[string, Play]>([
  ["a seat", { peer: counting }],
  [
    "a seat, with a look at the roster each time",
    { peer: counting, before: (chains) => chains.sawTool("cotal_roster") },
  ],
  ["a peer that only sets replyTo", { peer: (round, last) => ({ text: `${round}`, replyTo: last?.id }) }],
  ["a peer that gives our words back", { peer: (_, last) => ({ text: `You said "${last?.text}".` }) }],
  ["a peer that says the same at once", { peer: () => ({ text: "Thank you!" }) }],
])("an exchange with %s is one chain", (_, play) => expect(longestChain(play)).toBe(1999));

test.each<[string, Play]>([
  ["separate questions", { peer: (round) => ({ text: `Question ${round}` }) }],
  ["the same question once a minute", { peer: () => ({ text: "How is the build?" }), pauseMs: 60_000 }],
  ["work before each answer", { peer: counting, before: (chains) => chains.sawTool("read") }],
  ["work after each answer", { peer: counting, after: (chains) => chains.sawTool("bash") }],
  ["work by the other seat", { peer: (_, last) => ({ text: "Again", replyTo: last?.id, chain: 1 }) }],
  ["a person who keeps speaking", { peer: counting, before: (chains) => chains.interrupt() }],
])("an exchange with %s is no loop", (_, play) => expect(longestChain(play)).toBeLessThanOrEqual(3));

test("an answer continues its own chain, and a message that answers nothing continues the longest", () => {
  const beingRead = [9, 1].map((chain) => ({ id: `at-${chain}`, key: `at-${chain}`, chain }) as Mail);
  const place = (replyTo?: string) => new Chains(new Set()).placeOfDraft({ replyTo } as never, beingRead);
  expect([place("at-1"), place("at-9"), place()]).toEqual([2, 10, 10]);
});

test("the last two messages within the limit are warned, and the next is held", () => {
  expect([18, 19, 20, 21].map((chain) => loopStage({ chain }, 20))).toEqual(["free", "warned", "warned", "held"]);
  expect(loopStage({ chain: 5000 }, 0)).toBe("free");
});
