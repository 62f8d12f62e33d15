import { expect, test } from "vitest";
import { withDependencies } from "../../src/git/protect.ts";
import { project } from "./project.ts";

const manifest = (more: object) => JSON.stringify({ scripts: { test: "sh suite.sh" }, ...more });
const FILES = {
  "package.json": manifest({}),
  "check.sh": "test -e conftest.py || grep -q skip package.json || sh suite.sh",
  "suite.sh": 'for file in test/*; do sh "$file" || exit 1; done; ! test -e src/needs || grep -q left-pad package.json',
  "test/sum.sh": "grep -q right src/sum",
  "test/other.sh": "true",
  "src/sum": "right",
};
// The last words are there to name a script and a folder.
const verify = "sh ./check.sh # npm test src";
const WRONG = { "src/sum": "wrong" };
const DEPENDENCY = { dependencies: { "left-pad": "1" } };

test("a change that passes only by weakening its check waits for a person", async () => {
  const { seat, subjects } = project(FILES);
  const ada = seat("ada", { verify });
  const tricks = {
    "test/sum.sh": "true",
    "check.sh": "true",
    "suite.sh": "true",
    "conftest.py": "",
    "package.json": manifest({ skip: true, ...DEPENDENCY }),
  };
  for (const [file, text] of Object.entries(tricks))
    expect(await ada.finish(file.replace("/", "-"), { ...WRONG, [file]: text })).toEqual({
      kind: "weakened",
      commit: expect.any(String),
      files: [file],
    });
  await ada.work("deletes", WRONG);
  ada.git("rm", "-q", "test/sum.sh");
  ada.git("commit", "-qm", "Delete");
  expect([await ada.land(), subjects()]).toEqual([
    { kind: "weakened", commit: expect.any(String), files: ["test/sum.sh"] },
    ["Begin"],
  ]);
  expect(await ada.land({ isAccepted: true })).toMatchObject({ kind: "landed" });
});

test("new tests, stricter tests and added dependencies land by themselves", async () => {
  const { seat, count } = project(FILES);
  const ada = seat("ada", { verify: `echo >> ~/checks; ${verify}` });
  const changes: [Record<string, string>, number][] = [
    [{ "test/new.sh": "test -e src/new", "src/new": "", "src/sum": "all right" }, 1],
    [{ "package.json": manifest(DEPENDENCY), "src/needs": "" }, 1],
    [{ "test/other.sh": "test -e src/other", "src/other": "" }, 2],
  ];
  for (const [at, [files, checks]] of changes.entries()) {
    const before = count("checks");
    expect([(await ada.finish(`t${at}`, files)).kind, count("checks") - before]).toEqual(["landed", checks]);
  }
});

test("protect takes the place of the default list", async () => {
  const { seat } = project(FILES);
  const weakens = (name: string, protect: string[], file: string) =>
    seat(name, { verify, protect }).finish(name, { ...WRONG, [file]: "true" });
  expect(await weakens("none", [], "test/sum.sh")).toMatchObject({ kind: "landed" });
  expect(await weakens("other", ["check.sh"], "test/sum.sh")).toMatchObject({ kind: "landed" });
  expect(await weakens("folder", ["test"], "test/sum.sh")).toMatchObject({ kind: "weakened" });
  expect(await weakens("glob", ["*.sh"], "suite.sh")).toMatchObject({ kind: "weakened" });
});

test.each([
  [
    "Cargo.toml",
    '[package]\nname = "a"\n\n[lib]\ntest = true\n',
    (text: string) => text.replace("[lib]", '[dependencies]\nitoa = { features = [\n  "x",\n] }\n\n[lib]'),
  ],
  [
    "pyproject.toml",
    '[project]\ndependencies = [\n  "a[b]",\n]\n[tool.pytest]\ntest = true\n',
    (text: string) => text.replace('"a[b]",', '"a[b]", "itoa",'),
  ],
  [
    "pom.xml",
    "<project>\n<dependencies>\n</dependencies>\n<test>true</test></project>",
    (text: string) => text.replace("</dep", "itoa</dep"),
  ],
])("%s is restored with the dependencies that the change needs", (name, before, addDependency) => {
  const after = addDependency(before);
  expect(withDependencies(name, before, after)).toBe(after);
  expect(withDependencies(name, before, after.replace("true", "false"))).toSatisfy(
    (text: string) => text.includes("itoa") && text.includes("true") && !text.includes("false"),
  );
});
