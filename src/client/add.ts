import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { resolve } from "node:path";
import { type Added, MAX_BACKLOG_BYTES, plainKey } from "../api/backlog.ts";
import { commandLine } from "../api/command-line.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import { isSameMesh } from "../api/mesh-address.ts";
import { isActive, isRetired } from "../api/seat-record.ts";
import type { SeatSpec } from "../api/seat-spec.ts";
import { stateOf, type TaskRecord } from "../api/task-record.ts";
import { isOpen, nameOf } from "../api/task.ts";
import { hasCode, UsageError } from "../base/errors.ts";
import { type Backlog, readBacklog } from "../config/backlog/backlog.ts";
import { projectOf, teamFileAbove } from "../config/checkout.ts";
import { readTeam } from "../config/team.ts";
import { teamAt } from "../seat/namesakes.ts";
import { roleOf } from "../seat/settings.ts";
import { findSeat, readSeats, realFolder, seatIds } from "../seat/store.ts";
import { othersWithRole, sharedRoleText } from "../seat/team-match.ts";
import { readTasks, type TaskQueries } from "../tasks/queries.ts";
import type { Context } from "./daemon-client.ts";
import { meshForLink, meshForOperator, namesMesh } from "./mesh/operator-mesh.ts";
import { checkedTarget } from "./send.ts";

const MAX_NAMED = 10;
// Roles that split requests or review changes, and so are not given a backlog by default.
const BUILDS_NOTHING = /review|(?:^|[-_])(?:lead|planner|manager|orchestrator)$/i;

/** Nothing is added unless all of the file is understood. */
export async function add(
  context: Context,
  file: string | AsyncIterable<Uint8Array | string>,
  options: CheckedOf<"add"> = {},
): Promise<Added> {
  const { home, cwd, daemon, warn } = context;
  const source = typeof file === "string" ? file : "The input";
  const bytes = await readAll(source, typeof file === "string" ? createReadStream(resolve(cwd, file)) : file);
  const project = projectOf(cwd);
  const known = new Set(readTasks(home, (tasks) => tasks.keysOf(project)));
  const { format, items, skipped, earlier, checkedOff, warnings } = readBacklog(source, bytes, known);
  const reworded = readTasks(home, (tasks) => rewordedAmong(earlier, tasks, project)) ?? [];
  for (const warning of [...warnings, ...rewordedWarning(reworded)]) warn(warning);

  const to = options.to ?? (await builderOf(context, options));
  if (to.startsWith("#")) throw new UsageError("A task has one holder, so --to takes a seat or an @role.");
  const seat = namesMesh(options) ? undefined : findSeat(home, to, cwd);
  const target = seat ? to : checkedTarget(to);
  if (to.startsWith("@")) await refuseSharedRole(context, project, to, options);
  const unwanted = readTasks(home, (tasks) => unwantedAmong(checkedOff, tasks, project)) ?? [];
  if (options["dry-run"])
    for (const task of unwanted.filter((each) => stateOf(each).state === "queued"))
      warn(`${nameOf(task)} is checked off, so its task would be cancelled.`);
  if (options["dry-run"]) return { to, format, added: items.map((item) => ({ id: null, ...item })), skipped };

  const added = items.map((item) => ({ id: randomUUID(), ...item }));
  const closed = skipped.flatMap(({ key, reason }) =>
    key && reason === "closed" && known.has(plainKey(key)) ? key : [],
  );
  if (added.length + closed.length === 0) return { to, format, added, skipped };
  const where = daemon.on(await meshForOperator(context, options, seat));
  const result = await daemon.call((api) =>
    api.add({
      ...where,
      target,
      seatId: seat?.id,
      project,
      items: added,
      closed,
      unwanted: unwanted.map(({ id }) => id),
    }),
  );
  for (const warning of result.warnings) warn(warning);
  if (seat && !isActive(seat)) warn(`${to} is not running. The tasks wait for it.`);
  // Another `add` may have come first.
  const late = new Set(result.known);
  for (const { id, key, line, text } of added)
    if (late.has(id)) skipped.push({ key, line, title: text.split("\n", 1)[0] ?? "", reason: "known" });
  return { to, format, added: added.filter(({ id }) => !late.has(id)), skipped };
}

/** A task that was sent back has its note after the item's text. Of one that is done, only a new title suggests new work. */
function rewordedAmong(items: Backlog["earlier"], tasks: TaskQueries, project: string): string[] {
  const titleOf = (text: string): string => text.split("\n", 1)[0] ?? "";
  return items.flatMap(({ key, text }) => {
    const task = tasks.get(tasks.keyed(project, key)?.id ?? "");
    if (!task) return [];
    const isDone = stateOf(task).state === "done";
    const isSame = isDone || task.retryOf ? titleOf(task.text) === titleOf(text) : task.text === text;
    return isSame ? [] : key;
  });
}

/** The open tasks of these items. An item that has landed is checked off too, and may have been sent back since. */
function unwantedAmong(keys: string[], tasks: TaskQueries, project: string): TaskRecord[] {
  const wasDone = (task: TaskRecord | undefined): boolean =>
    task !== undefined && (stateOf(task).state === "done" || wasDone(tasks.get(task.retryOf ?? "")));
  return keys
    .flatMap((key) => tasks.get(tasks.keyed(project, key)?.id ?? "") ?? [])
    .filter((task) => isOpen(task) && !wasDone(task));
}

function rewordedWarning(keys: string[]): string[] {
  if (keys.length === 0) return [];
  const some = keys.slice(0, MAX_NAMED).join(", ") + (keys.length > MAX_NAMED ? " and more" : "");
  const sendBack = commandLine("retry", ["KEY"], ["--note", "TEXT"]);
  return [
    `These have changed since they were added, and their tasks keep the old text: ${some}. Give new work a new key. To change a task, cancel it if it is open, and run: ${sendBack}`,
  ];
}

async function readAll(source: string, stream: AsyncIterable<Uint8Array | string>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of stream) {
      if ((size += Buffer.byteLength(chunk)) > MAX_BACKLOG_BYTES)
        throw new Failure("bad_file", `${source} is over the limit of ${MAX_BACKLOG_BYTES / 2 ** 20} MB. Split it.`);
      chunks.push(Buffer.from(chunk));
    }
  } catch (cause) {
    if (hasCode(cause, "ENOENT")) throw new Failure("bad_file", `There is no file ${source}.`, { cause });
    if (hasCode(cause, "EISDIR")) throw new Failure("bad_file", `${source} is a folder. Name a file.`, { cause });
    throw cause;
  }
  return Buffer.concat(chunks);
}

/** The items could land in another project's repository. Whoever names a role that only that project has means just that. */
async function refuseSharedRole(
  context: Context,
  project: string,
  to: string,
  options: CheckedOf<"add">,
): Promise<void> {
  const [role, records] = [to.slice(1), readSeats(context.home, seatIds(context.home), () => undefined)];
  const [other] = othersWithRole(project, role, await meshForOperator(context, options), records);
  const isOurs = (spec: SeatSpec): boolean => roleOf(spec) === role && spec.team !== other?.team;
  if (other && (await specsOfTeam(context, options)).some(isOurs))
    throw new Failure("ambiguous_name", `Nothing was added. ${sharedRoleText(other)}`);
}

/** The only role that builds, or else the only seat. */
async function builderOf(context: Context, options: CheckedOf<"add">): Promise<string> {
  const seats = (await specsOfTeam(context, options)).map((spec) => {
    const role = roleOf(spec);
    return { target: role ? `@${role}` : spec.name, role, isChecked: Boolean(spec.verify) };
  });
  const builders = seats.filter(({ role }) => role && !BUILDS_NOTHING.test(role));
  const choicesOf = (some: typeof seats): string[] => [...new Set(some.map(({ target }) => target))];
  for (const some of [
    builders,
    builders.filter(({ isChecked }) => isChecked),
    seats.filter(({ role }) => !role && seats.length === 1),
  ]) {
    const [only, ...others] = choicesOf(some);
    if (only && others.length === 0) return only;
  }
  throw new UsageError(
    seats.length === 0
      ? `There is no team here to do the items. Write one with ${commandLine("init")}, or give --to a seat or an @role.`
      : `It is not clear who should do the items. Give --to one of: ${choicesOf(seats).join(", ")}.`,
  );
}

/** The team of this folder, also before its first `up`, or else the seats of no team. */
async function specsOfTeam(context: Context, options: CheckedOf<"add">): Promise<SeatSpec[]> {
  const { home, cwd, env, warn } = context;
  const mesh = await meshForLink(context, options);
  const live = readSeats(home, seatIds(home), warn).filter(
    (record) => !isRetired(record) && isSameMesh(record.settings.spec.mesh, mesh),
  );
  const [ofTeam, file] = [teamAt(realFolder(cwd), live).seats, teamFileAbove(cwd)];
  if (ofTeam.length > 0) return ofTeam.map(({ settings }) => settings.spec);
  if (!file) return live.flatMap(({ settings: { spec } }) => (spec.team ? [] : spec));
  return readTeam(file, env).groups.flatMap(({ names, request }) => names.map((name) => ({ ...request.spec, name })));
}
