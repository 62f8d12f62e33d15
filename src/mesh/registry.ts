import parseDuration from "parse-duration";
import * as v from "valibot";
import type { Wire } from "./dial.ts";
import { readBucket } from "./streams.ts";
import { bucketName } from "./subjects.ts";
import { ensureSpace } from "./topology.ts";

const Entry = v.object({
  replay: v.optional(v.boolean()),
  replayWindow: v.optional(v.pipe(v.string(), v.regex(/^\d+[smhd]$/))),
  deliveryClass: v.optional(v.picklist(["durable", "live"])),
  description: v.optional(v.pipe(v.string(), v.maxLength(200))),
  instructions: v.optional(v.pipe(v.string(), v.maxLength(2000))),
});
type Entry = v.InferOutput<typeof Entry>;

export type ChannelSettings = Entry & Required<Pick<Entry, "replay" | "deliveryClass">>;
export type Registry = ReadonlyMap<string, Entry>;

const DEFAULTS_KEY = "=defaults";

export async function readRegistry(wire: Wire): Promise<Registry> {
  const rows = [...(await readBucket(wire, "channels"))];
  return new Map(rows.flatMap(([key, row]) => (v.is(Entry, row) ? [[key, row] as const] : [])));
}

export async function writeRegistry(wire: Wire, channels: Record<string, object>, defaults?: object): Promise<void> {
  await ensureSpace(wire);
  for (const [key, entry] of Object.entries(defaults ? { ...channels, [DEFAULTS_KEY]: defaults } : channels))
    await wire.js.publish(`${wire.kvPrefix}.${bucketName(wire.space, "channels")}.${key}`, JSON.stringify(entry));
}

export function registeredChannels(registry: Registry): string[] {
  return [...registry.keys()].filter((key) => key !== DEFAULTS_KEY);
}

export function settingsOf(registry: Registry, channel: string): ChannelSettings {
  const { replay = true, replayWindow, deliveryClass = "durable" } = registry.get(DEFAULTS_KEY) ?? {};
  return { replay, replayWindow, deliveryClass, ...registry.get(channel) };
}

export function mayReplay({ replay, replayWindow }: ChannelSettings, ageMs: number): boolean {
  return replay && (!replayWindow || ageMs <= (parseDuration(replayWindow) ?? 0));
}
