import * as v from "valibot";
import { checked } from "../api/grammar.ts";
import { Duration, MAX_DURATION_MS, Since } from "../api/limits.ts";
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
