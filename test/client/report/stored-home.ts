import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { adviceText, type Fix } from "../../../src/api/command-line.ts";
import type { SeatEvent } from "../../../src/api/events.ts";
import { NOTHING } from "../../../src/api/spent.ts";
import type { SeatStatus } from "../../../src/api/status.ts";
import type { TaskRecord } from "../../../src/api/task-record.ts";
import { locateHome } from "../../../src/config/home.ts";
import { JournalStore } from "../../../src/store/journal/store.ts";
import { setTotal } from "../../../src/store/spending.ts";
import { Store } from "../../../src/store/store.ts";
import type { NewTask } from "../../../src/tasks/machine/machine.ts";
import { TaskStore } from "../../../src/tasks/store.ts";
import { holderNamed, request } from "../../tasks/samples.ts";

export const MINUTE = 60_000;
export type Ending = "done" | "failed" | "checkFails" | "asking" | "unanswered" | "working";

/** Only what the report reads of a seat. */
export function seatNamed(name: string, more: Partial<SeatStatus> = {}) {
  const well = { state: "idle", reason: null, reasonCode: null, needsPerson: false, connected: true, dialog: null };
  return {
    id: name,
    name,
    ref: name,
    mesh: "local",
    principal: `local.${name}`,
    ...well,
    warnings: [],
    setAside: [],
    checks: [],
    costUsd: 0,
    tokens: 0,
    estimatedTokens: 0,
    advice: more.reason ? { message: more.reason } : null,
    ...more,
  } as SeatStatus;
}

/** The fields of a status whose reason ends with a command. */
export function because(message: string, fix: Fix) {
  return { reason: adviceText({ message, fix }), advice: { message, fix } };
}

/** A home whose real stores are filled by hand, on a clock of its own. */
export class StoredHome {
  readonly dir = mkdtempSync(join(tmpdir(), "cotal-pi-report-"));
  readonly home = locateHome({ COTAL_PI_HOME: this.dir });
  now = new Date(2026, 0, 30, 22).getTime();
  readonly store = new Store(this.home);
  readonly tasks = new TaskStore(this.store, () => this.now);
  readonly journal = new JournalStore(this.home, "write");
  readonly seats = new Map<string, SeatStatus>();

  get roll() {
    return { seats: [...this.seats.values()], unsupervised: new Set<string>(), unreadMail: 0, problems: [] };
  }

  /** One transaction for each store, which makes thousands of tasks quick. */
  fill(work: () => void) {
    this.store.change(() => this.journal.database.transaction(work));
    return this;
  }

  emit(name: string, ...events: SeatEvent[]) {
    if (!this.seats.has(name)) this.seats.set(name, seatNamed(name));
    this.journal.append(events.map((event) => ({ at: this.now, seat: name, seatId: name, ...event })));
  }

  state(name: string, state: SeatStatus["state"]) {
    this.emit(name, { type: "seat.state", data: { state } });
    this.seats.get(name)!.state = state;
  }

  spend(name: string, usd: number) {
    const totalUsd = (this.seats.get(name)!.costUsd += usd);
    this.emit(name, { type: "cost.spent", data: { ...NOTHING, usd, totalUsd } });
  }

  crash(name: string, reason = "Pi was killed by SIGKILL.") {
    this.emit(name, { type: "pi.crashed", data: { reason, stderr: "" } });
    this.state(name, "starting");
    this.now += 1000;
    this.state(name, "working");
  }

  /** A seat takes a task and works on it for some minutes. */
  work(seatId: string, id: string, ending: Ending, { says = "", usd = 0.1, minutes = 10, ...task }: Job = {}) {
    const apply = (event: object) => this.tasks.apply(id, { seatId, ...event } as never);
    this.tasks.add(request(id, task));
    this.tasks.apply(id, { type: "begun", holder: holderNamed(seatId), key: id });
    this.state(seatId, "working");
    for (const _ of [1, 2]) {
      this.now += (minutes * MINUTE) / 2;
      this.spend(seatId, usd / 2);
    }
    setTotal(this.store.database, "task_id", id, { ...NOTHING, usd });
    this.emit(seatId, { type: "turn.reply", data: { text: says } });
    const read = () => apply({ type: "read", keys: this.tasks.get(id)!.unread });
    const said = { text: says, messageId: `${id}-answer` };
    if (ending === "done" || ending === "failed")
      apply({ type: "concluded", outcome: ending, hasCheck: false, ...said });
    if (ending === "asking") apply({ type: "asked", of: "local.operator", isForPerson: true, ...said });
    if (ending === "unanswered") apply({ type: "said", ...said });
    for (const _ of ending === "unanswered" ? [1, 2] : []) {
      read();
      apply({ type: "rested" });
    }
    for (const round of ending === "checkFails" ? [1, 2, 3] : []) {
      apply({ type: "concluded", outcome: "done", hasCheck: true, text: says, messageId: `${id}-${round}` });
      read();
      apply({
        type: "checked",
        passed: false,
        command: "npm test",
        output: "not ok 4 - keeps the sign\nIt exited with 1.",
      });
    }
    if (ending === "working") return;
    read();
    this.state(seatId, "idle");
    this.now += 1;
  }

  async close() {
    await this.store.close();
    this.journal.close();
    rmSync(this.dir, { recursive: true });
  }
}

type Job = Partial<NewTask> & { says?: string; usd?: number; minutes?: number };

/** A made-up night of four seats and ten tasks. */
export function smallNight() {
  const night = new StoredHome();
  const id = (start: string) => `${start}-0000-4000-8000-000000000000`;
  const from = { id: "local.lead", name: "lead", seatId: "lead" };
  const handedOn = { parent: id("1c04e7aa"), from, origin: "seat" } as const;
  const jobs: [string, string, Ending, string, string, number, Job?][] = [
    ["lead", "1c04e7aa", "working", "Add dates to the parser", "Handed on.", 14],
    ["builder-1", "5be19d20", "done", "Parse ISO dates", "Dates parse, with 12 new tests.", 55, handedOn],
    ["reviewer", "a83f6c11", "done", "Review the date parser", "Approved.", 20, handedOn],
    ["builder-2", "0d7721fe", "done", "Allow trailing commas", "Allowed in lists and maps.", 48],
    ["builder-1", "77d0b3c9", "checkFails", "Parse negative numbers", "That should do it.", 80],
    ["builder-2", "e2946a05", "failed", "Publish version 2", "The registry wants a login.", 16],
    ["builder-2", "91bc40d8", "unanswered", "Speed up long strings", "The profile shows nothing odd.", 66],
    ["reviewer", "c6158f3b", "done", "Check the changelog", "Two entries were missing.", 24],
    ["builder-1", "3f2a8e64", "asking", "Parse hex numbers", "Should 0x1F stay a number?", 35],
    ["builder-2", "48aa07d2", "done", "Name the line in errors", "Errors now give line and column.", 52],
  ];
  return night.fill(() => {
    for (const name of ["builder-1", "builder-2", "lead", "reviewer"]) night.state(name, "idle");
    for (const [seat, start, ending, text, says, minutes, more] of jobs) {
      night.now += 4 * MINUTE;
      if (start === "77d0b3c9") night.crash(seat);
      night.work(seat, id(start), ending, { text, says, minutes, usd: minutes * 0.003, ...more });
      if (seat === "lead") night.state(seat, "idle");
      if (seat === "reviewer") night.state(seat, "asleep");
      if (start !== "a83f6c11") continue;
      const last = "Dates are in, and reviewed.";
      night.tasks.apply(handedOn.parent, {
        type: "concluded",
        seatId: "lead",
        outcome: "done",
        hasCheck: false,
        text: last,
        messageId: "m",
      });
      night.emit("lead", { type: "turn.reply", data: { text: last } });
      night.state("lead", "asleep");
    }
  });
}

/** Seats that work side by side, with the given number of tasks each. */
export function bigNight(seats: number, tasksEach: number) {
  const night = new StoredHome();
  const began = night.now;
  const endings: Ending[] = ["failed", "asking", "unanswered", ...Array<Ending>(34).fill("done")];
  return night.fill(() => {
    let latest = began;
    for (let seat = 1; seat <= seats; seat++) {
      night.now = began;
      for (let task = 0; task < tasksEach; task++) {
        const number = seat * tasksEach + task;
        const id = `${((number * 2654435761) % 2 ** 32).toString(16).padStart(8, "0")}-${number}`;
        night.now += (((number * 37) % 50) * MINUTE * 5) / tasksEach;
        if (number % 97 === 0) night.crash(`worker-${seat}`);
        const job = { text: `Port module ${number}`, says: `Module ${number} is as far as it goes.` };
        night.work(`worker-${seat}`, id, endings[number % endings.length]!, {
          ...job,
          minutes: (100 + ((number * 71) % 300)) / tasksEach,
        });
        if (number % 3 === 0) night.state(`worker-${seat}`, "asleep");
      }
      latest = Math.max(latest, night.now);
    }
    night.now = latest;
  });
}

/** A made-up night with a backlog of eight items, which ends in every way that an item can. */
export function backlogNight() {
  const night = new StoredHome();
  const amend = (id: string, more: Partial<TaskRecord>) => night.tasks.put({ ...night.tasks.get(id)!, ...more });
  const landed = (hash: string, subject: string) => ({
    landed: { branch: "cotal/team", commit: hash },
    commits: [{ hash, subject }],
  });
  const item = (seat: string, key: string, ending: Ending, text: string, says: string, minutes: number, more?: Job) =>
    night.work(seat, key, ending, { key: `#${key}`, text, says, minutes, usd: minutes * 0.004, ...more });
  const review = (parent: string, id: string, ending: Ending, says: string) => {
    night.work("reviewer", id, ending, { parent, text: "Review it", says, minutes: 9, usd: 0.02 });
    amend(id, { reviewOf: "0".repeat(40) });
  };
  return night.fill(() => {
    item("builder-1", "12", "done", "Parse ISO dates\n\nSuch as 2026-01-30.", "Dates parse, with 12 new tests.", 55);
    review("12", "first-review", "failed", "A leap day is refused.");
    review("12", "second-review", "done", "Good now.");
    amend("12", landed("5be19d20c4", "Parse ISO dates"));
    item("builder-2", "13", "failed", "Allow trailing commas", "The grammar is unclear.", 20);
    night.tasks.apply("13", { type: "retried", as: "13b" });
    item("builder-2", "13b", "done", "Allow trailing commas", "Allowed in lists.", 40, { key: "#13", retryOf: "13" });
    amend("13b", landed("0d7721fe9a", "Allow trailing commas"));
    night.crash("builder-1");
    item("builder-1", "14", "checkFails", "Parse negative numbers", "That should do it.", 80);
    amend("14", { reason: "npm test still fails after 3 tries: keeps the sign." });
    night.tasks.send(request("15", { key: "#15", text: "Parse ranges", after: ["16"] }), "operator");
    item("builder-2", "16", "asking", "Parse hex numbers", "Should 0x1F stay a number?", 35);
    item("builder-1", "17", "done", "Accept tabs", "Tabs are accepted already.", 12);
    amend("17", { landed: null });
    item("lead", "18", "done", "Name the line in errors", "Errors give line and column.", 10);
    const from = { id: "local.lead", name: "lead", seatId: "lead" };
    night.work("builder-2", "lines", "done", { parent: "18", from, origin: "seat", text: "Count lines", minutes: 45 });
    amend("lines", landed("48aa07d2e1", "Count lines"));
    item("builder-1", "19", "done", "Drop the old lexer", "It is gone.", 30);
    amend("19", { ...landed("c6158f3b77", "Drop the old lexer"), isRejected: true });
  });
}
