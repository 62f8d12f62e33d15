import { appendFileSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { describe } from "../base/errors.ts";
import { PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";

// A compiler's first error is at the start, and a test runner's summary at the end.
const START_CHARS = 1500;
const END_CHARS = 3000;
// A check that prints in a loop must not fill the disk.
const MAX_FILE_CHARS = 100_000_000;
const MAX_LINE_CHARS = 500;
const MAX_FAILED_TESTS = 10;

/** How TAP, node:test, pytest, unittest, Go, Cargo, Jest, Vitest, RSpec and Maven name a test that failed. */
const FAILED_TEST = [
  /^not ok (?:\d+ )?(?:- )?(?!.*# (?:TODO|SKIP))(.+)/,
  /^[✖✕] (?!failing tests:|\d+ problems?)(.+?)(?: \([\d.]+ ?m?s\))?$/,
  /^(?:FAILED|ERROR) (\S+::\S+)/,
  /^(?:FAIL|ERROR): (\w+ \(.+\))/,
  /^--- FAIL: (\S+)/,
  /^test (\S+) \.\.\. FAILED/,
  /^● (.+ › .+)/,
  /^FAIL +(.+ > .+)/,
  /^rspec \S+ # (.+)/,
  /^\[ERROR\] (\S+) +(?:-- )?Time elapsed.*<<< (?:FAILURE|ERROR)/,
];

/** Takes in what a check prints, in bounded memory. */
export class CheckOutput {
  readonly #file: string | undefined;
  readonly #failedTests = new Set<string>();
  #start = "";
  #end = "";
  #line = "";
  #chars = 0;
  #fileTrouble: string | undefined;

  constructor(file: string | undefined) {
    this.#file = file;
    if (!file) return;
    mkdirSync(dirname(file), PRIVATE_FOLDER);
    writeFileSync(file, "", PRIVATE_FILE);
  }

  get excerpt(): string {
    const leftOut = this.#chars - this.#start.length - this.#end.length;
    const gap = leftOut > 0 ? `\n[${leftOut} characters are left out here.]\n` : "";
    return stripVTControlCharacters(this.#start + gap + this.#end)
      .toWellFormed()
      .trimEnd();
  }

  add(text: string): void {
    if (this.#chars < MAX_FILE_CHARS) this.#write(text);
    const room = START_CHARS - this.#start.length;
    this.#start += text.slice(0, room);
    this.#end = (this.#end + text.slice(room)).slice(-END_CHARS);
    this.#chars += text.length;
    const lines = (this.#line + text).split("\n");
    this.#line = (lines.pop() ?? "").slice(0, MAX_LINE_CHARS);
    for (const line of lines) this.#look(line);
  }

  finish(lastLine: string, dropsFile: boolean): { excerpt: string; failedTests: string[] } {
    this.#look(this.#line);
    if (dropsFile && this.#file) rmSync(this.#file, { force: true });
    else
      this.#write(
        `${this.#chars > MAX_FILE_CHARS ? `\n[It was too long to keep. It ended with:]\n${this.#end}` : ""}\n${lastLine}\n`,
      );
    const trouble = this.#fileTrouble ? `\nIts whole output could not be saved: ${this.#fileTrouble}` : "";
    return { excerpt: this.excerpt + trouble, failedTests: [...this.#failedTests] };
  }

  #look(line: string): void {
    if (this.#failedTests.size >= MAX_FAILED_TESTS || !/not ok|FAIL|ERROR|rspec|[✖✕●]/.test(line)) return;
    const plain = stripVTControlCharacters(line.slice(0, MAX_LINE_CHARS)).trim();
    const name = FAILED_TEST.map((pattern) => pattern.exec(plain)?.[1]).find(Boolean);
    if (name) this.#failedTests.add(name.toWellFormed());
  }

  /** A full disk must not cost the verdict. */
  #write(text: string): void {
    try {
      if (this.#file && !this.#fileTrouble) appendFileSync(this.#file, stripVTControlCharacters(text));
    } catch (error) {
      this.#fileTrouble = describe(error);
    }
  }
}
