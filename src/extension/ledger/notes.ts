// What the extension itself says to the model. Each is paid for, so each is short.

export const RETRY_NOTE =
  "Your last turn did not finish. Carry on with it, and with any Cotal mail above that you have not dealt with.";

export const EMPTY_NOTE =
  "Your last answer was empty. Deal with the Cotal mail above. If it needs nothing from you, say so in a word.";

export const CHECK_NOTE =
  "The last tries failed, so new mail was set aside. Finish any earlier work, or else just say OK.";

export const WITHDRAWN_TEXT =
  "(Cotal mail that stood here was set aside. Drop any work on it. If it is shown again, do not repeat what is done.)";

export const HELD_TEXT = "(Cotal mail that stood here is on hold, because the work on it looped. Leave that work.)";

export const CUT_OFF_NOTE =
  "What you called last was cut off and may have half run. Its processes may be gone. Check before you repeat any of it:";
export const RELEASED_NOTE = "Your turn that was held for repeating a tool call is released. Try another way.";

export function loopWarning(tools: string, count: number): string {
  return `You have called ${tools} ${count} times in a row with the same arguments and result. Do something else, or wait longer between tries. One more, and this turn is held for a person.`;
}
