import { existsSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import { commandLine } from "../../api/command-line.ts";
import type { CheckedOf } from "../../api/commands.ts";
import { Failure } from "../../api/errors.ts";
import { describeMesh } from "../../api/mesh-address.ts";
import { dollars } from "../../api/report-text.ts";
import type { SeatRecord } from "../../api/seat-record.ts";
import { type Team, TEAM_FILE } from "../../api/seat-spec.ts";
import { tokenCount } from "../../api/spent.ts";
import type { SeatOutcome } from "../../api/status.ts";
import { hasLimits, type Period, periodAfterUp, teamStatusOf } from "../../api/team-limits.ts";
import { UsageError } from "../../base/errors.ts";
import { isSame } from "../../base/records.ts";
import { projectOf, teamFileAbove } from "../../config/checkout.ts";
import type { Home } from "../../config/home.ts";
import { placerFor, readTeam, withReplicas } from "../../config/team.ts";
import { presentSpecs, reviewWarnings } from "../../seat/reviewer.ts";
import { roleOf } from "../../seat/settings.ts";
import { readHome } from "../../seat/store.ts";
import { seatsOfTeam, sharedRoleText, sharingRoles } from "../../seat/team-match.ts";
import { readPeriod } from "../../store/spending.ts";
import { readTasks } from "../../tasks/queries.ts";
import type { Context } from "../daemon-client.ts";
import { prepareReplicas } from "../mesh/replicas.ts";
import { sharedCheckouts } from "../start.ts";
import type { TeamUp } from "../types.ts";

export async function up(context: Context, file?: string, options: CheckedOf<"up"> = {}): Promise<TeamUp> {
  const { daemon, home, cwd, env, warn } = context;
  if (options["until-idle"] && !options.foreground) throw new UsageError("--until-idle needs --foreground.");
  const path = resolve(cwd, file ?? TEAM_FILE);
  const declared = file !== undefined || existsSync(path) ? readTeam(path, env) : undefined;
  const { replicas, budget, "token-budget": tokenBudget, until, "max-awake": maxAwake } = options;
  const above = declared ? undefined : teamFileAbove(cwd);
  const advice = above
    ? `Name the nearest one with: ${commandLine("up", [relative(cwd, above)])}`
    : "Name a team file.";
  const noTeam = `there is no ${TEAM_FILE} here. ${advice}`;
  if (replicas && !declared) throw new UsageError(`--replicas belongs to a team, and ${noTeam}`);
  const team = declared && replicas ? withReplicas(declared, replicas) : declared;
  const flags = { budget, "token-budget": tokenBudget, until, "max-awake": maxAwake };
  if (!team && Object.values(flags).some((limit) => limit !== undefined))
    throw new UsageError(`These limits belong to a team, and ${noTeam}`);
  if (team) refuseToTakeBacklog(home, team);
  // A job in the foreground must not start another project's seat, outside its budget.
  const resume = !team ? "all" : file !== undefined || options.foreground ? "none" : "teamless";
  const stored = (): Period | undefined => team && readPeriod(home, team.path);
  const before = stored();
  const skipped = (team?.manifest?.skipped ?? []).map((agent): SeatOutcome => ({ ...agent, action: "skipped" }));
  const result = (seats: SeatOutcome[], period: Period | undefined, ofMeshes: string[] = []): TeamUp => {
    const warnings = [
      ...(above ? [`This resumes the stopped seats of every project, because ${noTeam}`] : []),
      ...(before?.limits.budget && before.spentUsd && period?.limits.budget && period.startedAt !== before.startedAt
        ? [`The budget starts again from nothing. The ${dollars(before.spentUsd)} spent so far no longer counts.`]
        : []),
      ...(before?.limits["token-budget"] &&
      before.tokens &&
      period?.limits["token-budget"] &&
      period.startedAt !== before.startedAt
        ? [`The token budget starts again from nothing. The ${tokenCount(before.tokens)} used so far no longer count.`]
        : []),
      ...ofMeshes,
      ...sharedCheckouts(home, seats),
      ...(team ? warningsFor(team, period, readHome(home).records) : []),
    ];
    for (const warning of warnings) warn(warning);
    const limits = period && hasLimits(period.limits) && { limits: teamStatusOf(period) };
    const isChanged = before && period && hasLimits(before.limits) && !isSame(before.limits, period.limits);
    return {
      seats: [...seats, ...skipped],
      warnings,
      ...limits,
      ...(isChanged && { limitsBefore: teamStatusOf(before) }),
    };
  };
  if (options["dry-run"]) {
    const period = team && periodAfterUp(before, team.path, team.limits, flags, Date.now());
    const { planUp } = await import("./plan.ts");
    return result(planUp(home, team, period, resume), period);
  }
  const placed = team && !team.manifest ? placingIn(team) : (outcome: SeatOutcome) => outcome;
  const bringUp = async (): Promise<TeamUp> => {
    const ofMeshes = await prepareReplicas(team?.groups.map(({ request }) => request.spec.mesh) ?? []);
    const api = await daemon.api();
    for (const { request } of team?.groups ?? []) await daemon.address(request.spec.mesh);
    if (team?.manifest && team.groups[0]) {
      const { declareChannels } = await import("./manifest-channels.ts");
      await declareChannels(await daemon.address(team.groups[0].request.spec.mesh), team.manifest);
    }
    return result((await api.up({ team, resume, flags })).map(placed), stored(), ofMeshes);
  };
  if (!options.foreground) return bringUp();
  const { runTeamHere } = await import("./foreground.ts");
  return runTeamHere(context, team?.path, bringUp, options);
}

/** The items of another project would land in this one's repository. */
function refuseToTakeBacklog(home: Home, team: Team): void {
  for (const other of sharingRoles(team, readHome(home).records)) {
    const [theirs, target, mesh] = [projectOf(dirname(other.team)), `@${roleOf(other)}`, describeMesh(other.mesh)];
    const open = readTasks(home, (tasks) => tasks.open()) ?? [];
    if (open.some((task) => task.key && task.project === theirs && task.to.id === target && task.mesh === mesh))
      throw new Failure(
        "ambiguous_name",
        `Nothing was started, because this team could take the open items of another project. ${sharedRoleText(other)}`,
      );
  }
}

function warningsFor(team: Team, period: Period | undefined, records: SeatRecord[]): string[] {
  const hasSleepers = team.groups.some(({ request }) => request.spec.limits["sleep-after"] > 0);
  const isIdleBound = Boolean(period?.limits["max-awake"]) && !hasSleepers;
  const specs = team.groups.flatMap(({ names, request }) => names.map((name) => ({ ...request.spec, name })));
  const ours = new Set(seatsOfTeam(team.path, records));
  return [
    ...sharingRoles(team, records).map(sharedRoleText),
    ...reviewWarnings(specs, [...specs, ...presentSpecs(records.filter((record) => !ours.has(record)))]),
    ...(isIdleBound ? ["max-awake bounds only seats that have sleep-after, and this team has none."] : []),
  ];
}

/** A model that Pi does not know is an error of the file, though only a start shows it. */
function placingIn({ path, groups }: Team): (outcome: SeatOutcome) => SeatOutcome {
  const place = placerFor(path);
  return (outcome) => {
    const { name, problem } = outcome;
    const group = problem?.option ? groups.findIndex(({ names }) => names.includes(name)) : -1;
    if (!problem || group < 0) return outcome;
    const detail = place(group, Failure.of(problem));
    return { ...outcome, detail, problem: { ...problem, message: detail } };
  };
}
