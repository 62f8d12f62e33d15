import { basename } from "node:path";
import { dollars } from "../../api/report-text.ts";
import { about } from "../../api/spent.ts";
import type { MeshSeat, MeshStatus } from "../../api/status.ts";
import { shortId } from "../../api/task.ts";
import { counted } from "../../base/text.ts";
import { fit, labelled, table } from "../layout.ts";
import { age, oneLine, paint, visible } from "../style.ts";
import { STATE_COLOURS, totalSpent } from "./status.ts";
import { brief } from "./tasks.ts";

const HEADINGS = ["NAME", "HOST", "HEARD", "STATE", "COST", "NOW"];
const TASK_COLUMNS = 60;
const MAX_NOTES = 20;

/** The seats of all hosts, and under them whatever needs a person. */
export function meshScreen({ mesh, seats }: MeshStatus, width: number, maxLines = Infinity): string {
  if (seats.length === 0) return `No host has a seat on ${mesh}.`;
  const hostOf = hostLabels(seats);
  const needy = seats.filter(({ needsPerson }) => needsPerson);
  // A silent host is worth one note, however many seats it has.
  const notes = [...Map.groupBy(needy, (seat) => (seat.isHostAway ? seat.reason : seat)).values()]
    .slice(0, Math.min(MAX_NOTES, Math.floor(maxLines / 4)))
    .flatMap(([first, ...more]) => {
      if (!first) return [];
      const name = `${fit(oneLine(first.name), 24)}${more.length > 0 ? ` and ${more.length} more` : ""}`;
      const text = `${first.isHostAway ? "" : `on ${hostOf(first)}: `}${first.reason ?? first.state}`;
      return labelled(paint("red", `! ${name}`), visible(text), width).split("\n");
    });
  const room = Math.max(maxLines - notes.length - 7, 1);
  const shown = seats.length <= room ? seats : [...new Set([...needy, ...seats])].slice(0, room);
  const rows = shown.map((seat) => row(seat, hostOf(seat), width));
  const spent = totalSpent(seats.map((seat) => ({ ...seat, costUsd: seat.costUsd ?? 0 })));
  const hosts = counted(new Set(seats.map(hostOf)).size, "host");
  return [
    ...table([HEADINGS.map((heading) => paint("dim", heading)), ...rows], width),
    ...(shown.length < seats.length ? [`and ${seats.length - shown.length} more`] : []),
    ...(notes.length > 0 ? ["", ...notes] : []),
    "",
    fit(
      `${counted(seats.length, "seat")} on ${hosts}, ${spent} spent${needy.length > 0 ? `, ${needy.length} in need of a person` : ""}.`,
      width,
    ),
    paint("dim", fit(`This is ${oneLine(mesh)}.`, width)),
  ].join("\n");
}

function row(seat: MeshSeat, host: string, width: number): string[] {
  const { name, lastHeardAt, state, costUsd, task, reason, isHostAway, needsPerson } = seat;
  const work = task && `${shortId(task.id)}: ${brief(task.text, TASK_COLUMNS)}`;
  return [
    fit(oneLine(name), Math.max(width / 4, 8)),
    fit(host, Math.max(width / 3, 8)),
    lastHeardAt ? `${age(lastHeardAt)} ago` : "-",
    isHostAway && needsPerson && state !== "stopped"
      ? paint("red", `was ${state}`)
      : paint(STATE_COLOURS[state], state),
    costUsd === null ? "-" : about(seat, dollars(costUsd)),
    oneLine([needsPerson ? null : reason, work].filter(Boolean).join(" · ")),
  ];
}

/** A host's name is enough, unless it has several homes. */
function hostLabels(seats: readonly MeshSeat[]): (seat: MeshSeat) => string {
  const byHost = Map.groupBy(seats, ({ host }) => host);
  const homes = new Map([...byHost].map(([host, its]) => [host, [...new Set(its.flatMap(({ home }) => home ?? []))]]));
  return ({ host, home }) => {
    const all = homes.get(host) ?? [];
    if (all.length <= 1 || home === null) return oneLine(host ?? "-");
    const isClear = all.filter((other) => basename(other) === basename(home)).length === 1;
    return oneLine(`${host}:${isClear ? basename(home) : home}`);
  };
}
