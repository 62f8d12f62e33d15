import { adviceText, commandLine } from "../../api/command-line.ts";
import type { Dialog } from "../../api/pi-link.ts";
import { costAndTokens, dollars, roundDollars } from "../../api/report-text.ts";
import { about, type Costed, costed, spentBy, sum, tokenCount } from "../../api/spent.ts";
import {
  groupTeamStops,
  groupWarnings,
  type HomeStatus,
  isHeld,
  type SeatState,
  type SeatStatus,
  shownName,
} from "../../api/status.ts";
import { type Need, shortId } from "../../api/task.ts";
import type { TeamStatus } from "../../api/team-limits.ts";
import { byLandingBranch, describeBranch, type WorktreeStatus } from "../../api/worktree.ts";
import { counted } from "../../base/text.ts";
import { advised, fit, fitName, labelled, pad, table, widthOf } from "../layout.ts";
import { age, clock, type Colour, oneLine, paint, visible } from "../style.ts";
import { brief, needNote } from "./tasks.ts";

const BRANCH_HEADINGS = ["BRANCH", "AHEAD", "BEHIND", "FILES CHANGED", "NOT COMMITTED"];
const FILES_SHOWN = 15;

/** A row for each landing branch, or nothing. */
function branchTable(seats: readonly SeatStatus[], width: number): string[] {
  const rows = byLandingBranch(seats).map(({ seat, worktree: { branch, ahead, behind, changed, uncommitted } }) => {
    // Another project may have a branch of the same name.
    const shown = shownName(seat);
    const space = shown === seat.name ? "" : ` (${shown.slice(0, -seat.name.length - 1)})`;
    const label = branch ? branch + space : `${shown}: no branch`;
    return [fit(oneLine(label), Math.max(width - 46, 20)), ...[ahead, behind, changed, uncommitted].map(String)];
  });
  return rows.length > 0 ? table([BRANCH_HEADINGS.map((heading) => paint("dim", heading)), ...rows], width) : [];
}

function worktreeFacts(worktree: WorktreeStatus | null): [label: string, text: string][] {
  if (!worktree) return [];
  const files = worktree.files.slice(0, FILES_SHOWN).map((file) => oneLine(file));
  const more = worktree.changed > files.length ? [`and ${worktree.changed - files.length} more`] : [];
  return [
    ["branch", describeBranch(worktree)],
    ["changed", [...files, ...more].join("\n")],
  ];
}

export const STATE_COLOURS: Record<SeatState, Colour> = {
  starting: "cyan",
  idle: "green",
  working: "cyan",
  waiting: "yellow",
  backoff: "yellow",
  asleep: "dim",
  stopped: "red",
  retired: "red",
};
const HEADINGS = ["NAME", "STATE", "PROGRESS", "QUEUE", "RESTARTS", "COST", "NOW"];
const TASK_COLUMNS = 60;
const MAX_NEEDS = 20;
const LABEL_COLUMNS = 9;

/** The table, and under it whatever needs a person. `hidden` are retired seats that the table leaves out. */
export function statusScreen(
  seats: SeatStatus[],
  hidden: SeatStatus[],
  width: number,
  maxLines = Infinity,
  needs: readonly Need[] = [],
): string {
  const all = [...seats, ...hidden];
  const notes = [...attentionNotes(all, width), ...needNotes(needs, width), ...warningNotes(all, width)]
    .join("\n")
    .split("\n")
    .filter(Boolean);
  const branches = [...branchTable(seats, width), ...checkLines(seats, width)];
  const footer = [...notes, ...(notes.length > 0 && branches.length > 0 ? [""] : []), ...branches].slice(
    0,
    Math.floor(maxLines / 2),
  );
  const room = maxLines - footer.length - 3;
  const shown =
    seats.length <= room ? seats : seats.toSorted((a, b) => urgency(b) - urgency(a)).slice(0, Math.max(room - 1, 0));
  const rows = table(
    [HEADINGS.map((heading) => paint("dim", heading)), ...shown.map((seat) => statusRow(seat, width))],
    width,
  );
  const lines =
    seats.length > 0
      ? rows
      : [
          hidden.length > 0
            ? "No active seats. Add --all for the retired ones."
            : `No seats. Start one with: ${commandLine("spawn", [], ["--name", "NAME"])}`,
        ];
  if (shown.length < seats.length) lines.push(`and ${seats.length - shown.length} more`);
  return [...lines, ...(footer.length > 0 ? ["", ...footer] : [])].join("\n");
}

export function totalSpent(seats: readonly (Costed & { isListPrice: boolean })[]): string {
  const isListPrice = seats.some((seat) => seat.isListPrice && seat.costUsd > 0);
  return costAndTokens({ ...costed(sum(seats.map(spentBy))), isListPrice });
}

/** The last line. Its cost is that of all the seats, the retired ones too. */
export function totalsLine({ seats, openTasks, unreadMail }: HomeStatus, width: number): string {
  const spent = `${totalSpent(seats)} spent, ${counted(openTasks, "open task")}`;
  if (unreadMail === 0) return fit(`${spent}.`, width);
  const mail = `${counted(unreadMail, "unread message")}: ${commandLine("inbox", [], ["--unread"])}`;
  // A command that is cut cannot be pasted.
  return widthOf(`${spent}, ${mail}`) <= width ? `${spent}, ${mail}` : `${fit(`${spent}.`, width)}\n${mail}`;
}

/** In a team's folder, the seats of other projects are only counted. */
export function elsewhereLine({ project }: Pick<HomeStatus, "project">, width: number): string[] {
  const more = counted(project?.seatsElsewhere ?? 0, "more seat");
  return project?.seatsElsewhere
    ? [fit(`${more} outside this project: ${commandLine("status", [], ["--everywhere"])}`, width)]
    : [];
}

export function seatDetail(seat: SeatStatus, width: number, needs: readonly Need[] = []): string {
  const facts: [string, string | false | null][] = [
    ["pending", pendingText(seat)],
    ["task", seat.task && `${taskTexts(seat).join("\n")} (from ${seat.task.from})`],
    ["check", seat.verify],
    ["activity", seat.activity],
    ["tool", seat.tool && `${seat.tool.name}, for ${age(seat.tool.since)}`],
    ["progress", seat.lastProgressAt && `${age(seat.lastProgressAt)} ago`],
    ["queue", queue(seat) + (seat.inFlight.length > 0 ? `, ${seat.inFlight.length} in flight` : "")],
    [
      "cost",
      about(seat, dollars(seat.costUsd)) +
        (seat.maxCostUsd ? ` of ${dollars(seat.maxCostUsd)}` : "") +
        (seat.isListPrice ? ", at list prices" : ""),
    ],
    ["tokens", about(seat, tokenCount(seat.tokens)) + (seat.maxTokens ? ` of ${tokenCount(seat.maxTokens)}` : "")],
    [
      "estimate",
      seat.estimatedTokens > 0 && `${tokenCount(seat.estimatedTokens)}, for requests that reported no usage`,
    ],
    ["restarts", String(seat.restarts)],
    ["model", seat.model],
    ["role", seat.role],
    ["persona", seat.persona],
    ["team", seat.team],
    ["cwd", seat.cwd],
    ...worktreeFacts(seat.worktree),
    ["sandbox", seat.sandbox ? ["on", ...seat.sandbox.hosts, ...seat.sandbox.writable].join(", allows ") : null],
    ["mesh", `${seat.mesh}, ${seat.connected ? "connected" : "disconnected"}`],
    ["principal", seat.principal],
    ["pid", seat.pid !== null && `${seat.pid}${seat.foreground ? " (foreground)" : ""}`],
    ["session", seat.sessionFile],
    ...seat.warnings.map((warning): [string, string] => ["warning", warning]),
    ...seat.crashes.map(({ at, reason, stderr }): [string, string] => [
      "crash",
      [`${clock(at)} ${reason}`, ...stderr.split("\n").slice(-8)].join("\n").trim(),
    ]),
    ["next", nextStep(seat) ?? null],
  ];
  const label = (name: string): string => paint("dim", pad(name, LABEL_COLUMNS));
  const { state, advice } = seat;
  const lines = [
    advised(label("state"), advice ? { ...advice, message: `${state}: ${advice.message}` } : { message: state }, width),
    ...facts.flatMap(([name, value]) => (value ? labelled(label(name), visible(value), width) : [])),
  ];
  return [paint("bold", oneLine(seat.name)), ...lines, ...needNotes(needs, width)].join("\n");
}

export function dialogView({ question, choices, kind }: Dialog): string {
  const options =
    kind === "select"
      ? choices.map((choice, index) => `  ${index + 1}. ${oneLine(choice)}`)
      : [`  (${choices.join(" or ") || "any text"})`];
  return [visible(question), ...options].join("\n");
}

function statusRow(seat: SeatStatus, width: number): string[] {
  const disconnected = !seat.connected && ["idle", "working", "waiting", "asleep"].includes(seat.state);
  const now = seat.tool && !seat.dialog ? `${seat.tool.name} ${age(seat.tool.since)}` : (seat.reason ?? "");
  const work = [seat.activity && brief(seat.activity, TASK_COLUMNS), ...taskTexts(seat)];
  const doing = [pendingText(seat), now, ...work].filter(Boolean).join(" · ");
  return [
    fitName(oneLine(shownName(seat)), Math.max(width / 4, 8)),
    paint(STATE_COLOURS[seat.state], seat.state),
    seat.lastProgressAt ? `${age(seat.lastProgressAt)} ago` : "-",
    queue(seat),
    String(seat.restarts),
    about(seat, dollars(seat.costUsd)),
    oneLine(disconnected && seat.condition !== "disconnected" ? `Disconnected. ${doing}` : doing),
  ];
}

/** One seat stands for all of a team that have the same cause. */
export function attentionNotes(seats: readonly SeatStatus[], width: number): string[] {
  return groupTeamStops(seats.filter(({ needsPerson }) => needsPerson)).map(({ first, more }) => {
    const next = nextStep(first);
    const message = `${isHeld(first) ? "held" : first.state}: ${first.advice?.message ?? "disconnected"}`;
    const advice = { message, fix: first.advice?.fix };
    return advised(noteLabel("red", first, more), next ? { message: `${adviceText(advice)}\n${next}` } : advice, width);
  });
}

function warningNotes(seats: readonly SeatStatus[], width: number): string[] {
  return groupWarnings(seats).map(({ first, more, text }) =>
    labelled(noteLabel("yellow", first, more), visible(text), width),
  );
}

function noteLabel(colour: Colour, seat: SeatStatus, more: number): string {
  return paint(colour, `! ${fitName(oneLine(shownName(seat)), 24)}${more > 0 ? ` and ${more} more` : ""}`);
}

function needNotes(needs: readonly Need[], width: number): string[] {
  const more =
    needs.length > MAX_NEEDS ? [`and ${needs.length - MAX_NEEDS} more: ${commandLine("status", [], ["--json"])}`] : [];
  return [...needs.slice(0, MAX_NEEDS).map((need) => needNote(need, width)), ...more];
}

/** Its other tasks that are being checked, landed or reverted, and then the one that it is busy with. */
function taskTexts({ task, checks }: SeatStatus): string[] {
  const others = checks.filter(({ id }) => id !== task?.id).map(({ id, phase }) => `${phase} ${shortId(id)}`);
  if (!task) return others;
  const stage = checks.find(({ id }) => id === task.id)?.phase ?? (task.state === "asking" ? "asking about" : "");
  return [...others, `${stage} ${shortId(task.id)}: ${brief(task.text, TASK_COLUMNS)}`.trimStart()];
}

function pendingText({ afterTurn }: SeatStatus): string | null {
  return afterTurn && `${afterTurn}s after its turn`;
}

/** A line for each check, with the seats that have it. */
function checkLines(seats: readonly SeatStatus[], width: number): string[] {
  return [...Map.groupBy(seats, ({ verify }) => verify)].flatMap(([verify, [first, ...more]]) =>
    verify && first
      ? fit(
          oneLine(`Check of ${shownName(first)}${more.length > 0 ? ` and ${more.length} more` : ""}: ${verify}`),
          width,
        )
      : [],
  );
}

function nextStep({ ref: name, dialog, state, needsPerson }: SeatStatus): string | undefined {
  if (dialog) return commandLine("answer", [name]);
  return needsPerson && state === "retired"
    ? `${commandLine("restart", [name])} (add --new-session if its mail is the cause)`
    : undefined;
}

function urgency({ needsPerson, state }: SeatStatus): number {
  return needsPerson ? 2 : Number(state !== "asleep" && state !== "idle");
}

function queue({ queued, oldestQueuedAt }: SeatStatus): string {
  return queued > 0 && oldestQueuedAt ? `${queued} (${age(oldestQueuedAt)})` : String(queued);
}

/** A team's limits in words, such as "$1.20 spent of $10, until Sun 06:00". */
export function limitsLine(team: TeamStatus): string {
  const { budgetUsd, spentUsd, tokenBudget, tokens, until, maxAwake } = team;
  const time = { weekday: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
  return [
    budgetUsd !== null && about(team, `$${(spentUsd ?? 0).toFixed(2)} spent of ${roundDollars(budgetUsd)}`),
    tokenBudget !== null && about(team, `${tokenCount(tokens)} of ${tokenCount(tokenBudget)}`),
    until !== null && `until ${new Date(until).toLocaleString("en", time)}`,
    maxAwake !== null && (maxAwake > 0 ? `at most ${maxAwake} awake` : "any number awake"),
  ]
    .filter(Boolean)
    .join(", ");
}

export function teamLine(team: TeamStatus, width: number): string {
  return fit(`${limitsLine(team)}: ${oneLine(team.team)}`, width);
}
