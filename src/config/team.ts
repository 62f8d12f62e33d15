import { realpathSync } from "node:fs";
import { dirname } from "node:path";
import * as v from "valibot";
import { type ErrorCode, Failure, problemOf } from "../api/errors.ts";
import { wholeNumber } from "../api/limits.ts";
import type { MeshChoice } from "../api/mesh-address.ts";
import { type Option, OptionError, type OptionTable, respelt } from "../api/options.ts";
import { SEAT_OPTIONS, type SeatOptions } from "../api/seat-options.ts";
import { type SeatEnv, type SeatGroup, type SeatSpec, type Team, UNSUPPORTED } from "../api/seat-spec.ts";
import { TEAM_LIMIT_OPTIONS, type TeamLimits } from "../api/team-limits.ts";
import { describe, UsageError, type Warn } from "../base/errors.ts";
import { ifPresent, readUserText } from "../base/files.ts";
import { type ManifestExtras, manifestMesh, openManifest, readManifest } from "./manifest.ts";
import { chooseMesh } from "./mesh-choice.ts";
import { guardTeam } from "./sandbox-choice.ts";
import { resolveExtraEnv } from "./seat-env.ts";
import { buildSpawnRequest, checkSeatName } from "./seat-spec.ts";
import { YamlDocument } from "./yaml-document.ts";

const MAX_BYTES = 1024 * 1024;
const MAX_SEATS = 10_000;

const KEYS_BY_CODE: Partial<Record<ErrorCode, string[]>> = {
  bad_persona: ["persona"],
  bad_creds: ["creds"],
  bad_file: ["persona", "creds", "tls-ca", "tls-cert", "tls-key"],
  bad_mesh: ["link", "server", "space"],
};

const OPTIONS = { ...keysFor(SEAT_OPTIONS), count: wholeNumber(1, MAX_SEATS) };
const ADDING_UP = Object.entries<Option>(SEAT_OPTIONS).flatMap(([name, { addsUp }]) => (addsUp ? name : []));

const Seat = v.partial(
  v.strictObject(OPTIONS, ({ expected, input }) =>
    expected === "never" ? unknownKey(String(input)) : "must be `key: value` pairs",
  ),
);
type Seat = SeatOptions & { count?: number };

type Entry = [key: string | number, withDefaults: Seat, own: Seat, defaults: Seat];

const File = v.strictObject(
  {
    notify: v.optional(OPTIONS.notify),
    replicas: v.optional(OPTIONS.replicas),
    ...v.partial(v.object(keysFor(TEAM_LIMIT_OPTIONS))).entries,
    defaults: v.optional(Seat),
    seats: v.lazy((seats) =>
      Array.isArray(seats) ? v.array(Seat) : v.record(v.string(), v.nullable(Seat), "must be a list of seats"),
    ),
  },
  "a team file has `seats`, and optionally `defaults`, `budget`, `token-budget`, `until`, `max-awake`, `notify` and `replicas`",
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
      if (repeated) throw new OptionError("name", `"${repeated}" is declared twice. Give each seat its own name`);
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
  const { keys, message } = inWordsOfFile(error);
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

/** The values of the variables that a seat was given by name: those that `team` declares for it, or else those of `env`. */
export function namedVariables(
  { name, envNames }: SeatSpec,
  team: string | undefined,
  env: NodeJS.ProcessEnv,
  warn: Warn,
): SeatEnv {
  let declared: string[] = [];
  try {
    if (team && envNames.length > 0) declared = declaredEnv(team, name);
  } catch (error) {
    warn(`The variables of ${name} cannot be taken from its team file: ${describe(error)}`);
  }
  const given = [...envNames, ...declared].filter((entry) => entry.includes("=") || env[entry] !== undefined);
  return resolveExtraEnv(given, env);
}

/** One seat's `env` entries, whether or not the variables that the file names are set here. */
function declaredEnv(path: string, name: string): string[] {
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
  const { defaults = {}, seats, notify, replicas, ...limits } = document.parse(File);
  const listed: [string | number, Seat][] = Array.isArray(seats)
    ? [...seats.entries()]
    : Object.entries(seats).map(([name, seat]) => [name, { name, ...seat }]);
  const withDefaults = (seat: Seat): Seat => ({
    notify,
    ...(replicas && { replicas }),
    ...defaults,
    ...seat,
    ...Object.fromEntries(
      ADDING_UP.map((name) => [name, [defaults, seat].flatMap((each) => Reflect.get(each, name) ?? [])]),
    ),
  });
  return {
    document,
    limits,
    entries: listed.map(([key, seat]) => [key, withDefaults(seat), seat, defaults]),
  };
}

function expand({ count, ...options }: Seat, team: string, env: NodeJS.ProcessEnv): SeatGroup {
  if (!options.name && !options.persona) throw new Error("a seat needs a name or a persona");
  const request = buildSpawnRequest(options, env, dirname(team));
  if (request.identity.actor && (count ?? 1) > 1)
    throw new OptionError("creds", () => "creds belong to one seat, so they cannot be used with count");
  const { name } = request.spec;
  const names = count ? Array.from({ length: count }, (_, index) => checkSeatName(`${name}-${index + 1}`)) : [name];
  return { names, request: { ...request, spec: { ...request.spec, team } } };
}

function keysFor<Table extends OptionTable>(
  table: Table,
): { [Name in keyof Table]: v.GenericSchema<unknown, v.InferOutput<Table[Name]["schema"]>> } {
  const entries = Object.entries(table).map(([name, { schema, inFile }]) => [name, inFile ?? schema]);
  return Object.fromEntries(entries);
}

/** Words an error for someone who wrote options as keys. Gives the keys that it may be about, the likeliest first. */
function inWordsOfFile(error: unknown): { keys: readonly string[]; message: string } {
  if (error instanceof OptionError && error.options.some((key) => key in OPTIONS))
    return { keys: error.options, message: error.explain((key) => `\`${key}\``) };
  const { code, option } = problemOf(error);
  return { keys: option ? [option] : (KEYS_BY_CODE[code] ?? []), message: describe(error) };
}

function unknownKey(key: string): string {
  if (key in TEAM_LIMIT_OPTIONS) return "is a limit of the whole team. Put it at the top of the file, beside `seats`";
  const refusal: string | undefined = Object.entries(UNSUPPORTED).find(([name]) => name === key)?.[1];
  const near = respelt(key, Object.keys(OPTIONS));
  return (
    refusal ?? (near ? `write it as ${near}` : `is not a seat option. They are: ${Object.keys(OPTIONS).join(", ")}`)
  );
}
