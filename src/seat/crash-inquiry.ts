import type { CrashInquiry } from "../api/crash-inquiry.ts";

// Enough for two bad messages in a row. A Pi that dies of all its mail would otherwise park the whole inbox.
const MAX_REPRIEVES = 4;

/** Blames a suspect that was alone before a sound Pi when that Pi died. */
export function blame(inquiry: CrashInquiry | undefined, inFlight: string[], cause: string): CrashInquiry | undefined {
  const [key, ...others] = inFlight;
  if (!inquiry?.isPiSound || inquiry.culprit || key === undefined || others.length > 0) return undefined;
  if (!inquiry.suspects.includes(key) || inquiry.reprieves >= MAX_REPRIEVES) return undefined;
  const culprit = { key, reason: `It keeps killing its reader: ${cause}` };
  return { ...inquiry, culprit, reprieves: inquiry.reprieves + 1 };
}

/** Suspects the mail in flight, unless Pi has just died without it too. */
export function suspect(last: CrashInquiry | undefined, inFlight: string[]): CrashInquiry | undefined {
  const reprieves = (last?.reprieves ?? 0) + 1;
  if (inFlight.length === 0 || last?.isPiSound === false || reprieves > MAX_REPRIEVES) return undefined;
  return { suspects: inFlight, isPiSound: false, reprieves };
}

export function afterFinishing(inquiry: CrashInquiry, keys: string[], wasRead: boolean): CrashInquiry | undefined {
  const suspects = inquiry.suspects.filter((key) => !keys.includes(key));
  if (wasRead && suspects.length === 0) return undefined;
  const culprit = inquiry.culprit && suspects.includes(inquiry.culprit.key) ? inquiry.culprit : undefined;
  return { ...inquiry, suspects, culprit, reprieves: wasRead ? 0 : inquiry.reprieves };
}
