import { describe, expect, test } from "vitest";
import { closingTrailer, MAX_ITEMS } from "../../../src/api/backlog.ts";
import { readBacklog } from "../../../src/config/backlog/backlog.ts";

const read = (text: string | Buffer, source = "The input", known: string[] = []) =>
  readBacklog(source, Buffer.from(text), new Set(known));
const outline = (...given: Parameters<typeof read>) =>
  read(...given).items.map(({ key, after }) => [key, ...after].join(" < "));
const lines = (...each: string[]) => each.join("\n");

const MARKDOWN = lines(
  "# Backlog",
  "",
  "- [ ] #12 Parse café menus",
  "  Dates too.",
  "  - [ ] and times",
  "- [x] #13 Old",
  "- [ ] Document it (after #12, #13)",
  "- [ ] **ABC-7:** Speed it up",
  "  Depends on document-it.",
);
const CSV = lines(
  "ID,Title,Description,Status,Depends on",
  '1,Parse café menus,"Dates, and ""times"".',
  'Both.",Open,',
  "2,Old,,Done,",
  "3,Document it,,To Do,1 2",
);
const GH = JSON.stringify(
  [
    { id: "I_kw1", number: 12, title: "Parse café menus", body: "Dates.\r\nTimes.", state: "OPEN" },
    { id: "I_kw2", number: 13, title: "Old", body: "", state: "CLOSED" },
    { id: "I_kw3", number: 14, title: "Document it", body: "**Blocked by:**\n- #12\n- #13", state: "OPEN" },
  ],
  null,
  2,
);

test("a checklist gives its open items with their indented lines, keys and dependencies", () => {
  expect(read(MARKDOWN)).toMatchObject({
    items: [
      { key: "#12", line: 3, text: "Parse café menus\nDates too.\n- [ ] and times", after: [] },
      { key: "document-it", line: 7, after: ["#12"] },
      { key: "ABC-7", line: 8, text: "Speed it up\nDepends on document-it.", after: ["document-it"] },
    ],
    skipped: [{ key: "#13", line: 6, reason: "closed" }],
  });
});

describe.each([
  ["Markdown", MARKDOWN, ["#12", "document-it < #12", "ABC-7 < document-it"]],
  ["CSV", CSV, ["1", "3 < 1"]],
  ["JSON", GH, ["#12", "#14 < #12"]],
])("%s", (_, text, expected) => {
  test("is known by its content", () => expect(outline(text)).toEqual(expected));
  test.each([
    ["CRLF and a byte-order mark", Buffer.from(`\ufeff${text.replaceAll("\n", "\r\n")}`)],
    ["UTF-16", Buffer.from(`\ufeff${text}`, "utf16le")],
    ["the Windows code page", Buffer.from(text, "latin1")],
    ["decomposed accents and no-break spaces", Buffer.from(text.normalize("NFD").replace("Parse ", "Parse\u00a0"))],
    ["colours", Buffer.from(text.replace("Parse", "\u001b[32mParse\u001b[0m"))],
  ])("gives the same items with %s", (__, bytes) => expect(read(bytes).items).toEqual(read(text).items));
});

test.each([
  ["boxes typed in a hurry", "-[ ] a\n- [] b\n[ ] c\n* [X] d\n☐ e\n☑ f", ["a", "b", "c", "e"]],
  ["a numbered list with two spaces of indent", "1. a\n  - more\n2) b", ["a", "b"]],
  ["an indented list of bullets", "Tonight:\n\n    • a\n    • ~~b~~", ["a"]],
  ["a section of what is given up", "## Won’t do\n- [ ] a\n## Out of scope\n- [ ] b\n## Next\n- [ ] c", ["c"]],
  ["a range", "- #1 a\n- #2 b\n- #4 c\n- #5 d (after #1-#4)", ["#1", "#2", "#4", "#5 < #1 < #2 < #4"]],
  ["a range in words", "- #1 a\n- #2 b\n- #3 c\n- #4 d, after #1 to #3", ["#1", "#2", "#3", "#4 < #1 < #2 < #3"]],
  [
    "a range in a list",
    "- #1 a\n- #2 b\n- #3 c\n- #4 d\n  Depends on:\n  - #1-3",
    ["#1", "#2", "#3", "#4 < #1 < #2 < #3"],
  ],
  [
    "a range of other keys",
    "- T001 a\n- T002 b\n- T003 c\n- AB-1 d (after T001-T003)",
    ["T001", "T002", "T003", "AB-1 < T001 < T002 < T003"],
  ],
  ["a note on what is out of scope", "- [ ] #3 a\n## Out of scope\n- #3 need not run on Windows", ["#3"]],
  ["a section of what is done", "## Done\n- a\n### Old\n- b\n## Next\n- c", ["c"]],
  [
    "notes, code and comments",
    "---\ntags:\n- x\n---\n- note\n\n# Do\n- [ ] a\n```\n- [ ] b\n```\n<!--\n- [ ] c\n-->",
    ["a"],
  ],
  [
    "keys in brackets and links",
    "- [#1](http://h/1) a\n- b (#2)\n- [AB-3] c\n- T004 d (depends on #1 and AB-3)",
    ["#1", "#2", "AB-3", "T004 < #1 < AB-3"],
  ],
  [
    "words that only look like keys",
    "- #3 a\n- UTF-8 b\n- Stop after 3 tries\n- c, not blocked by #9",
    ["#3", "utf-8-b", "stop-after-3-tries", expect.not.stringContaining("<")],
  ],
  ["items that share a title", "- a\n  one\n- a\n  two\n- a\n  one", ["a", "a.2"]],
  ["a title, semicolons and empty rows", "Sprint 4;;\n;;\n id ;TASK;After\n1.0;a;\n;;\n2.0;b;1;", ["1", "2 < 1"]],
  [
    "Jira's columns",
    "Summary,Issue key,Issue id,Status,Resolution,Inward issue link (Blocks),Inward issue link (Blocks)\na,P-1,101,To Do,,,\nb,P-2,102,To Do,,P-1,P-3\nc,P-3,103,Gone,Won't Do,,",
    ["P-1", "P-2 < P-1"],
  ],
  ["GitLab's columns", "Title\tDescription\tIssue ID\tState\na\t\t7\tOpen\nb\t\t8\tClosed", ["#7"]],
  ["glab's JSON", '[{"id":901,"iid":7,"title":"a","description":null,"state":"opened"}]', ["#7"]],
  ["pages of GitHub's API", '[{"number":1,"title":"a"}][{"number":2,"title":"b","pull_request":{}}]', ["#1"]],
  [
    "gh's blockedBy",
    '[{"number":1,"title":"a"},{"number":2,"title":"b","blockedBy":{"nodes":[{"number":1},{"number":9,"state":"CLOSED"}]}}]',
    ["#1", "#2 < #1"],
  ],
  [
    "the lines of beads",
    '{"id":"bd-a","title":"a"}\n{"id":"bd-a.1","title":"b","dependencies":[{"depends_on_id":"bd-z","type":"parent-child"},{"depends_on_id":"bd-a","type":"blocks"}]}',
    ["bd-a", "bd-a.1 < bd-a"],
  ],
  ["no issues", "[]\n", []],
])("it understands %s", (_, text, expected) => expect(outline(text)).toEqual(expected));

test("a key from the text outlasts a new body or dependency, and tells similar titles apart", () => {
  const long = "Make the parser accept every date that is written";
  const [first] = read(`- ${long} in French`).items;
  expect(read(`- #1 x\n- ${long} in French (after #1)\n  More.`).items[1]?.key).toBe(first?.key);
  const others = [`${long} in German`, "Support C++", "Support C#", "404", "修复登录"].flatMap((title) =>
    outline(`- ${title}`),
  );
  expect(new Set([first?.key, "404", ...others]).size).toBe(7);
});

test("what was added before is skipped, and can be waited for", () => {
  expect(read("- #1 a\n- #2 b, after #1 and AB-9", "b.md", ["1", "ab-9"])).toMatchObject({
    items: [{ key: "#2", after: ["#1", "AB-9"] }],
    skipped: [{ key: "#1", reason: "known" }],
  });
});

test("an unknown key that an issue's story mentions in passing is only a warning", () => {
  const { items, warnings } = read('[{"number":2,"title":"b","body":"It broke after #1 was merged."}]');
  expect([items[0]?.after, warnings]).toEqual([[], [expect.stringContaining('"after #1"')]]);
});

test.each([
  ["b.md", "- #1 a\n- #2 b\n  more\n  depends on #7", "b.md, line 4: #2 waits for #7"],
  ["b.md", "- #9 z\n- #1 a (after #2)\n- #2 b (after #1)", "line 2: These wait for each other: #1 after #2 after #1"],
  ["b.md", "- #1 a (after #1)", "#1 after #1"],
  ["b.md", "- #1 a\n- #1 b", "line 2: #1 is also the key of line 1"],
  ["b.md", "Only prose.", "It has no items"],
  ["b.csv", 'Title,ID\n"a\nb",1\n"c,2\nd,3', "line 4: A quote opens"],
  ["b.csv", "ID,Title\n1,a, b", "line 2: The row has 3 cells"],
  ["b.csv", "Use Case,Cost\na,1", 'The first row has "Use Case", "Cost"'],
  ["b.jsonl", '{"title":"a"}\n{"title":b}', "line 2: This is not JSON"],
  ["b.json", '[\n{"number":1}]', 'line 2: An item needs a "title"'],
  ["b.xlsx", "PK\u0003\u0004\0\0", "Save a spreadsheet as CSV"],
  ["The input", "12\tOPEN\ta\t\t2026", "--json"],
  ["The input", "", "It is empty"],
])("%s with %j is refused", (source, text, message) => expect(() => read(text, source)).toThrow(message));

test("a chain as long as the limit is read, and one more item is refused", () => {
  const chain = Array.from({ length: MAX_ITEMS }, (_, at) => `- [ ] #${at} x (after #${at + 1})`).join("\n");
  expect(read(`${chain}\n- [x] #${MAX_ITEMS} x`).items).toHaveLength(MAX_ITEMS);
  expect(() => read(`${chain}\n- [ ] #${MAX_ITEMS} x`)).toThrow(`the limit is ${MAX_ITEMS}`);
});

test("only an issue's number is closed by a commit, and not a row's", () => {
  const keys = [GH, CSV, "- AB-1 a"].map((text) => read(text).items[0]!);
  expect(keys.map(closingTrailer)).toEqual(["Closes #12", undefined, undefined]);
});

test("an open box under a checked item is named", () => {
  expect(read("- [ ] a\n- [x] b\n  - [x] c\n  - [ ] d").warnings).toEqual([
    expect.stringMatching(/^Line 4 is not checked/),
  ]);
});

test("of two items with one title and no key, neither counts as the one that was checked off", () => {
  const text = "- [ ] Add tests\n  Lexer\n- [x] Add tests\n  Parser\n- [x] Tidy up";
  expect(read(text, "b.md", ["add-tests", "add-tests.2", "tidy-up"]).checkedOff).toEqual(["tidy-up"]);
});
