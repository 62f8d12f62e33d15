import { execFileSync } from "node:child_process";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commandLine } from "../../src/api/command-line.ts";
import { ROOT } from "../support/world.ts";

const argumentsOf = (line: string) =>
  execFileSync("sh", ["-c", `set -- ${line}; printf '%s\\n' "$@"`], { encoding: "utf8" })
    .split("\n")
    .slice(1, -1);

test.each(["api tests", "it's", "$HOME", "a;b", "*", "~", "#general", '"', "工人-1", "a\\b", "`id`"])(
  "a shell reads the name %s as one argument",
  (name) => expect(argumentsOf(commandLine("retire", [name], ["--purge"]))).toEqual(["retire", name, "--purge"]),
);

test("a name that starts with a dash is no flag", () => {
  expect(commandLine("retire", ["--all"], ["--purge"])).toBe("cotal-pi retire --purge -- --all");
});

test("no message puts a value into a command by itself", () => {
  const offenders = globSync(["src/**/*.ts", "commands/*.ts"], { cwd: ROOT }).flatMap(
    (file) => readFileSync(join(ROOT, file), "utf8").match(/cotal-pi [a-z]+( --[\w-]+)* \$\{.*/g) ?? [],
  );
  expect(offenders).toEqual([]);
});
