import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { ErrorCode } from "../src/api/errors.ts";
import { testWorld } from "./support/test-world.ts";
import { PI_VERSIONS, ROOT } from "./support/world.ts";

const PAGES = globSync(["README.md", "docs/**/*.md"], { cwd: ROOT });
const proseOf = (page: string) => readFileSync(join(ROOT, page), "utf8").replace(/^ *```[^]*?^ *```/gm, "");
const captures = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map((match) => match[1]!);

/** Each as a path from the root, with its anchor if it has one. */
const linksOf = (page: string) =>
  captures(proseOf(page), /(?:\]\(|<img src=")(?![a-z]+:)([^)"\s]+)/g).map((link) =>
    link.startsWith("#") ? page + link : join(dirname(page), link),
  );

const anchorsOf = (page: string) =>
  captures(proseOf(page), /^#+ (.+)$/gm).map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test("the troubleshooting page has one row for each error code, and for no other", () => {
  const rows = captures(proseOf("docs/troubleshooting.md"), /^\| `([a-z_]+)` +\|/gm);
  expect(rows.toSorted()).toEqual(ErrorCode.options.toSorted());
});

function isBroken({ link }: { link: string }) {
  const [file, anchor] = link.split("#") as [string, string?];
  return !existsSync(join(ROOT, file)) || (anchor !== undefined && !anchorsOf(file).includes(anchor));
}

test("every relative link leads to a file, and to a heading that it has", () => {
  const links = [...PAGES, "CHANGELOG.md"].flatMap((page) => linksOf(page).map((link) => ({ page, link })));
  expect(links).not.toEqual([]);
  expect(links.filter(isBroken)).toEqual([]);
});

test("every page and heading that the code, the help or an example names exists", () => {
  const files = globSync(["{src,commands,scripts,examples}/**/*.*", "test/{,bench/,chaos/}*.ts"], { cwd: ROOT });
  const links = files.flatMap((file) =>
    captures(readFileSync(join(ROOT, file), "utf8"), /\b(docs\/[\w-]+\.md(?:#[\w-]+)?)/g).map((link) => ({
      file,
      link,
    })),
  );
  expect(links).not.toEqual([]);
  expect(links.filter(isBroken)).toEqual([]);
});

test("the README links to every page", () => {
  const linked = ["README.md", ...linksOf("README.md")];
  expect(PAGES.filter((page) => !linked.includes(page))).toEqual([]);
});

test.each(PI_VERSIONS)("Pi %s knows every model that the manual and the examples name", async (pi) => {
  const world = await testWorld({ pi });
  const named = globSync(["README.md", "docs/*.md", "examples/**/*.{md,yaml}"], { cwd: ROOT }).flatMap(
    (file) => readFileSync(join(ROOT, file), "utf8").match(/anthropic\/[\w-]+/g) ?? [],
  );
  const { all } = await execa(join(world.bin, "pi"), ["--list-models"], {
    // Pi lists only the providers that it has a key for.
    env: { ...world.env, ANTHROPIC_API_KEY: "unused" },
    extendEnv: false,
    stdin: "ignore",
    all: true,
  });
  const known = all.split("\n").map((row) => row.split(/\s+/, 2).join("/"));
  expect(named).not.toEqual([]);
  expect(named.filter((model) => !known.includes(model))).toEqual([]);
});
