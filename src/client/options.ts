import * as v from "valibot";
import { checked } from "../api/grammar.ts";
import { Duration, LIMIT_SCHEMAS, type Limits, MAX_DURATION_MS, Since } from "../api/limits.ts";
import type * as Given from "./types.ts";

const Milliseconds = v.pipe(
  v.number(),
  v.minValue(0, "must not be negative"),
  v.maxValue(MAX_DURATION_MS, "must be at most 24 days"),
);

export function durationOf(given: Given.Duration, option: string): number {
  return checked(typeof given === "number" ? Milliseconds : Duration, given, option);
}

export function momentOf(given: Given.Moment | undefined): number | undefined {
  if (given === undefined) return undefined;
  return typeof given === "string"
    ? checked(Since, given, "since")
    : checked(v.number("must be a time"), Number(given), "since");
}

/** A number is checked as the text that would mean it. */
export function limitsOf(options: Given.LimitOptions): Partial<Limits> {
  const entries = Object.entries(LIMIT_SCHEMAS).flatMap(([name, schema]) => {
    const given = options[name as keyof Limits];
    if (given === undefined) return [];
    const spellings =
      typeof given === "string"
        ? [given]
        : [`${given}ms`, given.toLocaleString("en", PLAIN_DIGITS), given === 0 && "off"];
    return [[name, checked(schema, spellings.find((text) => v.safeParse(schema, text).success) ?? spellings[0], name)]];
  });
  return Object.fromEntries(entries);
}

const PLAIN_DIGITS = { useGrouping: false, maximumFractionDigits: 20 };
