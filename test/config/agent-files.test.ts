import { mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { MESH_TOOLS } from "../../src/api/seat-options.ts";
import { ignoredKeysWarning } from "../../src/config/agent-keys.ts";
import { readPersona } from "../../src/config/persona.ts";
import { trustWarning } from "../../src/config/pi-project.ts";
import { readTeam } from "../../src/config/team.ts";
import { chooseTools, toolArguments } from "../../src/config/tool-choice.ts";
import { findModelProblem } from "../../src/pi/model-check.ts";

const folder = realpathSync(mkdtempSync(join(tmpdir(), "cotal-pi-agents-")));
afterAll(() => rmSync(folder, { recursive: true }));
const write = (name: string, text: string) => {
  mkdirSync(dirname(join(folder, name)), { recursive: true });
  writeFileSync(join(folder, name), text);
  return join(folder, name);
};
const persona = (header: string) => readPersona(write("agent.md", `---\n${header}\n---\nBe kind.\n`));
const choice = (header: string, tools?: string[]) => chooseTools({ persona: persona(header), tools });

test.each([
  ["name: a", undefined, []],
  ["tools: Read, Grep, Glob, LS", ["read", "grep", "find", "ls"], []],
  ["tools: read grep", ["read", "grep"], []],
  ['tools: ["Read", "MultiEdit"]', ["read", "edit"], []],
  ["tools:\n  - Read\n  - Bash(*)", ["read", "bash"], []],
  ["allowed-tools: Read", ["read"], []],
  ["Tools: Read", ["read"], []],
  ["tools: []", [], []],
  ["tools: none", [], []],
  ["tools: *", undefined, []],
  ["tools: All tools", undefined, []],
  ["tools: Read, Bash(git commit -m a, b: *), Grep", ["read", "grep"], []],
  ["tools: Read, Bash(echo $(id) write", ["read"], []],
  ["tools: Read, mcp__my-docs, mcp__a__look-up", ["read", "mcp__my_docs__*", "mcp__a__look_up"], []],
  ["tools: -bash", undefined, ["bash"]],
  ["tools: +grep, -write", ["read", "bash", "edit", "write", "grep"], ["write"]],
  ["tools:\n  write: false\n  bash: true", undefined, ["write"]],
  ["tools: {edit: true, bash: true}", ["read", "edit", "bash"], []],
  ["tools:\n  read: true\n  glob: true", ["read", "find"], []],
  ['tools:\n  "*": false\n  read: true', ["read"], []],
  ["tools: Read, Write\ndisallowedTools: Write", ["read", "write"], ["write"]],
  ["disallowed_tools: [write]\nexcludeTools: Bash(rm:*)", undefined, ["write", "bash"]],
  ['disallowedTools: "*"', [], []],
])("%j allows %j and denies %j", (header, allowed, denied) => {
  expect(choice(header)).toMatchObject({ allowed, denied });
});

test("--tools replaces a persona's tools, but not what it disallows, and the mesh tools stay", () => {
  const args = (tools: string[]) => toolArguments(choice("tools: Read\ndisallowedTools: w*", tools), MESH_TOOLS);
  expect(args(["Bash"])).toEqual(["--tools", `bash,mcp__,${MESH_TOOLS.join()}`, "--exclude-tools", "w*,write"]);
  expect(args(["*"])).toEqual(["--exclude-tools", "w*,write"]);
});

test("whatever is not honoured as written is named", () => {
  const header = "tools: Read, Edit, WebFetch, Bash(git diff:*)\ndisallowedTools: Wrte, Edit(*.lock)";
  expect(choice(header).warnings.join(" ")).toMatch(
    /grant nothing: WebFetch\. .*deny nothing: Wrte\. .*nothing: Bash\(git diff:\*\)\. .*denied for: Edit\(\*\.lock\)\.$/,
  );
  expect(choice("tools: Read, cotal_dm, mcp__docs").warnings).toEqual([]);
  const keys = "color: red\npermissionMode: plan\nmaxTurns: 3\nhooks:\n  Stop: []\nreadonly: true";
  expect(ignoredKeysWarning(persona(keys))).toMatch(/: permissionMode, maxTurns, hooks, readonly\.$/);
  expect(ignoredKeysWarning(persona("color: red\ntools: Read\nthinking: low"))).toBeUndefined();
});

test.each([
  "Use after a change. Examples: a fix",
  "Examples:\\n<example>Context: user: 'fix it' # now</example>",
  "Use it so:",
  "[Draft] reviews: all",
  "*Always* use `this`: yes",
  '"Reviews" the "code": well',
  'Examples:\n\n<example>\nContext: a fix\nuser: "Look"\nassistant: "I will"\n</example>\n<example>\nuser: "Again"\n</example>',
  'Examples:\n<example>\nSituation: a fix\nHuman: "Look"\n<commentary>\nReason: it changed\n</commentary>\n</example>',
  "Reviews.\n  Examples: a fix\n  - one: two",
])("the description %j is text, and the keys after it hold", (description) => {
  const header = `name: a\ndescription: ${description}\ntools: Read\nmodel: inherit\nargument-hint: [a] [b]\nmaxTurns: 2`;
  expect(persona(header)).toMatchObject({ description, tools: ["Read"], model: undefined, ignored: ["maxTurns"] });
  const line = header.split("\n").length + 2;
  expect(() => persona(`${header}\nthinking: deep`)).toThrow(`agent.md:${line}: thinking: must be one of off,`);
});

test("a limit after an example that is never closed still holds", () => {
  const header = "description: See: <example>\ntools: Read\nmaxTurns: 2\nnote: </example>";
  expect(persona(header)).toMatchObject({ tools: ["Read"], ignored: ["maxTurns", "note"] });
});

test("a limit that is indented by mistake is an error, and does not become part of a value", () => {
  expect(() => persona("color: red\n  tools: Read")).toThrow("agent.md:2:");
  expect(() => persona("description: Reviews.\n tools: Read")).toThrow("agent.md:");
});

test.each([
  ["High", "high"],
  ["false", "off"],
  ["inherit", undefined],
])("thinking: %s", (given, level) => expect(persona(`thinking: ${given}`).thinking).toBe(level));

test("a bare alias lists the models that match it and have a key", () => {
  const usable = ["a/claude-sonnet-4", "a/claude-opus-4", "b/Sonnet-5"].map((name) => ({
    provider: name.slice(0, 1),
    id: name.slice(2),
  }));
  for (const running of [usable[0], { provider: "keyless", id: "sonnet-3" }])
    expect(findModelProblem("sonnet", running, usable)).toMatch(/one of: a\/claude-sonnet-4, b\/Sonnet-5\.$/);
});

test("a team file is the same team through a symbolic link, and takes tools", () => {
  const path = write("team/cotal-pi.yaml", "seats:\n  ada:\n    tools: Read, Grep\n");
  symlinkSync(path, join(folder, "linked.yaml"));
  symlinkSync(dirname(path), join(folder, "linked"));
  const team = readTeam(path, { HOME: folder });
  expect(team.groups[0]?.request.spec.tools).toEqual(["Read", "Grep"]);
  for (const link of ["linked.yaml", "linked/cotal-pi.yaml"])
    expect(readTeam(join(folder, link), { HOME: folder })).toEqual(team);
});

test("all that an untrusted project would lose is named", () => {
  const [env, project] = [{ HOME: folder }, join(folder, "repo/app")];
  write(".agents/skills/own.md", "");
  write("repo/app/README.md", "");
  expect(trustWarning(env, project)).toBeUndefined();
  write("repo/app/.pi/settings.json", '\ufeff{"extensions": ["./guard.ts"], "packages": [{"source": "npm:ask"}]}');
  for (const name of ["app/.pi/mcp.json", "app/.pi/SYSTEM.md", ".agents/skills/a.md"]) write(`repo/${name}`, "");
  expect(trustWarning(env, project)).toContain(
    `without .pi/settings.json (which loads ./guard.ts, npm:ask), .pi/mcp.json, .pi/SYSTEM.md, ${folder}/repo/.agents/skills.`,
  );
  write(".pi/agent/trust.json", "{");
  expect(trustWarning(env, project)).toContain("trust.json is not a JSON object");
  write(".pi/agent/trust.json", JSON.stringify({ [dirname(project)]: true }));
  expect(trustWarning(env, project)).toBeUndefined();
});
