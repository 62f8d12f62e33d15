// What the client's methods return, where that is more than a list.
import type { ItemCounts } from "./report.ts";
import type { Advice } from "./command-line.ts";
import type { JournalEvent, LogEntry } from "./events.ts";
import type { OperatorMessage } from "./operator.ts";
import type { Dialog } from "./pi-link.ts";
import type { SeatOutcome, SeatStatus } from "./status.ts";
import type { Need, Task, TaskState, TaskStep, TimeSpent } from "./task.ts";
import type { TeamStatus } from "./team-limits.ts";

export interface Sent {
  id: string;
  to: string;
  /** With `key`: an earlier task has that key, so nothing was sent, and `id` is that task's. */
  isRepeat?: boolean;
  committedBy?: string[];
  /** With `result`, the task as it ended or asked. */
  task?: Task;
  reply?: OperatorMessage;
  /** In place of a reply: the last chat text of a turn that sent no message. */
  closingText?: string;
}

export interface TaskList {
  tasks: Task[];
  /** How many the limit has left out. */
  more: number;
  /** For one task: its story, and the tasks that were handed on for it. */
  steps?: TaskStep[];
  children?: Task[];
  time?: TimeSpent;
  /** With `diff`: its change and those of the tasks that it handed on, as a patch. */
  diff?: string;
}

export interface Cancelled {
  /** The tasks that were open, and all that was handed on for them. */
  cancelled: Task[];
  /** The ended tasks, the missed dialogs and the parked messages that no longer need a person. */
  dismissed: Task[];
  dialogs: Need[];
  messages: Need[];
  /** The tasks that had ended and needed nobody. */
  unchanged: Task[];
}

export interface Retried {
  /** The new tasks. */
  tasks: Task[];
  /** The parked messages that have gone back to their seats. */
  messages: Need[];
}

export interface OpenQuestion {
  taskId: string;
  text: string;
}

export interface Answered {
  dialog: Dialog | null;
  question?: OpenQuestion;
  answered: boolean;
}

/** All is well if `needs` and `seats` are both empty, or with `until-idle` if `isDone`. */
export interface Waited {
  openTasks: number;
  needs: Need[];
  /** The seats that need a person. */
  seats: SeatStatus[];
  /** Why open tasks cannot go on, if that is what has ended the wait. */
  waits?: string[];
  /** The same as data. */
  waitAdvice?: Advice[];
  /** With `until-idle`: the person's own tasks, each as its latest retry. */
  counts?: Record<TaskState, number>;
  /** With `until-idle`: the same tasks, as the report counts them. */
  ownCounts?: ItemCounts;
  /** With `until-idle`: each of those is done or cancelled, and no seat needs a person. */
  isDone?: boolean;
}

/** With `until-idle`, `tasks` are those that were open at any time of the run, and `isDone` says that all went well. */
export interface TeamUp {
  seats: SeatOutcome[];
  warnings: string[];
  limits?: TeamStatus;
  /** The limits that were in force before, if this has changed them. */
  limitsBefore?: TeamStatus;
  tasks?: Task[];
  isDone?: boolean;
}

export interface Attachment {
  /** The seat's log so far. */
  recent: LogEntry[];
  /** Its events from then on. */
  events: AsyncIterable<JournalEvent>;
  status: () => Promise<SeatStatus>;
  prompt: (text: string) => Promise<void>;
  /** Ends the turn. */
  abort: () => Promise<void>;
  /** Answers that very dialog, and never one that has opened since. */
  answer: (dialog: Dialog, value: string) => Promise<void>;
  detach: () => void;
}

export interface Imported {
  seats: SeatStatus[];
  /** The host that they were exported from. */
  from: string;
  warnings: string[];
}

/** What `init --json` prints. */
export interface NewTeam {
  written: string[];
  /** The files that were there already, which the team uses as they are. */
  kept: string[];
  /** The project's commands, as far as they were found and can be run. */
  setup: string | null;
  verify: string | null;
  /** `reason` says why it is off. */
  sandbox: { isOn: boolean; hosts: string[]; reason: string | null };
  warnings: string[];
}
