import { clearLine, createInterface, cursorTo, moveCursor } from "node:readline";
import { paint } from "./style.ts";

export interface AttachView {
  /** What the person types, until they leave. */
  lines: AsyncIterable<string>;
  /** Prints above the line that is being typed. */
  show: (text: string) => void;
  setPrompt: (label: string) => void;
  close: () => void;
}

export function openAttachView(stdin: NodeJS.ReadableStream & { isTTY?: boolean } = process.stdin): AttachView {
  const { stdout } = process;
  const terminal = Boolean(stdin.isTTY && stdout.isTTY);
  const input = createInterface({ input: stdin, output: terminal ? stdout : undefined, terminal, prompt: "" });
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

  // Readline keeps lines only from when its iterator is made, and piped ones may come before anyone reads.
  const lines = input[Symbol.asyncIterator]();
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
      cursorTo(stdout, 0);
      clearLine(stdout, 0);
    },
  };
}
