// What is remembered of a landing branch. It lies beside the worktrees, where no sandboxed agent can write.
import { existsSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import * as v from "valibot";
import { Problem } from "../api/errors.ts";
import { ifPresent, realPlace, replaceFile } from "../base/files.ts";
import { digest } from "../base/text.ts";
import type { GitContext } from "./git.ts";
import { inRepository } from "./repository.ts";
import type { WorktreeContext } from "./worktree.ts";

const Names = v.optional(v.array(v.string()), () => []);
const CheckFailure = { command: v.string(), output: v.string(), file: v.string(), failedTests: v.array(v.string()) };

const LandingRecord = v.object({
  /** The ids of the seats that land there, the team file that it belongs to, and the seat for which it was made. */
  seats: Names,
  team: v.optional(v.string()),
  madeFor: v.optional(v.string()),
  /** The ref of the base, and its commit when the branch last followed it. */
  base: v.optional(v.string()),
  followed: v.optional(v.string()),
  /** The tip that the base last took, and a commit of the base that had it. */
  absorbed: v.optional(v.object({ tip: v.string(), by: v.string() })),
  /** The tips that the branch had before it started afresh. */
  formerTips: Names,
  /** The remote of each seat that pushes, and the last commit that the branch had here because the remote had it. */
  pushes: v.optional(v.record(v.string(), v.string()), () => ({})),
  mirrored: v.optional(v.string()),
  /** The last checks that passed, each as a commit and the key of the check. */
  passed: Names,
  gates: Names,
  /** The tip is red. `failures` has a task's id once for each check that it failed on it. */
  red: v.optional(
    v.object({
      tip: v.string(),
      key: v.string(),
      verdict: v.object({ kind: v.picklist(["failed", "unstarted"]), ...CheckFailure }),
      failures: Names,
    }),
  ),
  /** Why tasks wait, and how things stood then. It needs another look only when one of these has changed. */
  hold: v.optional(
    v.object({
      cause: v.picklist(["checkedOut", "moved", "base", "red", "unstarted", "remote"]),
      problem: Problem,
      tip: v.string(),
      base: v.string(),
      key: v.string(),
      seatId: v.string(),
    }),
  ),
});
export type LandingRecord = v.InferOutput<typeof LandingRecord>;
export type Hold = NonNullable<LandingRecord["hold"]>;
const RecordText = v.pipe(v.string(), v.parseJson(), LandingRecord);

/** How the branch stands in git. Each commit is "" where there is no such ref. */
export interface Standing {
  repository: GitContext;
  tip: string;
  /** What we last set the branch to. */
  set: string;
  base: string;
  /** The tip. For a seat that pushes, it is what was last fetched: the remote's tip, or else its base. */
  wanted: string;
  checkedOutIn: string;
}

export function landingFile(context: WorktreeContext): string {
  const name = digest(`${realPlace(inRepository(context).folder)}\0${context.branch}`);
  return join(dirname(context.worktree.parent), "landings", `${name}.json`);
}

/** It holds no work, and git or a check can tell nearly all of it again. So a file that a power cut has torn counts as none. */
export function readLandingRecord(file: string): LandingRecord {
  const result = v.safeParse(
    RecordText,
    ifPresent(() => readFileSync(file, "utf8")),
  );
  return result.success ? result.output : v.parse(LandingRecord, {});
}

/** The record in memory and on disk. Only the daemon writes it. */
export class StoredLanding {
  readonly #file: string;
  readonly #onChange: () => void;
  #record: LandingRecord;

  constructor(file: string, onChange: () => void) {
    this.#file = file;
    this.#onChange = onChange;
    this.#record = readLandingRecord(file);
  }

  get now(): Readonly<LandingRecord> {
    return this.#record;
  }

  update(change: Partial<LandingRecord>): void {
    const [before, record] = [this.#record, { ...this.#record, ...change }];
    const text = JSON.stringify(record);
    if (text === JSON.stringify(before)) return;
    replaceFile(this.#file, text, { flush: false });
    this.#record = record;
    const shown = ({ hold, red }: LandingRecord): string => JSON.stringify([hold?.problem, red?.verdict]);
    if (shown(before) !== shown(record)) this.#onChange();
  }

  remove(): void {
    rmSync(this.#file, { force: true });
    this.#record = v.parse(LandingRecord, {});
    this.#onChange();
  }
}

/** The team that a new seat would share the branch with by accident. A seat of no team that names the branch means it. */
export function rivalTeam(
  { team }: LandingRecord,
  { spec }: WorktreeContext,
  use: { isInUse: boolean; holdsWork: boolean },
): string | undefined {
  if (team === undefined || spec.team === undefined || team === spec.team) return undefined;
  // A team file that is gone has most likely been moved.
  return use.isInUse || (use.holdsWork && existsSync(team)) ? team : undefined;
}
