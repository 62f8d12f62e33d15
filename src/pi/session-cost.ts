import { closeSync, fstatSync, openSync } from "node:fs";
import { crc32 } from "node:zlib";
import * as v from "valibot";
import type { Pricing, Tally } from "../api/seat-record.ts";
import { NOTHING, type Spent, sum } from "../api/spent.ts";
import { ifPresent, readRange } from "../base/files.ts";

const Amount = v.fallback(v.pipe(v.number(), v.finite(), v.minValue(0)), 0);
const Usage = v.fallback(
  v.optional(
    v.pipe(
      v.object({
        input: Amount,
        output: Amount,
        cacheRead: Amount,
        cacheWrite: Amount,
        cost: v.fallback(v.object({ total: Amount }), { total: 0 }),
      }),
      v.transform(({ input, output, cacheRead, cacheWrite, cost }): Spent => ({
        ...NOTHING,
        usd: cost.total,
        tokens: input + output + cacheRead + cacheWrite,
      })),
    ),
  ),
  undefined,
);
const Content = v.optional(v.unknown());
/** What Pi's own total is made of, and what a request carries. Abandoned branches count too, since they were paid for. */
const Entry = v.pipe(
  v.string(),
  v.parseJson(),
  v.variant("type", [
    v.object({ type: v.literal("message"), message: v.object({ role: v.string(), content: Content, usage: Usage }) }),
    v.object({ type: v.literal("custom_message"), content: Content }),
    v.object({
      type: v.literal("compaction"),
      summary: Content,
      tokensBefore: Amount,
      fromHook: Content,
      usage: Usage,
    }),
    v.object({ type: v.picklist(["usage", "branch_summary"]), usage: Usage }),
  ]),
);
const Image = v.object({ type: v.literal("image") });
const CHARS_PER_TOKEN = 4;
const IMAGE_TOKENS = 1200;
// The system prompt and the tools' descriptions, which every request carries.
const PREAMBLE_TOKENS = 2500;
// Pi's default for `keepRecentTokens`.
const KEPT_TOKENS = 20_000;
const MARK_BYTES = 1024;

type Price = Pick<Pricing, "input" | "output">;

interface Count {
  spent: Spent;
  context: number;
}

/** Adds up a session's cost, reading only what is new since the last tally. A missing file has no tally. */
export function tallySession(
  path: string,
  sessionId: string,
  last: Tally | undefined,
  price?: Price,
): Tally | undefined {
  const file = ifPresent(() => openSync(path, "r"));
  if (file === undefined) return undefined;
  try {
    const markAt = (end: number): number => crc32(readRange(file, Math.max(end - MARK_BYTES, 0), end));
    const from =
      last?.sessionId === sessionId && markAt(last.bytes) === last.mark
        ? last
        : { ...NOTHING, bytes: 0, context: undefined };
    const added = readRange(file, from.bytes, fstatSync(file).size);
    let count: Count = { spent: sum([from]), context: from.context ?? PREAMBLE_TOKENS };
    let start = 0;
    // A line with no end is still being written.
    for (let end = added.indexOf("\n"); end !== -1; start = end + 1, end = added.indexOf("\n", start))
      count = withEntry(count, added.toString("utf8", start, end), price);
    const bytes = from.bytes + start;
    return { sessionId, bytes, mark: markAt(bytes), ...count.spent, context: count.context };
  } finally {
    closeSync(file);
  }
}

/** A request whose usage nobody reported is estimated from its size, as if none of it had been cached. */
function withEntry({ spent, context }: Count, line: string, price: Price | undefined): Count {
  const { success, output: entry } = v.safeParse(Entry, line);
  const adding = (more: Spent = NOTHING, next = context): Count => ({ spent: sum([spent, more]), context: next });
  if (!success) return adding();
  switch (entry.type) {
    case "usage":
    case "branch_summary":
      return adding(entry.usage);
    case "custom_message":
      return adding(NOTHING, context + tokensIn(entry.content));
    case "compaction": {
      const size = tokensIn(entry.summary);
      // Pi 0.79 records no usage for it. An extension's own summary may have taken no request.
      const more =
        isReported(entry.usage) || entry.fromHook ? entry.usage : estimate(entry.tokensBefore || context, size, price);
      return adding(more, Math.min(context, PREAMBLE_TOKENS + KEPT_TOKENS) + size);
    }
    case "message": {
      const { role, content, usage } = entry.message;
      if (role === "system") return adding();
      if (role === "assistant" && isReported(usage)) return adding(usage, usage?.tokens);
      const size = tokensIn(content);
      // A request that was refused has no content, and costs nothing.
      return adding(role === "assistant" && size > 0 ? estimate(context, size, price) : usage, context + size);
    }
  }
}

function isReported({ usd, tokens }: Spent = NOTHING): boolean {
  return usd > 0 || tokens > 0;
}

function estimate(input: number, output: number, price: Price = { input: 0, output: 0 }): Spent {
  const tokens = input + output;
  return { usd: (input * price.input + output * price.output) / 1e6, tokens, estimatedTokens: tokens };
}

function tokensIn(content: unknown): number {
  if (content === undefined) return 0;
  if (Array.isArray(content)) return content.reduce((total: number, part) => total + tokensIn(part), 0);
  return v.is(Image, content) ? IMAGE_TOKENS : Math.ceil(JSON.stringify(content).length / CHARS_PER_TOKEN);
}
