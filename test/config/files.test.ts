import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { readPersona } from "../../src/config/persona.ts";
import { readTeam } from "../../src/config/team.ts";

const folder = mkdtempSync(join(tmpdir(), "cotal-pi-files-"));
afterAll(() => rmSync(folder, { recursive: true }));
const saved = (name: string, content: string | Buffer) => (
  writeFileSync(join(folder, name), content),
  join(folder, name)
);
const persona = (content: string | Buffer) => readPersona(saved("p.md", content));
const team = (content: string | Buffer) => readTeam(saved("t.yaml", content), { HOME: folder });

const HABITS: Record<string, (text: string) => string> = {
  "a BOM": (text) => `\ufeff${text}`,
  CRLF: (text) => text.replaceAll("\n", "\r\n"),
  "no final newline": (text) => text.trimEnd(),
  "a blank first line": (text) => `\n${text}`,
  "one string for a list": (text) => text.replace("[general]", "general"),
  "a quoted #": (text) => text.replace("[general]", '["#general"]'),
  "a trailing comment": (text) => text.replace("[general]", "[general] # where we talk"),
  "an empty key": (text) => text.replace(/^( *)subscribe/m, "$1model:\n$1subscribe"),
};

describe("a persona", () => {
  const clean = "---\nname: 007\nsubscribe: [general]\n---\nLine one.\n\n---\n- #general is yours.\n";
  test("is read as typed", () => {
    expect(persona(clean)).toMatchObject({
      name: "007",
      subscribe: ["general"],
      body: "Line one.\n\n---\n- #general is yours.",
    });
  });
  test.each(Object.entries(HABITS))("with %s is the same", (_, habit) =>
    expect(persona(habit(clean))).toEqual(persona(clean)),
  );
  test.each([
    ["Just text", "p.md:1: a persona starts with a --- line"],
    ["---\nname: a\n\u00a0role: b\n---\n", "p.md:3: this line has a no-break space"],
    ["---\nname:\u00a0a\n---\n", "p.md:2: this line has a no-break space"],
    ["---\nname: a\n", "p.md:1: the settings are never closed"],
    ["\n---\nname: a\nsubscribe: #general\n---\n", "p.md:4: an unquoted # starts a comment"],
    ["---\nsubscribe: [a, #b]\n---\n", "p.md:2: an unquoted #"],
    ["---\nsubscribe:\n  - #general\n---\n", "p.md:3: an unquoted #"],
    ["---\nname: a\nname: b\n---\n", "p.md:3: Map keys must be unique"],
    ["---\nsubscribe: a b\n---\n", 'p.md:2: subscribe: "a b" is not a channel'],
    ["---\nsubscribe: a\nallowSubscribe: b\n---\n", 'p.md:2: subscribe: "a" is outside'],
    ["---\nchannels: [a]\n---\n", "p.md:2: channels: is not a persona key. Use subscribe"],
    ["---\nname: a\nvariant: high\n---\n", "p.md:3: variant: Model variants"],
    ["---\nresume: abc\n---\n", "p.md:2: resume: Resuming"],
    ["---\nmcpServers: { a: b }\n---\n", "p.md:2: mcpServers: MCP sharing"],
    ["---\nlaunchOptions: { a: b }\n---\n", "p.md:2: launchOptions: Raw launch options"],
    [Buffer.from("\ufeff---\n---\n", "utf16le"), "Save it as UTF-8"],
    [`---\n---\n${"x".repeat(300_000)}`, "over the limit of 256 KB"],
  ])("bad one %# names the line and the cause", (content, message) => expect(() => persona(content)).toThrow(message));
});

describe("a team file", () => {
  const clean =
    "defaults:\n  sleep-after: 10m\n  env: [A=1]\nseats:\n  - name: w\n    count: 2\n    subscribe: [general]\n    env: { B: 2 }\n    prompt: |\n      Post to:\n      - #general\n";
  test("is read as typed", () => {
    expect(team(clean).groups).toMatchObject([
      {
        names: ["w-1", "w-2"],
        request: {
          prompt: "Post to:\n- #general",
          env: { A: "1", B: "2" },
          spec: { cwd: folder, limits: { "sleep-after": 600_000 }, overrides: { subscribe: ["general"] } },
        },
      },
    ]);
  });
  test("may name its seats by key", () =>
    expect(team("seats:\n  a:\n  b: { role: x }\n").groups.flatMap(({ names }) => names)).toEqual(["a", "b"]));
  test("takes a variable with no value from the shell", () => {
    expect(team("seats:\n  a:\n    env:\n      HOME:\n      EMPTY: ''\n").groups[0]?.request).toMatchObject({
      env: { HOME: folder, EMPTY: "" },
      spec: { envNames: ["HOME", "EMPTY"] },
    });
  });
  test.each(Object.entries(HABITS))("with %s is the same", (_, habit) =>
    expect(team(habit(clean))).toEqual(team(clean)),
  );
  test.each([
    ["", "t.yaml:1: seats: a team file has `seats`"],
    ["seats:\n  - name: a\n  - name: A\n", 't.yaml:3: name: "A" is declared twice'],
    ["seats:\n  - name: a\n    sleepAfter: 1m\n", "t.yaml:3: sleepAfter: write it as sleep-after"],
    ["seats:\n  - name: a\n    sleep-after: 10\n", "t.yaml:3: sleep-after: must be a duration with its unit"],
    ["seats:\n  - name: a\n    count: 1000000\n", "t.yaml:3: count: must be a whole number from 1 to 10000"],
    [
      "seats:\n  - { name: a, count: 6000 }\n  - { name: b, count: 6000 }\n",
      "t.yaml:3: seats: a team has at most 10000 seats",
    ],
    ["seats:\n  - persona: nobody.md\n", "t.yaml:2: persona: No persona at"],
    ["seats:\n  - name: a\n    variant: high\n", "t.yaml:3: variant: Model variants"],
    ["seats:\n\t- name: a\n", "t.yaml:2: Tabs are not allowed"],
  ])("bad one %# names the line and the cause", (content, message) => expect(() => team(content)).toThrow(message));
});
