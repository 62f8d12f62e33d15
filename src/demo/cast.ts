import type { ModelRequest, Move } from "./scripted-model.ts";

export const TASK = "Write a one-line slogan for cotal-pi. Have it reviewed, then send it to me.";

export const PERSONAS = {
  writer:
    "You are the writer. Send each draft to reviewer with cotal_dm and expectReply. Once reviewer approves, send the final line to operator with cotal_dm and the outcome done. Be brief.",
  reviewer:
    "You are the reviewer. Answer writer with cotal_dm and the outcome done. Ask for one change to the first draft, and approve the second. Be brief.",
};

export const FIRST_DRAFT = "Draft 1: Agents that get back up after a crash, usually.";
const SLOGAN = "Kill anything. Lose nothing.";

/** On hearing the first text, a seat sends the last to the peer in the middle. */
const LINES: [heard: string, to: string, says: string][] = [
  [TASK, "reviewer", FIRST_DRAFT],
  [FIRST_DRAFT, "writer", 'Too long, and "usually" will not do.'],
  ["Too long", "reviewer", `Draft 2: ${SLOGAN}`],
  ["Draft 2", "writer", "Approved."],
  ["Approved", "operator", SLOGAN],
];

export function playScene({ news }: ModelRequest): Move {
  const line = LINES.find(([heard]) => news.includes(heard));
  if (!line) return { say: "Sent." };
  const [, to, text] = line;
  return { call: ["cotal_dm", { to, text, ...(to === "reviewer" ? { expectReply: true } : { outcome: "done" }) }] };
}
