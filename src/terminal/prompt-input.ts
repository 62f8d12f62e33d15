import type { Interface, Key } from "node:readline";

/**
 * Gives what a person types as whole prompts. A line break inside pasted text ends none, so a block waits for Enter.
 * A terminal that does not mark a paste still gives it away by sending many lines at once.
 */
export function onPrompts(input: Interface, keys: NodeJS.ReadableStream, submit: (prompt: string) => void): void {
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
