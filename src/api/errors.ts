import * as v from "valibot";
import { CodedError, describe, hasCode } from "../base/errors.ts";
import { Advice, adviceText } from "./command-line.ts";

/** Programs rely on these, so one is never renamed or given another meaning. Each has a row in docs/troubleshooting.md. */
export const ErrorCode = v.picklist([
  // What the user gave.
  "usage",
  "unsupported",
  "bad_file",
  "file_exists",
  "bad_persona",
  "bad_team_file",
  "bad_creds",
  "bad_mesh",
  "bad_archive",
  "already_imported",
  "no_such_seat",
  "no_such_peer",
  "no_such_task",
  "not_retriable",
  "not_rejectable",
  "ambiguous_name",
  "name_in_use",
  "identity_in_use",
  // Seats.
  "superseded",
  "not_running",
  "exported",
  "needs_person",
  "no_dialog",
  "unread_mail",
  "env_missing",
  "folder_missing",
  "worktree_failed",
  "setup_failed",
  "sandbox_failed",
  "session_damaged",
  "session_in_use",
  "parked",
  "cost_cap",
  "budget",
  "no_price",
  "deadline",
  "crash_loop",
  "context_full",
  // Pi.
  "node_missing",
  "pi_missing",
  "pi_unsupported",
  "pi_failed",
  "model_unavailable",
  "provider_refused",
  // The mesh.
  "broker_missing",
  "broker_failed",
  "mesh_unreachable",
  "mesh_denied",
  "message_too_large",
  "not_confirmed",
  "timeout",
  // The home and the daemon.
  "bad_home",
  "locked",
  "damaged_record",
  "newer_format",
  "daemon_failed",
  "daemon_outdated",
  "daemon_lost",
  // The machine.
  "disk_full",
  "no_resources",
  "system",
  "interrupted",
  "internal",
]);
export type ErrorCode = v.InferOutput<typeof ErrorCode>;

/** An error as data. `option` is the option of a seat that is at fault, where only a start could show that. */
export const Problem = v.object({ code: ErrorCode, ...Advice.entries, option: v.optional(v.string()) });
export type Problem = v.InferOutput<typeof Problem>;

/** Its `message` ends with the command of its fix. `problemOf` gives the two apart. */
export class Failure extends CodedError<ErrorCode> {
  constructor(
    code: ErrorCode,
    message: string,
    { fix, option, ...rest }: ErrorOptions & Pick<Problem, "fix" | "option"> = {},
  ) {
    const details = fix || option ? { code, message, fix, option } : undefined;
    super(code, adviceText({ message, fix }), { ...rest, details });
  }

  static of({ code, message, fix, option }: Problem, options?: ErrorOptions): Failure {
    return new this(code, message, { ...options, fix, option });
  }
}

/** The seat cannot run until a person has put something right, so trying again would not help. */
export class CannotStart extends Failure {}

export function problemOf(error: unknown): Problem {
  if (error instanceof CodedError && v.is(Problem, error.details)) return error.details;
  return { code: codeOf(error), message: describe(error) };
}

function codeOf(error: unknown): ErrorCode {
  if (error instanceof CodedError && v.is(ErrorCode, error.code)) return error.code;
  if (hasCode(error, "ENOSPC", "EDQUOT")) return "disk_full";
  if (!(error instanceof Error)) return "internal";
  return "syscall" in error ? "system" : codeOf(error.cause);
}
