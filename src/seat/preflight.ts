import { readFileSync, writeFileSync } from "node:fs";
import * as v from "valibot";
import { CannotStart, Failure, type Problem, problemOf } from "../api/errors.ts";
import type { Settings } from "../api/seat-record.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import { hasCode, type Warn } from "../base/errors.ts";
import { ifPresent, PRIVATE_FILE } from "../base/files.ts";
import { findPair, Pair } from "../pi/install.ts";
import { prepareSession, SessionCheckpoint } from "../pi/session-file.ts";
import { findShortage } from "../process/shortage.ts";
import type { SeatPaths } from "./store.ts";

const Findings = v.object({ pair: v.optional(Pair), session: v.optional(SessionCheckpoint) });
type Findings = v.InferOutput<typeof Findings>;
const FindingsFile = v.pipe(v.string(), v.parseJson(), Findings);

// An upgrade takes a program away for a moment. Each try waits for `restart-delay`.
const TRIES_FOR_PROGRAMS = 15;
const PROGRAM_FAULTS = ["pi_missing", "node_missing", "pi_unsupported", "pi_failed"];

class NotYet extends Failure {}

/** Looks at the machine before each start of a seat's Pi, since it may have changed after the last one. */
export class Preflight {
  readonly #paths: SeatPaths;
  readonly #warn: Warn;
  #misses = 0;

  constructor(paths: SeatPaths, warn: Warn) {
    this.#paths = paths;
    this.#warn = warn;
  }

  /** A start that someone waits for fails at once. A new seat does not borrow from the daemon's PATH. */
  async findPrograms(name: string, env: SeatEnv, start: { isAwaited: boolean; isFirst: boolean }): Promise<Pair> {
    const last = readFindings(this.#paths).pair;
    const pair = await findPair(env, last, start.isFirst ? [] : [process.env.PATH ?? ""]).catch((error: unknown) => {
      if (start.isFirst || !hasCode(error, ...PROGRAM_FAULTS)) throw error;
      const { code, message } = problemOf(error);
      if (!start.isAwaited && ++this.#misses < TRIES_FOR_PROGRAMS)
        throw new NotYet(code, `Waiting in case an upgrade is under way. ${message}`);
      this.#misses = 0;
      const fix = {
        lead: "Then, in a shell where pi works, run:",
        command: "restart",
        seat: name,
        flags: ["--update-env"],
      };
      throw new CannotStart(code, `${message}\n`, { fix });
    });
    this.#misses = 0;
    if (pair === last) return pair;
    if (last && describePair(last) !== describePair(pair)) this.#warn(`It now runs on ${describePair(pair)}.`);
    this.#keep({ pair });
    return pair;
  }

  checkSession({ spec, sessionId }: Settings): void {
    const last = readFindings(this.#paths).session;
    const { checkpoint, notice } = prepareSession(this.#paths.session(sessionId), sessionId, spec, last);
    if (notice) this.#warn(notice);
    if (checkpoint !== last) this.#keep({ session: checkpoint });
  }

  #keep(findings: Findings): void {
    writeFileSync(this.#paths.findings, JSON.stringify({ ...readFindings(this.#paths), ...findings }), PRIVATE_FILE);
  }
}

/** What the last start found. It can all be found again, so a torn file counts as none. */
export function readFindings(paths: SeatPaths): Findings {
  const result = v.safeParse(
    FindingsFile,
    ifPresent(() => readFileSync(paths.findings, "utf8")),
  );
  return result.success ? result.output : {};
}

/** What a start that failed has to wait for, if the fault is the machine's and may pass. */
export function reasonToWait(error: unknown, lastWords = ""): Problem | undefined {
  if (error instanceof CannotStart) return undefined;
  const problem = problemOf(error);
  if (error instanceof NotYet || problem.code === "no_resources") return problem;
  const shortage = findShortage(error, lastWords);
  return shortage && { code: "no_resources", message: `The machine is out of ${shortage}. ${problem.message}` };
}

function describePair({ version, pi, node }: Pair): string {
  return `Pi ${version} at ${pi.real}${node ? `, with ${node.real}` : ""}`;
}
