import { mkdtempSync, readFileSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test, vi } from "vitest";
import { stopTimePath } from "../../src/api/pi-link.ts";
import { finishedEntries } from "../../src/extension/cut-off.ts";
import { recover } from "../../src/extension/ledger/recovery.ts";
import { factsOf } from "../../src/extension/session-facts.ts";
import { noteStop } from "../../src/pi/session-file.ts";

const folder = mkdtempSync(join(tmpdir(), "cotal-pi-cut-off-"));
afterAll(() => rmSync(folder, { recursive: true }));

const result = (id: string, timestamp: number, text = "(no output)", isError = false) => ({
  type: "message",
  message: {
    role: "toolResult",
    toolCallId: id,
    toolName: "bash",
    content: [{ type: "text", text }],
    isError,
    timestamp,
  },
});

test("a call is cut off if a stop came while it ran or Pi aborted it, whatever stops follow", () => {
  const file = join(folder, "session.jsonl");
  writeFileSync(file, "");
  const stopAt = (time: number, sessionHasGrown: boolean) => {
    utimesSync(file, 0, sessionHasGrown ? Date.now() / 1000 + 60 : 0);
    const clock = vi.spyOn(Date, "now").mockReturnValue(time);
    noteStop(file);
    clock.mockRestore();
  };
  for (const time of [500, 3000, 9000]) stopAt(time, true);
  stopAt(9500, false);
  expect(readFileSync(stopTimePath(file), "utf8")).toBe("500\n3000\n9000\n");

  const ids = ["finished", "failed", "aborted", "stopped", "unanswered"];
  const content = ids.map((id) => ({ type: "toolCall", id, name: "bash", arguments: { command: id } }));
  const branch = [
    {
      type: "message",
      timestamp: new Date(1000).toISOString(),
      message: { role: "assistant", stopReason: "toolUse", content },
    },
    result("finished", 2000),
    result("failed", 2100, "Command exited with code 1", true),
    result("aborted", 2200, "so far\n\nCommand aborted", true),
    result("stopped", 3100),
  ];
  const entries = finishedEntries({ getSessionFile: () => file, getBranch: () => branch } as never);
  const { note } = recover(factsOf(entries), true);
  expect(ids.filter((id) => note?.includes(`command=${id}`))).toEqual(["aborted", "stopped", "unanswered"]);
});
