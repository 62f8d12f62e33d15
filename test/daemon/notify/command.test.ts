import { randomUUID } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readTeam } from "../../../src/config/team.ts";
import { runNotifyCommand } from "../../../src/daemon/notify/command.ts";
import { until } from "../../support/until.ts";

function scratch() {
  const cwd = mkdtempSync(join(tmpdir(), "cotal-pi-notify-"));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  const text = "$(touch ran) '; touch ran #";
  const notification = {
    id: randomUUID(),
    at: "",
    type: "needsPerson",
    kind: null,
    seat: null,
    taskId: null,
    text,
    command: "",
  } as const;
  const run = (command: string, timeoutMs = 60_000, signal = new AbortController().signal) =>
    runNotifyCommand({ command, cwd, env: { PATH: process.env.PATH }, timeoutMs }, notification, signal);
  return { cwd, notification, run, read: (name: string) => readFileSync(join(cwd, name), "utf8") };
}

test("the event is on stdin, and none of its text is in the command line or the environment", async () => {
  const { cwd, notification, run, read } = scratch();
  expect(await run("cat >event; cat /proc/$$/cmdline /proc/$$/environ >outside")).toBeUndefined();
  expect(JSON.parse(read("event"))).toEqual(notification);
  expect([read("outside").includes("touch ran"), existsSync(join(cwd, "ran"))]).toEqual([false, false]);
  expect(await run("true")).toBeUndefined();
});

test("a failure is told with the end of its output, and one that hangs is ended with its children", async () => {
  const { cwd, run, read } = scratch();
  expect(await run("echo no display >&2; exit 3")).toBe("It exited with 3. no display");
  expect(await run("no-such-program")).toMatch(/^It exited with 127\..*not found/);
  expect(await run("sleep 1000", 50)).toBe("It was stopped after 0.05 s.");
  const stop = new AbortController();
  const running = run("sleep 1000 & echo $! >next; mv next pid; wait", 60_000, stop.signal);
  await until(() => existsSync(join(cwd, "pid")));
  stop.abort();
  expect(await running).toBe("The daemon went down.");
  await until(() => !existsSync(`/proc/${read("pid").trim()}/cwd`));
});

test("a seat's own notify beats the team's, and an empty one switches it off", () => {
  const path = join(scratch().cwd, "team.yaml");
  writeFileSync(path, 'notify: ./all.sh\nseats:\n  a:\n  b: {notify: ./b.sh}\n  c: {notify: ""}\n');
  expect(readTeam(path, {}).groups.map(({ request }) => request.spec.notify)).toEqual([
    "./all.sh",
    "./b.sh",
    undefined,
  ]);
});
