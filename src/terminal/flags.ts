import { Flags, type Interfaces } from "@oclif/core";
import type { Given, Option, OptionTable } from "../api/options.ts";

/** A flag gives text, a list of texts or a switch, whatever else a program may give for its option. */
type FlagValue<Input> = Extract<Input, string | string[] | boolean>;

type FlagsOf<Table extends OptionTable> = {
  [Name in keyof Table as FlagValue<Given<Table>[Name]> extends never ? never : Name]: Interfaces.OptionFlag<
    FlagValue<Given<Table>[Name]> | undefined
  >;
};

/** The flags of a command's options. They pass on what was typed, which the client checks. */
export function flagsOf<Table extends OptionTable>({ options }: { options: Table }): FlagsOf<Table> {
  const entries = Object.entries(options).flatMap(([name, option]) => (option.summary ? [[name, flagOf(option)]] : []));
  return Object.fromEntries(entries);
}

function flagOf({ summary, value, isList, hasNo, choices, group, char, aliases, excludes }: Option): unknown {
  const common = { summary, helpGroup: group, char, aliases, exclusive: excludes ? [excludes] : undefined };
  if (value === undefined) return Flags.boolean({ ...common, allowNo: hasNo ?? false });
  const valued = { ...common, helpValue: choices ? undefined : value, options: choices };
  return isList ? Flags.string({ ...valued, multiple: true, multipleNonGreedy: true }) : Flags.string(valued);
}
