import * as fc from "fast-check";

export async function dice(seed: number) {
  const throws = await fc.sample(fc.noBias(fc.nat(999)), { seed, numRuns: 20_000 });
  let next = 0;
  return (sides: number) => throws[next++ % throws.length]! % sides;
}
