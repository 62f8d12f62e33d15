import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { expect, test } from "vitest";
import { type Check, runCheck } from "../../src/process/check.ts";
import { SEAT_MARKER } from "../../src/process/table.ts";
import { findOwned, markFor } from "../../src/process/tree.ts";

async function run(command: string, more: Partial<Check> = {}) {
  const mark = markFor(randomUUID());
  const check = { command, cwd: tmpdir(), env: { PATH: "/usr/bin:/bin" }, mark, timeoutMs: 0, ...more };
  const verdict = await runCheck(check, new AbortController().signal);
  expect(await findOwned(SEAT_MARKER, [mark])).toEqual([]);
  return verdict;
}

test("a check reads no input, and ends with its command even if a job of its own goes on", async () => {
  expect(await run("cat; setsid sleep 600 & echo fine")).toEqual({ passed: true, output: "fine\nIt exited with 0." });
});

test("a failed check gives the end of both its outputs", async () => {
  const verdict = await run("seq 100000; echo broken >&2; exit 3");
  expect(verdict).toEqual({ passed: false, output: expect.stringMatching(/100000\nbroken\nIt exited with 3\.$/) });
  expect(verdict?.output.length).toBeLessThan(3100);
});

test("a check that hangs, or that cannot start, has failed", async () => {
  expect(await run("sleep 600", { timeoutMs: 100 })).toEqual({ passed: false, output: "It was stopped after 0.1 s." });
  expect(await run("true", { cwd: "/no/such/folder" })).toEqual({
    passed: false,
    output: expect.stringContaining("could not be run"),
  });
});
