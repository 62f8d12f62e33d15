import type { HostApi } from "../api/calls.ts";
import type { Context } from "./context.ts";
import { events } from "./events.ts";
import { readLog } from "./logs.ts";
import { seatStatus } from "./status.ts";
import type { Attachment } from "./types.ts";

type Call = <Result>(work: (context: Context) => Promise<Result>) => Promise<Result>;

/** `call` makes a call of its own for each thing that is done later, since the daemon may have changed by then. */
export async function attach(context: Context, name: string, call: Call): Promise<Attachment> {
  const { id } = await seatStatus(context, name);
  const recent = readLog(context.home, id);
  const after = recent.reduce((last, { seq }) => Math.max(last, seq), 0);
  const detached = new AbortController();
  const ask = (request: (host: HostApi) => Promise<unknown>): Promise<void> =>
    call(async ({ hosts }) => {
      await request(await hosts.ownerOf(id));
    });
  return {
    recent,
    events: events(context, { seat: id, after, signal: detached.signal }),
    status: () => call((later) => seatStatus(later, id)),
    prompt: (text) => ask((host) => host.prompt({ id, text })),
    abort: () => ask((host) => host.abort({ id })),
    answer: (dialog, value) => ask((host) => host.answer({ id, dialogId: dialog.id, value })),
    detach: () => detached.abort(),
  };
}
