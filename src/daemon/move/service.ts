// The daemon's calls for export and import. An archive crosses the socket in pieces, and the rest is loaded on first use.
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import pLimit from "p-limit";
import type { Handlers, MOVE_CALLS } from "../../api/calls.ts";
import { Failure } from "../../api/errors.ts";
import { describe } from "../../base/errors.ts";
import { isFolder, listFolder, PRIVATE_FOLDER } from "../../base/files.ts";
import { SEAT_MARKER } from "../../process/table.ts";
import { markFor, reap } from "../../process/tree.ts";
import { logFailure } from "../log.ts";
import type { Operator } from "../operator/operator.ts";
import type { Supervisor } from "../supervisor.ts";
import type { Manifest } from "./archive.ts";

/** An archive on its way to or from one caller, with a folder of its own. */
type Transfer = { folder: string } & (
  { way: "out"; bytes: AsyncGenerator<Buffer> } | { way: "in"; bytes: PassThrough; unpacked: Promise<Manifest> }
);

const GIT_GRACE_MS = 2000;

export class MoveService {
  readonly #supervisor: Supervisor;
  readonly #transfers = new Map<AbortSignal, Transfer>();
  readonly #oneImport = pLimit(1);
  /** Why each import that is neither stored nor undone is stuck, by its folder. */
  readonly #stuck = new Map<string, string>();

  constructor(supervisor: Supervisor) {
    this.#supervisor = supervisor;
  }

  /** An import goes on when its caller has gone. */
  get isImporting(): boolean {
    return this.#oneImport.activeCount > 0;
  }

  get problems(): string[] {
    return [...this.#stuck].flatMap(([folder, problem]) => (isFolder(folder) ? problem : []));
  }

  /** Clears what the last daemon has left, which may hold secrets. It must come before the seats are adopted. */
  async recover(): Promise<void> {
    const { moves } = this.#supervisor.home;
    for (const folder of listFolder(moves).map((name) => join(moves, name)))
      await reap(SEAT_MARKER, new Set([markFor(folder)]), GIT_GRACE_MS)
        .then(() => this.#settle(folder))
        .catch(logFailure);
  }

  calls(operator: Operator): Handlers<typeof MOVE_CALLS> {
    const supervisor = this.#supervisor;
    return {
      export: async (request, hungUp) => {
        const { exportSeats } = await import("./export.ts");
        const folder = this.#newFolder();
        try {
          const { bytes, ...result } = await exportSeats(supervisor, operator, request, folder, hungUp);
          await this.#keep(hungUp, { way: "out", folder, bytes });
          return result;
        } catch (error) {
          rmSync(folder, { recursive: true, force: true });
          throw error;
        }
      },
      readArchive: async (_, hungUp) => {
        const transfer = this.#transfers.get(hungUp);
        if (transfer?.way !== "out") throw new Failure("usage", "No archive is being exported for this caller.");
        const { done, value } = await transfer.bytes.next();
        return done ? undefined : value.toString("base64");
      },
      writeArchive: async ({ piece }, hungUp) => {
        const transfer = this.#transfers.get(hungUp) ?? (await this.#beginToUnpack(hungUp));
        if (transfer.way !== "in") throw new Failure("usage", "An archive is being exported for this caller.");
        const { bytes, unpacked } = transfer;
        const written = Promise.withResolvers<void>();
        if (piece === undefined) bytes.end();
        // If a write fails, the unpacking says why.
        else bytes.write(Buffer.from(piece, "base64"), (error) => error ?? written.resolve());
        await Promise.race([written.promise, unpacked]);
      },
      import: async (request, hungUp) => {
        const transfer = this.#transfers.get(hungUp);
        if (transfer?.way === "in") this.#transfers.delete(hungUp);
        const { importSeats, resultOfImport } = await import("./import.ts");
        if (transfer?.way === "in")
          await this.#oneImport(async () => {
            try {
              for (const folder of this.#stuck.keys()) await this.#settle(folder);
              await importSeats(supervisor, operator, transfer.folder, await transfer.unpacked, request);
            } finally {
              await this.#settle(transfer.folder);
            }
          });
        return resultOfImport(supervisor, request.callId);
      },
    };
  }

  /** Ends the transfer of a caller that is done or gone. */
  async drop(caller: AbortSignal): Promise<void> {
    const transfer = this.#transfers.get(caller);
    if (!transfer) return;
    this.#transfers.delete(caller);
    if (transfer.way === "in") transfer.bytes.destroy();
    await Promise.allSettled([transfer.way === "in" ? transfer.unpacked : transfer.bytes.return(undefined)]);
    rmSync(transfer.folder, { recursive: true, force: true });
  }

  async #beginToUnpack(caller: AbortSignal): Promise<Transfer> {
    const { unpackArchive } = await import("./archive.ts");
    const [folder, bytes] = [this.#newFolder(), new PassThrough()];
    const transfer = { way: "in", folder, bytes, unpacked: unpackArchive(bytes, folder) } as const;
    // The caller's next write is told of a failure.
    void Promise.allSettled([transfer.unpacked]);
    await this.#keep(caller, transfer);
    return transfer;
  }

  async #keep(caller: AbortSignal, transfer: Transfer): Promise<void> {
    this.#transfers.set(caller, transfer);
    if (caller.aborted) await this.drop(caller);
    else caller.addEventListener("abort", () => void this.drop(caller).catch(logFailure));
  }

  async #settle(folder: string): Promise<void> {
    const { settleImport } = await import("./import.ts");
    await settleImport(this.#supervisor.store, folder).catch((error: unknown) => {
      this.#stuck.set(folder, describe(error));
      throw error;
    });
    this.#stuck.delete(folder);
  }

  #newFolder(): string {
    const { moves } = this.#supervisor.home;
    mkdirSync(moves, PRIVATE_FOLDER);
    return mkdtempSync(join(moves, "move-"));
  }
}
