import { unwatchFile, watchFile } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";

const POLL_MS = 1000;

/** Polls Pi's `auth.json`, which may be missing, replaced or a link, until the returned function is called. */
export function watchCredentials(changed: () => void): () => void {
  const folder = process.env.PI_CODING_AGENT_DIR?.replace(/^~(?=\/|$)/, homedir()) || join(homedir(), ".pi", "agent");
  const path = join(folder, "auth.json");
  // A missing file is reported once at the start, as if it had changed.
  const listener = ({ mtimeMs }: { mtimeMs: number }): void => (mtimeMs > 0 ? changed() : undefined);
  watchFile(path, { interval: POLL_MS, persistent: false }, listener);
  return () => unwatchFile(path, listener);
}

/** Pi 0.79 reads `auth.json` only at its start. Newer Pis notice a change, and have no `authStorage`. */
export function reloadCredentials({ modelRegistry }: ExtensionContext): void {
  (modelRegistry as { authStorage?: { reload: () => void } }).authStorage?.reload();
}
