import { clearLine, createInterface, cursorTo, type Interface, type Key, moveCursor } from "node:readline";
import { PassThrough } from "node:stream";
import { paint } from "../style.ts";

/**
 * Gives what a person types as whole prompts. A line break inside pasted text ends none, so a block waits for Enter.
 * A terminal that does not mark a paste still gives it away by sending many lines at once.
 */
function onPrompts(input: Interface, keys: NodeJS.ReadableStream, submit: (prompt: string) => void): void {
  let lines: string[] = [];
  let isPasting = false;
  let endsInEnter = false;
  let looking: NodeJS.Immediate | undefined;
  const look = (): void => {
    looking = undefined;
    if (!endsInEnter) return;
    submit(lines.join("\n"));
    lines = [];
  };
  keys.prependListener("keypress", (_text: unknown, { name }: Key) => {
    if (name === "paste-start" || name === "paste-end") isPasting = name === "paste-start";
    // Readline takes the \n after a \r for the same line break.
    endsInEnter &&= name === "enter";
  });
  input.on("line", (line) => {
    lines.push(line);
    endsInEnter = !isPasting;
    looking ??= setImmediate(look);
  });
}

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

const CTRL_C = "\u0003";
// Ctrl-D would close the keyboard for good and Ctrl-Z freeze the agent, in a terminal that has no shell to go back to.
const IGNORED_KEYS = ["\u0004", "\u001a"];
const CLEAR_LINE = "\u0005\u0015";

/** The terminal that Cotal's launcher gives an agent. No key ends the process, since people attach to it and leave again. */
export function openLauncherView(onCtrlC: () => void, onLost: () => void): AttachView {
  const { stdin } = process;
  const keys = Object.assign(new PassThrough(), { isTTY: true });
  stdin.on("error", onLost).setRawMode(true).setEncoding("utf8");
  stdin.on("data", (typed: string) => {
    keys.write(IGNORED_KEYS.reduce((rest, key) => rest.replaceAll(key, ""), typed).replaceAll(CTRL_C, CLEAR_LINE));
    if (typed.includes(CTRL_C)) onCtrlC();
  });
  const view = openAttachView(onCtrlC, keys);
  return { ...view, close: () => (stdin.pause(), view.close()) };
}
