import { styleText } from "node:util";

export type Colour = Parameters<typeof styleText>[0];

/** Plain when stdout is piped or NO_COLOR is set. */
export function paint(colour: Colour, text: string): string {
  return styleText(colour, text, { stream: process.stdout });
}

/** Shows control characters as symbols, so that a peer's or a tool's text cannot act on the terminal. */
export function visible(text: string): string {
  return text
    .replaceAll("\r\n", "\n")
    .replaceAll("\t", "  ")
    .replace(/[^\P{Cc}\n]|[\u2028-\u202e\u2066-\u2069]/gu, (control) =>
      control < " " ? String.fromCodePoint(0x2400 + control.charCodeAt(0)) : "\ufffd",
    );
}

export function oneLine(text: string): string {
  return visible(text).replace(/\s*\n\s*/g, " ");
}

/** Piped output is never cut or wrapped. */
export function terminalWidth(): number {
  return process.stdout.isTTY && process.stdout.columns > 0 ? process.stdout.columns : Infinity;
}

export function age(since: string, now: number = Date.now()): string {
  const seconds = Math.max(Math.floor((now - Date.parse(since)) / 1000), 0);
  const [unit, size] = (
    [
      ["d", 86_400],
      ["h", 3600],
      ["m", 60],
    ] as const
  ).find(([, length]) => seconds >= length) ?? ["s", 1];
  return `${Math.floor(seconds / size)}${unit}`;
}

export function clock(at: string): string {
  const time = new Date(at);
  const day = time.toDateString() === new Date().toDateString() ? "" : `${time.toDateString().slice(4, 10)} `;
  return day + time.toTimeString().slice(0, 8);
}
