import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { plainText } from "../delivery/batch-text.ts";
import { INBOX_MESSAGE, NOTE_MESSAGE } from "./session-facts.ts";
import type { ToolViews } from "./tools.ts";

/** Pi's own `wrapTextWithAnsi`. Its measure of width is the one that the TUI checks lines against. */
export type Wrap = (text: string, width: number) => string[];

interface View {
  render: (width: number) => string[];
  invalidate: () => void;
}

export function registerMessageViews(pi: ExtensionAPI, wrap: Wrap): void {
  for (const type of [INBOX_MESSAGE, NOTE_MESSAGE]) {
    pi.registerMessageRenderer(type, ({ content }, _options, theme) =>
      view(wrap, textOf(content), (line) =>
        line.startsWith("  ") ? line : theme.fg(line.startsWith("[") ? "accent" : "dim", line),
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

export function view(wrap: Wrap, text: string, style: (line: string, index: number) => string): View {
  // A terminal moves a tab to its next stop, which no measure of width can know.
  const lines = plainText(text).replaceAll("\t", "   ").split("\n");
  let cached: { width: number; lines: string[] } | undefined;
  return {
    render: (width) => {
      if (cached?.width !== width)
        cached = { width, lines: lines.flatMap((line, index) => wrap(style(line, index), width)) };
      return cached.lines;
    },
    invalidate: () => (cached = undefined),
  };
}

function textOf(content: string | readonly { type: string; text?: string }[]): string {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("\n");
}
