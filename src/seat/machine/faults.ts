import type { Problem } from "../../api/errors.ts";
import type { CrashInquiry, SeatRecord } from "../../api/seat-record.ts";
import { doubling } from "../../base/time.ts";
import type { Fault, Machine } from "./types.ts";
import { withHalt, withWishMet } from "./wishes.ts";

// Enough for two bad messages in a row. A Pi that dies of all its mail would otherwise park the whole inbox.
const MAX_REPRIEVES = 4;

/** Blames a suspect message if it was the only one in flight when Pi died, and Pi is known to work without it. */
function blame(inquiry: CrashInquiry | undefined, inFlight: string[], cause: string): CrashInquiry | undefined {
  const [key, ...others] = inFlight;
  if (!inquiry?.isPiSound || inquiry.culprit || key === undefined || others.length > 0) return undefined;
  if (!inquiry.suspects.includes(key) || inquiry.reprieves >= MAX_REPRIEVES) return undefined;
  const culprit = { key, reason: `It keeps killing its reader: ${cause}` };
  return { ...inquiry, culprit, reprieves: inquiry.reprieves + 1 };
}

/** Suspects the mail in flight, unless Pi has just died without it too. */
function suspect(last: CrashInquiry | undefined, inFlight: string[]): CrashInquiry | undefined {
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

/** What a fault changes, and how long to wait before the next start. Pi is ended in any case. */
export type FaultResponse = Partial<Machine> & { backoffMs?: number };

const KEPT_CRASHES = 5;
const MAX_DELAY_MS = 30_000;
const MIN_SHORTAGE_DELAY_MS = 500;

export function respondToFault(machine: Machine, fault: Fault): FaultResponse {
  const { record, phase } = machine;
  const { name, limits } = record.settings.spec;
  const { problem } = fault;
  if (phase.name === "starting" && phase.start.checks === record.wish.generation) return failedCheck(record, fault);
  switch (fault.kind) {
    case "lasting":
      return { record: halted(record, "stop", problem) };
    case "takeover":
      return { setback: problem };
    case "switch":
      return { setback: problem, failedSwitches: (machine.failedSwitches ?? 0) + 1 };
    case "shortage":
      return { setback: problem, backoffMs: Math.max(limits["restart-delay"], MIN_SHORTAGE_DELAY_MS) };
    case "silence":
      return { setback: problem, record: { ...noted(record, fault), restarts: record.restarts + 1 } };
    case "overflow": {
      const full: Problem = {
        code: "context_full",
        message: `The context is full. ${problem.message.replace(/[^.!?]$/, "$&.")}`,
        fix: { lead: "The way on is:", command: "restart", seat: name, flags: ["--new-session"] },
      };
      return machine.overflowed
        ? { record: brokenDown(record, "stop", full, fault) }
        : { overflowed: true, setback: full };
    }
    case "crash":
      return crashed(noted(record, fault), fault);
  }
}

/** Someone asked for this start, so its failure is reported to them and is not retried. */
function failedCheck(record: SeatRecord, { problem, stderr }: Fault): FaultResponse {
  const { revertible, generation, by } = record.wish;
  const message = `${problem.message} ${stderr}`.trim();
  return revertible
    ? { record: withWishMet(record), rejection: { ...problem, message, generation, by } }
    : { record: halted(record, "stop", { ...problem, message }) };
}

function crashed(record: SeatRecord, fault: Fault): FaultResponse {
  const { limits } = record.settings.spec;
  const lines = fault.stderr.split("\n");
  const lastWords = (lines.findLast((line) => /error/i.test(line)) ?? lines.at(-1))?.trim().slice(0, 300);
  const cause = lastWords ? `${fault.problem.message} Last stderr: ${lastWords}` : fault.problem.message;
  const crashesInRow = record.crashesInRow + 1;
  const isSpent = crashesInRow > limits["max-restarts"];
  const maySearch = isSpent && limits["max-restarts"] > 0;
  const inquiry =
    blame(record.inquiry, fault.inFlight, cause) ?? (maySearch ? suspect(record.inquiry, fault.inFlight) : undefined);
  if (inquiry) {
    // If a message is to blame, the crashes are explained. Otherwise the next crash retires the seat.
    const counts = { crashesInRow: inquiry.culprit ? 0 : crashesInRow, restarts: record.restarts + 1 };
    return { record: { ...record, ...counts, inquiry }, setback: { message: cause } };
  }
  if (isSpent) {
    const setAside = record.inquiry?.isPiSound === false ? record.inquiry.suspects : [];
    const inFlight = [...new Set([...fault.inFlight, ...setAside])];
    const reason = crashesInRow === 1 ? cause : `Crashed ${crashesInRow} times in a row. ${cause}`;
    return {
      record: brokenDown(
        { ...record, crashesInRow, inquiry: undefined },
        "retire",
        { code: "crash_loop", message: reason },
        {
          ...fault,
          inFlight,
        },
      ),
    };
  }
  const base = doubling(limits["restart-delay"], crashesInRow - 2, MAX_DELAY_MS);
  // Jitter only lengthens a wait: a lock that a killed Pi left behind takes 10 s to lapse, and the budget must outlast it.
  const delayMs = Math.round(Math.min(base * (1 + fault.jitter / 4), Math.max(base, MAX_DELAY_MS)));
  return {
    record: { ...record, crashesInRow, restarts: record.restarts + 1 },
    setback: { message: cause },
    backoffMs: crashesInRow === 1 ? undefined : delayMs,
  };
}

function noted(record: SeatRecord, { at, problem, stderr }: Fault): SeatRecord {
  return { ...record, crashes: [...record.crashes, { at, reason: problem.message, stderr }].slice(-KEPT_CRASHES) };
}

/** The mail in flight is named, since it may be the cause. */
function brokenDown(record: SeatRecord, goal: "stop" | "retire", problem: Problem, { inFlight }: Fault): SeatRecord {
  const named = inFlight.length > 0 ? ` In flight: ${inFlight.join(", ")}.` : "";
  return halted({ ...record, suspects: inFlight }, goal, { ...problem, message: problem.message + named });
}

function halted(record: SeatRecord, goal: "stop" | "retire", { code, message, fix }: Problem): SeatRecord {
  return withHalt(record, { goal, when: "now", by: "seat", code, reason: message, fix });
}
