import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { readTeam } from "../../src/config/team.ts";

const folder = mkdtempSync(join(tmpdir(), "cotal-pi-test-"));
afterAll(() => rmSync(folder, { recursive: true }));

test.each([
  ["seats:\n  - name: a\n    role: r\n    cwd: nowhere\n", /^\S+:4: cwd: The working directory .* another `cwd`\.$/],
  ["defaults:\n  role: r\n  cwd: nowhere\nseats:\n  a:\n  b:\n", /^\S+:3: cwd: [^\n]+$/],
  ["seats:\n  a:\n    role: r\n    env: [NOT_SET]\n", /^\S+:4: env: NOT_SET is not set here/],
  ["seats:\n  - name: a\n    persona: none.md\n", /^\S+:3: persona: No persona at/],
  ["seats:\n  - name: a\n    link: cotal://h/s\n    server: h\n", /^\S+:3: link: `link` and `server` both/],
  ["seats:\n  - name: a\n    creds: a.creds\n", /^\S+:3: creds: .* Add `server` and `space`, or `link`\.$/],
  ["seats:\n  - name: a\n    link: nonsense\n", /^\S+:3: link: /],
  ["seats:\n  - role: r\n    name: operator\n", /^\S+:3: name: "operator" is you/],
  ["until: 0s\nseats:\n  a:\n", /^\S+:1: until: .* or off\.$/],
  ["seats:\n  a:\n    tool-timeout: 0\n", /^\S+:3: tool-timeout: must be above 0\. For no limit, give off\.$/],
])("an error in %j names its key and line", (text, expected) => {
  const path = join(folder, "cotal-pi.yaml");
  writeFileSync(path, text);
  expect(() => readTeam(path, { HOME: folder })).toThrow(expected);
});
