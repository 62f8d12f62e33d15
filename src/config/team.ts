import { realpathSync } from "node:fs";
import { dirname } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import type { SeatGroup, Team } from "../api/seat-spec.ts";
import { ToolList } from "../api/tool-list.ts";
import { describe } from "../base/errors.ts";
import { ifPresent, readUserText } from "../base/files.ts";
import { ChannelPattern, listOf, Name, Role, Switch, Text } from "../api/grammar.ts";
import { LIMIT_SCHEMAS, wholeNumber } from "../api/limits.ts";
import { buildSpawnRequest, checkSeatName, type SeatOptions } from "./seat-spec.ts";
import { UNSUPPORTED } from "../api/unsupported.ts";
import { YamlDocument } from "./yaml-document.ts";

const MAX_BYTES = 1024 * 1024;
const MAX_SEATS = 2000;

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
  count: wholeNumber(1, MAX_SEATS),
  ...LIMIT_SCHEMAS,
};

const Seat = v.partial(
  v.strictObject(OPTIONS, ({ expected, input }) =>
    expected === "never" ? unknownKey(String(input)) : "must be `key: value` pairs",
  ),
);
type Seat = SeatOptions & { count?: number };

const File = v.strictObject(
  {
    notify: v.optional(OPTIONS.notify),
    defaults: v.optional(Seat),
    seats: v.lazy((seats) =>
      Array.isArray(seats) ? v.array(Seat) : v.record(v.string(), v.nullable(Seat), "must be a list of seats"),
    ),
  },
  "a team file has `seats`, and optionally `defaults` and `notify`",
);

/** A team is known by where its file really is, whichever link led there. */
export function readTeam(given: string, env: NodeJS.ProcessEnv): Team {
  const path = ifPresent(() => realpathSync(given)) ?? given;
  const { document, entries } = readEntries(path);
  // One shell's identity must not become every seat's.
  const shared = { ...env, COTAL_NAME: undefined, COTAL_ID: undefined, COTAL_LIFECYCLE_UID: undefined };
  const groups: SeatGroup[] = [];
  const taken = new Set<string>();
  const problems: string[] = [];
  for (const [key, seat] of entries) {
    try {
      const group = expand(seat, path, shared);
      const repeated = group.names.find((name) => taken.has(name.toLowerCase()));
      if (repeated) throw new Error(`"${repeated}" is declared twice. Give each seat its own name`);
      for (const name of group.names) taken.add(name.toLowerCase());
      groups.push(group);
    } catch (error) {
      problems.push(document.problem(["seats", key], describe(error)));
    }
    if (taken.size > MAX_SEATS)
      throw new Failure("bad_team_file", document.problem(["seats", key], `a team has at most ${MAX_SEATS} seats`));
  }
  if (problems.length > 0) throw new Failure("bad_team_file", problems.slice(0, 10).join("\n"));
  return { path, groups };
}

/** One seat's `env` entries, whether or not the variables that the file names are set here. */
export function declaredEnv(path: string, name: string): string[] {
  const declares = (seat: Seat): boolean => expand({ ...seat, env: [] }, path, {}).names.includes(name);
  return readEntries(path).entries.find(([, seat]) => declares(seat))?.[1].env ?? [];
}

/** The file's seats, each with its place in the file and with the defaults applied. */
function readEntries(path: string): { document: YamlDocument; entries: [key: string | number, Seat][] } {
  const text = ifPresent(() => readUserText(path, MAX_BYTES));
  if (text === undefined) throw new Failure("bad_team_file", `No team file at ${path}. Check the path.`);
  const document = new YamlDocument("bad_team_file", path, text.replace(/\r\n?/g, "\n"), ["seats", "env"]);
  const { defaults = {}, seats, notify } = document.parse(File);
  const listed: [string | number, Seat][] = Array.isArray(seats)
    ? [...seats.entries()]
    : Object.entries(seats).map(([name, seat]) => [name, { name, ...seat }]);
  const withDefaults = (seat: Seat): Seat => ({
    notify,
    ...defaults,
    ...seat,
    env: [...(defaults.env ?? []), ...(seat.env ?? [])],
  });
  return { document, entries: listed.map(([key, seat]) => [key, withDefaults(seat)]) };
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
  const refusal: string | undefined = Object.entries(UNSUPPORTED).find(([name]) => name === key)?.[1];
  const letters = (name: string): string => name.toLowerCase().replace(/[-_]/g, "");
  const near = Object.keys(OPTIONS).find((name) => letters(name) === letters(key));
  return (
    refusal ?? (near ? `write it as ${near}` : `is not a seat option. They are: ${Object.keys(OPTIONS).join(", ")}`)
  );
}
