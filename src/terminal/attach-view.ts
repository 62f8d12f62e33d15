import { clearLine, createInterface, cursorTo, type Key, moveCursor } from "node:readline";
import { PassThrough } from "node:stream";
import { onPrompts } from "./prompt-input.ts";
import { paint } from "./style.ts";

export interface AttachView {
  /** What the person types, until they leave. */
  lines: AsyncIterable<string>;
  /** Prints above the line that is being typed. */
  show: (text: string) => void;
  setPrompt: (label: string) => void;
  close: () => void;
}

const [MARK_PASTES, STOP_MARKING] = ["\u001b[?2004h", "\u001b[?2004l"];
// How long a lone Escape may be taken for the start of another key.
const ESCAPE_MS = 50;

export function openAttachView(
  onEscape: () => void,
  stdin: NodeJS.ReadableStream & { isTTY?: boolean } = process.stdin,
): AttachView {
  const { stdout } = process;
  const terminal = Boolean(stdin.isTTY && stdout.isTTY);
  const input = createInterface({
    input: stdin,
    output: terminal ? stdout : undefined,
    terminal,
    prompt: "",
    escapeCodeTimeout: ESCAPE_MS,
  });
  let closed = false;
  input.on("SIGINT", () => input.close()).on("close", () => (closed = true));

  const redrawing = (change: () => void): void => {
    if (!terminal || closed) return change();
    const { rows } = input.getCursorPos();
    moveCursor(stdout, 0, -rows);
    cursorTo(stdout, 0);
    stdout.write("\u001b[0J");
    change();
    // Readline will move up by as many rows as it last drew.
    stdout.write("\n".repeat(rows));
    input.prompt(true);
  };
  input.on("line", () => redrawing(() => undefined));

  const lines = new PassThrough({ objectMode: true });
  const submit = (prompt: string): void => void lines.write(prompt);
  if (terminal) {
    stdout.write(MARK_PASTES);
    onPrompts(input, stdin, submit);
    stdin.on("keypress", (_text: unknown, { name }: Key) => name === "escape" && onEscape());
  } else input.on("line", submit);
  input.on("close", () => setImmediate(() => lines.end()));
  return {
    lines,
    show: (text) => redrawing(() => stdout.write(`${text}\n`)),
    setPrompt: (label) => {
      const prompt = `${paint("bold", label)}> `;
      if (prompt !== input.getPrompt()) redrawing(() => input.setPrompt(prompt));
    },
    close: () => {
      input.close();
      if (!terminal) return;
      stdout.write(STOP_MARKING);
      cursorTo(stdout, 0);
      clearLine(stdout, 0);
    },
  };
}
