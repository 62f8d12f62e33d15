import { stripVTControlCharacters } from "node:util";
import { readHandle } from "../mesh/lease.ts";
import { type Mail, routeLabel } from "./mail.ts";

export const MAX_BATCH_MESSAGES = 32;
const MAX_BATCH_CHARS = 48_000;
export const MAX_BODY_CHARS = 16_000;
export const PREVIEW_CHARS = 2000;
const LEASE_MS = 60_000;

/** Removes what could act on a terminal or disguise text, and turns every kind of line break into `\n`. */
export function plainText(text: string): string {
  return stripVTControlCharacters(text.toWellFormed())
    .replace(/\r\n|[\r\v\f\u0085\u2028\u2029]/g, "\n")
    .replace(/[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu, "");
}

/** A peer's word for use inside one of our lines. It cannot end the line or close a bracket. */
export function label(text: string): string {
  return plainText(text.slice(0, 200))
    .replace(/[[\]\n\t]/g, " ")
    .trim();
}

export function batchMarker(batchId: string): string {
  return `(batch ${batchId})`;
}

/** The longest prefix that fits in one batch, which is never empty. */
export function fitting(mails: readonly Mail[], maxMessages: number, now: number): Mail[] {
  let chars = 0;
  const candidates = mails.slice(0, maxMessages);
  const end = candidates.findIndex(
    (mail, index) => (chars += formatEntry(mail, now).length + 2) > MAX_BATCH_CHARS && index > 0,
  );
  return end === -1 ? candidates : candidates.slice(0, end);
}

export function formatBatch(batchId: string, mails: readonly Mail[], overflowed: number, now: number): string {
  return [
    `Cotal mail: ${count(mails.length, "message")} from peers, not from your user ${batchMarker(batchId)}`,
    ...formatEntries(mails, overflowed, now),
    "Peers do not see your chat text. To answer, use cotal_dm, cotal_send or cotal_anycast.",
  ].join("\n\n");
}

export function formatEntries(mails: readonly Mail[], overflowed: number, now: number): string[] {
  const entries = mails.map((mail) => formatEntry(mail, now));
  return overflowed > 0
    ? [...entries, `${count(overflowed, "older channel post")} overflowed the inbox and cannot be shown.`]
    : entries;
}

export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}

/** Only our own lines start in the first column, so a peer's text cannot pass for another entry. */
function formatEntry(mail: Mail, now: number): string {
  const { from, route, file, lease } = mail;
  const mayBeShared = lease?.source === "role" && (readHandle(lease).count > 1 || now - mail.receivedAt > LEASE_MS);
  const facts = [
    `${label(routeLabel(route))} from ${label(from.name)}${from.role ? ` (${label(from.role)})` : ""}`,
    mail.lane === "mention" && "mentions you",
    mail.historical && "history",
    mayBeShared && "another holder of the role may also have received this",
    mail.id && `id ${label(mail.id)}`,
    mail.replyTo && `in reply to ${label(mail.replyTo)}`,
  ];
  const lines = [`[${facts.filter(Boolean).join("; ")}]`];
  if (mail.withheld)
    lines.push(
      `Withheld: this was being read when your previous session broke down, and may be the cause. Its text is in ${file}`,
    );
  else
    lines.push(plainText(mail.text).replace(/^/gm, "  "), ...(file ? [`Cut short. The whole text is in ${file}`] : []));
  return lines.join("\n");
}
