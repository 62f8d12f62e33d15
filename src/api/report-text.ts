// The wording of tasks, money and time that the terminal, the page and notifications share.
import { counted } from "../base/text.ts";
import { type Concern, type Item, type ItemCounts, ItemResult, type Report, type UnlandedWork } from "./report.ts";
import { about, type Costed, tokenCount } from "./spent.ts";
import { shortId, type Task } from "./task.ts";

export const FAILURES: ItemResult[] = ["failed", "unanswered", "parked"];

/** The headings under which the person's own tasks stand, the most urgent first. */
export const ITEM_GROUPS: { title: string; results: ItemResult[] }[] = [
  { title: "Failed", results: FAILURES },
  { title: "Blocked", results: ["blocked"] },
  { title: "Still open", results: ["asking", "reverting", "working", "queued"] },
  { title: "Landed", results: ["landed"] },
  { title: "Done", results: ["done"] },
  { title: "No change", results: ["noChange"] },
  { title: "Rejected", results: ["rejected"] },
  { title: "Cancelled", results: ["cancelled"] },
];
export const OTHERS_TITLE = "Sent by others";

export function countOf(counts: ItemCounts, results: readonly ItemResult[] = ItemResult.options): number {
  return results.reduce((sum, result) => sum + (counts[result] ?? 0), 0);
}

/** Whether the report may say that nothing needs the person. */
export function isAllWell({ needs, waits, unlanded, ownCounts, otherCounts }: Report): boolean {
  const failures = countOf(ownCounts, FAILURES) + countOf(otherCounts, FAILURES);
  return needs.length + waits.length + unlanded.length + failures === 0;
}

export function resultWord(result: ItemResult): string {
  return result === "noChange" ? "no change" : result;
}

/** The one word that says most of where a task stands. */
export function standingOf({ state, phase, rejected, landed, noChange }: Task): string {
  if (phase || state !== "done") return phase ?? state;
  return resultWord(rejected ? "rejected" : landed ? "landed" : noChange ? "noChange" : "done");
}

/** What a review has come to, once it has ended. */
export function verdictOf({ state, reason }: Task): string {
  if (reason !== null || (state !== "done" && state !== "failed")) return "gave no verdict";
  return state === "done" ? "approved" : "asked for changes";
}

/** The first line of a task's text, since the rest is the body of an issue. */
export function titleOf({ text }: Pick<Task, "text">): string {
  return /\S.*/.exec(text)?.[0] ?? "";
}

/** Such as "10 tasks: 8 done, 2 failed.", "$1.25 and 2M tokens in 7h 40m." and "1 crash, recovered." */
export function headline(report: Report): string[] {
  const { ownCounts, otherCounts, work, seats } = report;
  const crashed = seats.filter(({ crashes }) => crashes > 0);
  const crashes = crashed.reduce((sum, seat) => sum + seat.crashes, 0);
  const down = crashed.filter(({ hasRecovered }) => !hasRecovered).length;
  const outcome = down === 0 ? "recovered" : `and ${counted(down, "seat")} did not come back`;
  return [
    countOf(ownCounts) === 0 && countOf(otherCounts) > 0 ? "No tasks of yours." : tally(ownCounts),
    `${costAndTokens(report)}${work ? ` in ${span(Date.parse(work.to) - Date.parse(work.from))}` : ""}.`,
    ...(crashes > 0 ? [`${counted(crashes, "crash", "crashes")}, ${outcome}.`] : []),
  ];
}

export function tally(counts: ItemCounts): string {
  const total = countOf(counts);
  const each = ItemResult.options
    .flatMap((result) => (counts[result] ? `${counts[result]} ${resultWord(result)}` : []))
    .join(", ");
  return total === 0 ? "No tasks." : `${counted(total, "task")}: ${each}.`;
}

/** What came of a task, or where it stands. */
export function outcomeOf({ state, phase, to, seat, answer, reason, question, retriedAs }: Task): string {
  const again = retriedAs ? `Sent again as ${shortId(retriedAs)}. ` : "";
  if (phase === "blocked") return "Waits for other tasks.";
  if (state === "queued") return `Waits for ${to}.`;
  if (state === "asking") return `Asks: ${question}`;
  if (phase === "reviewing") return "Waits for its review.";
  if (phase === "reverting") return "Is being reverted.";
  if (phase) return "Is being checked.";
  if (state === "working") return answer ?? `${seat} has it.`;
  return again + (state === "unanswered" ? "Gave no answer." : (reason ?? answer ?? ""));
}

/** The agent's last words on a task that is not done, unless they are its question or its answer, which are shown anyway. */
export function otherLastWords({ state, lastSaid, question, answer }: Task): string | null {
  const isShown = (text: string | null): boolean => lastSaid !== null && text?.trim().endsWith(lastSaid) === true;
  return state === "done" || isShown(question) || isShown(answer) ? null : lastSaid;
}

/** As `outcomeOf`, after its commits and a count of what is folded into it. */
export function itemOutcome({ task, folded, commits, isMerged, waitsFor }: Item): string {
  const reviews = folded.filter(({ isReview }) => isReview).length;
  const retries = [task, ...folded].filter(({ retryOf }) => retryOf).length;
  const handedOn = folded.filter(({ parent, isReview }) => parent && !isReview);
  const failed = handedOn.filter(({ state }) => FAILURES.includes(state)).length;
  const notes = [
    handedOn.length > 0 && `${handedOn.length} handed on${failed > 0 ? `, of which ${failed} failed` : ""}`,
    reviews > 0 && counted(reviews, "review"),
    retries > 0 && counted(retries, "retry", "retries"),
  ].filter(Boolean);
  return [
    ...(isMerged ? ["merged"] : []),
    ...commits.map(({ hash }) => hash.slice(0, 8)),
    ...(notes.length > 0 ? [`(${notes.join(", ")})`] : []),
    waitsFor.length > 0 ? `Waits for ${waitsFor.join(", ")}.` : outcomeOf(task),
  ].join(" ");
}

/** The protected files that what has landed for an item needed to change, to pass its check. */
export function protectedEditsOf({ task, folded }: Item): string[] {
  const landed = [...folded, task].filter((each) => each.landed && !each.rejected);
  return [...new Set(landed.flatMap(({ protectedEdits }) => protectedEdits))];
}

/** The name to put before a need's text. That of a task which blocks others, or was not reverted, begins with it already. */
export function needName({ kind, taskId }: Pick<Concern, "kind" | "taskId">, { items }: Report): string | undefined {
  if (!taskId || kind === "blocking" || kind === "notReverted") return undefined;
  return items.find(({ task }) => task.id === taskId)?.task.key ?? shortId(taskId);
}

export function describeUnlanded({ branch, key, subject, commits, uncommitted }: UnlandedWork): string {
  const amounts = [
    commits > 0 && counted(commits, "commit"),
    uncommitted.length > 0 && `${counted(uncommitted.length, "file")} not committed`,
  ];
  return `${branch}${key ? ` (${key})` : ""}: ${amounts.filter(Boolean).join(", ")}.${subject && ` ${subject}`}`;
}

export function dollars(amount: number): string {
  return `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`;
}

/** Such as "~$1.25 at list prices and ~2M tokens". */
export function costAndTokens(spent: Costed & { isListPrice?: boolean }): string {
  const cost = about(spent, dollars(spent.costUsd)) + (spent.isListPrice ? " at list prices" : "");
  return spent.tokens > 0 ? `${cost} and ${about(spent, tokenCount(spent.tokens))}` : cost;
}

/** A limit as a person would type it: $10, or $0.50. */
export function roundDollars(amount: number): string {
  return Number(amount.toFixed(2)) === amount && !Number.isInteger(amount) ? dollars(amount) : `$${amount}`;
}

export function span(ms: number): string {
  const minutes = Math.floor(ms / 60_000);
  const hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${Math.max(Math.round(ms / 1000), 1)}s`;
  if (hours < 1) return `${minutes}m`;
  return hours < 48 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** In local time, such as "Fri Jan 30 22:00". */
export function dayAndTime(at: string | number): string {
  const time = new Date(at);
  return `${time.toDateString().slice(0, 10)} ${time.toTimeString().slice(0, 5)}`;
}
