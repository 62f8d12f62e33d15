import { stripVTControlCharacters } from "node:util";
import type stringWidth from "string-width";
import type wrapAnsi from "wrap-ansi";

// Both libraries set up Unicode's tables as they load, which takes a tenth of the time of a whole command.
const measure: typeof stringWidth = (text) => require("string-width").default(text);
export const wrap: typeof wrapAnsi = (...args) => require("wrap-ansi").default(...args);

const ONE_COLUMN_EACH = /^[ -~·…]*$/;

/** How many columns of a terminal the text takes. */
export function widthOf(text: string): number {
  const plain = stripVTControlCharacters(text);
  return ONE_COLUMN_EACH.test(plain) ? plain.length : measure(text);
}
