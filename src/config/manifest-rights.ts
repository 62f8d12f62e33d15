import { covers, isConcrete } from "../api/grammar.ts";
import type { Persona, ProfileLayer } from "../api/persona.ts";
import type { AgentEntry, Manifest } from "./manifest-schema.ts";

const LISTS = ["subscribe", "allowSubscribe", "allowPublish"] as const;

/** Every list is given, even an empty one, so that no right comes from the persona unless the manifest says so. */
export function rightsOf(
  manifest: Manifest,
  name: string,
  agent: AgentEntry,
  persona: Persona | undefined,
): ProfileLayer {
  const included = (agent.personaPermissions ?? manifest.personaPermissions) === "include" ? persona : undefined;
  const granted = (key: (typeof LISTS)[number]): string[] => {
    const listIn = (source: Pick<ProfileLayer, typeof key> | undefined): string[] =>
      source?.[key] ?? (key === "allowSubscribe" ? source?.subscribe : undefined) ?? [];
    const declared = Object.keys(manifest.channels).filter((channel) =>
      listIn(manifest.channels[channel]).includes(name),
    );
    const own = listIn(included).filter((channel) => isConcrete(channel) && !Object.hasOwn(manifest.channels, channel));
    return [...declared, ...own];
  };
  const subscribe = granted("subscribe");
  // A persona may join a channel on the strength of a wildcard, which is not included.
  const allowSubscribe = [...new Set([...granted("allowSubscribe"), ...subscribe])];
  const readable = (channels: string[] = []): string[] => channels.filter((channel) => covers(allowSubscribe, channel));
  return {
    subscribe,
    allowSubscribe,
    allowPublish: granted("allowPublish"),
    quiet: readable(persona?.quiet),
    muted: readable(persona?.muted),
    capabilities: agent.capabilities?.length ? agent.capabilities : (included?.capabilities ?? []),
  };
}

export function channelProblems({ channels, agents }: Manifest): [keys: string[], problem: string][] {
  return Object.entries(channels).flatMap(([channel, entry]) =>
    LISTS.flatMap((key) =>
      (entry[key] ?? []).flatMap((name): [string[], string][] => {
        const keys = ["channels", channel, key];
        if (!Object.hasOwn(agents, name)) return [[keys, `"${name}" is not one of the agents`]];
        const mayRead = key !== "subscribe" || (entry.allowSubscribe?.includes(name) ?? true);
        return mayRead ? [] : [[keys, `"${name}" may not read this channel. Add it to allowSubscribe`]];
      }),
    ),
  );
}
