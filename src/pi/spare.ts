import { renameSync } from "node:fs";
import type { Duplex } from "node:stream";
import split from "split2";
import * as v from "valibot";
import { builtFile } from "../base/package-files.ts";
import { type PiHandle, type PiLaunch, spawnPi } from "./handle.ts";
import { makePipes, removePipes } from "./pipes.ts";
import { brand, markFor, SEAT_MARKER, signal, umaskIn } from "./process-tree.ts";
import { fits, type GoAhead, type Likeness, Loaded } from "./spare-fit.ts";

export const SPARE_PROGRAM = builtFile("bundle", "pi", "spare-program.js");
const LoadedLine = v.pipe(v.string(), v.parseJson(), Loaded);

/** One process that has loaded Pi's modules and waits for a seat. It ends with its supervisor until it is used. */
export class Spare {
  readonly likeness: Likeness;
  /** Gives nothing if it died first, or cannot be marked as a seat's. */
  readonly loading: Promise<Loaded | undefined>;
  /** Resolves with a sentence on how it ended. */
  readonly ended: Promise<string>;
  readonly #handle: PiHandle;
  readonly #channel: Duplex;
  readonly #pipes: string | undefined;
  #loaded: Loaded | undefined;
  #isAlive = true;

  /** With `pipes`, it has named pipes in that folder, which moves to the seat that takes it. */
  constructor(likeness: Likeness, pipes: string | undefined) {
    const { pair, env } = (this.likeness = likeness);
    if ((this.#pipes = pipes)) makePipes(pipes);
    const args = [SPARE_PROGRAM, pair.pi.real];
    const { channel, ...handle } = spawnPi({ binary: pair.node?.path ?? "", args, cwd: "/", env, pipes }, true);
    if (!channel) throw new Error("The spare has no channel.");
    this.#handle = handle;
    // A broken channel means that it has died, which `ended` tells.
    this.#channel = channel.on("error", () => channel.destroy());
    this.ended = handle.ended.finally(() => (this.#isAlive = false));
    const said = new Promise<unknown>((resolve) => channel.pipe(split()).once("data", resolve));
    this.loading = Promise.race([said, this.ended]).then((line) => {
      const { success, output } = v.safeParse(LoadedLine, line);
      return (this.#loaded = success && this.#brand(markFor(pair.pi.real)) ? output : undefined);
    });
  }

  get isLoaded(): boolean {
    return this.#loaded !== undefined;
  }

  fits(seat: Likeness): boolean {
    return this.#loaded !== undefined && fits(this.likeness, this.#loaded, seat);
  }

  /** Only now does it call itself a spare in a list of processes. */
  accept(): void {
    this.#channel.write("\n");
  }

  /** The system keeps showing its first environment, so only its brand lets a sweep find it. */
  become({ pipes, ...seat }: PiLaunch): PiHandle | undefined {
    if (!this.#brand(seat.env[SEAT_MARKER] ?? "")) return undefined;
    if (pipes && this.#pipes) {
      removePipes(pipes);
      renameSync(this.#pipes, pipes);
    }
    this.#channel.end(`${JSON.stringify({ ...seat, umask: umaskIn(seat.env) } satisfies GoAhead)}\n`);
    return this.#handle;
  }

  discard(): Promise<unknown> {
    const { pid, stdin, stdout, stderr } = this.#handle;
    if (pid && this.#isAlive) signal(pid, "SIGKILL");
    for (const stream of [stdin, stdout, stderr, this.#channel]) stream.destroy();
    if (this.#pipes) removePipes(this.#pipes);
    return this.ended;
  }

  #brand(mark: string): boolean {
    return this.#isAlive && this.#handle.pid !== undefined && brand(this.#handle.pid, mark);
  }
}
