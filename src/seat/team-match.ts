import { Failure } from "../api/errors.ts";
import { describeMesh, isSameMesh } from "../api/mesh-address.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import type { SeatSpec, Team } from "../api/seat-spec.ts";
import { isSamePath } from "../base/files.ts";
import { holderOn, refAmong } from "./namesakes.ts";
import { idPrefix, prefixOf } from "./store.ts";

export interface Match {
  /** For each name in the file, the seat that it has so far, or why that cannot be told. */
  listed: Map<string, SeatRecord | Failure | undefined>;
  /** The team's seats that the file no longer lists. */
  surplus: SeatRecord[];
}

export function seatsOfTeam(path: string, records: readonly SeatRecord[]): SeatRecord[] {
  const byFile = Map.groupBy(records, ({ settings }) => settings.spec.team);
  return [...byFile].flatMap(([file, seats]) => (isSamePath(file, path) ? seats : []));
}

/** Pairs a team file with the seats of a home, which come in the order of their ids. Throws if another has a name. */
export function matchTeam(team: Team, records: readonly SeatRecord[], unreadable: ReadonlyMap<string, Failure>): Match {
  const ours = new Set(seatsOfTeam(team.path, records));
  const byName = Map.groupBy(records, ({ id }) => prefixOf(id));
  const damage = new Map([...unreadable].map(([id, failure]) => [prefixOf(id), { id, failure }]));
  const listed: Match["listed"] = new Map();
  for (const { names, request } of team.groups)
    for (const name of names) {
      const { mesh } = request.spec;
      const namesakes = byName.get(idPrefix(name)) ?? [];
      const live = namesakes.filter((record) => !isRetired(record));
      const rival = holderOn(
        mesh,
        live.filter((record) => !ours.has(record)),
      );
      if (rival)
        throw new Failure(
          "name_in_use",
          `The name "${name}" is in use on ${describeMesh(mesh)} by a seat that ${team.path} did not start.`,
          {
            fix: {
              lead: "Rename one, give this team a space of its own, or free the name with:",
              command: "retire",
              args: [refAmong(rival, namesakes)],
            },
          },
        );
      const damaged = damage.get(idPrefix(name));
      const mayReturn = (record: SeatRecord): boolean =>
        ours.has(record) && record.wish.goal !== "purge" && holderOn(record.settings.spec.mesh, namesakes) === record;
      const isDamagedNewest = damaged && damaged.id > (namesakes.findLast((record) => ours.has(record))?.id ?? "");
      listed.set(
        name,
        live.findLast((record) => ours.has(record)) ??
          (isDamagedNewest ? damaged.failure : namesakes.findLast(mayReturn)),
      );
    }
  const kept = new Set(listed.values());
  return { listed, surplus: [...ours].filter((record) => !isRetired(record) && !kept.has(record)) };
}

/** A request to a role goes to any seat on the mesh that has it, whichever project that seat works in. */
export function sharedRoleWarnings(team: Team, records: readonly SeatRecord[]): string[] {
  const ours = new Set(seatsOfTeam(team.path, records));
  const others = records.filter((record) => record.settings.spec.team && !ours.has(record) && !isRetired(record));
  const warnings = team.groups.flatMap(({ request: { spec } }) => {
    const role = roleOf(spec);
    const sharing = others
      .map(({ settings }) => settings.spec)
      .filter((other) => role !== undefined && roleOf(other) === role && isSameMesh(other.mesh, spec.mesh));
    return sharing.map(
      (other) =>
        `The team ${other.team} also has the role ${role} on ${describeMesh(spec.mesh)}, so a request to @${role} may run in either project. To keep them apart, give one team its own space.`,
    );
  });
  return [...new Set(warnings)];
}

function roleOf({ overrides, persona, fallbacks }: SeatSpec): string | undefined {
  return (overrides.role ?? persona?.role ?? fallbacks.role) || undefined;
}
