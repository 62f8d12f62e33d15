import { label } from "./batch-text.ts";
import type { Recipient } from "./intake.ts";

const MAX_NAMED = 10;

/** A line for the model on who has had no answer, if anyone. `answered` holds the keys in flight that have had one. */
export function whoWaits({ inbox, inFlight }: Recipient, answered: ReadonlySet<string>): string | undefined {
  const beingRead = inbox.where(({ key, lane }) => lane === "direct" && inFlight.has(key) && !answered.has(key));
  const read = [...inbox.contacts.values()].flatMap(({ name, open }) =>
    open && inbox.finished.get(open.replyTo) ? { from: { name }, id: open.replyTo } : [],
  );
  const names = [...read, ...beingRead]
    .slice(-MAX_NAMED)
    .map(({ from, id }) => `${label(from.name)} (id ${label(id)})`);
  return names.length > 0 ? `Cotal mail not yet answered at this point: ${names.join(", ")}.` : undefined;
}
