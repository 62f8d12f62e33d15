import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { recipeOf } from "../../../src/config/init/project.ts";
import { readTeam } from "../../../src/config/team.ts";
import { repository } from "../../git/repository.ts";
import { testWorld } from "../../support/test-world.ts";

const PIP = "python3 -m venv .venv && echo '*' > .venv/.gitignore && .venv/bin/pip install";
const TESTED = '{"scripts": {"test": "node --test"}}';

test.each<[Record<string, string>, string?, string?]>([
  [{ "package.json": TESTED, "package-lock.json": "" }, "npm ci", "npm test"],
  [{ "package.json": `\ufeff${TESTED}`, "pnpm-lock.yaml": "" }, "pnpm install --frozen-lockfile", "pnpm test"],
  [{ "package.json": '{"dependencies": {"a": "1"}}' }, "npm install --no-package-lock", undefined],
  [{ "package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\""}}' }, undefined, undefined],
  [{ "package.json": "{broken", Makefile: "all:\ncheck: all\n" }, undefined, "make check"],
  [{ "uv.lock": "", "pyproject.toml": "[tool.pytest.ini_options]" }, "uv sync --frozen", "uv run pytest"],
  [{ "pytest.ini": "" }, `${PIP} pytest`, ".venv/bin/python -m pytest"],
  [
    { "pyproject.toml": '[project]\n[project.optional-dependencies]\ntest = ["pytest"]\n[tool.x]\ndev = 1' },
    `${PIP} -e '.[test]' pytest`,
    ".venv/bin/python -m pytest",
  ],
  [
    { "requirements.txt": "pytest", Makefile: "test:\n" },
    `${PIP} -r requirements.txt pytest`,
    ". .venv/bin/activate && make test",
  ],
  [{ "go.mod": "", Makefile: "test:\n" }, undefined, "go test ./..."],
  [{ Makefile: "test := 1\n" }, undefined, undefined],
])("the commands of %j are found", (files, setup, verify) => {
  const recipe = recipeOf({ has: (name) => name in files, read: (name) => files[name] ?? "" });
  expect([recipe?.setup?.command, recipe?.verify?.command]).toEqual([setup, verify]);
});

test("init writes a valid team from what is committed, and overwrites nothing", async () => {
  const world = await testWorld();
  expect((await world.cli(["init"])).stderr).toContain("is in no git repository");
  repository(world.cwd, {});
  expect((await world.cli(["init"])).stderr).toContain("has no commit yet");
  expect(existsSync(join(world.cwd, ".cotal-pi"))).toBe(false);

  repository(world.cwd, {
    "package.json": TESTED,
    "docs: 1/a.md": "",
    ".gitmodules": "",
    "lib/bun.lock": "",
    "lib/package.json": TESTED,
  });
  world.write("package-lock.json", "not committed");
  world.write("../bin/npm", "", 0o755);
  const own = world.write("docs: 1/.cotal-pi/lead.md", "---\nname: lead\n---\nMine.");
  const cwd = join(world.cwd, "docs: 1");
  const setup = "git submodule update --init --recursive";
  expect(await world.json(["init"], { cwd })).toMatchObject({ kept: [own], setup, verify: "npm test" });
  expect(readFileSync(own, "utf8")).toContain("Mine.");
  const file = join(cwd, "cotal-pi.yaml");
  const { groups } = readTeam(file, world.env);
  expect(groups.flatMap(({ names }) => names)).toEqual(["builder-1", "builder-2", "reviewer", "lead"]);
  expect(groups[1]!.request.spec).toMatchObject({ cwd: world.cwd, verify: "npm test", worktree: { setup } });

  writeFileSync(file, "mine");
  expect(JSON.parse((await world.cli(["init", "--json"], { cwd })).stdout).error.code).toBe("file_exists");
  expect(readFileSync(file, "utf8")).toBe("mine");

  const inLibrary = await world.json(["init"], { cwd: join(world.cwd, "lib") });
  expect(inLibrary).toMatchObject({
    verify: null,
    warnings: expect.arrayContaining([expect.stringContaining("bun is not on PATH")]),
  });
  expect(readTeam(join(world.cwd, "lib/cotal-pi.yaml"), world.env).groups[0]!.request.spec.verify).toBeUndefined();
});

test("in a folder below a team, init writes no second one, and up says where the team is", async () => {
  const world = await testWorld();
  repository(world.cwd, { "src/a.md": "" });
  await world.json(["init"]);
  const cwd = join(world.cwd, "src");
  expect((await world.cli(["init"], { cwd })).stderr).toContain("Start it with: cotal-pi up ../cotal-pi.yaml");
  expect(existsSync(join(cwd, "cotal-pi.yaml"))).toBe(false);
  for (const flag of ["--dry-run", "--budget=1"])
    expect((await world.cli(["up", flag], { cwd })).stderr).toContain("with: cotal-pi up ../cotal-pi.yaml");
  expect((await world.cli(["up", "--dry-run"], { cwd })).stdout).not.toContain("cotal-pi init");
});

test("init warns of a team elsewhere in the repository", async () => {
  const world = await testWorld();
  repository(world.cwd, { "src/a.md": "" });
  expect((await world.json(["init"], { cwd: join(world.cwd, "src") })).warnings).toEqual([]);
  expect((await world.json(["init"])).warnings).toEqual([expect.stringContaining("src/cotal-pi.yaml")]);
});
