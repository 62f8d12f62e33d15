import { expect, test } from "vitest";
import { AnswerWatch } from "../../src/client/replies.ts";

const shown = (id: string) => ({ type: "mail.shown", data: { id } });
const said = (text: string) => ({ type: "turn.reply", data: { text } });
const call = (name: string, isError = false) => [
  { type: "tool.started", data: { callId: name, name } },
  { type: "tool.ended", data: { callId: name, name, isError } },
];
const read = { type: "mail.read", data: { ids: ["other", "ours"] } };
const ours = shown("ours");
const restart = { type: "pi.started", data: {} };
const state = (data: object) => ({ type: "seat.state", data });

test.each<[string, object[], object | undefined]>([
  ["chat alone", [ours, said("Looking."), ...call("bash"), said("Four."), read], { closingText: "Four." }],
  ["a turn that is not over", [ours, said("Four.")], undefined],
  ["silence", [said("Earlier."), ours, ...call("bash"), read], { closingText: "" }],
  ["a question to a peer", [ours, ...call("cotal_anycast"), said("Asked."), read, shown("x"), said("Hm")], undefined],
  ["a send whose end was lost", [ours, call("cotal_dm")[0]!, restart, ours, said("Asked."), read], undefined],
  ["a send that failed", [ours, ...call("cotal_dm", true), said("Four."), read], { closingText: "Four." }],
  ["a send in the turn before", [...call("cotal_dm"), ours, said("Four."), read], { closingText: "Four." }],
  ["the next turn", [ours, said("Four."), shown("x"), said("No"), ...call("cotal_dm"), read], { closingText: "Four." }],
  ["mail in mid-turn", [ours, said("So"), ...call("bash"), shown("x"), said("Four."), read], { closingText: "Four." }],
  ["a stop by a person", [ours, state({ state: "stopped", reason: "Down." })], undefined],
  [
    "a stop by itself",
    [state({ state: "stopped", reason: "Spent.", code: "cost_cap" })],
    { problem: { code: "cost_cap", message: "ada is stopped. Spent." } },
  ],
])("after %s", (_, events, ending) => {
  const watch = new AnswerWatch("ours", "ada-1");
  const endings = events.map((event) => watch.hear({ ...event, seat: "ada", seatId: "ada-1" } as never));
  expect(endings.find(Boolean)).toEqual(ending);
});
