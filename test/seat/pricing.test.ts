import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as v from "valibot";
import { afterAll, expect, test } from "vitest";
import { Tokens } from "../../src/api/limits.ts";
import { costAndTokens } from "../../src/api/report-text.ts";
import { pricingOf } from "../../src/seat/pricing.ts";

const folder = mkdtempSync(join(tmpdir(), "cotal-pi-pricing-"));
const env = { PI_CODING_AGENT_DIR: folder };
afterAll(() => rmSync(folder, { recursive: true }));

test("a number of tokens takes a unit, and is never zero", () => {
  expect(["500k", "20M", "1.5m", "750", "off"].map((text) => v.parse(Tokens, text))).toEqual([5e5, 2e7, 15e5, 750, 0]);
  expect(["0", "0k", "1.5", "-1", "k", "$5", "20MB"].filter((text) => v.is(Tokens, text))).toEqual([]);
});

test("a model without a price passes only on this machine, or with a price that is stated", () => {
  const isUnpriced = (baseUrl: string, id = "model") =>
    pricingOf({ provider: "p", id, baseUrl }, [], env).unpriced.length > 0;
  expect(["http://localhost:1", "http://127.0.0.1/v1", "http://[::1]:1"].filter((url) => isUnpriced(url))).toEqual([]);
  expect(["https://127.0.0.1.invalid", "https://localhost.invalid", ""].every((url) => isUnpriced(url))).toBe(true);
  writeFileSync(
    join(folder, "models.json"),
    '// Mine.\n{"providers":{"p":{"modelOverrides":{"free":{"cost":{"input":0}}}}}}',
  );
  expect([isUnpriced("", "free"), isUnpriced("")]).toEqual([false, true]);
});

test("the dollars of a subscription are list prices, and are shown so", () => {
  writeFileSync(join(folder, "auth.json"), JSON.stringify({ plan: { type: "oauth" }, key: { type: "api_key" } }));
  const isListPrice = (provider: string) =>
    pricingOf({ provider, id: "model", cost: { input: 3 } }, [], env).isListPrice;
  expect(["plan", "key", "other"].map(isListPrice)).toEqual([true, false, false]);
  expect(costAndTokens({ costUsd: 1.25, tokens: 2_040_000, estimatedTokens: 0, isListPrice: true })).toBe(
    "$1.25 at list prices and 2.04M tokens",
  );
});
