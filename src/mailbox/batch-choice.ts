import { readHandle } from "../mesh/lease.ts";
import { type Moment, ridesAlong, triggers } from "./attention.ts";
import { fitting, MAX_BATCH_MESSAGES } from "./batch-text.ts";
import type { Recipient } from "./intake.ts";
import type { Mail } from "./mail.ts";

/** The mail to show at this moment. It is none unless some of it is worth a turn. Suspects go first, and alone. */
export function chooseBatch(
  { inbox, inFlight }: Recipient,
  moment: Moment,
  now: number,
  suspects: ReadonlySet<string>,
  deferred: ReadonlySet<string> = new Set(),
): Mail[] {
  const suspect = inbox.held.values().find(({ key }) => suspects.has(key) && !inFlight.has(key) && !deferred.has(key));
  if (suspect) return [suspect];
  const waiting = inbox.where(({ key, lane }) => !inFlight.has(key) && !deferred.has(key) && ridesAlong(lane, moment));
  const isDue = waiting.some(({ lane }) => triggers(lane, moment, inbox.preferences.attention));
  return isDue ? fitting(withRequestsApart(inReadingOrder(waiting)), MAX_BATCH_MESSAGES, now) : [];
}

/** A request that moves on takes its whole batch out of the context, and a DM that came with it would be shown again. */
function withRequestsApart(mails: Mail[]): Mail[] {
  const isRequest = (mail: Mail | undefined): boolean => mail?.route.kind === "anycast";
  return mails.filter((mail) => mail.lane === "ambient" || isRequest(mail) === isRequest(mails[0]));
}

/** Chatter goes last, so that it never holds up other mail. DMs keep the broker's order even if one was redelivered. */
function inReadingOrder(mails: Mail[]): Mail[] {
  const sequence = ({ lease }: Mail): number => (lease ? readHandle(lease).seq : 0);
  const dms = mails.filter(({ route }) => route.kind === "dm").sort((a, b) => sequence(a) - sequence(b));
  const ordered = mails.map((mail) => (mail.route.kind === "dm" ? (dms.shift() ?? mail) : mail));
  return ordered.sort((a, b) => Number(a.lane === "ambient") - Number(b.lane === "ambient"));
}
