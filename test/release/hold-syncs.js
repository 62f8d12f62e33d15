// A preload. While the folder HOLD_SYNCS has a file `session` or `spool`, a sync of that kind of file does not return.
// The spool is in the database, whose sync counts once it has mail that is finished.
// What the file held when its sync began is left beside it, in `session.syncing` or `spool.syncing`.
import { copyFileSync, existsSync, readFileSync, readlinkSync, renameSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const sample = await open(import.meta.filename);
const fileHandle = Object.getPrototypeOf(sample);
await sample.close();

for (const method of ["sync", "datasync"]) {
  const real = fileHandle[method];
  fileHandle[method] = async function () {
    const path = readlinkSync(`/proc/self/fd/${this.fd}`);
    const isSpool = path.endsWith("/state.db-wal") && readFileSync(path).includes('"finish"');
    const kind = isSpool ? "spool" : /\/(session)[^/]*\.jsonl$/.exec(path)?.[1];
    const hold = kind && join(process.env.HOLD_SYNCS, kind);
    if (hold && existsSync(hold)) {
      copyFileSync(path, `${hold}.part`);
      renameSync(`${hold}.part`, `${hold}.syncing`);
      while (existsSync(hold)) await sleep(10);
    }
    return real.call(this);
  };
}
