import * as v from "valibot";
import type { DaemonApi } from "../api/calls.ts";
import type { CheckedOf } from "../api/commands.ts";
import { checked } from "../api/grammar.ts";
import { AnyText } from "../api/options.ts";
import { hasOpenWish, type SeatRecord } from "../api/seat-record.ts";
import type { SeatStatus } from "../api/status.ts";
import { UsageError } from "../base/errors.ts";
import { pause } from "../base/time.ts";
import { requireSeat } from "../seat/store.ts";
import type { Context } from "./daemon-client.ts";
import { events } from "./events.ts";
import { readLog } from "./logs.ts";
import { ownSeat } from "./seat-control.ts";
import { seatStatus } from "./status.ts";
import type { Attachment } from "./types.ts";

const LOOK_MS = 100;
const AnyDialog = v.object({ id: AnyText }, "must be the dialog of a seat's status");

type Call = <Result>(work: (context: Context) => Promise<Result>) => Promise<Result>;

/** Each later action connects anew through `call`, since the daemon may have been replaced by then. */
export async function attach(context: Context, name: string, call: Call): Promise<Attachment> {
  const { id } = await seatStatus(context, name);
  const recent = readLog(context.home, id);
  const after = recent.reduce((last, { seq }) => Math.max(last, seq), 0);
  const detached = new AbortController();
  const ask = (request: (api: DaemonApi) => Promise<unknown>): Promise<void> =>
    call(async ({ daemon }) => {
      await request(await daemon.api());
    });
  return {
    recent,
    events: events(context, { seat: id, after, signal: detached.signal }),
    status: () => call((later) => seatStatus(later, id)),
    prompt: (text) => ask((api) => api.prompt({ id, text: checked(AnyText, text, "text") })),
    abort: () => ask((api) => api.abort({ id })),
    answer: (dialog, value) =>
      ask((api) =>
        api.answer({ id, dialogId: checked(AnyDialog, dialog, "dialog").id, value: checked(AnyText, value, "value") }),
      ),
    detach: () => detached.abort(),
  };
}

/** Returns once the person has quit Pi, and a seat that was paused for that has started again. */
export async function attachTui(
  context: Context,
  name: string,
  { onPausing }: CheckedOf<"attach">,
): Promise<SeatStatus> {
  const { id, state } = await seatStatus(context, name);
  if (ownSeat(context) === id) throw new UsageError("A seat cannot open its own session a second time.");
  if (state === "working") onPausing?.();
  await (await import("./visit.ts")).visit(context, id);
  await context.daemon.revive();
  // The daemon resumes it by itself, as it must when this process is killed.
  while (isResuming(requireSeat(context.home, id, context.cwd))) await pause(LOOK_MS);
  return seatStatus(context, id);
}

function isResuming(record: SeatRecord): boolean {
  return record.wish.by === "visit" || hasOpenWish(record);
}
