// What a person can do about a problem is data. Only the functions here turn it into words.
import * as v from "valibot";
import { shellLine } from "../base/text.ts";

const Words = v.optional(v.array(v.string()));

/** A command of ours that puts a problem right. */
export const Fix = v.object({
  /** The words before it, such as "Raise it with:". */
  lead: v.optional(v.string()),
  command: v.string(),
  /** The seat that has the problem, as the first argument. It is stored by name, and gets its `ref` when it is shown. */
  seat: v.optional(v.string()),
  args: Words,
  flags: Words,
  /** The person adds a text of their own. */
  takesText: v.optional(v.boolean()),
});
export type Fix = v.InferOutput<typeof Fix>;

/** What is wrong, and what to run about it. The message does not hold the command. */
export const Advice = v.object({ message: v.string(), fix: v.optional(Fix) });
export type Advice = v.InferOutput<typeof Advice>;

/** Builds every command that we print for a person to run, so that a name stays one argument whatever it holds. */
export function commandLine(command: string, args: readonly string[] = [], flags: readonly string[] = []): string {
  // After a bare --, a name that starts with a dash is no flag.
  const words = args.some((arg) => arg.startsWith("-")) ? [...flags, "--", ...args] : [...args, ...flags];
  return shellLine(["cotal-pi", command, ...words]);
}

export function fixLine({ command, seat, args = [], flags, takesText }: Fix): string {
  return commandLine(command, seat === undefined ? args : [seat, ...args], flags) + (takesText ? ' "…"' : "");
}

/** The message, which then ends with its command. */
export function adviceText({ message, fix }: Advice): string {
  return fix ? `${leadUpTo(fix, message)} ${fixLine(fix)}` : message;
}

/** All of the text that comes before the command. */
export function leadUpTo({ lead = "Run:" }: Fix, message: string): string {
  return message.endsWith("\n") ? message + lead : `${message} ${lead}`;
}

/** Has the fix name its seat by what means that seat in any folder. Finding that out reads the home, so it is asked late. */
export function withSeatRef<T extends { fix?: Fix }>(advice: T, ref: () => string): T {
  return advice.fix?.seat === undefined ? advice : { ...advice, fix: { ...advice.fix, seat: ref() } };
}
