import * as v from "valibot";
import { UsageError } from "../base/errors.ts";

const MAX_CHANNELS = 256;

export const Name = v.pipe(
  v.string("must be text"),
  v.regex(/^[^/\\\p{Cc}\p{Cs}\u2028\u2029]*$/u, "must be one line with no / or \\"),
  v.check((name) => name.length > 0 && name.length <= 128, "must have 1 to 128 characters"),
  v.check((name) => name === name.trim(), "must not start or end with a space"),
);

export const Role = v.pipe(
  v.string("must be text"),
  v.regex(/^[\w-]{1,128}$/, "may hold only letters, digits, _ and -"),
);
export const Actor = v.pipe(v.string(), v.regex(/^\w+$/, "may hold only letters, digits and _"));
export const LifecycleUid = v.pipe(v.string(), v.regex(/^[a-z0-9]{26,32}$/, "must be 26 to 32 of a-z and 0-9"));
export const Text = v.pipe(v.string("must be text"), v.trim(), v.nonEmpty("must not be blank"));

export const Switch = v.pipe(
  v.string("must be true or false"),
  v.regex(/^(?:true|yes|on|false|no|off)$/i, "must be true or false"),
  v.transform((word) => /^(?:true|yes|on)$/i.test(word)),
);

export const ChannelPattern = v.pipe(
  v.string('must be a channel name (in YAML an unquoted # starts a comment: write general or "#general")'),
  v.trim(),
  v.transform((channel) => channel.replace(/^#/, "")),
  v.maxLength(1024, "must have at most 1024 characters"),
  v.regex(
    /^(?:(?:[\w-]+|\*)\.)*(?:[\w-]+|\*|>)$/,
    (issue) => `"${issue.input}" is not a channel: use letters, digits, _ and - between dots, or * or a final >`,
  ),
);

export const Channel = v.pipe(ChannelPattern, v.check(isConcrete, "must be one channel, not a wildcard"));

/** People write a list of one as a bare string, and several with commas. */
export function listOf(item: v.GenericSchema<string>): v.GenericSchema<unknown, string[]> {
  return v.pipe(
    v.unknown(),
    v.transform((value) => (typeof value === "string" ? splitList(value) : value)),
    v.array(item, "must be a list"),
    v.maxLength(MAX_CHANNELS, `must have at most ${MAX_CHANNELS} entries`),
    v.transform((items) => [...new Set(items)]),
  );
}

/** As `listOf`, for a flag that can be repeated and may have commas each time. */
export function commaList(item: v.GenericSchema<string>): v.GenericSchema<unknown, string[]> {
  return v.pipe(
    v.unknown(),
    v.transform((value) => (v.is(v.array(v.string()), value) ? value.join(",") : value)),
    listOf(item),
  );
}

export function splitList(text: string): string[] {
  return text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
}

export function checked<T>(schema: v.GenericSchema<unknown, T>, value: unknown, label: string): T {
  const result = v.safeParse(schema, value);
  if (!result.success) throw new UsageError(`${label}: ${result.issues[0].message}.`);
  return result.output;
}

export function isConcrete(channel: string): boolean {
  return !/[*>]/.test(channel);
}

/** Whether every channel that `channel` stands for is matched by one of the patterns. */
export function covers(patterns: readonly string[], channel: string): boolean {
  const wanted = channel.split(".");
  return patterns.some((pattern) => {
    const allowed = pattern.split(".");
    const fits = allowed.every((segment, index) => {
      const other = wanted[index];
      return other !== undefined && (segment === ">" || segment === other || (segment === "*" && other !== ">"));
    });
    return fits && (allowed.at(-1) === ">" || allowed.length === wanted.length);
  });
}
