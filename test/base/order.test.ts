import { expect, test } from "vitest";
import { isOlder, sortedNaturally } from "../../src/base/text.ts";

test("names sort as people expect", () => {
  const names = ["ada", "Bob", "Éva", "frank", "seat", "seat-2", "seat-10"];
  expect(sortedNaturally(names.toReversed(), (name) => name)).toEqual(names);
});

test("versions compare by their numbers", () => {
  expect([isOlder("0.79.10", "0.86.0"), isOlder("1.2.0", "1.10.0"), isOlder("2.9", "2.9.10")]).toEqual([
    true,
    true,
    true,
  ]);
  expect([isOlder("1.10.0", "1.2.0"), isOlder("1.2.0", "1.2.0")]).toEqual([false, false]);
});
