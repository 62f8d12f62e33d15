import * as v from "valibot";

const Entry = v.pipe(
  v.looseObject({
    type: v.string(),
    id: v.string(),
    parentId: v.nullable(v.string()),
    firstKeptEntryId: v.optional(v.nullable(v.string())),
    message: v.optional(v.looseObject({ role: v.string() })),
  }),
  v.check(({ type, message }) => type !== "message" || message !== undefined),
);
type Entry = v.InferOutput<typeof Entry>;
const ToolCall = v.object({ type: v.literal("toolCall"), id: v.string() });

/** One line after the header. It has no entry if it is not one. */
export interface SessionLine {
  bytes: Buffer;
  entry?: Entry;
  /** Pi skips what is not JSON, such as a line that a crash tore. It takes anything else for an entry. */
  isJson: boolean;
}

export function parseLines(body: Buffer): SessionLine[] {
  const lines: SessionLine[] = [];
  for (let start = 0; start < body.length;) {
    const end = body.indexOf("\n", start) + 1 || body.length;
    const bytes = body.subarray(start, end);
    start = end;
    try {
      const value: unknown = JSON.parse(bytes.toString());
      lines.push({ bytes, entry: v.is(Entry, value) ? value : undefined, isJson: true });
    } catch {
      lines.push({ bytes, isJson: false });
    }
  }
  return lines;
}

/** Whether each entry is new, and links to one before it. `lastId` is that of the entry before these lines. */
export function isChain(lines: readonly SessionLine[], lastId?: string): boolean {
  const seen = new Set([null, lastId]);
  return lines.every(({ entry, isJson }) => {
    if (!entry) return !isJson;
    const fits = seen.has(entry.parentId) && !seen.has(entry.id);
    seen.add(entry.id);
    return fits;
  });
}

/**
 * Pi follows `parentId` back from the last entry, and silently stops at one that is missing. This links the entry after
 * each gap to the one before it. Yields nothing if the links run in a circle.
 */
export function mendLines(lines: readonly SessionLine[]): Buffer[] | undefined {
  const ids = new Set(lines.map(({ entry }) => entry?.id));
  const calls = new Set(lines.flatMap(({ entry }) => callsIn(entry)));
  const parents = new Map<string, string | null>();
  const mended: Buffer[] = [];
  let previous: string | null = null;
  let afterGap: string | undefined;
  for (const { bytes, entry } of lines) {
    if (!entry || parents.has(entry.id)) continue;
    let next = entry;
    if (entry.parentId !== null && !ids.has(entry.parentId)) {
      next = { ...next, parentId: previous };
      afterGap = entry.id;
    }
    if (entry.firstKeptEntryId && !ids.has(entry.firstKeptEntryId))
      next = { ...next, firstKeptEntryId: afterGap ?? entry.firstKeptEntryId };
    if (entry.message?.role === "toolResult" && !calls.has(String(entry.message.toolCallId))) next = asNote(next);
    mended.push(next === entry ? bytes : Buffer.from(`${JSON.stringify(next)}\n`));
    parents.set(next.id, next.parentId);
    previous = next.id;
  }
  for (let id = previous, steps = 0; id !== null; id = parents.get(id) ?? null)
    if (++steps > parents.size) return undefined;
  return mended;
}

function callsIn(entry: Entry | undefined): string[] {
  const content = entry?.message?.content;
  return Array.isArray(content) ? content.flatMap((part) => (v.is(ToolCall, part) ? part.id : [])) : [];
}

/** Providers refuse a history in which a result has no call, so what it said is kept as text. */
function asNote({ id, parentId, timestamp, message }: Entry): Entry {
  const lead = { type: "text", text: `Output of an earlier ${String(message?.toolName)} call, whose record was lost:` };
  const content = [lead, ...(Array.isArray(message?.content) ? message.content : [])];
  return { type: "custom_message", customType: "cotal-pi-mended", content, display: true, id, parentId, timestamp };
}
