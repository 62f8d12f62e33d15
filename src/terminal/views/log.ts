import type { LogEntry, LogKind } from "../../api/events.ts";
import type { OperatorMessage } from "../../api/operator.ts";
import { fit, labelled, pad, widthOf } from "../layout.ts";
import { clock, type Colour, oneLine, paint, visible } from "../style.ts";

const KIND_COLOURS: Record<LogKind, Colour> = {
  seat: "blue",
  crash: "red",
  mail: "magenta",
  prompt: "green",
  note: "dim",
  reply: "bold",
  tool: "cyan",
  result: "dim",
  dialog: "yellow",
  error: "red",
  warning: "yellow",
  stderr: "dim",
};
const KIND_COLUMNS = 7;

/** `nameColumns` is 0 when the log is one seat's. */
export function logLine(
  { at, seat, kind, text }: Pick<LogEntry, "at" | "seat" | "kind" | "text">,
  nameColumns: number,
  width: number,
): string {
  const name = nameColumns > 0 ? `${pad(fit(oneLine(seat), nameColumns), nameColumns)} ` : "";
  return labelled(
    `${paint("dim", clock(at))} ${name}${paint(KIND_COLOURS[kind], pad(kind, KIND_COLUMNS))}`,
    visible(text),
    width,
  );
}

export function nameColumns(names: string[]): number {
  return Math.min(Math.max(...names.map((name) => widthOf(name)), 1), 16);
}

export function inboxLine({ at, from, text }: OperatorMessage, width: number): string {
  return labelled(`${paint("dim", clock(at))} ${paint("bold", fit(oneLine(from.name), 24))}`, visible(text), width);
}
