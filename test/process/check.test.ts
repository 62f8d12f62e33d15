import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { expect, test } from "vitest";
import { type Check, runCheck, runCheckTwice } from "../../src/process/check.ts";
import { SEAT_MARKER } from "../../src/process/table.ts";
import { findOwned, markFor } from "../../src/process/tree.ts";
import { git, repository, scratch } from "../git/repository.ts";
import { until } from "../support/until.ts";

async function run(command: string, more: Partial<Check> = {}) {
  const mark = markFor(randomUUID());
  const check = { command, cwd: tmpdir(), env: { PATH: "/usr/bin:/bin" }, mark, timeoutMs: 0, ...more };
  const verdict = await runCheck(check, new AbortController().signal);
  expect(await findOwned(SEAT_MARKER, [mark])).toEqual([]);
  return verdict;
}

test("a check reads no input, and ends with its command even if a job of its own goes on", async () => {
  expect(await run("cat; setsid sleep 600 & echo fine")).toMatchObject({
    passed: true,
    output: "fine\nIt exited with 0.",
  });
});

test("a failed check gives the start and the end of both its outputs, and a file with all of it", async () => {
  const outputFile = join(scratch(), "new/output.txt");
  const verdict = await run("seq 100000; echo broken >&2; exit 3", { outputFile });
  const output = expect.stringMatching(/^1\n2\n.*left out.*100000\nbroken\nIt exited with 3\.$/s);
  expect(verdict).toEqual({ passed: false, hasStarted: true, output, failedTests: [] });
  expect(verdict?.output.length).toBeLessThan(4600);
  expect(readFileSync(outputFile, "utf8").match(/^\d+$/gm)).toHaveLength(100_000);
  await run("true", { outputFile });
  expect(existsSync(outputFile)).toBe(false);
});

test("a failed check names the tests that failed", async () => {
  const lines = {
    "not ok 2 - adds": "adds",
    "  ✖ takes away (1.5ms)": "takes away",
    "FAILED tests/test_a.py::test_b - assert 1 == 2": "tests/test_a.py::test_b",
    "--- FAIL: TestSum (0.00s)": "TestSum",
    "test a::b ... FAILED": "a::b",
    "\u001b[31m FAIL \u001b[0m a.test.ts > sums": "a.test.ts > sums",
  };
  const env = {
    PATH: "/usr/bin:/bin",
    TEXT: ["✖ failing tests:", "not ok 3 # TODO", ...Object.keys(lines)].join("\n"),
  };
  expect((await run('printf %s "$TEXT"; false', { env }))?.failedTests).toEqual(Object.values(lines));
});

test("checks in one repository take turns, also from its worktrees, and one that is called off does not wait", async () => {
  const dir = scratch();
  const repo = repository(join(dir, "repo"));
  git(repo, "worktree", "add", "-q", "../linked");
  const first = run("touch ../busy; until test -e ../go; do sleep 0.01; done; rm ../busy", { cwd: repo });
  await until(() => existsSync(join(dir, "busy")));
  const second = run("! test -e ../busy", { cwd: join(dir, "linked") });
  const stop = new AbortController();
  const third = runCheck({ command: "true", cwd: repo, env: {}, mark: markFor(dir), timeoutMs: 0 }, stop.signal);
  stop.abort();
  expect(await third).toBeUndefined();
  await run("touch ../go", { cwd: repository(join(dir, "other")) });
  expect([(await first)?.passed, (await second)?.passed]).toEqual([true, true]);
});

test("a check that passes on its second run is flaky", async () => {
  const cwd = scratch();
  const check = {
    command: "test -e ran || ! touch ran",
    cwd,
    env: { PATH: "/usr/bin:/bin" },
    mark: markFor(cwd),
    timeoutMs: 0,
  };
  for (const wasFlaky of [true, false])
    expect(await runCheckTwice(check, new AbortController().signal)).toMatchObject({ passed: true, wasFlaky });
});

test("a check that hangs, or that cannot start, has failed", async () => {
  expect(await run("sleep 600", { timeoutMs: 100 })).toMatchObject({
    passed: false,
    output: "It was stopped after 0.1 s.",
  });
  expect(await run("true", { cwd: "/no/such/folder" })).toMatchObject({
    passed: false,
    hasStarted: false,
    output: expect.stringContaining("could not be run"),
  });
  expect(await run("no-such-program")).toMatchObject({ passed: false, hasStarted: false });
});
