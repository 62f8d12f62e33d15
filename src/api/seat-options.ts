// Every option of a seat. The flags of `spawn`, `run` and `restart`, the keys of a team file, the client's types and
// the stored settings all come from these tables.
import * as v from "valibot";
import { didYouMean } from "../base/text.ts";
import { ChannelPattern, commaList, listOf, Name, Role, Text } from "./grammar.ts";
import { Cost, DEFAULT_MAX_REPEATS, Duration, Repeats, Timeout, Tokens, wholeNumber } from "./limits.ts";
import { Domain, Replicas } from "./mesh-address.ts";
import { amount, AnyText, type Checked, duration, list, type Option, Texts, textual, toggle } from "./options.ts";
import { HostRule } from "./sandbox.ts";

const MAX_TOOLS = 512;
// A name, and perhaps a rule in brackets that may hold commas and spaces, as in Bash(git diff:*).
const ENTRY = /[^\s,(]+(?:\((?:[^()]|\([^()]*\))*\)?)?/g;
const ALL = /^\s*(?:\*|all|all tools|inherit)\s*$/i;
const Switches = v.record(v.string(), v.pipe(v.string(), v.regex(/^(?:true|false)$/i)));

/** Tools as people list them: with commas or spaces, as a list, or as a map of names to true and false. */
export const ToolList: v.GenericSchema<unknown, string[]> = v.pipe(
  v.unknown(),
  v.transform((given) =>
    typeof given === "string" ? [given] : !Array.isArray(given) && v.is(Switches, given) ? entriesOf(given) : given,
  ),
  v.array(v.string("must be a list of tools, like read, grep"), "must be a list of tools, like read, grep"),
  v.transform((items) => [...new Set(items.flatMap((item) => (ALL.test(item) ? "*" : (item.match(ENTRY) ?? []))))]),
  v.transform((names) => names.filter((name) => name.toLowerCase() !== "none")),
  v.maxLength(MAX_TOOLS, `must have at most ${MAX_TOOLS} entries`),
);

/** A map that switches some tool off changes the default set. One that does not is the whole set, with `read`. */
function entriesOf(switches: Record<string, string>): string[] {
  const entries = Object.entries(switches).map(([name, value]) => ({ name, isOn: value.toLowerCase() === "true" }));
  // Such a map lists what an agent may do beyond reading.
  if (entries.length > 0 && entries.every(({ name, isOn }) => isOn && !/^(?:read|\*)$/i.test(name)))
    entries.unshift({ name: "read", isOn: true });
  const isChange = entries.some(({ isOn }) => !isOn) && !entries.some(({ name, isOn }) => name === "*" && !isOn);
  return entries.flatMap(({ name, isOn }) => (isOn ? (isChange ? `+${name}` : name) : name === "*" ? [] : `-${name}`));
}

export const MESH_TOOLS = [
  "cotal_dm",
  "cotal_send",
  "cotal_anycast",
  "cotal_inbox",
  "cotal_roster",
  "cotal_orientation",
  "cotal_status",
  "cotal_channels",
  "cotal_channel_info",
  "cotal_channel_mode",
  "cotal_join",
  "cotal_leave",
  "cotal_connection_status",
] as const;
export type MeshTool = (typeof MESH_TOOLS)[number];

const MeshToolList = v.pipe(
  ToolList,
  v.rawCheck<string[]>(({ dataset, addIssue }) => {
    if (!dataset.typed) return;
    const unknown = dataset.value.find((name) => name !== "*" && !v.is(v.picklist(MESH_TOOLS), name));
    if (unknown !== undefined) {
      const near = didYouMean(unknown.replace(/^(?:cotal_)?/, "cotal_"), MESH_TOOLS);
      addIssue({ message: `has "${unknown}", which is no mesh tool.${near || ` They are ${MESH_TOOLS.join(", ")}`}` });
    } else if (!dataset.value.some((name) => name === "cotal_dm" || name === "*"))
      addIssue({ message: "must have cotal_dm, without which a seat can answer no message and end no task" });
  }),
);

const MINUTE_MS = 60_000;
const DURATION_UNITS = [
  ["h", 60 * MINUTE_MS],
  ["m", MINUTE_MS],
  ["s", 1000],
] as const;

const EnvInFile = v.union(
  [
    v.pipe(
      Text,
      v.transform((entry) => [entry]),
    ),
    v.array(Text),
    v.pipe(
      v.record(v.string(), v.nullable(v.string())),
      v.transform((map) => Object.entries(map).map(([name, value]) => (value === null ? name : `${name}=${value}`))),
    ),
  ],
  "must be a list of NAME or NAME=VALUE, or a map of names to values",
);

// In these two, null takes away what the seat or the team's defaults have.
const ShellCommand = v.pipe(
  v.string("must be a shell command"),
  v.transform((command) => command.trim() || null),
);
// As git check-ref-format has it.
const BranchName = v.pipe(
  Text,
  v.check(
    (name) =>
      !/^[-/]|^(?:HEAD|@)$|^refs\/|^cotal-task\/|[\p{Cc} ~^:?*[\\]|\.\.|@\{|\/\/|(?:^|\/)\.|\.lock(?:\/|$)|[/.]$/u.test(
        name,
      ),
    "must be the name of a git branch, like cotal/team",
  ),
);
const ProjectPath = v.pipe(
  Text,
  v.check((path) => !/^[/~]/.test(path), "must be a path from the seat's folder, like .env"),
);
// A URL is refused, since it may hold a password and the seat's settings are shown.
const RemoteOrOff = v.pipe(
  Text,
  v.check(
    (name) => /^[\p{L}\p{N}_][\p{L}\p{N}_./+-]*$/u.test(name),
    "must be the name of a git remote, like origin, or off",
  ),
  v.transform((name) => (name === "off" ? null : name)),
);
const TextOrOff = v.pipe(
  Text,
  v.transform((text) => (text === "off" ? null : text)),
);

/** Each is stored in the seat's spec, as the `field` that it names. `restart` can change them. */
const SETTINGS = {
  model: setting(
    "model",
    v.string(),
    textual(Text, "PROVIDER/ID", "The model, which beats the persona's (Pi's default)"),
  ),
  "fallback-model": setting(
    "fallbackModel",
    v.string(),
    textual(TextOrOff, "PROVIDER/ID", "The model to use during an outage or a spent quota, or off (off)"),
  ),
  tools: setting(
    "tools",
    v.array(v.string()),
    list(ToolList, "TOOLS", "The only tools that it may use beside the mesh's, separated by commas, or all, or none"),
  ),
  "mesh-tools": setting(
    "meshTools",
    v.array(v.string()),
    list(MeshToolList, "LIST", "The only cotal_* tools that it gets, separated by commas, or all (all)"),
  ),
  verify: setting(
    "verify",
    v.string(),
    textual(ShellCommand, "COMMAND", "A shell command that must pass before a task counts as done"),
  ),
  "session-per-task": setting("sessionPerTask", v.boolean(), {
    ...toggle("Begin each task in a new session, as a seat with a worktree does"),
    hasNo: true,
  }),
  notify: setting(
    "notify",
    v.string(),
    textual(ShellCommand, "COMMAND", "A shell command that gets one JSON event on stdin when something needs you"),
  ),
};

/** Each is stored in the spec's `limits`, where a duration is in milliseconds and 0 is off. `restart` can change them. */
const LIMITS = {
  "max-restarts": limit(
    5,
    amount(wholeNumber(0, 1_000_000), "COUNT", "Crashes in a row to recover from before the seat retires (5)"),
  ),
  "restart-delay": limit(1000, duration(Duration, "Wait before the second restart, doubling up to 30s (1s)")),
  "retry-delay": limit(
    2000,
    duration(
      v.pipe(Duration, v.minValue(1, "must be above 0")),
      "Wait after Pi gives up on the provider, doubling up to 5m (2s)",
    ),
  ),
  "dispatch-timeout": limit(30_000, duration(Timeout, "Restart Pi if mail starts no turn for this long (30s)")),
  "stall-timeout": limit(10 * MINUTE_MS, duration(Timeout, "Restart Pi if the provider is silent for this long (10m)")),
  "tool-timeout": limit(0, duration(Timeout, "Restart Pi if one tool call runs for this long (off)")),
  "dialog-timeout": limit(10 * MINUTE_MS, duration(Timeout, "Deny a dialog that nobody answers for this long (10m)")),
  "sleep-after": limit(0, duration(Timeout, "Stop Pi after this long idle, until mail wakes it (off)")),
  "max-cost": limit(0, amount(Cost, "USD", "Stop the seat once it has spent this much (off)")),
  "max-task-cost": limit(0, amount(Cost, "USD", "Fail a task once it has cost this much (off)")),
  "max-tokens": limit(0, amount(Tokens, "TOKENS", "Stop the seat once it has used this many tokens, like 20M (off)")),
  "max-task-tokens": limit(0, amount(Tokens, "TOKENS", "Fail a task once it has used this many, like 500k (off)")),
  "task-timeout": limit(0, duration(Timeout, "Fail a task once it has been worked on for this long (off)")),
  "verify-timeout": limit(
    30 * MINUTE_MS,
    duration(Timeout, "Count the check as failed if it runs for this long (30m)"),
  ),
  "max-repeats": limit(
    DEFAULT_MAX_REPEATS,
    amount(Repeats, "COUNT", "Hold a loop of messages or tool calls at this length, or off (20)"),
  ),
};

/** They make sense only for a seat with a worktree, in whose spec they are stored. */
export const WORKTREE_OPTIONS = {
  setup: textual(ShellCommand, "COMMAND", "A shell command that makes a new worktree ready, such as npm ci"),
  copy: {
    ...list(
      v.array(ProjectPath, "must be a list"),
      "GLOB",
      "Ignored files that a worktree needs, such as .env, or none",
    ),
    inFile: listOf(ProjectPath),
  },
  review: textual(TextOrOff, "TARGET", "The seat or @role that reviews each task before it lands, or off (off)"),
  land: textual(BranchName, "BRANCH", "The branch on which finished tasks land, which seats may share (cotal/NAME)"),
  protect: {
    ...list(Texts, "GLOB", "Files that a change may not pass by editing, or none (tests, and what defines the check)"),
    inFile: listOf(Text),
  },
  push: textual(RemoteOrOff, "REMOTE", "The git remote whose branch finished tasks land on, or off"),
};

/** The same as they cross the socket. A null takes the setting away. */
export const WorktreeChanges = v.object({
  setup: v.nullish(v.string()),
  copy: v.optional(v.array(v.string())),
  land: v.optional(v.string()),
  review: v.nullish(v.string()),
  protect: v.optional(v.array(v.string())),
  push: v.nullish(v.string()),
});
export type WorktreeChanges = v.InferOutput<typeof WorktreeChanges>;

export const SANDBOX_OPTIONS = {
  sandbox: { ...toggle("Confine its tools, its setup and its check to its own folder"), hasNo: true },
  "allow-host": addsUp(
    list(commaList(HostRule), "HOST[:PORT]", "One more host that the sandbox lets it reach, or none"),
    listOf(HostRule),
  ),
  "allow-write": addsUp(
    list(v.array(Text, "must be a list"), "PATH", "One more folder that the sandbox lets it write in, or none"),
    listOf(Text),
  ),
};

export const MESH_OPTIONS = {
  link: ofMesh("LINK", "A cotal:// or cotals:// link to the mesh"),
  server: {
    ...ofMesh("URL", "The broker's address, or several separated by commas"),
    inFile: v.pipe(
      listOf(Text),
      v.transform((servers) => servers.join(",")),
    ),
  },
  space: ofMesh("NAME", "The space on the mesh (main)"),
  creds: ofMesh("FILE", "A creds file, for an authenticated mesh"),
  "tls-ca": ofMesh("FILE", "A private certificate authority for the broker's TLS"),
  "tls-cert": ofMesh("FILE", "A client certificate, for a broker that asks for one"),
  "tls-key": ofMesh("FILE", "The key of the client certificate"),
  "tls-first": { ...toggle("Start with TLS, for a broker with handshake_first"), group: "MESH" },
  "js-domain": {
    ...textual(Domain, "NAME", "The JetStream domain that stores the space, when you join through a leaf node"),
    group: "MESH",
  },
};

/** The options that `restart` takes too. */
export const CHANGEABLE_OPTIONS = {
  ...SETTINGS,
  ...WORKTREE_OPTIONS,
  env: addsUp(list(Texts, "NAME[=VALUE]", "Give the seat one more variable"), EnvInFile),
  ...SANDBOX_OPTIONS,
  ...LIMITS,
};

export const SEAT_OPTIONS = {
  /** A persona file, or the name of one in `.cotal/agents`. On the command line it is an argument. */
  persona: { schema: AnyText, inFile: Text },
  name: textual(Name, "NAME", "The seat's name (the persona's, or pi)"),
  role: textual(Role, "ROLE", "Share the requests that are sent to @ROLE"),
  prompt: textual(Text, "TEXT", "The first thing to work on"),
  cwd: { ...textual(AnyText, "DIR", "The working directory (this one)"), inFile: Text },
  worktree: toggle("Give each task a git branch and a session, and land it as one checked commit"),
  subscribe: {
    ...list(commaList(ChannelPattern), "CHANNELS", "Channels to join, separated by commas"),
    inFile: listOf(ChannelPattern),
  },
  ...CHANGEABLE_OPTIONS,
  ...MESH_OPTIONS,
  replicas: {
    ...amount(Replicas, "COUNT", "How many nodes of a cluster keep each stream and bucket that is created (1)"),
    group: "MESH",
  },
};

export type SeatOptions = Checked<typeof SEAT_OPTIONS>;
/** How a person names a mesh, in flags or in a team file. */
export type MeshFlags = Checked<typeof MESH_OPTIONS>;

export type Limits = Record<keyof typeof LIMITS, number>;
export const DEFAULT_LIMITS = mapTable(LIMITS, (name, { byDefault }) => [name, byDefault]) as Limits;

/** A record that is older than a limit gets its default. */
export const Limits = v.object(
  mapTable(LIMITS, (name, { byDefault }) => [name, v.optional(v.pipe(v.number(), v.minValue(0)), byDefault)]),
) as unknown as v.GenericSchema<Partial<Limits>, Limits>;

type Settings = typeof SETTINGS;

/** The fields of a seat's spec that hold its settings. */
export const SETTING_FIELDS = mapTable(SETTINGS, (_, { field, stored }) => [field, v.optional(stored)]) as {
  [Name in keyof Settings as Settings[Name]["field"]]: v.OptionalSchema<Settings[Name]["stored"], undefined>;
};
type SettingFields = v.InferOutput<v.ObjectSchema<typeof SETTING_FIELDS, undefined>>;

export type SeatChanges = Checked<Settings & typeof LIMITS>;

/** The settings and limits among a seat's checked options, as they cross the socket. It drops the other options. */
export const SeatChanges = v.object({
  ...mapTable(SETTINGS, (name, { stored }) => [name, v.nullish(stored)]),
  ...mapTable(LIMITS, (name) => [name, v.optional(v.number())]),
}) as v.GenericSchema<SeatChanges>;

/** The settings and limits of a spec after the changes. A new seat has none before. */
export function withChanges(
  changes: SeatChanges,
  before: SettingFields & { limits: Limits } = { limits: DEFAULT_LIMITS },
): SettingFields & { limits: Limits } {
  const settings = mapTable(SETTINGS, (name, { field }) => [
    field,
    changes[name] === null ? undefined : (changes[name] ?? before[field]),
  ]);
  return { ...(settings as SettingFields), limits: { ...before.limits, ...limitsAmong(changes) } };
}

/** The settings and limits of a spec under the names of their options. A limit is spelt as a person would type it. */
export function optionsAmong(spec: SettingFields & { limits: Limits }): Record<string, unknown> {
  const spell = (size: number, kind: string | undefined): string => {
    if (size === 0) return kind === "COUNT" ? "0" : "off";
    const [unit, ms] = DURATION_UNITS.find(([, each]) => size % each === 0) ?? ["ms", 1];
    return kind === "DURATION" ? `${size / ms}${unit}` : String(size);
  };
  return {
    ...mapTable(SETTINGS, (name, { field }) => [name, spec[field]]),
    ...mapTable(LIMITS, (name, { value }) => [name, spell(spec.limits[name], value)]),
  };
}

export function limitsAmong(changes: SeatChanges): Partial<Limits> {
  return Object.fromEntries(Object.entries(changes).filter(([name, value]) => name in LIMITS && value !== undefined));
}

function setting<Field extends string, Stored, Input>(
  field: Field,
  stored: v.GenericSchema<Stored>,
  option: Option<Input, NoInfer<Stored> | null>,
): Option<Input, Stored | null> & { field: Field; stored: v.GenericSchema<Stored> } {
  return { ...option, field, stored };
}

function limit(byDefault: number, option: Option<string | number, number>): typeof option & { byDefault: number } {
  return { ...option, group: "LIMIT", byDefault };
}

function addsUp(option: Option<string[], string[]>, inFile: v.GenericSchema<unknown, string[]>): typeof option {
  return { ...option, inFile, addsUp: true };
}

function ofMesh(value: string, summary: string): Option<string, string> {
  return { ...textual(AnyText, value, summary), inFile: Text, group: "MESH" };
}

function mapTable<Table extends object, Value>(
  table: Table,
  entryOf: (name: keyof Table & string, option: Table[keyof Table]) => [string, Value],
): Record<string, Value> {
  return Object.fromEntries(
    Object.entries(table).map(([name, option]) => entryOf(name as keyof Table & string, option)),
  );
}
