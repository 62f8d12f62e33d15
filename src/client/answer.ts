import { commandLine } from "../api/command-line.ts";
import { Failure, type Problem } from "../api/errors.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import { isActive, isRetired } from "../api/seat-record.ts";
import { PARKED_NOTICE_PREFIX } from "../api/set-aside.ts";
import { pause } from "../base/time.ts";
import { JournalReader } from "../journal/reader.ts";
import type { Operator } from "../local/operator.ts";
import type { Route } from "../mesh/subjects.ts";
import { readSeat, reasonOf } from "../seat/store.ts";
import { AnswerWatch, type Ending } from "./answer-watch.ts";
import type { Context } from "./context.ts";
import { readers } from "./readers.ts";
import { look } from "./status.ts";

export interface Question {
  id: string;
  route: Route;
  /** The seat of this home that it went to, if any. */
  seatId: string | undefined;
  /** The end of the journal just before it was sent. */
  after: number;
}

export type Answer = { reply: OperatorMessage } | { closingText: string };

// Far longer than the journal waits before it writes.
const JOURNAL_LAG_MS = 2000;

/** Waits for a message that answers the question, or for the news that none will come. Gives nothing at the deadline. */
export async function answerTo(
  context: Context,
  operator: Operator,
  question: Question,
  deadline: AbortSignal,
): Promise<Answer | undefined> {
  const { id, route, seatId } = question;
  const decided = new AbortController();
  const over = AbortSignal.any([deadline, decided.signal]);
  // One reader of a channel does not speak for the rest, and a peer that is no seat of ours leaves no events.
  const watching = seatId !== undefined || route.kind === "anycast" ? endingOf(context, question, over) : undefined;
  const [first, ending] = await Promise.all([
    operator.replyTo(id, over).finally(() => decided.abort()),
    watching?.finally(() => decided.abort()),
  ]);
  // A seat may have answered just before it stopped.
  const reply = first ?? (ending && (await operator.storedReplyTo(id)));
  if (reply && !reply.id.startsWith(PARKED_NOTICE_PREFIX)) return { reply };
  if (ending && "problem" in ending) throw failureOf(ending.problem, id);
  if (reply) throw failureOf({ code: "parked", message: `${reply.from.name} has parked the message unread` }, id);
  return ending;
}

async function endingOf(
  context: Context,
  { id, seatId, after }: Question,
  signal: AbortSignal,
): Promise<Ending | undefined> {
  const { home, hosts } = context;
  const record = seatId === undefined ? undefined : readSeat(home, seatId);
  if (record && !isActive(record) && record.wish.code) {
    const state = isRetired(record) ? "retired" : "stopped";
    return {
      problem: {
        code: record.wish.code,
        message: `${record.settings.spec.name} is ${state}. ${reasonOf(home, record)}`,
      },
    };
  }
  const watch = new AnswerWatch(id, seatId);
  const done = new AbortController();
  const over = AbortSignal.any([signal, done.signal]);
  const tell = tellOfWaits(context.warn);
  const follow = async (): Promise<Ending | undefined> => {
    for await (const event of new JournalReader(home, { after, seatId }, true).follow(over)) {
      if (event.type === "seat.state" && event.seatId === seatId) tell(event.seat, event.data);
      const ending = watch.hear(event);
      if (ending) return ending;
    }
    return undefined;
  };
  // A daemon that is killed takes its last events with it, but the next one knows what has been read.
  const ask = async (): Promise<Ending | undefined> => {
    const [reader] = await readers(hosts, id, over);
    await pause(JOURNAL_LAG_MS, over);
    return reader === undefined || over.aborted ? undefined : watch.readBy(reader);
  };
  // A seat that was waiting already writes no event about it. A quick answer needs no such look.
  const lookOnce = async (): Promise<void> => {
    await pause(JOURNAL_LAG_MS, over);
    if (seatId === undefined || over.aborted) return;
    const { seats } = await look(context, seatId);
    for (const seat of seats) if (seat.id === seatId && !over.aborted) tell(seat.name, seat);
  };
  const following = follow();
  try {
    return await Promise.race([
      following,
      ask().then((ending) => ending ?? following),
      lookOnce().then(() => following),
    ]);
  } finally {
    done.abort();
  }
}

/** Says why a seat does not answer. Each kind of wait is told once. */
function tellOfWaits(
  warn: Context["warn"],
): (name: string, shown: { state: string; reason?: string | null; condition?: string | null }) => void {
  const told = new Set<string | undefined>();
  return (name, { state, reason, condition }) => {
    const kind = condition ?? reason ?? undefined;
    if (state !== "waiting" || !reason || told.has(kind)) return;
    told.add(kind);
    warn(`${name} is waiting. ${reason}`);
  };
}

function failureOf({ code, message }: Problem, id: string): Failure {
  return new Failure(
    code,
    `${message}\nThe message is stored (id ${id}), so do not send it again. See ${commandLine("status")}.`,
  );
}
