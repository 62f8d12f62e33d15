// What the journal says became of a message whose sender waits for the answer.
import type { Problem } from "../api/errors.ts";
import type { JournalEvent } from "../api/events.ts";

/** One seat's turn on the message. */
interface Turn {
  isShown: boolean;
  /** The calls of tools that send a message, but for those that failed. */
  sends: Set<string>;
  /** What the model last said in chat. */
  text: string;
  /** Nothing has followed that text, so it may be the turn's last. */
  mayBeOver: boolean;
  /** The seat has gone on to other mail. The word that ours is read comes a moment later. */
  isOver: boolean;
}

export type Ending = { closingText: string } | { problem: Problem };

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

  /** A turn that sent anything may have asked a peer, whose answer will start the turn that answers us. */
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
