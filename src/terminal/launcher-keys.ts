import { PassThrough } from "node:stream";
import { type AttachView, openAttachView } from "./attach-view.ts";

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
