import { readFileSync } from "node:fs";

// V8 gives back what it needed for starting only after some idle time.
export const SETTLE_MS = 30_000;

export type Samples = number[];

/** One line of the report. `verdict` is worked out from the medians. */
export interface Row {
  what: string;
  ours: string;
  beside: string;
  verdict: string;
  holds?: boolean;
}

export function median(samples: Samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)]! + sorted[Math.floor(sorted.length / 2)]!) / 2;
}

export function figure(value: number) {
  return value.toFixed(Math.abs(value) >= 100 ? 0 : Math.abs(value) >= 1 ? 1 : 2);
}

export function spread(samples: Samples, unit: string) {
  return `${figure(median(samples))} ${unit} (${figure(Math.min(...samples))} to ${figure(Math.max(...samples))})`;
}

export function ratioRow(what: string, [ours, other]: Samples[], beside: string, unit: string, atMost?: number): Row {
  const ratio = median(ours!) / median(other!);
  return {
    what,
    ours: spread(ours!, unit),
    beside: `${beside}: ${spread(other!, unit)}`,
    verdict: `${ratio.toFixed(2)}x${atMost ? `, target ${atMost}x` : ""}`,
    holds: atMost ? ratio <= atMost : undefined,
  };
}

/** Takes the probes in turn, so that a drift of the machine hits each alike. The first round only warms up. */
export async function alternate<T>(runs: number, ...probes: (() => T | Promise<T>)[]) {
  const samples: T[][] = probes.map(() => []);
  for (let run = 0; run <= runs; run++) {
    for (const [index, probe] of probes.entries()) {
      const sample = await probe();
      if (run > 0) samples[index]!.push(sample);
    }
  }
  return samples;
}

export async function timed(work: () => Promise<unknown>) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

export function pssMb(...pids: number[]) {
  const kilobytes = pids.map((pid) =>
    Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))![1]),
  );
  return kilobytes.reduce((sum, each) => sum + each) / 1024;
}

export function cpuSeconds(...pids: number[]) {
  const ticks = pids.flatMap((pid) =>
    readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1)!.split(" ").slice(11, 13),
  );
  return ticks.reduce((sum, each) => sum + Number(each), 0) / 100;
}
