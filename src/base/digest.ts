/** A short, stable stand-in for text that is too long or too free for a file name or a key. */
export function digest(text: string): string {
  // Loaded only now, since most commands never get here and the module is slow to load.
  const { createHash } = process.getBuiltinModule("node:crypto");
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}
