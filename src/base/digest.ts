import { createHash } from "node:crypto";

/** A short, stable stand-in for text that is too long or too free for a file name or a key. */
export function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}
