import { renameSync } from "node:fs";
import type { Duplex } from "node:stream";
import { isDeepStrictEqual } from "node:util";
import split from "split2";
import * as v from "valibot";
import type { SeatEnv } from "../api/seat-spec.ts";
import { isNamedLikeSecret, secretsInAddress } from "../base/masking.ts";
import { builtFile } from "../base/package-files.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { brand, markFor, signal, umaskIn } from "../process/tree.ts";
import { makePipes, type PiHandle, type PiLaunch, removePipes, spawnPi } from "./handle.ts";
import type { Pair } from "./install.ts";

/** What a spare says once it has loaded: which Node it is, and the variables that were read meanwhile. */
export const Loaded = v.object({ node: v.string(), read: v.array(v.string()) });
export type Loaded = v.InferOutput<typeof Loaded>;

export type GoAhead = Omit<PiLaunch, "pipes"> & { umask: number | undefined };

/** What a spare must have in common with a seat in order to become its Pi. */
export interface Likeness {
  pair: Pair;
  env: SeatEnv;
}

// Node and the C library read these before our code runs, and a module looks through all of DEBUG_*.
const READ_AT_BOOT =
  /^(?:NODE|UV|V8|LD|MALLOC|GLIBC|OPENSSL|SSL_CERT|ICU|LC|DEBUG)_|^(?:HOME|TZ|LANG|LANGUAGE|TMPDIR|TMP|TEMP)$/;
// These run other code, or have Node read other variables, before we can watch.
const UNFORESEEABLE = ["NODE_OPTIONS", "NODE_USE_ENV_PROXY", "NODE_V8_COVERAGE", "LD_PRELOAD"];

/** Whether the seat allows one. Whether its Pi does is for the probe to say. */
export function mayUseSpare({ pair, env }: Likeness): boolean {
  const isOff = /^(?:off|0|false|no)$/i.test(env.COTAL_PI_SPARES?.trim() ?? "");
  return !isOff && !!pair.node && !UNFORESEEABLE.some((name) => env[name]);
}

/** The part of a seat's environment that matters while Pi loads, without any secret. */
export function spareEnv(env: SeatEnv, read: readonly string[]): SeatEnv {
  const matters = (name: string): boolean => READ_AT_BOOT.test(name) || read.includes(name);
  const isSecret = (name: string, value: string): boolean =>
    isNamedLikeSecret(name) || secretsInAddress(value).length > 0;
  return Object.fromEntries(Object.entries(env).filter(([name, value]) => matters(name) && !isSecret(name, value)));
}

/** Whether a spare has loaded exactly what a cold start of this seat would. */
export function fits(spare: Likeness, { node, read }: Loaded, seat: Likeness): boolean {
  return (
    mayUseSpare(seat) &&
    spare.pair.fingerprint === seat.pair.fingerprint &&
    // A version manager's shim may choose another Node in another folder.
    node === seat.pair.node?.real &&
    read.every((name) => spare.env[name] === seat.env[name]) &&
    isDeepStrictEqual(spare.env, spareEnv(seat.env, Object.keys(spare.env)))
  );
}

export const SPARE_PROGRAM = builtFile("bundle", "pi", "spare-program.js");
const LoadedLine = v.pipe(v.string(), v.parseJson(), Loaded);

/** One process that has loaded Pi's modules and waits for a seat. It ends with its daemon until it is used. */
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

  /**
   * Makes it a seat's Pi. /proc keeps showing its first environment, which has no seat's marker, so it is marked with
   * `brand` for sweeps to find.
   */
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
