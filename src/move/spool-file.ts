import { writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { MIGRATIONS } from "../api/migrations.ts";
import { PRIVATE_FILE } from "../base/files.ts";
import type { Change } from "../mailbox/inbox.ts";
import type { Mail } from "../mailbox/mail.ts";

export interface NewPlace {
  isLocal: boolean;
  bodies: string;
  /** The principals of the operator there and here. */
  operator: { from: string; to: string };
}

export function writeSpool(path: string, changes: readonly Change[]): void {
  const lines = [{ version: MIGRATIONS.spool.length + 1 }, ...changes].map((line) => `${JSON.stringify(line)}\n`);
  writeFileSync(path, lines.join(""), { ...PRIVATE_FILE, flush: true });
}

/** An inbox as it is on another host. A local broker does not move, so no lease or place in its streams holds there. */
export function movedInbox(changes: readonly Change[], { isLocal, bodies, operator }: NewPlace): Change[] {
  const swap = (id: string): string => (id === operator.from ? operator.to : id);
  const body = (file?: string): string | undefined => file && join(bodies, basename(file));
  const moved = (mail: Mail): Mail => ({
    ...mail,
    // Any seat may be given another copy of such a request, and knows it by its sender.
    from: !isLocal && mail.lease?.source === "role" ? mail.from : { ...mail.from, id: swap(mail.from.id) },
    lease: isLocal ? undefined : mail.lease,
    file: body(mail.file),
  });
  const kept = changes.flatMap((change): Change[] => {
    if (change.type === "hold") return [{ ...change, mail: moved(change.mail) }];
    if (change.type === "setAside")
      return [{ ...change, entry: { ...change.entry, mail: moved(change.entry.mail), file: body(change.entry.file) } }];
    if (change.type === "contact") return [{ ...change, contact: { ...change.contact, id: swap(change.contact.id) } }];
    if (change.type === "finish" && isLocal) return [{ ...change, leases: undefined }];
    return change.type === "cursor" && isLocal ? [] : [change];
  });
  // Its inbox is older than any stream, so it gets the mail that comes before its first start here.
  const sinceEver: Change = {
    type: "cursor",
    channel: "@inbox",
    cursor: { created: new Date(0).toISOString(), seq: 0 },
  };
  return isLocal ? [...kept, sinceEver] : kept;
}
