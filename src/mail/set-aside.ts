// Mail that is kept on the disk, unread and out of the way, until a person decides on it.
import { type ParkCause, PARKED_NOTICE_PREFIX, type SetAsideMail } from "../api/set-aside.ts";
import { digest } from "../base/text.ts";
import type { Draft } from "../mesh/envelope.ts";
import { label } from "./batch.ts";
import type { Change, Inbox } from "./inbox.ts";
import { type Mail, routeLabel, type SetAside } from "./mail.ts";

const MAX_REASON_CHARS = 500;
const CAUSES: Record<ParkCause, string> = {
  refused: "The provider refuses it.",
  empty: "The model's answers to it were empty.",
  crashes: "It keeps killing its reader.",
};

/** Which of the mail that is set aside: all that loops, or the messages with these ids. */
export type Selection = "looping" | { ids: readonly string[] };

export type Decision = "release" | "dismiss";

export function parked(mail: Mail, reason: string, file: string, at: number, cause?: ParkCause): SetAside {
  // A notice about a notice, or about the answer to one, could go back and forth for ever.
  const owesNotice = ![mail.id, mail.replyTo].some((id) => id?.startsWith(PARKED_NOTICE_PREFIX));
  return { mail, outcome: "parked", reason: reason.slice(0, MAX_REASON_CHARS), cause, at, file, owesNotice };
}

export function looping(mail: Mail, limit: number, at: number): SetAside {
  const reason = `It follows ${limit} messages that each answered the last, with no work in between`;
  return { mail, outcome: "looping", reason, at, file: mail.file, owesNotice: false };
}

/**
 * The id is the same at every try, so that the sender gets one copy. What the provider said is left out, since it may
 * quote the very words that it refuses.
 */
export function noticeFor({ mail, cause, at }: SetAside, principal: string): { id: string; draft: Draft } {
  const why = cause ? ` ${CAUSES[cause]}` : "";
  const text = `Automatic notice: your message ${label(mail.id)} was parked unread, and waits for a person.${why} Do not send it again, and do not answer this.`;
  const { id: replyTo, contextId, chain = 1 } = mail;
  return {
    id: PARKED_NOTICE_PREFIX + digest(`${principal} ${mail.key} ${at}`),
    draft: { route: { kind: "dm", to: mail.from.id }, text, replyTo, contextId, chain: chain + 1 },
  };
}

export function select({ setAside }: Inbox, which: Selection): SetAside[] {
  return [...setAside.values()].filter(({ outcome, mail }) =>
    which === "looping" ? outcome === which : which.ids.includes(mail.key) || which.ids.includes(mail.id),
  );
}

/** Released mail has no lease, since the broker has let it go. A person has acted, so its chain starts anew. */
export function changeFor(decision: Decision, { mail }: SetAside): Change {
  return decision === "release"
    ? { type: "hold", mail: { ...mail, lease: undefined, chain: undefined } }
    : { type: "finish", keys: [mail.key], shown: false };
}

export function summaryOf({ mail, outcome, reason, at, file }: SetAside): SetAsideMail {
  // A message with no id of its own, or a very long one, goes by its key.
  const id = mail.key.startsWith("hint:") ? mail.id : mail.key;
  return {
    id,
    outcome,
    from: mail.from.name,
    route: routeLabel(mail.route),
    reason,
    at: new Date(at).toISOString(),
    file: file ?? null,
  };
}
