import { realpathSync } from "node:fs";
import { dirname } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { Domain, type MeshChoice, Replicas } from "../api/mesh-address.ts";
import { HostRule } from "../api/sandbox.ts";
import type { SeatGroup, Team } from "../api/seat-spec.ts";
import { TEAM_LIMIT_SCHEMAS, type TeamLimits } from "../api/team-limits.ts";
import { ToolList } from "../api/tool-list.ts";
import { UsageError } from "../base/errors.ts";
import { ifPresent, readUserText } from "../base/files.ts";
import { ChannelPattern, listOf, Name, Role, Switch, Text } from "../api/grammar.ts";
import { LIMIT_SCHEMAS, wholeNumber } from "../api/limits.ts";
import { chooseMesh, type MeshOptions } from "./mesh-choice.ts";
import { type ManifestExtras, manifestMesh, openManifest, readManifest } from "./manifest.ts";
import { guardTeam } from "./sandbox-choice.ts";
import { buildSpawnRequest, checkSeatName, type SeatOptions } from "./seat-spec.ts";
import { UNSUPPORTED } from "../api/unsupported.ts";
import { inWordsOfFile } from "./team-problems.ts";
import { YamlDocument } from "./yaml-document.ts";

const MAX_BYTES = 1024 * 1024;
const MAX_SEATS = 10_000;

const Env = v.union(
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

const OPTIONS = {
  persona: Text,
  name: Name,
  role: Role,
  model: Text,
  "fallback-model": Text,
  prompt: Text,
  verify: v.string("must be a shell command"),
  tools: ToolList,
  notify: v.string("must be a shell command"),
  cwd: Text,
  worktree: Switch,
  sandbox: Switch,
  "allow-host": listOf(HostRule),
  "allow-write": listOf(Text),
  setup: v.string("must be a shell command"),
  env: Env,
  subscribe: listOf(ChannelPattern),
  link: Text,
  server: v.pipe(
    listOf(Text),
    v.transform((servers) => servers.join(",")),
  ),
  space: Text,
  creds: Text,
  "tls-ca": Text,
  "tls-cert": Text,
  "tls-key": Text,
  "tls-first": Switch,
  "js-domain": Domain,
  replicas: Replicas,
  count: wholeNumber(1, MAX_SEATS),
  ...LIMIT_SCHEMAS,
};

const Seat = v.partial(
  v.strictObject(OPTIONS, ({ expected, input }) =>
    expected === "never" ? unknownKey(String(input)) : "must be `key: value` pairs",
  ),
);
type Seat = SeatOptions & MeshOptions & { count?: number };

type Entry = [key: string | number, withDefaults: Seat, own: Seat, defaults: Seat];

const File = v.strictObject(
  {
    notify: v.optional(OPTIONS.notify),
    replicas: v.optional(Replicas),
    ...v.partial(v.object(TEAM_LIMIT_SCHEMAS)).entries,
    defaults: v.optional(Seat),
    seats: v.lazy((seats) =>
      Array.isArray(seats) ? v.array(Seat) : v.record(v.string(), v.nullable(Seat), "must be a list of seats"),
    ),
  },
  "a team file has `seats`, and optionally `defaults`, `budget`, `until`, `max-awake`, `notify` and `replicas`",
);

/** A team is known by where its file really is, whichever link led there. */
export function readTeam(given: string, env: NodeJS.ProcessEnv): Team & { manifest?: ManifestExtras } {
  const path = ifPresent(() => realpathSync(given)) ?? given;
  const manifest = openManifest(path);
  if (manifest) return readManifest(manifest, path, env);
  const { document, entries, limits } = readEntries(path);
  // One shell's identity must not become every seat's.
  const shared = { ...env, COTAL_NAME: undefined, COTAL_ID: undefined, COTAL_LIFECYCLE_UID: undefined };
  const groups: SeatGroup[] = [];
  const taken = new Set<string>();
  const problems = new Set<string>();
  for (const entry of entries) {
    const [key, seat] = entry;
    try {
      const group = expand(seat, path, shared);
      const repeated = group.names.find((name) => taken.has(name.toLowerCase()));
      if (repeated) throw new Error(`"${repeated}" is declared twice. Give each seat its own name`);
      for (const name of group.names) taken.add(name.toLowerCase());
      groups.push(group);
    } catch (error) {
      problems.add(problemAt(document, entry, error));
    }
    if (taken.size > MAX_SEATS)
      throw new Failure("bad_team_file", document.problem(["seats", key], `a team has at most ${MAX_SEATS} seats`));
  }
  if (problems.size > 0) throw new Failure("bad_team_file", [...problems].slice(0, 10).join("\n"));
  return { path, limits, groups: guardTeam(groups) };
}

/** Gives a function that places an error of a group, which only its start could show, in the file. */
export function placerFor(path: string): (group: number, error: unknown) => string {
  const { document, entries } = readEntries(path);
  return (group, error) => problemAt(document, entries[group] ?? [group, {}, {}, {}], error);
}

function problemAt(document: YamlDocument, [key, seat, own, defaults]: Entry, error: unknown): string {
  const { keys, message } = inWordsOfFile(error, Object.keys(OPTIONS));
  const about = keys.find((each) => each in seat);
  if (about === undefined) return document.problem(["seats", key], message);
  if (about in own) return document.problem(["seats", key, about], message);
  return document.problem(about in defaults ? ["defaults", about] : [about], message);
}

/** `up --replicas` wins over the file, for every seat that is not on the local mesh. */
export function withReplicas<T extends Team>(team: T, replicas: number): T {
  const groups = team.groups.map(({ names, request }) => {
    const { mesh } = request.spec;
    if (mesh.kind === "local") return { names, request };
    const spec = { ...request.spec, mesh: { ...mesh, address: { ...mesh.address, replicas } } };
    return { names, request: { ...request, spec } };
  });
  if (replicas > 1 && groups.every(({ request }) => request.spec.mesh.kind === "local"))
    throw new UsageError("replicas: this team is on the local mesh, which is a single broker. Give it a `server`.");
  return { ...team, groups };
}

/** One seat's `env` entries, whether or not the variables that the file names are set here. */
export function declaredEnv(path: string, name: string): string[] {
  const declares = (seat: Seat): boolean => expand({ ...seat, env: [] }, path, {}).names.includes(name);
  return readEntries(path).entries.find(([, seat]) => declares(seat))?.[1].env ?? [];
}

/** The meshes of a file's seats, which can be told without the personas and variables that they need to run. */
export function declaredMeshes(path: string, env: NodeJS.ProcessEnv): MeshChoice[] {
  const manifest = openManifest(path);
  if (manifest) return [chooseMesh(manifestMesh(manifest), env, dirname(path))];
  return readEntries(path).entries.map(([, seat]) => chooseMesh(seat, env, dirname(path)));
}

/** The file's seats, each with its place in the file and with the defaults applied. */
function readEntries(path: string): { document: YamlDocument; entries: Entry[]; limits: TeamLimits } {
  const text = ifPresent(() => readUserText(path, MAX_BYTES));
  if (text === undefined) throw new Failure("bad_team_file", `No team file at ${path}. Check the path.`);
  const document = new YamlDocument("bad_team_file", path, text.replace(/\r\n?/g, "\n"), ["seats", "env"]);
  const { defaults = {}, seats, notify, replicas, budget, until, "max-awake": maxAwake } = document.parse(File);
  const listed: [string | number, Seat][] = Array.isArray(seats)
    ? [...seats.entries()]
    : Object.entries(seats).map(([name, seat]) => [name, { name, ...seat }]);
  const withDefaults = (seat: Seat): Seat => ({
    notify,
    ...(replicas && { replicas }),
    ...defaults,
    ...seat,
    "allow-host": [...(defaults["allow-host"] ?? []), ...(seat["allow-host"] ?? [])],
    "allow-write": [...(defaults["allow-write"] ?? []), ...(seat["allow-write"] ?? [])],
    env: [...(defaults.env ?? []), ...(seat.env ?? [])],
  });
  return {
    document,
    limits: { budget, until, "max-awake": maxAwake },
    entries: listed.map(([key, seat]) => [key, withDefaults(seat), seat, defaults]),
  };
}

function expand({ count, ...options }: Seat, team: string, env: NodeJS.ProcessEnv): SeatGroup {
  if (!options.name && !options.persona) throw new Error("a seat needs a name or a persona");
  const request = buildSpawnRequest(options, env, dirname(team));
  if (request.identity.actor && (count ?? 1) > 1)
    throw new Error("creds belong to one seat, so they cannot be used with count");
  const { name } = request.spec;
  const names = count ? Array.from({ length: count }, (_, index) => checkSeatName(`${name}-${index + 1}`)) : [name];
  return { names, request: { ...request, spec: { ...request.spec, team } } };
}

function unknownKey(key: string): string {
  if (key in TEAM_LIMIT_SCHEMAS) return "is a limit of the whole team. Put it at the top of the file, beside `seats`";
  const refusal: string | undefined = Object.entries(UNSUPPORTED).find(([name]) => name === key)?.[1];
  const letters = (name: string): string => name.toLowerCase().replace(/[-_]/g, "");
  const near = Object.keys(OPTIONS).find((name) => letters(name) === letters(key));
  return (
    refusal ?? (near ? `write it as ${near}` : `is not a seat option. They are: ${Object.keys(OPTIONS).join(", ")}`)
  );
}
