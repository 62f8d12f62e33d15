import { isContextOverflow } from "@earendil-works/pi-ai";
import { describe, expect, test } from "vitest";
import { classify, wordedForPi } from "../../src/extension/provider-errors.ts";
import { NOW, REAL_ERRORS } from "./real-errors.ts";

const after = (seconds: number | undefined) => (seconds ? NOW + Math.round(seconds * 1000) : undefined);

describe.each(Object.entries(REAL_ERRORS))("%s", (_provider, rows) => {
  test.each(rows)("%s", (_source, status, body, expected, { headers, waitSeconds } = {}) => {
    const error = classify({ status, headers, text: body }, NOW);
    expect([error.class, error.retryAt]).toEqual([expected, after(waitSeconds)]);

    const text = status ? `${status} ${body}` : body;
    if (body) expect(classify({ text }, NOW), "from Pi's words alone").toEqual(error);
    const reworded = { stopReason: "error", errorMessage: wordedForPi(text, error) };
    expect(isContextOverflow(reworded as never), "Pi compacts").toBe(expected === "overflow");
  });
});

test.each([
  [400, "invalid parameter: timeout", "refused"],
  [503, '{"error":{"message":"Loading model","type":"unavailable_error","code":503}}', "passing"],
  [400, "messages.429.content: expected 500 characters at most", "refused"],
  [429, "Too many tokens per minute", "passing"],
  [429, "Quota exceeded for requests per minute", "passing"],
  [401, "rate limit, context length", "login"],
  [400, "API key not valid. Please pass a valid API key.", "login"],
  [403, "Your input was flagged by moderation", "refused"],
  [400, "This organization has been disabled.", "login"],
  [429, "Your prepayment credits are depleted.", "credit"],
  [403, "Key limit exceeded (total limit).", "credit"],
  [400, "foo/bar is not a valid model ID", "model"],
  [400, "The provided model identifier is invalid.", "model"],
  [400, "The model `old` has been decommissioned and is no longer supported.", "model"],
  [400, "Image input for this model is not supported.", "refused"],
  [403, "", "login"],
  [404, "", "model"],
  [413, "", "overflow"],
  [408, "", "passing"],
  [502, "<html>Bad gateway: the authentication service is down</html>", "passing"],
  [200, "Provider finish_reason: content_filter", "refused"],
  [200, "I cannot help with that (stop reason: refusal)", "refused"],
  [200, "402 The stream began well", "credit"],
  [undefined, "OpenAI API error (401): no", "login"],
  [undefined, "Summarization failed: 402 no", "credit"],
  [undefined, "The stream ended after 401 bytes", "passing"],
  [undefined, 'No API key found for "anthropic"', "login"],
])("status %s with %j is %s", (status, text, expected) => {
  expect(classify({ status, text }, NOW).class).toBe(expected);
});

test.each<[Record<string, string>, string, number | undefined]>([
  [{ "retry-after": "120" }, "", 120],
  [{ "retry-after": " 1.5 " }, "", 1.5],
  [{ "retry-after": "Tue, 24 Mar 2026 00:02:00 GMT" }, "", 120],
  [{ "retry-after-ms": "250" }, "", 0.25],
  [{ "retry-after": "1" }, "Please try again in 6m0.5s.", 360.5],
  [{ "retry-after": "600" }, "Please try again in 2s.", 600],
  [
    {
      "x-ratelimit-remaining-tokens": "0",
      "x-ratelimit-reset-tokens": "1m30s",
      "x-ratelimit-remaining-requests": "9",
      "x-ratelimit-reset-requests": "9h",
    },
    "",
    90,
  ],
  [
    { "anthropic-ratelimit-requests-remaining": "0", "anthropic-ratelimit-requests-reset": "2026-03-24T00:00:40Z" },
    "",
    40,
  ],
  [{ "x-ratelimit-remaining": "0", "x-ratelimit-reset": String(NOW + 5000) }, "", 5],
  [{}, "You have hit your ChatGPT usage limit (plus plan). Try again in ~42 min.", 2520],
  [{}, "Server requested 120s retry delay (max: 60s).", 120],
  [{ "retry-after": "soon" }, "Limit 30000, Requested 500.", undefined],
  [{ "retry-after": "-5" }, "", undefined],
  [{ "retry-after": "Mon, 23 Mar 2026 00:00:00 GMT" }, "", undefined],
  [{ "retry-after": "999999999" }, "", undefined],
])("a 429 with %j and %j waits %s s", (headers, text, seconds) => {
  expect(classify({ status: 429, headers, text }, NOW).retryAt).toBe(after(seconds));
});

test("a rate limit that lasts for hours is a spent quota", () => {
  expect(classify({ status: 429, headers: { "retry-after": "7200" }, text: "Rate limited" }, NOW).class).toBe("quota");
  expect(classify({ status: 503, headers: { "retry-after": "7200" }, text: "" }, NOW).class).toBe("passing");
});
