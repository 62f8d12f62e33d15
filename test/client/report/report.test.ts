import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import stringWidth from "string-width";
import { expect, onTestFinished, test, vi } from "vitest";
import { fixLine } from "../../../src/api/command-line.ts";
import { Database } from "../../../src/base/database.ts";
import { gatherReport } from "../../../src/client/report/gather.ts";
import { reportPage } from "../../../src/client/report/page.ts";
import { homeStatus } from "../../../src/daemon/home-status.ts";
import { addOperatorMessage } from "../../../src/store/operator.ts";
import { concernsOf } from "../../../src/tasks/concerns.ts";
import { isAnyStuck } from "../../../src/tasks/outlook.ts";
import { reportScreen } from "../../../src/terminal/views/report.ts";
import { statusScreen } from "../../../src/terminal/views/status.ts";
import { storyView, taskBoard, taskTable } from "../../../src/terminal/views/tasks.ts";
import { request } from "../../tasks/samples.ts";
import { backlogNight, because, bigNight, MINUTE, seatNamed, smallNight, StoredHome } from "./stored-home.ts";

function kept(night: StoredHome) {
  onTestFinished(() => night.close());
  return night;
}
const reportOf = ({ home, roll, now }: StoredHome, since?: number) => gatherReport(home, roll, since, now);

test("a night of ten tasks fits 80 by 24, with every outcome and every command", () => {
  const screen = reportScreen(reportOf(kept(smallNight())), 80, 23);
  expect(screen).toMatch(
    /^8 tasks: 4 done, 2 failed, 1 asking, 1 unanswered\. {2}\$1\.23 in 7h 26m\.\s+1 crash, recovered\./,
  );
  expect(screen).toMatch(/NEEDS YOU\n[^]*FAILED\n[^]*DONE\n[^]*LAST SAID/);
  expect(screen).toMatch(/3f2a8e64 +builder-1 asks: Should 0x1F stay a number\?\s+cotal-pi answer builder-1 "…"/);
  expect(screen).toMatch(/91bc40d8 +builder-2 did not answer\. It last said: "The profile.*\s+cotal-pi retry 91bc40d8/);
  expect(screen).toMatch(/77d0b3c9 +builder-1 +Parse negative numbers +\$0\.24\n +npm test still fails after 3 tries/);
  expect(screen.match(/^ {2}[\da-f]{8} /gm)).toHaveLength(8);
});

test("each of the person's own tasks counts once, by key, with all that was done for it", () => {
  const night = kept(backlogNight());
  night.fill(() => night.work("lead", "theirs", "done", { origin: "foreign", says: "Sure." }));
  const report = { ...reportOf(night), takeCommand: "git merge cotal/team" };
  const screen = reportScreen(report, Infinity, Infinity);
  expect(screen).toMatch(/^8 tasks: 3 landed, 1 no change, 1 rejected, 1 failed, 1 asking, 1 blocked\./);
  for (const part of [
    /NEEDS YOU\n {2}#16 +builder-2 asks/,
    /FAILED\n {2}#14 .* keeps the sign\. .*\nBLOCKED\n {2}#15 .* Waits for #16\. .*\nLANDED\n/,
    /#12 +builder-1 +Parse ISO dates +5be19d20 \(2 reviews\) Dates parse.* \$0\.26\n/,
    /#13 .* 0d7721fe \(1 retry\) Allowed.* \$0\.24\n/,
    /#18 .* 48aa07d2 \(1 handed on\) Errors.* \$0\.14\nNO CHANGE\n {2}#17 .*\nREJECTED\n {2}#19 /,
    /SENT BY OTHERS\n {2}theirs .* done: Sure\./,
  ])
    expect(screen).toMatch(part);
  expect(reportScreen(report, 80, 23)).toContain("keeps the sign");
  for (const rows of [5, 23, Infinity]) expect(reportScreen(report, 80, rows)).toMatch(/\n.*git merge cotal\/team$/);
  const project = {
    folder: "/",
    seatIds: new Set(["lead"]),
    principals: [],
    meshes: [],
    folders: [],
    otherFolders: [],
  };
  expect(gatherReport(night.home, { ...night.roll, project }, undefined).items[0]).toMatchObject({
    task: { key: "#18" },
    commits: [{ subject: "Count lines" }],
  });
  expect(taskTable(night.tasks.list(), 200)).toMatch(/ID +KEY +STATE[^]*#15 +blocked[^]*#17 +no change/);
});

test("in a narrow terminal the table keeps room for the text, and a cut list keeps what is not merged", () => {
  const night = kept(backlogNight());
  const listed = night.tasks.list({ skipReviews: true });
  expect(taskTable(listed, 80)).toMatch(/^ID +KEY +STATE +AGE +SEAT +COST +TEXT\n[^]*Parse ISO dates Such as/);
  const keys = (...finer: ("landed" | "rejected" | "no-change")[]) =>
    night.tasks.list({ states: ["done"], finer }).map(({ key }) => key);
  expect(new Set(keys("rejected", "no-change"))).toEqual(new Set(["#17", "#19"]));
  expect(keys("landed")).not.toContain("#19");
  const report = reportOf(night);
  const items = report.items.map((item) => ({ ...item, isMerged: item.task.key === "#12" }));
  expect(reportScreen({ ...report, items }, 80, 20)).toMatch(/LANDED .* of 3\. See: .* --state landed\n +#13 /);
});

test("advice names a task by its key only where that key finds it", () => {
  const night = kept(new StoredHome());
  night.work("ada", "t", "unanswered", { key: "#5", project: "/here" });
  const lists = { seatIds: new Set(["ada"]), principals: [], meshes: [], folders: ["/here"], otherFolders: [] };
  const advice = (keysFrom?: string) =>
    gatherReport(night.home, { ...night.roll, project: { folder: "/here", keysFrom, ...lists } }, undefined).needs.at(
      -1,
    )?.command;
  expect([advice("/here"), advice("/there"), advice()]).toEqual(
    ["5", "t", "t"].map((word) => `cotal-pi retry ${word}`),
  );
});

test("a failure is never below the words that nothing needs you, and a review's findings are no failure", () => {
  const night = kept(new StoredHome());
  const shown = () => [reportScreen(reportOf(night), 80, 24), reportPage(night.home, reportOf(night))];
  night.work("ada", "good", "done");
  night.work("bob", "review", "failed", { parent: "good" });
  for (const each of shown()) expect(each).toContain("Nothing needs you");
  night.work("ada", "bad", "failed");
  for (const each of shown()) expect(each).not.toContain("Nothing needs you");
});

test("a piped report has every task and cuts no text", () => {
  const night = kept(bigNight(20, 10));
  const says = `${"and so on ".repeat(100)}to the end.`;
  night.work("ada", "long", "failed", { says });
  const screen = reportScreen(gatherReport(night.home, night.roll, undefined, night.now, Infinity), Infinity, Infinity);
  expect(screen.match(/^ {2}[\da-f]{8} /gm)).toHaveLength(200);
  expect(screen).toContain(says);
  expect(screen).not.toContain("See:");
});

test("a task's story shows only the end of a check's output, and keeps that end however long the output is", () => {
  const night = kept(new StoredHome());
  night.work("ada", "t", "working");
  const apply = (event: object) => night.tasks.apply("t", { seatId: "ada", ...event } as never);
  apply({ type: "concluded", outcome: "done", hasCheck: true, text: "", messageId: "m" });
  apply({ type: "read", keys: ["t"] });
  apply({ type: "checked", passed: false, command: "npm test", output: `${"ok so far\n".repeat(450)}1 failed` });
  const { task, steps } = night.tasks.story(night.tasks.get("t")!);
  expect(storyView(task, { tasks: [task], more: 0, steps }, 80)).toMatch(
    /check failed: npm test\n +\(448 more lines with --json\)\n( +ok so far\n){2} +1 failed$/,
  );
  apply({ type: "concluded", outcome: "done", hasCheck: true, text: "", messageId: "n" });
  apply({ type: "read", keys: night.tasks.get("t")!.unread });
  apply({ type: "checked", passed: false, command: "npm test", output: "}\n}\n}", failedTests: ["keeps the sign"] });
  const later = night.tasks.story(night.tasks.get("t")!);
  expect(storyView(task, { tasks: [task], more: 0, ...later }, 80)).toMatch(
    /--json\)\n +Failed tests: keeps the sign$/,
  );
});

test("the board fits its screen, and a long queue hides neither what is under way nor what has just ended", () => {
  const night = kept(new StoredHome());
  for (let id = 0; id < 50; id++) night.tasks.add(request(`later-${id}`));
  night.work("ada", "now", "working");
  night.work("bob", "over", "done");
  const list = (state: "working" | "queued" | "done") => ({ tasks: night.tasks.list({ states: [state] }), more: 0 });
  const board = taskBoard(list("working"), list("queued"), list("done"), 80, 10);
  expect(board).toMatch(/^1 under way, 50 queued, 1 ended\.\nID .*\nnow .*\n(later-.*\n){5}over .*$/);
});

test("seats that share a landing branch have one row for it, with how far it is ahead and behind", () => {
  const night = kept(new StoredHome());
  for (const name of ["ada", "bob"]) {
    const branch = { branch: "cotal/team", base: "main", ahead: 3, behind: 2, changed: 5, uncommitted: 1 };
    night.seats.set(name, seatNamed(name, { worktree: { ...branch, path: `/trees/${name}`, files: [] } as never }));
  }
  expect(statusScreen(night.roll.seats, [], 80)).toMatch(/AHEAD +BEHIND .*\ncotal\/team +3 +2 +6 +2$/);
  expect(
    reportScreen(reportOf(night), 80, 24).match(/cotal\/team: 3 commits ahead of main and 2 behind/g),
  ).toHaveLength(1);
});

test("it fits any screen for 200 seats, and says what it leaves out", () => {
  const report = reportOf(kept(bigNight(200, 3)));
  for (const [columns, rows] of [
    [80, 23],
    [60, 15],
    [200, 60],
    [50, 5],
  ] as const) {
    const lines = reportScreen(report, columns, rows).split("\n");
    expect(lines.length).toBeLessThanOrEqual(rows);
    expect(Math.max(...lines.map((line) => stringWidth(line)))).toBeLessThanOrEqual(columns);
  }
  const screen = reportScreen(report, 80, 23);
  expect(screen).toMatch(new RegExp(`NEEDS YOU +\\d+ of ${report.counts.asking + report.counts.unanswered}\\.`));
  expect(screen).toMatch(new RegExp(`DONE +\\d+ of ${report.counts.done}\\. See: cotal-pi tasks --state done`));
  expect(screen).toMatch(/LAST SAID +\d+ of 200\./);
});

test("--since leaves out what had ended, but never what needs a person, and a late reader still gets the night", () => {
  const night = kept(smallNight());
  const late = reportOf(night, night.now - 53 * MINUTE);
  expect(late.tasks.map(({ state }) => state)).toEqual(["asking", "done"]);
  expect(late.needs.map(({ kind }) => kind)).toEqual(["unanswered", "question"]);
  expect(late.seats.map(({ costUsd, crashes }) => [+costUsd.toFixed(3), crashes])).toEqual([
    [0, 0],
    [0.156, 0],
    [0, 0],
    [0, 0],
  ]);
  night.now += 3 * 24 * 60 * MINUTE;
  expect(reportOf(night).tasks).toHaveLength(10);
});

test("cost, crashes and last words outlast the trimming of a talkative seat's events, and go with a purge", () => {
  const night = kept(smallNight());
  const before = reportOf(night).seats;
  night.fill(() => {
    for (let line = 0; line < 2200; line++)
      night.emit("builder-1", { type: "pi.stderr", data: { text: "x".repeat(4000) } });
  });
  expect(night.journal.page({ after: 0, seatId: "builder-1" })[0]?.type).toBe("pi.stderr");
  expect(reportOf(night).seats).toEqual(before);
  night.journal.erase("builder-1");
  expect(reportOf(night).seats[0]).toMatchObject({ crashes: 0, lastSaid: null });
});

test("a crash that no Pi has followed is not called recovered, and a damaged journal costs only the history", () => {
  const night = kept(smallNight());
  night.fill(() => night.emit("lead", { type: "pi.crashed", data: { reason: "Out of memory.", stderr: "" } }));
  expect(reportScreen(reportOf(night), 120, 40)).toContain("2 crashes, and 1 seat did not come back.");
  const home = { ...night.home, journal: join(night.dir, "damaged.db") };
  writeFileSync(home.journal, "not a database ".repeat(100));
  const { tasks, notes } = gatherReport(home, night.roll, undefined);
  expect([tasks.length, notes[0]?.text]).toEqual([10, expect.stringContaining("history is left out")]);
});

test("a request to a role that no seat has is pointed out", () => {
  const night = kept(new StoredHome());
  night.seats.set("ada", seatNamed("ada", { role: "builder" }));
  for (const role of ["@builder", "@biulder"]) night.tasks.add(request(role, { to: { id: role, name: role } }));
  expect(reportOf(night).waits).toEqual([expect.stringContaining("wait for @biulder")]);
  for (const shown of [reportScreen(reportOf(night), 80, 24), reportPage(night.home, reportOf(night))]) {
    expect(shown).toContain("wait for @biulder");
    expect(shown).not.toContain("Nothing needs you");
  }
});

test("a role is held only on its own mesh, and tasks that wait for a paused seat are pointed out", () => {
  const night = kept(new StoredHome());
  night.seats.set("other", seatNamed("other", { role: "builder", mesh: "another project" }));
  night.tasks.add(request("a"));
  night.work("ada", "b", "working");
  Object.assign(night.seats.get("ada")!, {
    state: "stopped",
    ...because("Paused.", { lead: "Resume it with:", command: "resume", seat: "ada" }),
  });
  expect(reportOf(night).waits).toEqual([
    "Tasks wait for ada. Paused. Resume it with: cotal-pi resume ada",
    expect.stringMatching(/wait for @builder.*: cotal-pi tasks --state queued$/),
  ]);
});

test("where a seat has several questions, each command names the task that asks", () => {
  const night = kept(new StoredHome());
  night.work("ada", "first", "asking");
  night.work("bob", "only", "asking");
  night.work("ada", "second", "asking");
  expect(reportOf(night).needs.map(({ command }) => command)).toEqual(
    ["first", "bob", "second"].map((word) => `cotal-pi answer ${word} "…"`),
  );
});

const goOn = (team: string) => ({ lead: "Go on with:", command: "up", args: [team], flags: ["--until", "06:00"] });

test("status says why a task waits, and names a team's stop once, with a command that can be pasted", () => {
  const night = kept(new StoredHome());
  night.tasks.add(request("a"));
  expect(homeStatus(night.home, [], [], undefined).waits).toEqual([expect.stringContaining("wait for @builder")]);

  const fix = goOn("/home/ada/projects/a parser/cotal-pi.yaml");
  const command = fixLine(fix);
  const stop = { state: "stopped", team: "t", reasonCode: "deadline", needsPerson: true } as const;
  const seats = ["ada", "bob"].map((name) => seatNamed(name, { ...stop, ...because("It is over.", fix) }));
  const [, notes] = stripVTControlCharacters(statusScreen(seats, [], 80)).split("\n\n");
  expect(notes).toBe(`! ada and 1 more  stopped: It is over. Go on with:\n  ${command}`);
});

test("the seats and branches of two projects with the same names can be told apart at 80 columns", () => {
  const night = kept(new StoredHome());
  for (const ref of ["webshop-6b8a/builder-1", "webshop-6b8a/builder-2", "parser-fc38/builder-1"]) {
    const name = ref.split("/")[1]!;
    const worktree = {
      branch: `cotal/${name}`,
      base: "main",
      ahead: 1,
      behind: 0,
      changed: 1,
      uncommitted: 0,
      files: [],
      path: ref,
    };
    night.seats.set(ref, seatNamed(name, { id: ref, ref, worktree: worktree as never }));
  }
  for (const screen of [statusScreen(night.roll.seats, [], 80), reportScreen(reportOf(night), 80, 24)]) {
    const rows = screen.split("\n").filter((row) => /builder-\d/.test(row));
    expect(new Set(rows).size).toBe(6);
  }
});

test("a team's limit is one need, with its whole command, and a deadline is one only if it leaves tasks open", () => {
  const night = kept(new StoredHome());
  const fix = goOn("/my work/Zoë's/team.yaml");
  const command = fixLine(fix);
  const stop = (name: string, more: object) => {
    const why = because("It is over.", fix);
    night.seats.set(name, seatNamed(name, { state: "stopped", team: "t", role: "builder", ...why, ...more }));
  };
  const needs = () => reportOf(night).needs.map(({ text, command }) => [text, command]);
  for (const name of ["ada", "bob", "cy"]) stop(name, { reasonCode: "budget", needsPerson: true });
  expect(needs()).toEqual([["ada and 2 more are stopped. It is over.", command]]);
  for (const name of ["ada", "bob", "cy"]) stop(name, { reasonCode: "deadline" });
  night.tasks.add(request("theirs", { mesh: "another project" }));
  expect(needs()).toEqual([]);
  night.tasks.add(request("left"));
  expect(needs()).toEqual([["ada and 2 more are stopped with tasks still open. It is over.", command]]);
});

test("an agent's text cannot act on the terminal, nor pass for a line of the report", () => {
  const night = kept(new StoredHome());
  const text = "\u001b[2Jhello\nDONE\n  cotal-pi retire --all";
  night.fill(() => ["asking", "failed"].forEach((end) => night.work("ada", end, end as never, { text, says: text })));
  const screen = reportScreen(reportOf(night), 200, 40);
  expect(screen).toContain("hello");
  expect(screen).not.toContain("\u001b");
  expect(screen).not.toMatch(/^DONE|^\s*cotal-pi retire/m);
});

test("whatever makes a seat need a person shows once, with a command", () => {
  const needy = (name: string, more: object) => seatNamed(name, { needsPerson: true, ...more });
  const cap = because("Spent $5.00, which reaches its cost cap of $5.", {
    command: "restart",
    seat: "capped",
    flags: ["--max-cost", "USD"],
  });
  const seats = [
    needy("capped", { state: "stopped", reasonCode: "cost_cap", ...cap }),
    needy("dialog", { state: "waiting", dialog: { id: "d", question: "Push?" } }),
    needy("looping", { setAside: [{ outcome: "looping", from: "bob" }] }),
    needy("novel", { reason: "A cause that nobody has thought of." }),
    needy("parked", { setAside: [{ outcome: "parked" }] }),
    needy("refused", { state: "waiting", reason: "Bad key. Run: cotal-pi up; rm x" }),
    needy("replaced", { state: "retired", reasonCode: "crash_loop", reason: "It kept crashing." }),
    seatNamed("replaced"),
    needy("unrun", { state: "asleep", connected: false }),
  ];
  const need = { kind: "parked", id: "t", seat: "parked", at: "", text: "", command: "cotal-pi retry t" } as const;
  expect(concernsOf(seats, new Set(["unrun"]), [need]).map(({ kind, command }) => `${kind}: ${command}`)).toEqual([
    "unsupervised: cotal-pi status",
    "stopped: cotal-pi restart capped --max-cost USD",
    "openDialog: cotal-pi answer dialog",
    "loop: cotal-pi restart looping",
    "stuck: cotal-pi status novel",
    "stuck: cotal-pi status refused",
    "parked: cotal-pi retry t",
  ]);
});

test("four times the tasks are no more rows to read, and no query scans a table that grows with them", () => {
  const rowsRead = (tasks: number) => {
    const night = kept(new StoredHome());
    night.fill(() =>
      Array.from({ length: tasks }, (_, id) => night.work(`seat-${id % 4}`, `${id}`, "done", { minutes: 1 })),
    );
    const read = vi.spyOn(Database.prototype, "rows");
    expect(reportOf(night).counts.done).toBe(tasks);
    const rows = read.mock.results.reduce((sum, { value }) => sum + value.length, 0);
    const queries = new Set(
      read.mock.calls.map(([sql]) => sql).filter((sql) => /FROM (tasks|steps|events|outline)/.test(sql)),
    );
    vi.restoreAllMocks();
    const plans = [...queries].flatMap((sql) =>
      (/FROM (tasks|steps)/.test(sql) ? night.tasks : night.journal).database.rows(`EXPLAIN QUERY PLAN ${sql}`),
    );
    expect(plans.length).toBeGreaterThan(8);
    // Besides look-ups, there is the walk through one task's family, and the grouping of the period's tasks by result.
    const bounded =
      /^(SEARCH|CORRELATED SCALAR SUBQUERY|(MATERIALIZE|SCAN) family$|SETUP|RECURSIVE STEP|SCAN CONSTANT ROW|USE TEMP B-TREE FOR GROUP BY)/;
    expect(plans.filter(({ detail }) => !bounded.test(String(detail)))).toEqual([]);
    return rows;
  };
  expect(rowsRead(400)).toBe(rowsRead(100));
});

test("a task is stuck if its seat is down or nobody has its role, and not if the seat is only paused", () => {
  const night = kept(new StoredHome());
  night.tasks.add(request("a"));
  expect(isAnyStuck([], night.tasks.openSamples(), new Set())).toBe(true);
  expect(isAnyStuck([], night.tasks.openSamples(), new Set(["@builder"]))).toBe(false);
  const withSeat = (more: object) =>
    isAnyStuck([seatNamed("ada", { role: "builder", ...more })], night.tasks.openSamples(), new Set());
  expect([{}, { state: "stopped" }, { state: "stopped", paused: true }].map(withSeat)).toEqual([false, true, false]);
});

test("a warning that several seats share stands once, below what needs a person", () => {
  const night = kept(new StoredHome());
  const warnings = ["This Pi is untested."];
  night.seats.set("ada", seatNamed("ada", { warnings }));
  night.seats.set("bob", seatNamed("bob", { warnings, state: "waiting", needsPerson: true, reason: "Log in." }));
  const [, notes] = stripVTControlCharacters(statusScreen(night.roll.seats, [], 80)).split("\n\n");
  expect(notes).toBe("! bob  waiting: Log in.\n! ada and 1 more  This Pi is untested.");
  expect(reportOf(night).notes).toEqual([{ seat: null, text: "ada and 1 more: This Pi is untested." }]);
});

test("the report gives a long question three lines", () => {
  const report = reportOf(kept(new StoredHome()));
  const linesOf = (text: string) => {
    const needs = [{ kind: "question", seat: "ada", taskId: null, text, command: "cotal-pi answer ada" } as const];
    return stripVTControlCharacters(reportScreen({ ...report, needs }, 80, 24))
      .split("NEEDS YOU\n")[1]!
      .split("\n");
  };
  expect(linesOf(`${"Sunday or ".repeat(10)}Monday?`)[1]).toMatch(/Monday\?$/);
  const long = linesOf("Sunday or ".repeat(100));
  expect([long.length, long[2]!.at(-1), Math.max(...long.map((line) => stringWidth(line)))]).toEqual([4, "…", 80]);
});

test("the answers and the questions that a report shows are not counted as unread mail", () => {
  const night = kept(new StoredHome());
  night.work("ada", "old", "done");
  const since = (night.now += MINUTE);
  night.work("ada", "new", "done");
  night.work("ada", "open", "asking");
  let unreadMail = 0;
  const notesAfter = (...ids: string[]) => {
    const message = { at: "", space: "main", from: { id: "local.ada", name: "ada" }, text: "" };
    for (const id of ids) addOperatorMessage(night.store.database, id, { ...message, id });
    unreadMail += ids.length;
    return gatherReport(night.home, { ...night.roll, unreadMail }, since).notes.map(({ text }) => text);
  };
  expect(notesAfter("new-answer", "open-answer")).toEqual([]);
  expect(notesAfter("old-answer", "hello")).toEqual(["You have 2 other unread messages: cotal-pi inbox --unread"]);
});
