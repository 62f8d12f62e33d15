import { expect, test } from "vitest";
import { anthropicMessages } from "../support/anthropic-messages.ts";
import { openAiResponses } from "../support/openai-responses.ts";

const text = (words: string) => ({ type: "text", text: words });
const use = (id: string) => ({ type: "tool_use", id });
const result = (id: string) => ({ type: "tool_result", tool_use_id: id });
const go = [text("Go")];

test.each([
  [undefined, [go, [use("a"), use("b")], [result("b"), result("a"), text("More")]]],
  ["no tool_result", [go, [use("a"), use("b")], [result("a")]]],
  ["no tool_result", [go, [use("a")], [text("Mail"), result("a")]]],
  ["unexpected tool_use_id", [go, [text("Hm")], [result("a")]]],
  ["unexpected tool_use_id", [go, [use("a")], [result("a"), result("a")]]],
  ["unique", [go, [use("a")], [result("a")], [use("a")], [result("a")]]],
  ["non-empty", [go, [text(" ")], go]],
  ["not be empty", [go, [], go]],
  ["end with a user", [go, go]],
  ["first message", []],
])("the Messages API finds %s", (fault, turns) => {
  const messages = turns.map((content, index) => ({ role: index % 2 ? "assistant" : "user", content }));
  expect(anthropicMessages.findFault!({ messages })).toEqual(fault && expect.stringContaining(fault));
});

const user = { role: "user", content: "Go" };
const call = (id: string) => ({ type: "function_call", call_id: id });
const output = (id: string) => ({ type: "function_call_output", call_id: id });

test.each([
  [undefined, [user, call("a"), call("b"), output("a"), output("b"), user]],
  ["No tool output", [user, call("a"), user]],
  ["No tool call", [user, output("a"), call("a")]],
  ["unique", [user, call("a"), output("a"), call("a"), output("a")]],
  [
    "Duplicate item",
    [
      { ...user, id: "m" },
      { ...user, id: "m" },
    ],
  ],
  ["not be empty", [{ role: "user", content: [] }]],
])("the Responses API finds %s", (fault, input) => {
  expect(openAiResponses.findFault!({ input })).toEqual(fault && expect.stringContaining(fault));
});
