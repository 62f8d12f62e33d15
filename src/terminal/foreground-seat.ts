import { describe, type Warn } from "../base/errors.ts";
import type { Attachment, Client, SeatStatus, SpawnOptions } from "../client/index.ts";
import { followLog, stopSignals } from "./foreground.ts";
import { fit } from "./layout.ts";
import { oneLine, paint, terminalWidth, visible } from "./style.ts";
import { type AttachView, openLauncherView } from "./views/attach.ts";
import { logLine } from "./views/log.ts";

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
  const { signal, stop } = stopSignals();
  let isOver = false;
  let abortTurn: (() => void) | undefined;
  const takesKeys = process.env.COTAL_LAUNCH_MATERIAL && process.stdin.isTTY && process.stdout.isTTY;
  const view = takesKeys ? openLauncherView(() => abortTurn?.(), stop) : undefined;
  const show = view?.show ?? screen.log;
  const complain = (error: unknown): void => show(paint("red", visible(describe(error))));

  const takeKeys = async (seat: SeatStatus, keyboard: AttachView): Promise<void> => {
    const attaching = client.attach(seat.id);
    abortTurn = () => void attaching.then(abortIfWorking).catch(complain);
    const attachment = await attaching;
    show(paint("dim", "Type a prompt. Ctrl-C aborts the turn."));
    keyboard.setPrompt(fit(oneLine(seat.name), 24));
    for await (const line of keyboard.lines) if (line.trim()) await act(attachment, line.trim()).catch(complain);
    attachment.detach();
  };

  let stopLog: (() => Promise<void>) | undefined;
  const onReady = (seat: SeatStatus): void => {
    screen.announce(seat);
    stopLog = followLog(
      client,
      { seat: seat.id, after: 0 },
      (entry) => show(logLine(entry, 0, terminalWidth())),
      screen.caution,
    );
    if (view) takeKeys(seat, view).catch((error: unknown) => isOver || complain(error));
  };
  try {
    return await client.spawn({ ...options, foreground: true, signal, onReady });
  } finally {
    isOver = true;
    await stopLog?.();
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
