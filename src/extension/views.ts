// How mail and the mesh tools look in Pi's terminal interface.
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { plainText } from "../mail/batch.ts";
import { INBOX_MESSAGE, NOTE_MESSAGE } from "./session-facts.ts";
import type { ToolViews } from "./tools.ts";

/** Pi's own `wrapTextWithAnsi`. Its measure of width is the one that the TUI checks lines against. */
export type Wrap = (text: string, width: number) => string[];

interface View {
  render: (width: number) => string[];
  invalidate: () => void;
}

type Style = (line: string, index: number, isIndented: boolean) => string;

const INDENT = "  ";

export function registerMessageViews(pi: ExtensionAPI, wrap: Wrap): void {
  for (const type of [INBOX_MESSAGE, NOTE_MESSAGE]) {
    pi.registerMessageRenderer(type, ({ content }, _options, theme) =>
      view(wrap, textOf(content), (line, _index, isIndented) =>
        isIndented ? line : theme.fg(line.startsWith("[") ? "accent" : "dim", line),
      ),
    );
  }
}

export function toolViews(wrap: Wrap): ToolViews {
  return (name) => ({
    renderCall: (args, theme) => {
      const { text, ...rest } = (args ?? {}) as Record<string, unknown>;
      const heading = [name, ...Object.values(rest)].join(" ").replace(/\s+/g, " ");
      return view(wrap, typeof text === "string" ? `${heading}\n${text}` : heading, (line, index) =>
        theme.fg(index === 0 ? "toolTitle" : "toolOutput", line),
      );
    },
    renderResult: ({ content }, _options, theme) => view(wrap, textOf(content), (line) => theme.fg("toolOutput", line)),
  });
}

export function view(wrap: Wrap, text: string, style: Style): View {
  // A terminal moves a tab to its next stop, which no measure of width can know.
  const lines = plainText(text).replaceAll("\t", "   ").split("\n");
  // The indent marks a peer's text, so its continuation lines keep it wherever there is room for a wide character too.
  const wrapLine = (line: string, index: number, width: number): string[] =>
    line.startsWith(INDENT) && width >= INDENT.length + 2
      ? wrap(style(line.slice(INDENT.length), index, true), width - INDENT.length).map((row) => INDENT + row)
      : wrap(style(line, index, false), width);
  let cached: { width: number; lines: string[] } | undefined;
  return {
    render: (width) => {
      if (cached?.width !== width)
        cached = { width, lines: lines.flatMap((line, index) => wrapLine(line, index, width)) };
      return cached.lines;
    },
    invalidate: () => (cached = undefined),
  };
}

function textOf(content: string | readonly { type: string; text?: string }[]): string {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("\n");
}
