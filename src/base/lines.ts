import { type Readable, Transform } from "node:stream";
import split from "split2";

/** A stream's lines. split2 searches a whole unfinished line again for each chunk, so chunks wait here for a line's end. */
export function linesOf(source: Readable): Readable {
  const waiting: Buffer[] = [];
  const release = (): Buffer => Buffer.concat(waiting.splice(0));
  const gather = new Transform({
    transform: (chunk: Buffer, _, done) => {
      waiting.push(chunk);
      done(null, chunk.includes("\n") ? release() : undefined);
    },
    flush: (done) => done(null, release()),
  });
  return source.pipe(gather).pipe(split("\n"));
}
