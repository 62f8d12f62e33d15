import { dirname } from "node:path";
import { Failure } from "../api/errors.ts";
import { describeMesh, isSameMesh, type MeshChoice } from "../api/mesh-address.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import type { SeatSpec, Team } from "../api/seat-spec.ts";
import type { TeamLimits } from "../api/team-limits.ts";
import { isSamePath } from "../base/files.ts";
import { projectOf } from "../config/checkout.ts";
import { holderOn, refAmong } from "./namesakes.ts";
import { findCapProblem } from "./pricing.ts";
import { changeFor, hasSameModels, roleOf } from "./settings.ts";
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

/** Throws if a budget is added that could not count a seat which the team has. A new seat or model is checked at its start. */
export function refuseUncountedBudget(
  team: Team,
  listed: Match["listed"],
  before: TeamLimits,
  after: TeamLimits,
): void {
  for (const { names, request } of team.groups)
    for (const name of names) {
      const record = listed.get(name);
      if (!record || record instanceof Failure) continue;
      const [was, is] = [record.settings.spec, changeFor(record, undefined, request).draft.spec];
      const problem = after.budget && hasSameModels(was, is) && findCapProblem(record.pricing, is, after);
      if (problem && !(before.budget && findCapProblem(record.pricing, was, before)))
        throw new Failure("no_price", `Nothing was changed, because of ${name}. ${problem.message}`, {
          fix: { lead: "It learns of a new cost with:", command: "restart", args: [name] },
        });
    }
}

/** The seats that have this role in the teams of other projects. A request to the role may go to any of them. */
export function othersWithRole(
  project: string,
  role: string | undefined,
  mesh: MeshChoice,
  records: readonly SeatRecord[],
): (SeatSpec & { team: string })[] {
  return records.flatMap((record) => {
    const { spec } = record.settings;
    const { team } = spec;
    const hasRole = role !== undefined && roleOf(spec) === role && isSameMesh(spec.mesh, mesh) && !isRetired(record);
    return hasRole && team && projectOf(dirname(team)) !== project ? { ...spec, team } : [];
  });
}

/** The seats of other projects that share a role with this team, one for each of their teams and roles. */
export function sharingRoles(team: Team, records: readonly SeatRecord[]): ReturnType<typeof othersWithRole> {
  const project = projectOf(dirname(team.path));
  const all = team.groups.flatMap(({ request: { spec } }) => othersWithRole(project, roleOf(spec), spec.mesh, records));
  return [...new Map(all.map((other) => [sharedRoleText(other), other])).values()];
}

export function sharedRoleText(other: SeatSpec): string {
  const role = roleOf(other);
  return `The team ${other.team} also has the role ${role} on ${describeMesh(other.mesh)}, so a request to @${role} may run in either project. To keep them apart, give one team its own space.`;
}
