import { randomUUID } from "node:crypto";
import { rmSync, statSync } from "node:fs";
import { open, rename, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { commandLine } from "../api/command-line.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { describeMesh, type MeshChoice } from "../api/mesh-address.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import type { SeatStatus } from "../api/status.ts";
import { describe, UsageError } from "../base/errors.ts";
import { PRIVATE_FILE } from "../base/files.ts";
import { realPlace } from "../config/sandbox-choice.ts";
import { OPERATOR_RIGHTS } from "../mesh/advice.ts";
import { Connection } from "../mesh/connection.ts";
import type { Wire } from "../mesh/dial.ts";
import { packArchive } from "../move/archive.ts";
import { gather } from "../move/departure.ts";
import { withScratch } from "../move/scratch.ts";
import { learnHomeSecrets } from "../seat/secrets.ts";
import { readSeat, readSeats, refOf, requireSeat, seatPaths } from "../seat/store.ts";
import { hasVisitor, sessionInUse } from "../seat/visit.ts";
import { operatorIdentity } from "../store/operator.ts";
import type { Context } from "./context.ts";
import { throughRestarts } from "./daemon-client.ts";
import { ownSeat } from "./own-seat.ts";
import { chosen } from "./pause.ts";
import type { ExportOptions } from "./types.ts";

type Write = (bytes: AsyncIterable<Buffer>) => Promise<void>;

const SHARED_MESH_PATIENCE_MS = 5000;

export async function exportSeats(
  context: Context,
  names: string | string[],
  options: CheckedOf<"export">,
): Promise<{ seats: SeatStatus[] }> {
  const { home, cwd } = context;
  const { output, all = false, now = false, signal } = options;
  if (!output) throw new UsageError("output: give the path of a file, or a stream.");
  const ids = await chosen(context, "export", names, all, () => true);
  if (ids.length === 0) throw new Failure("no_such_seat", "This home has no seat to export.");
  for (const id of ids) refuseUnmovable(context, requireSeat(home, id, cwd));
  try {
    return { seats: await writingTo(cwd, output, (write) => moveOut(context, ids, { now, signal }, write)) };
  } catch (cause) {
    const paused = readSeats(home, ids, () => undefined).filter(({ exported }) => exported);
    if (paused.length === 0) throw cause;
    const [{ code }, message] = [problemOf(cause), describe(cause)];
    const resume = commandLine("resume", all ? [] : paused.map((each) => refOf(home, each)), [
      ...(all ? ["--all"] : []),
      "--force",
    ]);
    throw new Failure(
      code,
      `${message}\nThe seats are paused here, and have lost nothing. Export them again, or run: ${resume}`,
      { cause },
    );
  }
}

function refuseUnmovable(context: Context, record: SeatRecord): void {
  const { name, launcher } = record.settings.spec;
  if (ownSeat(context) === record.id)
    throw new UsageError("A seat cannot export itself, since that waits for its turn to end.");
  if (record.foreground || launcher)
    throw new Failure(
      "unsupported",
      `${name} belongs to the process that started it in the foreground, so it cannot move.`,
    );
  if (isRetired(record)) throw new Failure("not_running", `${name} is retired, so it is not exported.`);
  if (hasVisitor(seatPaths(context.home, record.id))) throw sessionInUse(name);
}

async function moveOut(
  context: Context,
  ids: string[],
  { now, signal }: { now: boolean; signal?: AbortSignal },
  write: Write,
): Promise<SeatStatus[]> {
  const { home, daemon, env, cwd, warn, say } = context;
  learnHomeSecrets(home, env);
  const meshes = new MeshReader(context);
  try {
    // A broker that cannot start must fail the export before any seat is paused.
    for (const id of ids) {
      const { mesh } = requireSeat(home, id, cwd).settings.spec;
      if (mesh.kind === "local") await meshes.wireOf(mesh);
    }
    await daemon.api();
    const handOut = (id: string): Promise<void> =>
      throughRestarts(async () => (signal?.aborted ? undefined : (await daemon.api()).handOut({ id, now })));
    await unlessAborted(signal, () => Promise.all(ids.map(handOut)));
    say("Writing the archive");
    return await withScratch(home, async (scratch) => {
      const records = ids.map((id) => requireSeat(home, id, cwd));
      const wireOf = (mesh: MeshChoice): Promise<Wire | undefined> => meshes.wireOf(mesh);
      const { manifest, entries, seals } = await gather({
        home,
        userHome: env.HOME || homedir(),
        records,
        scratch,
        wireOf,
        warn,
      });
      const api = await daemon.api();
      const seats = await Promise.all(
        records.map(({ id, exported }) =>
          api.sealExport({
            id,
            mark: exported?.at ?? 0,
            at: manifest.at,
            unread: 0,
            requests: [],
            ...seals.get(id),
          }),
        ),
      );
      await unlessAborted(signal, () => write(whileExported(context, records, packArchive(manifest, entries), signal)));
      return seats;
    });
  } finally {
    await meshes.close();
  }
}

/** A turn, or a reader of the archive, may take any time. */
async function unlessAborted(signal: AbortSignal | undefined, work: () => Promise<unknown>): Promise<void> {
  const { promise, reject } = Promise.withResolvers<never>();
  const failure = new Failure("interrupted", "The export was interrupted.");
  if (signal?.aborted) throw failure;
  const stop = (): void => reject(failure);
  signal?.addEventListener("abort", stop);
  await Promise.race([promise, work()]).finally(() => signal?.removeEventListener("abort", stop));
}

/** Holds the last bytes back, so that a seat that was resumed meanwhile leaves no whole archive. */
async function* whileExported(
  { home }: Context,
  records: SeatRecord[],
  bytes: AsyncIterable<Buffer>,
  signal?: AbortSignal,
): AsyncGenerator<Buffer> {
  let last: Buffer | undefined;
  for await (const chunk of bytes) {
    signal?.throwIfAborted();
    if (last) yield last;
    last = chunk;
  }
  const resumed = records.find(({ id }) => !readSeat(home, id)?.exported);
  if (resumed) throw new Failure("superseded", `${resumed.settings.spec.name} was resumed while it was exported.`);
  if (last) yield last;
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

/** One connection to each mesh whose waiting mail can be read. An authenticated mesh lets nobody read another's. */
class MeshReader {
  readonly #context: Context;
  readonly #connections = new Map<string, { connection: Connection; wire: Promise<Wire> }>();

  constructor(context: Context) {
    this.#context = context;
  }

  async wireOf(mesh: MeshChoice): Promise<Wire | undefined> {
    const { home, daemon } = this.#context;
    if (mesh.kind === "remote" && mesh.address.creds) return undefined;
    const name = describeMesh(mesh);
    if (!this.#connections.has(name)) {
      const [{ actor }, address] = [await operatorIdentity(home), await daemon.address(mesh)];
      const connection = new Connection(() => address, { ...OPERATOR_RIGHTS, actor });
      const wire = connection.ready(mesh.kind === "local" ? undefined : SHARED_MESH_PATIENCE_MS);
      this.#connections.set(name, { connection, wire });
    }
    return this.#connections.get(name)?.wire;
  }

  async close(): Promise<void> {
    await Promise.all(this.#connections.values().map(({ connection }) => connection.close()));
  }
}
