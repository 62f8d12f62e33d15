// The daemon does the work of export and import. These only carry the archive between it and the caller.
import { randomUUID } from "node:crypto";
import { createReadStream, existsSync, rmSync, statSync } from "node:fs";
import { open, rename, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { resolve } from "node:path";
import type { DaemonApi } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure, problemOf } from "../api/errors.ts";
import type { SeatStatus } from "../api/status.ts";
import { describe, UsageError } from "../base/errors.ts";
import { isFolder, PRIVATE_FILE, realPlace } from "../base/files.ts";
import { masked } from "../base/masking.ts";
import { Disconnected } from "../daemon/protocol.ts";
import { learnHomeSecrets } from "../seat/secrets.ts";
import { readSeats, refOf } from "../seat/store.ts";
import type { Context } from "./daemon-client.ts";
import { chosen, ownSeat } from "./seat-control.ts";
import type { ExportOptions, Imported, ImportOptions } from "./types.ts";

type Write = (bytes: AsyncIterable<Buffer>) => Promise<void>;

const PIECE_BYTES = 256 * 1024;

export async function exportSeats(
  context: Context,
  names: string | string[],
  options: CheckedOf<"export">,
): Promise<{ seats: SeatStatus[] }> {
  const { home, cwd, env, daemon, warn, say } = context;
  const { output, all = false, now = false, signal } = options;
  if (!output) throw new UsageError("output: give the path of a file, or a stream.");
  const ids = await chosen(context, "export", names, all, () => true);
  if (ids.length === 0) throw new Failure("no_such_seat", "This home has no seat to export.");
  if (ids.includes(ownSeat(context) ?? ""))
    throw new UsageError("A seat cannot export itself, since that waits for its turn to end.");
  learnHomeSecrets(home, env);
  const request = { ids, now, path: env.PATH ?? "", userHome: env.HOME || homedir() };
  try {
    return await writingTo(cwd, output, async (write) => {
      // The wait for the last turn goes on under the next daemon. The archive is that of the daemon which answers.
      const { api, seats, warnings } = await unlessAborted(signal, () =>
        daemon.call(async (current) => ({ api: current, ...(await current.export(request)) })),
      );
      for (const text of warnings) warn(masked(text));
      say("Writing the archive");
      await unlessAborted(signal, () => write(piecesFrom(api, signal)));
      return { seats };
    });
  } catch (cause) {
    const paused = readSeats(home, ids, () => undefined).filter(({ exported }) => exported);
    if (paused.length === 0) throw cause;
    const refs = all ? [] : paused.map((each) => refOf(home, each));
    const resume = commandLine("resume", refs, all ? ["--all", "--force"] : ["--force"]);
    const message = `${describe(cause)}\nThe seats are paused here, and have lost nothing. Export them again, or run: ${resume}`;
    throw new Failure(problemOf(cause).code, message, { cause });
  }
}

export async function importSeats(
  context: Context,
  archive: string | AsyncIterable<Uint8Array>,
  options: ImportOptions = {},
): Promise<Imported> {
  const { daemon, warn, say } = context;
  const env = Object.fromEntries(
    Object.entries(context.env).flatMap(([name, value]) => (value === undefined ? [] : [[name, value]])),
  );
  // The shell of the exporting host does not expand a ~ that is meant for this one.
  const cwd = options.cwd && resolve(context.cwd, options.cwd.replace(/^~(?=\/|$)/, env.HOME ?? "~"));
  // The first bytes of a pipe come only after the seats' last turns, and no daemon is needed until then.
  let api: DaemonApi | undefined;
  const send = async (piece?: string): Promise<void> => (api ??= await daemon.api()).writeArchive({ piece });
  try {
    for await (const chunk of typeof archive === "string" ? openFile(resolve(context.cwd, archive)) : archive)
      for (let start = 0; start < chunk.length; start += PIECE_BYTES)
        await send(Buffer.from(chunk.subarray(start, start + PIECE_BYTES)).toString("base64"));
    await send();
  } catch (error) {
    // The next daemon has no archive for the call below, and says so.
    if (!(error instanceof Disconnected)) throw error;
  }
  say("Starting the seats");
  const request = { callId: randomUUID(), cwd, env };
  const imported = await daemon.call((current) => current.import(request));
  for (const text of imported.warnings) warn(text);
  return imported;
}

async function* piecesFrom(api: DaemonApi, signal?: AbortSignal): AsyncGenerator<Buffer> {
  for (let piece = await api.readArchive(); piece !== undefined; piece = await api.readArchive()) {
    signal?.throwIfAborted();
    yield Buffer.from(piece, "base64");
  }
  signal?.throwIfAborted();
}

/** A turn, or a reader of the archive, may take any time. */
async function unlessAborted<T>(signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
  const { promise, reject } = Promise.withResolvers<never>();
  const failure = new Failure("interrupted", "The export was interrupted.");
  if (signal?.aborted) throw failure;
  const stop = (): void => reject(failure);
  signal?.addEventListener("abort", stop);
  return Promise.race([promise, work()]).finally(() => signal?.removeEventListener("abort", stop));
}

/** A file is opened before the work begins, and gets its name only once it is whole. */
async function writingTo<T>(
  cwd: string,
  output: ExportOptions["output"],
  work: (write: Write) => Promise<T>,
): Promise<T> {
  if (typeof output !== "string")
    return work(async (bytes) => {
      for await (const chunk of bytes)
        await new Promise<void>((done, failed) =>
          output.write(chunk, (cause) => (cause ? failed(notTaken(cause)) : done())),
        );
    });
  const given = resolve(cwd, output);
  // A device or a named pipe is written as it is.
  const isPlain = statSync(given, { throwIfNoEntry: false })?.isFile() ?? true;
  const draft = isPlain ? `${realPlace(given)}.${randomUUID().slice(0, 8)}.part` : given;
  const file = await open(draft, "w", PRIVATE_FILE.mode).catch((cause: unknown) => {
    throw new Failure("bad_file", `Nothing was exported. ${given} cannot be written: ${describe(cause)}`, { cause });
  });
  try {
    return await work(async (bytes) => {
      await writeFile(file, bytes);
      if (isPlain) await file.sync().then(() => rename(draft, realPlace(given)));
    });
  } finally {
    await file.close();
    if (isPlain) rmSync(draft, { force: true });
  }
}

function notTaken(cause: Error): Failure {
  return new Failure(problemOf(cause).code, `The archive was not taken to its end (${describe(cause)}).`, { cause });
}

function openFile(path: string): AsyncIterable<Uint8Array> {
  if (!existsSync(path) || isFolder(path)) throw new Failure("bad_file", `There is no file ${path}. Check the path.`);
  return createReadStream(path);
}
