import { dirname } from "node:path";
import { Failure } from "../api/errors.ts";
import { findUnsupported } from "../api/seat-spec.ts";
import { cliEntry } from "../base/package-files.ts";
import { USER_AUTH_REFUSAL, writeLaunchMaterial } from "../config/launch-material.ts";
import { captureEnv } from "../config/seat-env.ts";
import { eventChannel } from "../mesh/subjects.ts";

/** The part of Cotal's launch options that we honour or refuse. `acceptedToken` is for calling the manager, which we never do. */
export interface LaunchOpts {
  space: string;
  name: string;
  role?: string;
  id?: string;
  lifecycleUid?: string;
  backfillFloor?: number;
  servers?: string;
  creds?: string;
  userAuth?: unknown;
  subscribe?: string[];
  allowSubscribe?: string[];
  allowPublish?: string[];
  capabilities?: string[];
  configPath?: string;
  model?: string;
  prompt?: string;
  variant?: string;
  resume?: string;
  continueSession?: string;
  reopenSession?: string;
  mcpServers?: Record<string, unknown>;
  launchOptions?: Record<string, unknown>;
  events?: boolean;
  eventsRequired?: boolean;
  envAllow?: string[];
  resolvedBinaries?: Record<string, string>;
}

export interface LaunchSpec {
  command: string;
  args: string[];
  /** The child's whole environment. */
  env: Record<string, string>;
  /** Folders for the launcher to delete after the child has exited. */
  artifacts: string[];
}

export interface Connector {
  kind: "connector";
  name: string;
  requires: string[];
  supportsPrompt: boolean;
  /** Having this is what tells Cotal that we can publish events. */
  eventChannel: typeof eventChannel;
  buildLaunch: (opts: LaunchOpts) => LaunchSpec;
}

const DEFAULT_SERVER = "nats://127.0.0.1:4222";

/** We declare no session continuation and no control socket, because our own daemon recovers from crashes. */
export const connector: Connector = {
  kind: "connector",
  name: "pi",
  requires: ["pi"],
  supportsPrompt: true,
  eventChannel,
  buildLaunch,
};

function buildLaunch(opts: LaunchOpts): LaunchSpec {
  const unsupported = findUnsupported({ ...opts, resume: opts.resume ?? opts.continueSession ?? opts.reopenSession });
  if (unsupported) throw new Failure("unsupported", `${unsupported[1]}.`);
  if (opts.userAuth) throw new Failure("unsupported", USER_AUTH_REFUSAL);
  if (opts.prompt?.trim() === "")
    throw new Failure("usage", "The prompt is blank. Give it some text, or leave it out.");

  const extra = (opts.envAllow ?? []).filter(
    (name) => process.env[name] !== undefined && !/^COTAL_(?!PI_HOME$)/.test(name),
  );
  const inherited = captureEnv(process.env, Object.fromEntries(extra.map((name) => [name, process.env[name] ?? ""])));
  const pi = opts.resolvedBinaries?.pi;
  // With no persona to state its rights, a seat gets none that Cotal did not grant.
  const denied = opts.configPath ? undefined : [];
  const material = writeLaunchMaterial({ servers: opts.servers ?? DEFAULT_SERVER, creds: opts.creds });
  const variables = {
    ...inherited,
    PATH: [pi && dirname(pi), inherited.PATH].filter(Boolean).join(":"),
    COTAL_LAUNCH_MATERIAL: material,
    COTAL_SPACE: opts.space,
    COTAL_NAME: opts.name,
    COTAL_ROLE: opts.role,
    COTAL_ID: opts.id,
    COTAL_LIFECYCLE_UID: opts.lifecycleUid,
    COTAL_BACKFILL_FLOOR: opts.backfillFloor?.toString(),
    COTAL_AGENT_FILE: opts.configPath,
    COTAL_CAPABILITIES: opts.capabilities?.join(","),
    COTAL_EVENTS: opts.events ? "1" : undefined,
    COTAL_EVENTS_REQUIRED: opts.eventsRequired ? "1" : undefined,
    COTAL_SUBSCRIBE: opts.subscribe?.join(","),
    COTAL_ALLOW_SUBSCRIBE: (opts.allowSubscribe ?? (denied && (opts.subscribe ?? denied)))?.join(","),
    COTAL_ALLOW_PUBLISH: (opts.allowPublish ?? denied)?.join(","),
  };
  // One word each, so that a value starting with a dash stays a value.
  const flags = [
    opts.model && `--model=${opts.model}`,
    opts.prompt && `--prompt=${opts.prompt}`,
    ...extra.map((name) => `--env=${name}`),
  ];
  return {
    command: process.execPath,
    args: [cliEntry(), "spawn", "--foreground", ...flags.flatMap((flag) => flag || [])],
    env: Object.fromEntries(
      Object.entries(variables).flatMap(([name, value]) => (value === undefined ? [] : [[name, value]])),
    ),
    artifacts: [dirname(material)],
  };
}
