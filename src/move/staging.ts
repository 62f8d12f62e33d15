// Turns the files of an unpacked archive into those of this host. It changes nothing outside their folder.
import { existsSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, relative } from "node:path";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { principalOf } from "../api/identity.ts";
import { describeMesh } from "../api/mesh-address.ts";
import type { SeatRecord } from "../api/seat-record.ts";
import { isOpen, type Owed, type TaskRecord } from "../api/task.ts";
import { isFolder, PRIVATE_FILE } from "../base/files.ts";
import { writeRecord } from "../base/records.ts";
import { findCheckout } from "../config/checkout.ts";
import { realPlace } from "../config/sandbox-choice.ts";
import { operatorIdentity } from "../store/operator.ts";
import { isForRole } from "../tasks/machine.ts";
import { withOperator } from "./carried-tasks.ts";
import { fromArchive, lineOf, type Manifest, TASKS } from "./manifest.ts";
import { isInside, relocate, type Relocation } from "./places.ts";
import { PLAN, PLAN_FORMAT, readCarriedTasks } from "./plan.ts";
import { type Arriving, type Importer, stageSeat } from "./staged-seat.ts";

/** `cwd` is where the person says that the project is. Gives the seats as they will be. */
export async function stage(
  importer: Importer,
  folder: string,
  manifest: Manifest,
  cwd?: string,
): Promise<SeatRecord[]> {
  const { home, env, warn } = importer;
  const homes = [manifest.userHome, realPlace(env.HOME || homedir())] as const;
  const relocation = [projectPlace(manifest, homes, cwd), homes];
  const operator = { from: manifest.operator, to: principalOf(await operatorIdentity(home)) };
  const arriving: Arriving = { ...importer, folder, manifest, relocation, operator };
  const seats = [];
  for (const { id } of manifest.seats) seats.push(await stageSeat(arriving, id));
  const records = seats.map(({ record }) => record);
  for (const team of new Set(records.flatMap(({ settings }) => settings.spec.team ?? [])))
    if (!existsSync(team)) warn(`The team file is not at ${team}. Copy it there before you run ${commandLine("up")}.`);

  const meshes = records.map(({ settings }) => settings.spec.mesh);
  const local = new Set(meshes.filter(({ kind }) => kind === "local").map(describeMesh));
  const fromHere = new Set(seats.flatMap(({ mailFromOperator }) => mailFromOperator));
  // A request that a shared broker still has to deliver keeps the sender that is written on it.
  const isOursNow = (task: TaskRecord): boolean =>
    local.has(task.mesh) ||
    task.isDelivered ||
    !isOpen(task) ||
    task.from.id !== operator.from ||
    fromHere.has(task.id);
  const tasks = fromArchive(TASKS, () => readCarriedTasks(folder)).map(({ task, steps }) => ({
    task: isOursNow(task) ? withOperator(task, operator.from, operator.to) : task,
    steps,
  }));
  const lines = tasks.map(lineOf);
  writeFileSync(join(folder, TASKS), lines.join(""), { ...PRIVATE_FILE, flush: true });

  const principals = new Set(records.map(({ settings }) => principalOf(settings.identity)));
  const isCutOff = (task: TaskRecord): boolean =>
    isOpen(task) &&
    local.has(task.mesh) &&
    !task.holder &&
    (task.outsider !== undefined || (isForRole(task) ? !task.isDelivered : !principals.has(task.to.id)));
  const cutOff = tasks.flatMap(({ task }) => (isCutOff(task) ? task.id : []));
  const owed = manifest.owed
    .filter(({ id, kind }) => !id.startsWith(NOTE_PREFIX) && !(kind === "message" && cutOff.includes(id)))
    .map((each) => ({ ...each, to: each.to === operator.from ? operator.to : each.to }));
  writeRecord(join(folder, PLAN), PLAN_FORMAT, {
    id: manifest.id,
    seats: manifest.seats,
    periods: manifest.periods.map((period) => ({ ...period, team: relocate(period.team, relocation) })),
    owed: [...owed, ...seats.map(({ record, oldCwd }) => noteOfMove(record, oldCwd, arriving))],
    cutOff,
    undo: [],
    isCommitted: false,
  });
  return records;
}

const NOTE_PREFIX = "moved-";

/** It waits until the model next works, so a move starts no turn. */
function noteOfMove({ id, settings: { spec } }: SeatRecord, oldCwd: string, { manifest, home }: Arriving): Owed {
  const worktree = manifest.seats.find((seat) => seat.id === id)?.worktree;
  const text = [
    "You have been moved to another machine.",
    spec.cwd === oldCwd ? "" : `Your working directory is now ${spec.cwd}, and no longer ${oldCwd}.`,
    worktree
      ? "Your commits and uncommitted changes came with you, but not the files that git ignores."
      : "Its files are this machine's own, so check that your earlier changes are there.",
    worktree?.leftOut.length ? `Also left behind: ${worktree.leftOut.join(" and ")}.` : "",
    "Processes that you started did not move.",
    Object.keys(manifest.files).some((name) => name.startsWith(`seats/${id}/bodies/`))
      ? `The files of long messages are now in ${join(home.seats, id, "bodies")}.`
      : "",
  ];
  return { id: `${NOTE_PREFIX}${id}`, kind: "aside", seatId: id, taskId: "", text: text.filter(Boolean).join(" ") };
}

/** A person may name the project's own folder, or the top of the checkout that it is in. */
function projectPlace({ project, checkout }: Manifest, homes: Relocation[number], cwd?: string): Relocation[number] {
  const given = cwd ?? [project, relocate(project, [homes])].find(isFolder);
  if (given === undefined || !isFolder(given))
    throw new Failure(
      "folder_missing",
      `Nothing was imported. There is no folder ${given ?? project} here. Put the project on this host, and say where it is with --cwd.`,
    );
  const [folder, top] = [realPlace(given), findCheckout(given)];
  const inner = checkout && top && isInside(project, checkout) ? join(top, relative(checkout, project)) : undefined;
  if (checkout && top && inner && (folder === inner || (folder === top && isFolder(inner)))) return [checkout, top];
  return [project, folder];
}
