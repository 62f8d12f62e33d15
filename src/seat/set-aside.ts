import type { Advice } from "../api/command-line.ts";
import type { SetAsideMail } from "../api/set-aside.ts";
import { counted } from "../base/counted.ts";

/** Why a seat that is otherwise well needs a person, and what they can do. */
export function setAsideAdvice(name: string, mails: readonly SetAsideMail[]): Advice | undefined {
  const parked = mails.filter(({ outcome }) => outcome === "parked");
  const looping = mails.filter(({ outcome }) => outcome === "looping");
  const [latest] = parked.slice(-1);
  const partners = [...new Set(looping.map(({ from }) => from))].slice(0, 5).join(", ");
  const sentences = [
    latest &&
      `It has parked ${counted(parked.length, "message")}, the latest from ${latest.from} (id ${latest.id}). ${latest.reason.replace(/\.?$/, ".")}`,
    partners && `A loop of messages with ${partners} is held.`,
  ];
  const message = sentences.filter(Boolean).join(" ");
  if (!message) return undefined;
  return partners ? { message, fix: { lead: "Release it with:", command: "restart", seat: name } } : { message };
}
