import { appendFileSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { completeIdentity, Identity } from "../api/identity.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { OperatorMessage } from "../api/operator-message.ts";
import { ifPresent, PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";
import { decodeRecord, parseJsonLines, readRecord, versionOf, writeRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";
import { withLock } from "../base/lock.ts";
import type { Wire } from "../mesh/dial.ts";
import { decodeMessage, type Message } from "../mesh/envelope.ts";
import { reclaim, VERDICTS } from "../mesh/lease.ts";
import { pull } from "../mesh/pull.ts";
import { bindInbox } from "../mesh/topology.ts";

const IDENTITY = { schema: v.object({ identity: Identity }), migrations: MIGRATIONS.operatorIdentity };
const MESSAGE = { schema: OperatorMessage, migrations: MIGRATIONS.operatorMessage };

const PAGE = 256;

export async function operatorIdentity(home: Home): Promise<Identity> {
  const path = join(home.operator, "identity.json");
  const stored = (): Identity | undefined => readRecord(path, IDENTITY)?.identity;
  return (
    stored() ??
    underLock(home, async () => {
      const identity = stored() ?? completeIdentity();
      writeRecord(path, IDENTITY, { identity });
      return identity;
    })
  );
}

export function readOperatorInbox(home: Home): OperatorMessage[] {
  const path = inboxPath(home);
  const { entries } = parseJsonLines(ifPresent(() => readFileSync(path, "utf8")) ?? "");
  return entries.map((entry) => decodeRecord(path, MESSAGE, entry));
}

/** Moves the operator's mail from the broker into the one file that every command reads, and only then acknowledges it. */
export function drainOperatorInbox(home: Home, wire: Wire, identity: Identity): Promise<void> {
  return underLock(home, async () => {
    const consumer = await bindInbox(wire, identity);
    const due = consumer.num_pending + consumer.num_ack_pending;
    if (due === 0) return;
    await reclaim(wire, consumer, []);
    const known = new Set(readOperatorInbox(home).map(({ id }) => id));
    for (let more = true; more;) {
      const handles: string[] = [];
      const lines: string[] = [];
      await pull(wire, consumer, { batch: PAGE, wait: false }, (raw) => {
        const message = decodeMessage(raw);
        if (typeof message === "string") return void raw.respond(VERDICTS.reject);
        handles.push(raw.reply ?? "");
        if (message.id === "" || !known.has(message.id))
          lines.push(JSON.stringify({ version: versionOf(MESSAGE), ...toOperatorMessage(message, wire) }));
        known.add(message.id);
      }).done;
      // The first line break ends whatever a crash tore.
      if (lines.length > 0)
        appendFileSync(inboxPath(home), `\n${lines.join("\n")}\n`, { ...PRIVATE_FILE, flush: true });
      await Promise.all(handles.map((handle) => wire.nc.request(handle, VERDICTS.done, { timeout: 5000 })));
      more = handles.length > 0 && due > handles.length;
    }
  });
}

export function toOperatorMessage(
  { id, from, text, replyTo, contextId, ts }: Message,
  { space }: Wire,
): OperatorMessage {
  return { id, at: new Date(ts).toJSON() ?? new Date().toJSON(), space: space.name, from, text, replyTo, contextId };
}

function underLock<T>(home: Home, work: () => Promise<T>): Promise<T> {
  mkdirSync(home.operator, PRIVATE_FOLDER);
  return withLock(join(home.operator, "inbox.lock"), work);
}

function inboxPath(home: Home): string {
  return join(home.operator, "inbox.jsonl");
}
