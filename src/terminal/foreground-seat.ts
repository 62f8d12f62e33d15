import { logEntryOf } from "../api/log-entry.ts";
import { describe, type Warn } from "../base/errors.ts";
import type { Attachment, Client, SeatStatus, SpawnOptions } from "../client/index.ts";
import type { AttachView } from "./attach-view.ts";
import { openLauncherView } from "./launcher-keys.ts";
import { fit } from "./layout.ts";
import { logLine } from "./log-view.ts";
import { oneLine, paint, terminalWidth, visible } from "./style.ts";

export interface Screen {
  log: (line: string) => void;
  caution: Warn;
  announce: (seat: SeatStatus) => void;
}

/** Runs a seat in this process and shows its log. Under Cotal's launcher, it also takes what is typed. */
export async function showInForeground(
  client: Client,
  options: SpawnOptions,
  screen: Screen,
): Promise<SeatStatus | undefined> {
  const [told, ended] = [new AbortController(), new AbortController()];
  const stop = (): void => told.abort();
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"] as const) process.on(signal, stop);
  // Once the terminal has closed every write fails, and oclif's listener would end the process before Pi's tools.
  for (const stream of [process.stdout, process.stderr]) stream.removeAllListeners("error").on("error", stop);

  let abortTurn: (() => void) | undefined;
  const takesKeys = process.env.COTAL_LAUNCH_MATERIAL && process.stdin.isTTY && process.stdout.isTTY;
  const view = takesKeys ? openLauncherView(() => abortTurn?.(), stop) : undefined;
  const show = view?.show ?? screen.log;
  const complain = (error: unknown): void => show(paint("red", visible(describe(error))));

  const showLog = async (seat: SeatStatus): Promise<void> => {
    for await (const event of client.events({ seat: seat.id, after: 0, signal: ended.signal })) {
      const entry = logEntryOf(event);
      if (entry) show(logLine(entry, 0, terminalWidth()));
    }
  };
  const takeKeys = async (seat: SeatStatus, keyboard: AttachView): Promise<void> => {
    const attaching = client.attach(seat.id);
    abortTurn = () => void attaching.then(abortIfWorking).catch(complain);
    const attachment = await attaching;
    show(paint("dim", "Type a prompt. Ctrl-C aborts the turn."));
    keyboard.setPrompt(fit(oneLine(seat.name), 24));
    for await (const line of keyboard.lines) if (line.trim()) await act(attachment, line.trim()).catch(complain);
    attachment.detach();
  };

  let showing: Promise<void> | undefined;
  const onReady = (seat: SeatStatus): void => {
    screen.announce(seat);
    showing = showLog(seat).catch((error: unknown) => screen.caution(`The log cannot be shown: ${describe(error)}`));
    if (view) takeKeys(seat, view).catch((error: unknown) => ended.signal.aborted || complain(error));
  };
  try {
    return await client.spawn({ ...options, foreground: true, signal: told.signal, onReady });
  } finally {
    ended.abort();
    await showing;
    view?.close();
  }
}

async function act(attachment: Attachment, line: string): Promise<void> {
  if (line === "/abort") return abortIfWorking(attachment);
  const { dialog } = await attachment.status();
  return dialog ? attachment.answer(dialog, line) : attachment.prompt(line);
}

async function abortIfWorking(attachment: Attachment): Promise<void> {
  const { state } = await attachment.status();
  if (state === "working" || state === "waiting") await attachment.abort();
}
