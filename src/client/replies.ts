import { once } from "node:events";
import { commandLine } from "../api/command-line.ts";
import { Failure, type Problem } from "../api/errors.ts";
import type { JournalEvent } from "../api/events.ts";
import type { MeshChoice } from "../api/mesh-address.ts";
import type { OperatorMessage } from "../api/operator.ts";
import { isActive, isRetired } from "../api/seat-record.ts";
import { PARKED_NOTICE_PREFIX } from "../api/set-aside.ts";
import { pause } from "../base/time.ts";
import { readSeat, reasonOf } from "../seat/store.ts";
import { JournalReader } from "../store/journal/reader.ts";
import { changes, type Context } from "./daemon-client.ts";
import { status } from "./status.ts";

// What the journal says became of a message whose sender waits for the answer.

/** One seat's turn on the message. */
interface Turn {
  isShown: boolean;
  /** The calls of tools that send a message, but for those that failed. */
  sends: Set<string>;
  /** What the model last said in chat. */
  text: string;
  /** Nothing has followed that text, so it may be the turn's last. */
  mayBeOver: boolean;
  /** The seat has moved on to other mail. The event that marks our message as read follows a moment later. */
  isOver: boolean;
}

type Ending = { closingText: string } | { problem: Problem };

const SENDING_TOOLS = ["cotal_dm", "cotal_send", "cotal_anycast"];

export class AnswerWatch {
  readonly #id: string;
  readonly #recipientId: string | undefined;
  readonly #turns = new Map<string, Turn>();

  /** `recipientId` is the seat that the message went to. A role request has none, since any holder may take it. */
  constructor(messageId: string, recipientId: string | undefined) {
    this.#id = messageId;
    this.#recipientId = recipientId;
  }

  /** Gives an ending once it is clear that no answer will come as a message. */
  hear(event: JournalEvent): Ending | undefined {
    const { type, data, seat, seatId } = event;
    if (type === "mail.read") return data.ids.includes(this.#id) ? this.readBy(seat) : undefined;
    if (type === "mail.setAside" && data.id === this.#id && data.outcome === "parked")
      return { problem: { code: "parked", message: `${seat} has parked the message unread. ${data.reason}` } };
    if (
      type === "seat.state" &&
      data.code &&
      seatId === this.#recipientId &&
      ["stopped", "retired"].includes(data.state)
    )
      return { problem: { code: data.code, message: `${seat} is ${data.state}. ${data.reason}` } };
    this.#turns.set(seat, afterEvent(this.#turns.get(seat) ?? newTurn(), event, this.#id));
    return undefined;
  }

  /** Ends the wait only if the turn sent nothing. Otherwise it may have asked a peer, and may answer us in a later turn. */
  readBy(seat: string): Ending | undefined {
    const { sends, text } = this.#turns.get(seat) ?? newTurn();
    return sends.size === 0 ? { closingText: text } : undefined;
  }
}

function newTurn(): Turn {
  return { isShown: false, sends: new Set(), text: "", mayBeOver: false, isOver: false };
}

function afterEvent(turn: Turn, { type, data }: JournalEvent, id: string): Turn {
  const goingOn = { ...turn, mayBeOver: false, isOver: false };
  if (type === "mail.shown" && data.id === id) return turn.isShown ? goingOn : { ...newTurn(), isShown: true };
  if (type === "pi.started") return goingOn;
  if (turn.isOver) return turn;
  if (type === "mail.shown") return { ...turn, isOver: turn.isShown && turn.mayBeOver };
  if (type === "turn.reply") return { ...turn, text: data.text, mayBeOver: true };
  if (type === "pi.error" || type === "turn.note") return goingOn;
  // A call counts from its start, because a daemon that is killed may not have written its end.
  if (type === "tool.started")
    return SENDING_TOOLS.includes(data.name) ? { ...goingOn, sends: new Set([...turn.sends, data.callId]) } : goingOn;
  if (type === "tool.ended" && data.isError)
    return { ...turn, sends: new Set([...turn.sends].filter((callId) => callId !== data.callId)) };
  return turn;
}

export interface SentMessage {
  id: string;
  mesh: MeshChoice;
  isForRole: boolean;
  /** The seat of this home that it went to, if any. */
  seatId: string | undefined;
  /** The end of the journal just before it was sent. */
  after: number;
}

export type Answer = { reply: OperatorMessage } | { closingText: string };

// Far longer than the journal waits before it writes.
const JOURNAL_LAG_MS = 2000;
// A daemon that starts in the meantime is asked in the next round.
const ROUND_MS = 2000;

/** Waits for a message that answers the question, or for the news that none will come. Gives nothing at the deadline. */
export async function answerTo(
  context: Context,

  question: SentMessage,
  deadline: AbortSignal,
): Promise<Answer | undefined> {
  const { daemon, home } = context;
  const { id, mesh, isForRole, seatId } = question;
  const decided = new AbortController();
  const over = AbortSignal.any([deadline, decided.signal]);
  // One reader of a channel does not speak for the rest, and a peer that is no seat of ours leaves no events.
  const watching = seatId !== undefined || isForRole ? endingOf(context, question, over) : undefined;
  const firstReply = async (): Promise<OperatorMessage | undefined> => {
    for await (const _ of changes(home, "tasks", over)) {
      const reply = await daemon.call((api) => api.replyTo({ id }));
      if (reply) return reply;
    }
    return undefined;
  };
  const [first, ending] = await Promise.all([
    firstReply().finally(() => decided.abort()),
    watching?.finally(() => decided.abort()),
  ]);
  // A seat may have answered just before it stopped.
  const reply =
    first ?? (ending && (await daemon.call((api) => api.collectMail(daemon.on(mesh)).then(() => api.replyTo({ id })))));
  if (reply && !reply.id.startsWith(PARKED_NOTICE_PREFIX)) {
    await daemon.call((api) => api.markRead({ ids: [reply.id] }));
    return { reply };
  }
  if (ending && "problem" in ending) throw failureOf(ending.problem, id);
  if (reply) throw failureOf({ code: "parked", message: `${reply.from.name} has parked the message unread` }, id);
  return ending;
}

async function endingOf(
  context: Context,
  { id, seatId, after }: SentMessage,
  signal: AbortSignal,
): Promise<Ending | undefined> {
  const { home } = context;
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
    for await (const event of new JournalReader(home, { after, seatId }, true).follow(changes(home, "log", over))) {
      if (event.type === "seat.state" && event.seatId === seatId) tell(event.seat, event.data);
      const ending = watch.hear(event);
      if (ending) return ending;
    }
    return undefined;
  };
  // A daemon that is killed takes its last events with it, but the next one knows what has been read.
  const ask = async (): Promise<Ending | undefined> => {
    const [reader] = await readers(context, id, over);
    await pause(JOURNAL_LAG_MS, over);
    return reader === undefined || over.aborted ? undefined : watch.readBy(reader);
  };
  // A seat that was already waiting writes no new event, so its status is checked unless the answer comes quickly.
  const lookOnce = async (): Promise<void> => {
    await pause(JOURNAL_LAG_MS, over);
    if (seatId === undefined || over.aborted) return;
    const { seats } = await status(context, seatId);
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

/** Waits until a seat has read the message, here or on another host of a `shared` mesh. Empty if `signal` ends the wait. */
export async function readers(
  { daemon }: Context,
  messageId: string,
  signal: AbortSignal,
  shared?: MeshChoice,
): Promise<string[]> {
  const over = once(signal, "abort").then((): string[] => []);
  while (!signal.aborted) {
    const asked = daemon.call((api) =>
      api.readers({ messageId, waitMs: ROUND_MS, elsewhere: shared && daemon.on(shared) }),
    );
    const names = await Promise.race([asked, over]);
    if (names.length > 0) return names;
  }
  return [];
}
