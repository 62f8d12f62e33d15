import { Readable } from "node:stream";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { linesOf } from "../../src/daemon/protocol.ts";

test("lines are the same however their bytes are cut into chunks, also in the middle of a character", async () => {
  const anyLines = fc.array(fc.string({ unit: fc.constantFrom("a", " ", "é", "語", "🙂"), minLength: 1 }));
  const property = fc.asyncProperty(anyLines, fc.integer({ min: 1, max: 9 }), async (lines, size) => {
    const bytes = Buffer.from(lines.join("\n"));
    const starts = Array.from({ length: Math.ceil(bytes.length / size) }, (_, index) => index * size);
    const source = Readable.from(starts.map((start) => bytes.subarray(start, start + size)));
    expect(await linesOf(source).toArray()).toEqual(lines);
  });
  await fc.assert(property, { seed: 18, numRuns: 100 });
});
