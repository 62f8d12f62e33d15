// What each command takes and gives. Its flags, and the client's types and checking, come from here.
import * as v from "valibot";
import { UsageError } from "../base/errors.ts";
import { TaskKey } from "./backlog.ts";
import type { LogEntry } from "./events.ts";
import { checked, commaList, Text } from "./grammar.ts";
import { LineCount, Moment, Timeout, wholeNumber } from "./limits.ts";
import type { OperatorMessage } from "./operator.ts";
import {
  amount,
  AnyText,
  callback,
  type Checked,
  checkOptions,
  duration,
  type Given,
  list,
  type OptionTable,
  SIGNAL,
  Texts,
  textual,
  toggle,
} from "./options.ts";
import type { TeamUp } from "./results.ts";
import { CHANGEABLE_OPTIONS, MESH_OPTIONS, SEAT_OPTIONS } from "./seat-options.ts";
import { UNSUPPORTED } from "./seat-spec.ts";
import type { SeatStatus } from "./status.ts";
import { FINER_STATES, type Task, TaskState } from "./task.ts";
import { TEAM_LIMIT_OPTIONS } from "./team-limits.ts";

interface Command {
  /** The method's arguments in order, before its options. */
  args?: Record<string, v.GenericSchema>;
  options?: OptionTable;
  refused?: Record<string, string>;
}

export type Sink = { write: (bytes: Uint8Array, done: (error?: Error | null) => void) => unknown };

const MaybeText = v.optional(AnyText);
const OneOrMore = v.union([v.string(), Texts], "must be text, or a list of texts");
const TextOrStream = v.custom(
  (given) => typeof given === "string" || Symbol.asyncIterator in Object(given),
  "must be text or a stream",
);
const PathOrSink = v.custom<string | Sink>(
  (given) => typeof given === "string" || typeof Object(given).write === "function",
  "must be a path or a stream",
);
const STATE_WORDS = [...TaskState.options, ...Object.keys(FINER_STATES), "open", "ended"];
const States = commaList(v.picklist(STATE_WORDS, `must be among ${STATE_WORDS.join(", ")}`));
const ServiceKind = v.picklist(["systemd", "launchd"], "must be systemd or launchd");

const since = textual(
  Moment,
  "WHEN",
  "Only from this long ago (8h), from this time of day (22:00), or from this ISO time",
);
const now = toggle("Cut off a turn that is running");

const everywhere = toggle("Mean the whole home, also in a team's folder");

export const COMMANDS = {
  accept: { args: { ids: OneOrMore } },
  add: {
    args: { file: TextOrStream },
    options: {
      to: textual(Text, "TARGET", "The seat or @role that does the items (the team's only role that builds)"),
      "dry-run": toggle("Show how the file is understood, and add nothing"),
      ...MESH_OPTIONS,
    },
  },
  answer: {
    args: { name: AnyText, value: MaybeText },
    options: { deny: toggle("Dismiss the dialog, whatever its kind") },
  },
  attach: {
    args: { name: AnyText },
    options: {
      tui: toggle("Pause the seat and open its session in Pi's own terminal interface, until you quit"),
      /** Hears that a turn has to finish first. */
      onPausing: callback<() => void>(),
    },
  },
  autocomplete: {},
  cancel: { args: { ids: OneOrMore } },
  doctor: { options: MESH_OPTIONS },
  down: {
    options: {
      /** Stops only the team in this file. */
      file: { schema: AnyText },
      drain: toggle("Let the current turns finish first"),
      timeout: duration(Timeout, "With --drain, stop turns that still run after this long"),
    },
  },
  events: {
    options: {
      seat: { schema: AnyText },
      task: { schema: AnyText },
      /** Begins after the event with this `seq`. With neither this nor `since`, it begins now. */
      after: { schema: v.pipe(v.number("must be a number"), v.integer("must be a whole number")) },
      since,
      /** Ends the stream, after what has been written by then. */
      signal: SIGNAL,
    },
  },
  export: {
    args: { names: OneOrMore },
    options: {
      all: toggle("Export every seat that is not retired"),
      now,
      /** The path of a file, or a stream such as a process's stdin. A stream is left open. */
      output: { ...textual(PathOrSink, "FILE", "Write to this file, and not to stdout"), char: "o" },
      /** Gives the export up. Seats that it has reached stay paused. */
      signal: SIGNAL,
    },
  },
  import: {
    args: { archive: TextOrStream },
    options: { cwd: textual(Text, "DIR", "Where the project is on this host, if not at the same path") },
  },
  inbox: {
    options: {
      unread: toggle("Only the messages that no command has shown you yet"),
      since,
      /** Reads this channel instead of the operator's own messages. */
      channel: { schema: AnyText },
      /** Follows. The messages then go here instead of into the result, and the call returns only when `signal` aborts. */
      onMessage: callback<(message: OperatorMessage) => unknown>(),
      signal: SIGNAL,
      ...MESH_OPTIONS,
    },
  },
  init: {},
  link: { options: MESH_OPTIONS },
  logs: {
    args: { name: MaybeText },
    options: {
      since,
      lines: { ...amount(LineCount, "COUNT", "Only the last so many entries"), char: "n", aliases: ["limit"] },
      task: textual(AnyText, "ID", "Only what was done for this task"),
      /** The entries then go here a page at a time, instead of into the result. The next page waits for its promise. */
      onEntries: callback<(entries: LogEntry[]) => unknown>(),
    },
  },
  pause: {
    args: { names: OneOrMore },
    options: { all: toggle("Pause every seat"), now, reason: textual(Text, "TEXT", "Why, which status then shows") },
  },
  reject: { args: { ids: OneOrMore } },
  reload: {},
  report: {
    options: {
      since,
      html: textual(Text, "FILE", "Also write a page with each task's diff, review and check, and a timeline"),
      everywhere,
      /** How many tasks of each result `items` may hold. By default it holds all. */
      limit: { schema: amount(wholeNumber(1, 1_000_000), "COUNT", "").schema },
    },
  },
  restart: {
    args: { name: AnyText },
    options: {
      "new-session": toggle("Start an empty session, keeping identity and unread mail"),
      "update-env": toggle("Capture the environment again from this shell"),
      "unset-env": list(Texts, "NAME", "Take a variable away from the seat"),
      ...CHANGEABLE_OPTIONS,
      model: { ...CHANGEABLE_OPTIONS.model, summary: "Go on with this model, in the same session" },
    },
  },
  resume: {
    args: { names: OneOrMore },
    options: {
      all: toggle("Resume every paused seat"),
      force: toggle("Also start a seat that was exported. Be sure that it runs nowhere else"),
    },
  },
  retire: {
    args: { names: OneOrMore },
    options: {
      all: toggle("Retire every seat, or in a team's folder that project's. With --purge, also those already retired"),
      everywhere,
      drain: toggle("Let the current turn finish first"),
      purge: toggle("Also delete session, logs and mail, and a worktree that holds no work"),
    },
  },
  retry: {
    args: { ids: OneOrMore },
    options: {
      note: textual(Text, "TEXT", "Send it back with this comment, to go on in its session and from its work"),
      ...MESH_OPTIONS,
    },
  },
  run: {
    args: { task: AnyText },
    options: {
      ...SEAT_OPTIONS,
      name: { ...SEAT_OPTIONS.name, summary: "The seat's name (run- and four digits)" },
      timeout: duration(Timeout, "Fail the task after this long (off)"),
      onReady: callback<(seat: SeatStatus) => void>(),
      /** Cancels the task. */
      signal: SIGNAL,
    },
    refused: UNSUPPORTED,
  },
  send: {
    args: { target: AnyText, text: TextOrStream },
    options: {
      wait: toggle("Wait until the agent has read the message and finished its turn"),
      reply: toggle("Wait for the answer, and print it. If the agent only answers in its chat, print that"),
      task: toggle("Send it as a task, which must end with an outcome. A role request always is one"),
      result: {
        ...toggle(
          "Send it as a task, wait until it ends or asks, print the final answer, and exit 0 only if it is done",
        ),
        excludes: "reply",
      },
      key: textual(TaskKey, "KEY", "Send it as a task with this key, unless the project has had one with that key"),
      after: list<string | string[]>(
        v.pipe(
          OneOrMore,
          v.transform((ids) => [ids].flat()),
        ),
        "ID",
        "Send it as a task that begins once this one is done",
      ),
      timeout: duration(Timeout, "How long to wait (10m, or no limit with --result)"),
      /** Hears the message's id once it is stored, before any wait. */
      onSent: callback<(id: string) => void>(),
      ...MESH_OPTIONS,
    },
  },
  service: {
    options: {
      kind: { ...textual(ServiceKind, "KIND", "The service manager (this system's)"), choices: ServiceKind.options },
    },
  },
  spawn: {
    options: {
      ...SEAT_OPTIONS,
      /** The call then returns only when the seat has retired. */
      foreground: toggle("Show the seat's log, and retire the seat when this command ends"),
      onReady: callback<(seat: SeatStatus) => void>(),
      /** Retires a seat in the foreground. */
      signal: SIGNAL,
    },
    refused: UNSUPPORTED,
  },
  status: {
    args: { name: MaybeText },
    options: {
      all: toggle("Include retired seats"),
      check: toggle(
        "Exit 1 if a seat or a task needs a person, or a task waits for a stopped seat or for nobody's role",
      ),
      everywhere,
      mesh: { ...toggle("Show the seats of every host on the mesh"), excludes: "all" },
      ...MESH_OPTIONS,
    },
  },
  tasks: {
    args: { id: MaybeText },
    options: {
      state: list<string | string[]>(
        States,
        "STATES",
        "Only these states, such as failed,landed,rejected, or open or ended",
      ),
      skipReviews: { schema: v.boolean() },
      since,
      diff: toggle("With an id, show the task's change as a patch"),
      limit: {
        ...amount(
          wholeNumber(1, 1_000_000),
          "COUNT",
          "Show this many, open tasks and the latest first (100, or all with --json)",
        ),
        char: "n",
        aliases: ["lines"],
      },
      everywhere,
      /** A list then goes here a page at a time, instead of into the result. The next page waits for its promise. */
      onTasks: callback<(tasks: Task[]) => unknown>(),
    },
  },
  up: {
    args: { file: MaybeText },
    options: {
      "dry-run": toggle("Show what would change, and change nothing"),
      ...TEAM_LIMIT_OPTIONS,
      replicas: SEAT_OPTIONS.replicas,
      /** The call then returns when the seats have stopped. The options below need this one. */
      foreground: {
        ...toggle("Run the seats in this process and show their log. SIGTERM lets turns finish, and stops them"),
        excludes: "dry-run",
      },
      "until-idle": toggle(
        "With --foreground, exit when nothing more can happen without a person, with 0 only if every task is done",
      ),
      onReady: callback<(up: TeamUp) => void>(),
      /** Lets the turns finish, and stops the seats. */
      signal: SIGNAL,
      /** Stops them at once. */
      forceSignal: SIGNAL,
    },
  },
  wait: {
    options: {
      timeout: duration(Timeout, "How long to wait (no limit)"),
      "until-idle": toggle(
        "Wait on until nothing more can happen without you, and exit 0 only if all your tasks are done",
      ),
      since: {
        ...since,
        summary: "With --until-idle, leave out the tasks that had ended by then (the same as report)",
      },
      everywhere,
    },
  },
} satisfies Record<string, Command>;

/** The groups of `--help` and of the manual's page of commands. Every command is in exactly one. */
export const COMMANDS_BY_JOB: Record<string, string[]> = {
  "GET STARTED": ["demo", "init", "doctor"],
  "START SEATS": ["up", "spawn", "run", "restart", "resume"],
  "GIVE THEM WORK": ["add", "send", "answer", "accept", "reject", "attach", "retry", "cancel"],
  "SEE WHAT THEY DO": ["status", "tasks", "report", "inbox", "logs", "wait"],
  "STOP SEATS": ["pause", "down", "retire"],
  "MOVE SEATS": ["export", "import"],
  "SET UP THIS MACHINE": ["service", "reload", "link", "autocomplete"],
};

export type CommandName = keyof typeof COMMANDS;
type TableOf<Name extends CommandName> = (typeof COMMANDS)[Name] extends { options: infer Table extends OptionTable }
  ? Table
  : never;

/** A command's options as a caller gives them, and as its method gets them. */
export type OptionsOf<Name extends CommandName> = Given<TableOf<Name>>;
export type CheckedOf<Name extends CommandName> = Checked<TableOf<Name>>;
/** The arguments of a call of the client, with its options checked and always present. */
export function checkArguments(name: CommandName, given: readonly unknown[]): unknown[] {
  const { args = {}, options, refused }: Command = COMMANDS[name];
  const values = Object.entries(args).map(([arg, schema], index) => {
    if (given[index] === undefined && !v.is(schema, undefined)) throw new UsageError(`${name} needs its ${arg}.`);
    return checked(schema, given[index], arg);
  });
  if (options) values.push(checkOptions(options, given[values.length] ?? {}, refused));
  if (given.slice(values.length).some((extra) => extra !== undefined)) {
    const takes = [...Object.keys(args), ...(options ? ["options"] : [])];
    throw new UsageError(`Too many arguments. Call it as ${name}(${takes.join(", ")}).`);
  }
  return values;
}
