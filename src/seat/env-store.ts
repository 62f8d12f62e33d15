import { randomBytes } from "node:crypto";
import { rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import * as v from "valibot";
import { MIGRATIONS } from "../api/migrations.ts";
import { SeatEnv } from "../api/seat-spec.ts";
import { hasCode } from "../base/errors.ts";
import { ifReadableNow, listFolder } from "../base/files.ts";
import { isSame, readRecord, writeRecord } from "../base/records.ts";
import { splitEnv } from "../config/seat-env.ts";
import { learnEnvSecrets } from "../config/secrets.ts";

// A seat's environments lie apart from its record, where `retire` can erase them. Each has an id, and is written before
// any record names it, so that a crash between the two files never pairs settings with the wrong one.
const FORMAT = { schema: v.object({ envs: v.record(v.string(), SeatEnv) }), migrations: MIGRATIONS.env };

export function newEnvId(): string {
  return randomBytes(4).toString("hex");
}

/** What the seat's processes may get. */
export function readEnv(path: string, id: string | undefined): SeatEnv | undefined {
  const stored = readWholeEnv(path, id);
  return stored && splitEnv(stored).own;
}

/** With the credentials that only a push may get. */
export function readWholeEnv(path: string, id: string | undefined): SeatEnv | undefined {
  return id === undefined ? undefined : readAll(path)[id];
}

/** For work that must go on with a damaged file, which the seat's next start reports. */
export function readableEnv(path: string, id: string | undefined, read = readEnv): SeatEnv | undefined {
  try {
    return ifReadableNow(() => read(path, id));
  } catch (error) {
    if (hasCode(error, "damaged_record", "newer_format")) return undefined;
    throw error;
  }
}

/** Returns the id, which is the old one if the same environment is there already. */
export function storeEnv(path: string, env: SeatEnv, id: string = newEnvId()): string {
  learnEnvSecrets(env);
  const envs = readAll(path);
  const known = Object.keys(envs).find((each) => isSame(envs[each], env));
  if (known === undefined) writeRecord(path, FORMAT, { envs: { ...envs, [id]: env } });
  return known ?? id;
}

export function keepOnlyEnvs(path: string, ids: readonly string[]): void {
  const all = Object.entries(readAll(path));
  const kept = all.filter(([id]) => ids.includes(id));
  if (kept.length < all.length) writeRecord(path, FORMAT, { envs: Object.fromEntries(kept) });
}

/** Also erases the temporary copy that a crash in the middle of a write leaves. */
export function eraseEnvs(path: string): void {
  for (const name of listFolder(dirname(path)))
    if (name.startsWith(basename(path))) rmSync(join(dirname(path), name), { force: true });
}

function readAll(path: string): Record<string, SeatEnv> {
  return readRecord(path, FORMAT)?.envs ?? {};
}
