import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { covers, isConcrete } from "../api/grammar.ts";
import type { MeshFlags } from "../api/seat-options.ts";
import { findUnsupported, type Persona, type ProfileLayer, type SeatGroup, type Team } from "../api/seat-spec.ts";
import { describe } from "../base/errors.ts";
import { ifPresent, readUserText } from "../base/files.ts";
import { USER_AUTH_REFUSAL } from "./launch-material.ts";
import { parseServers } from "./link.ts";
import { type AgentEntry, Manifest } from "./manifest-schema.ts";
import { findRecordedMesh } from "./recorded-mesh.ts";
import { buildSpawnRequest } from "./seat-spec.ts";
import { YamlDocument } from "./yaml-document.ts";

const LISTS = ["subscribe", "allowSubscribe", "allowPublish"] as const;

/** Every list is given, even an empty one, so that no right comes from the persona unless the manifest says so. */
function rightsOf(manifest: Manifest, name: string, agent: AgentEntry, persona: Persona | undefined): ProfileLayer {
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

function channelProblems({ channels, agents }: Manifest): [keys: string[], problem: string][] {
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

/** What a manifest has beside its seats. */
export interface ManifestExtras {
  /** The agents of other connectors. */
  skipped: { name: string; detail: string }[];
  /** The entries of the mesh's channel registry, by channel. */
  channels: Record<string, object>;
  defaults?: object;
}

type Problem = [keys: string[], problem: string];

const MAX_BYTES = 1024 * 1024;
const OWN_KEYS = ["apiVersion", "kind", "agents"];
// These describe one agent, so one shell's must not become every agent's.
const ONE_AGENTS =
  /^COTAL_(?:NAME|ID|LIFECYCLE_UID|ROLE|KIND|CREDS|AGENT_FILE|DEFAULT_PERSONA|(?:ALLOW_)?SUBSCRIBE|ALLOW_PUBLISH|QUIET|MUTED)$/;

/** Gives nothing for a file that is not a Cotal manifest. */
export function openManifest(path: string): YamlDocument | undefined {
  const text = ifPresent(() => readUserText(path, MAX_BYTES));
  if (!text || !OWN_KEYS.some((key) => text.includes(key))) return undefined;
  const document = new YamlDocument("bad_team_file", path, text.replace(/\r\n?/g, "\n"), ["channels", "agents"]);
  const keys = Object.keys(Object(document.parse(v.unknown())));
  return OWN_KEYS.some((key) => keys.includes(key)) && !keys.includes("seats") ? document : undefined;
}

export function manifestMesh(document: YamlDocument): MeshFlags {
  return meshOf(document.parse(Manifest));
}

/** The manifest's Pi agents as a team. */
export function readManifest(
  document: YamlDocument,
  path: string,
  shell: NodeJS.ProcessEnv,
): Team & { manifest: ManifestExtras } {
  const manifest = document.parse(Manifest);
  const env = Object.fromEntries(Object.entries(shell).filter(([name]) => !ONE_AGENTS.test(name)));
  const refuse = (problems: Problem[]): void => {
    const lines = problems.slice(0, 10).map(([keys, problem]) => document.problem(keys, problem));
    if (lines.length > 0) throw new Failure("bad_team_file", lines.join("\n"));
  };
  refuse([...meshProblems(manifest), ...channelProblems(manifest), ...agentProblems(manifest)]);

  const groups: SeatGroup[] = [];
  const skipped: ManifestExtras["skipped"] = [];
  const problems: Problem[] = [];
  for (const [name, agent] of Object.entries(manifest.agents)) {
    const connector = agent.agent ?? manifest.agent;
    try {
      if (connector === "pi") groups.push(groupFor(manifest, name, agent, path, env));
      else skipped.push({ name, detail: `the connector is ${connector}, and cotal-pi runs only pi` });
    } catch (error) {
      problems.push([["agents", name], describe(error)]);
    }
  }
  refuse(problems);
  const channels = Object.entries(manifest.channels).map(([channel, entry]) => {
    const { description, instructions, replay, replayWindow, deliveryClass } = entry;
    return [channel, { description, instructions, replay, replayWindow, deliveryClass }] as const;
  });
  return {
    path,
    groups,
    limits: {},
    manifest: { skipped, channels: Object.fromEntries(channels), defaults: manifest.defaults },
  };
}

function meshOf({ space, broker }: Manifest): MeshFlags {
  return { space, server: broker.servers?.join(",") };
}

function meshProblems({ broker, runtime = "pty" }: Manifest): Problem[] {
  const problems: Problem[] = [];
  if (broker.auth === "user" || broker.idp) problems.push([["broker", broker.idp ? "idp" : "auth"], USER_AUTH_REFUSAL]);
  if (!broker.servers && broker.host && !["127.0.0.1", "localhost"].includes(broker.host))
    problems.push([
      ["broker", "host"],
      "cotal-pi's own broker listens only on 127.0.0.1. Start the broker with cotal up, and name it in servers",
    ]);
  if (runtime !== "pty")
    problems.push([["runtime"], `cotal-pi runs agents in its daemon, and cannot run them in ${runtime}. Leave it out`]);
  try {
    if (broker.servers) parseServers(broker.servers.join(","));
  } catch (error) {
    problems.push([["broker", "servers"], describe(error)]);
  }
  return problems;
}

function agentProblems(manifest: Manifest): Problem[] {
  const taken = new Set<string>();
  return Object.entries(manifest.agents).flatMap(([name, agent]): Problem[] => {
    const at = (problem: string, ...key: string[]): Problem[] => [[["agents", name, ...key], problem]];
    const connector = agent.agent ?? manifest.agent;
    if (taken.has(name.toLowerCase())) return at("another agent has this name, and case does not tell them apart");
    taken.add(name.toLowerCase());
    if (!connector) return at("it has no connector. Add `agent: pi` to it, or at the top of the file");
    if (connector !== "pi") return [];
    const [key, refusal] = findUnsupported(agent) ?? [];
    if (key && refusal) return at(refusal, key);
    if (agent.events)
      return at("events are published only when Cotal launches the agent. Leave it out, or use cotal up -f", "events");
    return agent.persona || agent.model || agent.instructions ? [] : at("it needs a persona, a model or instructions");
  });
}

function groupFor(
  manifest: Manifest,
  name: string,
  agent: AgentEntry,
  path: string,
  env: NodeJS.ProcessEnv,
): SeatGroup {
  const { role, model, prompt, cwd, description, instructions } = agent;
  const folder = dirname(path);
  const workspace = findRecordedMesh(env, folder, manifest.space)?.root ?? folder;
  const creds = manifest.broker.auth === "false" ? undefined : mintedCreds(workspace, manifest.space, name);
  const persona = agent.persona && resolve(folder, agent.persona);
  const request = buildSpawnRequest(
    { ...meshOf(manifest), name, role, model, prompt, cwd, creds, persona },
    env,
    workspace,
  );
  const { spec } = request;
  if (spec.mesh.kind === "remote" && spec.mesh.address.needsCreds && !creds)
    throw new Failure(
      "bad_creds",
      "this mesh needs creds for each agent, and it has none. Mint them with cotal auth mint and --provision, or let Cotal run the manifest with cotal up -f",
    );
  const overrides = { role, description, ...rightsOf(manifest, name, agent, spec.persona) };
  return {
    names: [name],
    request: { ...request, spec: { ...spec, overrides, fallbacks: {}, instructions, team: path } },
  };
}

/** Where Cotal puts an agent's creds, today and in older releases. */
function mintedCreds(workspace: string, space: string, name: string): string | undefined {
  const folder = join(workspace, ".cotal", "auth", "creds");
  const folders = [join(folder, `space.${Buffer.from(space).toString("hex")}`), folder];
  return folders.map((each) => join(each, `${name}.creds`)).find(existsSync);
}
