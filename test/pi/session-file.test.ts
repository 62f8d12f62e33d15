import { appendFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { createSession, prepareSession } from "../../src/pi/session-file.ts";

const folder = mkdtempSync(join(tmpdir(), "cotal-pi-session-"));
afterAll(() => rmSync(folder, { recursive: true }));
const path = join(folder, "session.jsonl");
const line = (id: string, parentId: string | null, rest: object = {}) =>
  `${JSON.stringify({ type: "message", id, parentId, message: { role: "user", content: id }, ...rest })}\n`;
const [A, B, C, D] = [line("a", null), line("b", "a"), line("c", "b"), line("d", "c")];
const prepare = (body: string, last?: Parameters<typeof prepareSession>[3]) => {
  createSession(path, "s", folder);
  const header = readFileSync(path, "utf8").replace(/"timestamp":"[^"]*",/, "");
  writeFileSync(path, header + body);
  return prepareSession(path, "s", { name: "ada", cwd: folder }, last);
};
const entries = () =>
  readFileSync(path, "utf8")
    .trim()
    .split("\n")
    .slice(1)
    .map((each) => JSON.parse(each));
const links = () =>
  entries()
    .map(({ id, parentId }) => `${parentId ?? ""}<${id}`)
    .join(" ");

test.each([
  ["cut short", `${A}${B.slice(0, 20)}\n${C}${D}`, "<a a<c c<d"],
  ["deleted", A + C + D, "<a a<c c<d"],
  ["zeroed", A + "\0".repeat(B.length) + C + D, "<a a<d"],
  ["given another id", A + line("x", "a") + C + D, "<a a<x x<c c<d"],
  ["robbed of its message", A + B.replace('"message":', '"massage":') + C + D, "<a a<c c<d"],
  ["the first", B + C + D, "<b b<c c<d"],
  ["pasted again at the end", A + B + C + D + B, "<a a<b b<c c<d"],
  ["JSON but no entry", `${A + B + C + D}{}\n`, "<a a<b b<c c<d"],
])("a line that is %s is mended once, whatever the checkpoint", (_, body, mended) => {
  for (const last of [undefined, prepare(A).checkpoint, prepare(A + B + C + D).checkpoint]) {
    const { notice, checkpoint } = prepare(body, last);
    expect([notice, links()]).toEqual([expect.stringContaining("has been fixed"), mended]);
    expect(prepareSession(path, "s", { name: "ada", cwd: folder })).toEqual({ checkpoint });
  }
});

test.each([
  ["a torn last line", A + B + C.slice(0, 9)],
  ["an old torn line", `${A + B}{"ty\n${C}`],
  ["a branch", A + B + line("c", "a")],
  ["CRLF and blank lines", `${A + B}\n${C}`.replaceAll("\n", "\r\n")],
  ["lines in another order", A + C + B + D],
])("%s needs no mending", (_, body) => {
  const { notice, checkpoint } = prepare(body, prepare(A + B).checkpoint);
  expect([notice, checkpoint]).toEqual([undefined, prepareSession(path, "s", { name: "ada", cwd: folder }).checkpoint]);
});

test("a compaction whose first kept entry is lost keeps the rest", () => {
  prepare(A + C + line("k", "c", { type: "compaction", message: undefined, firstKeptEntryId: "b" }));
  expect(entries().at(-1).firstKeptEntryId).toBe("c");
});

test("a byte-order mark is removed, a lost end is told, and a circle stops the seat", () => {
  const { checkpoint } = prepare(A + B);
  writeFileSync(path, `\ufeff${readFileSync(path, "utf8")}`);
  expect(prepareSession(path, "s", { name: "ada", cwd: folder }, checkpoint)).toEqual({
    checkpoint,
    notice: expect.stringContaining("fixed"),
  });
  expect(prepare(A, checkpoint).notice).toContain("has been lost");
  expect(prepare(A, { ...checkpoint, sessionId: "former" }).notice).toBeUndefined();
  appendFileSync(path, line("b", "c") + C);
  expect(() => prepareSession(path, "s", { name: "ada", cwd: folder })).toThrow(
    /link in a circle.*: cotal-pi restart ada --new-session$/,
  );
});
