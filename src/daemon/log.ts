// What the daemon writes to daemon.log.
import { readFileSync } from "node:fs";
import { SourceMap } from "node:module";
import { fileURLToPath } from "node:url";
import { inspect } from "node:util";
import { ifReadableNow } from "../base/files.ts";

/** An error with its frames in the source's own files. Node's --enable-source-maps would keep every map in memory. */
export function readableStack(error: unknown): string {
  const maps = new Map<string, SourceMap | undefined>();
  return inspect(error).replace(
    /((?:file:|\/)\S+\.[cm]?js):(\d+):(\d+)/g,
    (frame, url: string, line: string, column: string) => {
      if (!maps.has(url)) maps.set(url, readMap(url));
      const origin = maps.get(url)?.findOrigin(Number(line), Number(column));
      return origin && "fileName" in origin
        ? `${origin.fileName.replace(/^(\.\.\/)+/, "")}:${origin.lineNumber}:${origin.columnNumber}`
        : frame;
    },
  );
}

function readMap(url: string): SourceMap | undefined {
  const path = url.startsWith("file:") ? fileURLToPath(url) : url;
  return ifReadableNow(() => new SourceMap(JSON.parse(readFileSync(`${path}.map`, "utf8"))));
}

export function logError(error: unknown): void {
  console.error(new Date().toISOString(), readableStack(error));
}

/** For work that nobody waits for. */
export function logFailure(error: unknown): void {
  console.error(new Date().toISOString(), "Work in the background failed:", error);
}
