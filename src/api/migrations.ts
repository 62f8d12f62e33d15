import * as v from "valibot";
import type { Migration } from "../base/records.ts";

const FIRST_ENV = "first";

const SeatV1 = v.looseObject({
  spec: v.looseObject({}),
  wanted: v.picklist(["running", "asleep", "stopped", "retired"]),
  haltedByPerson: v.boolean(),
});

const seatWithWish: Migration = (stored) => {
  const { spec, identity, ownsInbox, sessionId, wanted, reason, haltedByPerson, stoppedAsleep, ...rest } = v.parse(
    SeatV1,
    stored,
  );
  const goal = ({ running: "run", asleep: "run", stopped: "stop", retired: "retire" } as const)[wanted];
  // In that format, `down` was the only way for a person to stop a seat.
  const by = goal === "run" ? "person" : !haltedByPerson ? "seat" : goal === "stop" ? "down" : "person";
  const wasErased = goal === "retire" && haltedByPerson;
  return {
    ...rest,
    wish: { generation: 1, goal, when: "now", by, reason: goal === "run" ? undefined : reason },
    met: 1,
    settings: { spec, identity, ownsInbox, sessionId, envId: wasErased ? undefined : FIRST_ENV },
    asleep: wanted === "asleep" || (wanted === "stopped" && stoppedAsleep === true),
  };
};

const TaskV1 = v.looseObject({ state: v.string(), ending: v.optional(v.looseObject({ state: v.string() })) });

const taskWithStage: Migration = (stored) => {
  const { state, question, awaitsCheck, ending, isClaimed, hasMovedOn, isStranded, cues, ...rest } = v.parse(
    TaskV1,
    stored,
  );
  const active = (): object => {
    if (ending) return { name: "recording", proposal: { ...ending, outcome: ending.state } };
    if (state === "queued") return { name: rest.holder ? "reserved" : "queued" };
    if (state === "asking") return { name: "asking", question };
    return { name: !awaitsCheck ? "working" : Array.isArray(cues) && cues.length > 0 ? "saidDone" : "checking" };
  };
  const ended = { name: hasMovedOn ? "movedOn" : isClaimed && rest.holder ? "telling" : "ended", outcome: state };
  const isOpen = ["queued", "working", "asking"].includes(state);
  const stage = !isOpen ? ended : isStranded ? { name: "stranded", before: active() } : active();
  return { ...rest, stage, unread: cues, decidedBy: isClaimed ? "mesh" : "home" };
};

const SeatV2 = v.looseObject({
  wish: v.looseObject({ reason: v.optional(v.string()) }),
  settings: v.looseObject({ spec: v.looseObject({ name: v.string() }) }),
  exported: v.optional(v.looseObject({ was: v.looseObject({ reason: v.optional(v.string()) }) })),
});

// Part of a reason can be a provider's or a tool's text, so only plain or quoted words are taken for a command.
const SHELL_WORD = String.raw`(?:[\p{L}\p{N}_.,/:@=-]|'[^'\n]*'|\\')+`;
const REASON_V2 = String.raw`^([^]*\.\n|[^]*\.(?= )) ?([\w ,]{1,60}:) cotal-pi (restart|up|resume)((?: ${SHELL_WORD})*)$`;

/** In that format, a reason ended with the command that puts it right. */
const seatWithFix: Migration = (stored) => {
  const { wish, exported, settings } = v.parse(SeatV2, stored);
  const withFix = (old: typeof wish): typeof wish => {
    const [, reason, lead, command, line = ""] = new RegExp(REASON_V2, "u").exec(old.reason ?? "") ?? [];
    if (!reason) return old;
    const words = (line.match(new RegExp(SHELL_WORD, "gu")) ?? []).map((word) =>
      word.replace(/'([^']*)'|\\(')/g, "$1$2"),
    );
    const [dashes, firstFlag] = [words.indexOf("--"), [...words, "-"].findIndex((word) => word.startsWith("-"))];
    const args = dashes >= 0 ? words.slice(dashes + 1) : words.slice(0, firstFlag);
    const flags = dashes >= 0 ? words.slice(0, dashes) : words.slice(firstFlag);
    const about = command === "up" ? { args } : { seat: settings.spec.name };
    return { ...old, reason, fix: { lead, command, ...about, flags } };
  };
  return { ...stored, wish: withFix(wish), exported: exported && { ...exported, was: withFix(exported.was) } };
};

/** Every step from the first format of each stored record to its current one. A step that was released never changes. */
export const MIGRATIONS = {
  seat: [seatWithWish, seatWithFix],
  env: [({ env }) => ({ envs: { [FIRST_ENV]: env } })],
  spool: [],
  // Nothing in it has changed. The number makes a release from before `state.db` refuse a home that it would take for empty.
  broker: [(stored) => stored],
  operatorIdentity: [],
  operatorMessage: [],
  period: [],
  providerWaits: [],
  task: [taskWithStage],
  owed: [],
  notification: [],
  operatorMesh: [],
} satisfies Record<string, Migration[]>;

// An index holds each of these two, and serves only a query that spells it the same.
/** The task that an event of the journal names, or "" if it names several. */
export const TASK_OF_EVENT = `CASE
  WHEN type NOT IN ('task.changed', 'task.focus', 'mail.shown', 'pi.started') OR NOT json_valid(data) THEN NULL
  WHEN type IN ('task.changed', 'mail.shown') THEN data ->> '$.id'
  WHEN type = 'task.focus' THEN iif(json_array_length(data, '$.ids') > 1, '', data ->> '$.ids[0]')
  ELSE data ->> '$.taskId' END`;
/** It is the same for the tasks that wait alike, such as the items of a backlog, and tells any other from all. */
export const QUEUE_OF_TASK = `iif(state = 'queued' AND holder IS NULL AND json_valid(body),
  json_extract(body, '$.stage.name', '$.mesh', '$.project', '$.origin', '$.from.id', '$.to.id'), id)`;

/** The steps of each SQLite file, from an empty one. */
export const SQL_STEPS = {
  journal: [
    `CREATE TABLE events (
       seq INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER NOT NULL, seat_id TEXT NOT NULL, type TEXT NOT NULL, data TEXT NOT NULL
     );
     CREATE INDEX events_by_seat ON events (seat_id, seq);
     CREATE TABLE seats (
       id TEXT PRIMARY KEY, name TEXT NOT NULL, bytes INTEGER NOT NULL, trimmed_through INTEGER NOT NULL DEFAULT 0
     ) WITHOUT ROWID;
     CREATE INDEX seats_by_trim ON seats (trimmed_through);
     CREATE TABLE old_logs (seat_id TEXT PRIMARY KEY, signature TEXT NOT NULL, through INTEGER NOT NULL) WITHOUT ROWID;
     CREATE TABLE outline (
       seat_id TEXT NOT NULL, kind TEXT NOT NULL, at INTEGER NOT NULL, text TEXT NOT NULL, amount REAL NOT NULL,
       base REAL NOT NULL, PRIMARY KEY (seat_id, kind, at)
     ) WITHOUT ROWID`,
    `CREATE INDEX events_by_task ON events (${TASK_OF_EVENT}) WHERE ${TASK_OF_EVENT} IS NOT NULL`,
  ],
  state: [
    `CREATE TABLE seats (id TEXT PRIMARY KEY, body TEXT NOT NULL);
     CREATE TABLE mail (seq INTEGER PRIMARY KEY, seat_id TEXT NOT NULL, change TEXT NOT NULL);
     CREATE INDEX mail_by_seat ON mail (seat_id);
     CREATE TABLE tasks (
       seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state TEXT NOT NULL, until INTEGER NOT NULL,
       parent TEXT, holder TEXT, waits_for TEXT, is_delivered INTEGER NOT NULL, asks TEXT, needs_person INTEGER NOT NULL,
       body TEXT NOT NULL
     );
     CREATE INDEX tasks_by_time ON tasks (until);
     CREATE INDEX tasks_by_state ON tasks (state, until, id);
     CREATE INDEX tasks_by_parent ON tasks (parent) WHERE parent IS NOT NULL;
     CREATE INDEX tasks_by_holder ON tasks (holder) WHERE holder IS NOT NULL;
     CREATE INDEX tasks_by_queue ON tasks (waits_for, is_delivered) WHERE waits_for IS NOT NULL;
     CREATE INDEX tasks_by_question ON tasks (asks) WHERE asks IS NOT NULL;
     CREATE INDEX tasks_in_need ON tasks (needs_person) WHERE needs_person = 1;
     CREATE TABLE steps (
       seq INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER NOT NULL,
       task_id TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
       kind TEXT NOT NULL, state TEXT NOT NULL, seat TEXT, seat_id TEXT, text TEXT NOT NULL
     );
     CREATE INDEX steps_by_task ON steps (task_id);
     CREATE TABLE missed_dialogs (
       id TEXT PRIMARY KEY, seat_id TEXT NOT NULL, seat TEXT NOT NULL, at INTEGER NOT NULL, question TEXT NOT NULL
     );
     CREATE TABLE outbox (
       seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, kind TEXT NOT NULL, sender TEXT NOT NULL,
       tries INTEGER NOT NULL DEFAULT 0, problem TEXT, body TEXT NOT NULL
     );
     CREATE INDEX outbox_by_sender ON outbox (sender);
     CREATE TABLE spending (
       seat_id TEXT NOT NULL, task_id TEXT NOT NULL, period TEXT NOT NULL,
       usd REAL NOT NULL, tokens REAL NOT NULL, estimatedTokens REAL NOT NULL,
       PRIMARY KEY (seat_id, task_id, period)
     ) WITHOUT ROWID;
     CREATE INDEX spending_by_task ON spending (task_id, usd, tokens, estimatedTokens);
     CREATE TRIGGER spending_outlasts_its_task AFTER DELETE ON tasks BEGIN
       INSERT INTO spending SELECT seat_id, '', period, usd, tokens, estimatedTokens FROM spending WHERE task_id = old.id
         ON CONFLICT DO UPDATE SET usd = usd + excluded.usd, tokens = tokens + excluded.tokens,
           estimatedTokens = estimatedTokens + excluded.estimatedTokens;
       DELETE FROM spending WHERE task_id = old.id;
     END;
     CREATE TABLE periods (team TEXT PRIMARY KEY, id TEXT NOT NULL, body TEXT NOT NULL);
     CREATE TABLE messages (
       seq INTEGER PRIMARY KEY, key TEXT UNIQUE, at INTEGER NOT NULL, reply_to TEXT, body TEXT NOT NULL,
       is_read INTEGER NOT NULL DEFAULT 0
     );
     CREATE INDEX messages_unread ON messages (seq) WHERE is_read = 0;
     CREATE INDEX messages_by_reply ON messages (reply_to) WHERE reply_to IS NOT NULL;
     CREATE INDEX messages_by_time ON messages (at);
     CREATE TABLE writers (space TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (space, id)) WITHOUT ROWID;
     CREATE TABLE operator_principals (digest TEXT PRIMARY KEY) WITHOUT ROWID;
     CREATE TABLE causes (scope TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY (scope, key)) WITHOUT ROWID;
     CREATE TABLE listeners (id TEXT PRIMARY KEY, until INTEGER NOT NULL) WITHOUT ROWID;
     CREATE TABLE singles (key TEXT PRIMARY KEY, body TEXT NOT NULL)`,
    `CREATE TABLE parked_messages (
       id TEXT PRIMARY KEY, principal TEXT NOT NULL, seat TEXT NOT NULL, mesh TEXT NOT NULL, at INTEGER NOT NULL,
       reason TEXT NOT NULL, is_dismissed INTEGER NOT NULL DEFAULT 0, retried_as TEXT
     );
     CREATE INDEX parked_by_principal ON parked_messages (principal);
     CREATE INDEX parked_in_need ON parked_messages (is_dismissed, retried_as);
     INSERT INTO parked_messages
       SELECT id, body ->> '$.to.id', body ->> '$.to.name', body ->> 'mesh', until, coalesce(body ->> 'reason', ''),
         body ->> 'isDismissed', body ->> 'retriedAs'
       FROM tasks WHERE state = 'parked' AND json_valid(body) AND body ->> 'isMessage';
     DELETE FROM tasks WHERE state = 'parked' AND id IN (SELECT id FROM parked_messages)`,
    `CREATE TABLE task_messages (
       seat_id TEXT NOT NULL, message_id TEXT NOT NULL, task_id TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
       PRIMARY KEY (seat_id, message_id)
     ) WITHOUT ROWID;
     CREATE INDEX task_messages_by_task ON task_messages (task_id)`,
    `CREATE TABLE task_keys (
       project TEXT NOT NULL, key TEXT NOT NULL, task_id TEXT NOT NULL, state TEXT NOT NULL, PRIMARY KEY (project, key)
     ) WITHOUT ROWID;
     CREATE TABLE blockers (
       blocker TEXT NOT NULL, task_id TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE, PRIMARY KEY (blocker, task_id)
     ) WITHOUT ROWID;
     CREATE INDEX blockers_by_task ON blockers (task_id)`,
    `CREATE INDEX open_tasks_by_queue ON tasks (until, ${QUEUE_OF_TASK}) WHERE until = ${Number.MAX_SAFE_INTEGER}`,
  ],
} satisfies Record<string, string[]>;
