import type { Sender } from "../mesh/envelope.ts";
import type { Change } from "./inbox.ts";
import type { Arrival } from "./intake.ts";
import type { Mail, Thread, TurnMoment } from "./mail.ts";

/** A DM as the model wrote it. `id` is the same if the call is made again. */
export interface OutgoingDm {
  id: string;
  to: Sender;
  text: string;
  expectReply?: boolean;
  outcome?: "done" | "failed" | "question";
  /** The id that the model named. */
  replyTo?: string;
  /** The mail being read that it seems to answer. */
  answering?: Mail;
  thread?: Thread;
}

/** What a mailbox asks of the TaskService. A Pi without a daemon has none, and takes a task as plain mail. */
export interface TaskHooks {
  /** Whether the seat is free for one more role request. */
  readonly takesRequests: boolean;
  /** Lets an arrival in, perhaps under another key, or else says what becomes of it. */
  screen: (arrival: Arrival) => Arrival | Change[];
  /** The keys of mail that has to wait. */
  deferred: (moment: TurnMoment) => ReadonlySet<string>;
  /** A tool of the model is about to send a message with this id. */
  sending: (id: string) => void;
  /** The model is about to post this to a channel. */
  posting: (id: string, text: string) => void;
  /** Stores what showing this mail means, and gives lines to show before it. With none, the mail must be chosen again. */
  begin: (mails: readonly Mail[]) => string[] | undefined;
  /** Called when the inbox changes, or the part of it that the session holds. */
  changed: () => void;
  /** This mail has been read. What follows for its tasks is stored in the same transaction. */
  read: (keys: readonly string[]) => void;
  /** Whether a role request stays with the seat when it leaves the mesh. */
  keeps: (mail: Mail) => boolean;
  /** Whether another host may have this mail, so that it wakes nobody yet. */
  isUndecided: (mail: Mail) => boolean;
  /** Whether this mail, although read, is acknowledged only with its task's outcome. The TaskService then does that. */
  retains: (mail: Mail) => boolean;
  /** Whether the task that this mail belongs to has had its outcome. It is undefined for mail that belongs to none. */
  isConcluded: (mail: Mail) => boolean | undefined;
  idsStartingWith: (start: string) => string[];
  /** The text of a task that this seat has given. */
  textOfSent: (id: string) => string | undefined;
  /** Those who wait for the outcome of a task. */
  senders: () => Sender[];
  /** Each gives what the model is to be told, where that is not the usual. */
  sendLetter: (dm: OutgoingDm) => Promise<string | undefined>;
  sendRequest: (id: string, role: string, text: string, after?: string[]) => Promise<string | undefined>;
}
