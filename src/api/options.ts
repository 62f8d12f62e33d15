// What an option is. A table of them gives a command's flags, the client's types and the checking of what was given.
import * as v from "valibot";
import { UsageError } from "../base/errors.ts";
import { didYouMean } from "../base/text.ts";
import { type ErrorCode, Failure } from "./errors.ts";
import { Switch } from "./grammar.ts";

export interface Option<Given = unknown, Value = unknown> {
  /** Checks what a flag or a program gives. A flag always gives text. */
  schema: v.GenericSchema<Given, Value>;
  /** The line in `--help`. An option without one has no flag. */
  summary?: string;
  /** What stands for its value in `--help`. A flag without one is a switch. */
  value?: string;
  /** The flag may be repeated. */
  isList?: boolean;
  /** The switch also has a `--no-` form. */
  hasNo?: boolean;
  choices?: readonly string[];
  group?: string;
  char?: "n" | "o";
  aliases?: string[];
  /** The option that it cannot be given with. */
  excludes?: string;
  /** Checks its key in a team file, where that differs. There, every value is text. */
  inFile?: v.GenericSchema<unknown, Value>;
  /** In a team file, a seat's list is added to that of the defaults. */
  addsUp?: boolean;
}

export type OptionTable = Record<string, Option>;

/** What a caller may give for a table's options. */
export type Given<Table extends OptionTable> = { [Name in keyof Table]?: v.InferInput<Table[Name]["schema"]> };

/** What they are once they have been checked. */
export type Checked<Table extends OptionTable> = { [Name in keyof Table]?: v.InferOutput<Table[Name]["schema"]> };

/** A mistake in an option of a seat, which a command line and a team file spell differently. */
export class OptionError extends Failure {
  /** The options that it may be about, the likeliest first. */
  readonly options: readonly string[];
  /** Words the mistake, given the way to spell an option. */
  readonly explain: (spell: (option: string) => string) => string;

  /** A plain text is labelled with its option. */
  constructor(options: string | string[], explain: string | OptionError["explain"], code: ErrorCode = "usage") {
    super(code, typeof explain === "string" ? `${String(options)}: ${explain}` : explain((name) => `--${name}`));
    this.options = [options].flat();
    this.explain = typeof explain === "string" ? () => explain : explain;
  }
}

export const AnyText = v.string("must be text");
export const Texts = v.array(AnyText, "must be a list");

export function toggle(summary?: string): Option<boolean, boolean> {
  return { schema: v.boolean("must be true or false"), inFile: Switch, summary };
}

export function textual<Input, Value>(
  schema: v.GenericSchema<Input, Value>,
  value: string,
  summary: string,
): Option<Input, Value> {
  return { schema, value, summary };
}

export function list<Input = string[]>(
  schema: v.GenericSchema<unknown, string[]>,
  value: string,
  summary: string,
): Option<Input, string[]> {
  return { schema: schema as v.GenericSchema<Input, string[]>, value, summary, isList: true };
}

const PLAIN_DIGITS = { useGrouping: false, maximumFractionDigits: 20 };

/** A program may give a number, which is checked as the text that would mean it. */
export function amount<Value>(
  schema: v.GenericSchema<string, Value>,
  value: string,
  summary: string,
  unit = "",
): Option<string | number, Value> {
  const spell = (given: string | number): string =>
    typeof given !== "number"
      ? given
      : (Number.isSafeInteger(given) ? String(given) : given.toLocaleString("en", PLAIN_DIGITS)) + unit;
  return textual(
    v.pipe(
      v.custom<string | number>(() => true),
      v.transform(spell),
      schema,
    ),
    value,
    summary,
  );
}

export function duration(schema: v.GenericSchema<string, number>, summary: string): Option<string | number, number> {
  return amount(schema, "DURATION", summary, "ms");
}

export function callback<Callback>(): Option<Callback, Callback> {
  return { schema: v.custom<Callback>((given) => typeof given === "function", "must be a function") };
}

export const SIGNAL: Option<AbortSignal, AbortSignal> = { schema: v.instance(AbortSignal, "must be an AbortSignal") };

/** Refuses what the table does not allow. `refused` says why some names are no options. */
export function checkOptions<Table extends OptionTable>(
  table: Table,
  given: unknown,
  refused: Record<string, string> = {},
): Checked<Table> {
  if (typeof given !== "object" || given === null || Array.isArray(given))
    throw new UsageError("The options must be an object.");
  const entries = Object.entries(given).filter(([, value]) => value !== undefined);
  const checked = entries.map(([name, value]) => {
    const option = Object.hasOwn(table, name) ? table[name] : undefined;
    if (!option) throw new UsageError(Object.hasOwn(refused, name) ? `${refused[name]}.` : noSuchOption(name, table));
    const result = v.safeParse(option.schema, value);
    if (!result.success)
      throw new UsageError(
        `${option.summary ? "--" : ""}${name}: ${result.issues[0].message.replace(/(?<!\?)$/, ".")}`,
      );
    if (option.excludes && value && Reflect.get(given, option.excludes))
      throw new UsageError(`Give --${name} or --${option.excludes}, not both.`);
    return [name, result.output];
  });
  return Object.fromEntries(checked);
}

/** The name that differs from this one only in its capitals, dashes and underscores. */
export function respelt(typed: string, names: readonly string[]): string | undefined {
  const letters = (name: string): string => name.toLowerCase().replace(/[-_]/g, "");
  return names.find((name) => letters(name) === letters(typed));
}

function noSuchOption(typed: string, table: OptionTable): string {
  const names = Object.keys(table);
  const meant = respelt(typed, names);
  const hint = meant ? ` Options are spelt like flags: try "${meant}".` : didYouMean(typed, names);
  return `There is no option "${typed}".${hint || ` The options are: ${names.join(", ")}.`}`;
}
