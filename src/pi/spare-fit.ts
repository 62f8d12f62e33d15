import { isDeepStrictEqual } from "node:util";
import * as v from "valibot";
import type { SeatEnv } from "../api/seat-spec.ts";
import { isNamedLikeSecret, secretsInAddress } from "../api/secret-names.ts";
import type { PiLaunch } from "./handle.ts";
import type { Pair } from "./install.ts";

/** What a spare says once it has loaded: which Node it is, and the variables that were read meanwhile. */
export const Loaded = v.object({ node: v.string(), read: v.array(v.string()) });
export type Loaded = v.InferOutput<typeof Loaded>;

export type GoAhead = Omit<PiLaunch, "pipes"> & { umask: number | undefined };

/** A seat, as far as a spare has to be like it. */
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
