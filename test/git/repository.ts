import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";

const PERSON = ["-c", "user.name=Person", "-c", "user.email=person@example.com", "-c", "protocol.file.allow=always"];

/** Git as a person would run it, with none of the machine's config. */
export function git(folder: string, ...args: string[]) {
  const env = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
  return execFileSync("git", [...PERSON, "-C", folder, ...args], { env, encoding: "utf8", stdio: "pipe" }).trim();
}

export function commit(folder: string, files: Record<string, string>, subject = "Change") {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  git(folder, "add", "--", ...Object.keys(files));
  git(folder, "commit", "-qm", subject);
}

/** With no files it has no commit. */
export function repository(folder: string, files: Record<string, string> = { "a.txt": "a\n" }) {
  mkdirSync(folder, { recursive: true });
  git(folder, "init", "-qb", "main");
  if (Object.keys(files).length > 0) commit(folder, files, "Begin");
  return folder;
}

export function scratch() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "cotal-pi-test-")));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
