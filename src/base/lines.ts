import { type Readable, Transform } from "node:stream";
import split from "split2";

/** A stream's lines. split2 searches a whole unfinished line again for each chunk, so chunks wait here for a line's end. */
export function linesOf(source: Readable, options: split.Options = {}): Readable {
  let waiting: Buffer[] = [];
  let bytes = 0;
  const release = (): Buffer => {
    const whole = Buffer.concat(waiting);
    [waiting, bytes] = [[], 0];
    return whole;
  };
  const gather = new Transform({
    transform: (chunk: Buffer, _, done) => {
      waiting.push(chunk);
      bytes += chunk.length;
      done(null, chunk.includes("\n") || bytes > (options.maxLength ?? Infinity) ? release() : undefined);
    },
    flush: (done) => done(null, release()),
  });
  return source.pipe(gather).pipe(split("\n", options));
}
