import { existsSync } from "node:fs";
import { hostname } from "node:os";
import { Failure, problemOf } from "../../api/errors.ts";
import { describeMesh, type MeshChoice } from "../../api/mesh-address.ts";
import type { MeshFlags } from "../../api/seat-options.ts";
import type { HomeStatus, MeshSeat, MeshStatus } from "../../api/status.ts";
import { describe } from "../../base/errors.ts";
import { despitePauses } from "../../base/time.ts";
import { OPERATOR_RIGHTS, readCreds } from "../../config/creds.ts";
import { dial, type Wire } from "../../mesh/dial.ts";
import { isLocalMeshShared } from "../../mesh/hosts/hosts.ts";
import { isSamePlace, placeOf } from "../../mesh/hosts/records.ts";
import { nameClashes, readHosts, seatsOf, seatsOnRoster } from "../../mesh/hosts/view.ts";
import { unlessMissing } from "../../mesh/streams.ts";
import type { Context } from "../daemon-client.ts";
import { meshForOperator } from "./operator-mesh.ts";

const FALLBACK =
  "This mesh keeps no summaries of seats, or its rights forbid reading them. This is its roster, which has only the agents that are online, and neither tasks nor costs.";

/** Every host's seats on one mesh. `here` is this home's own status, which is newer than what it has told the mesh. */
export async function meshStatus(
  context: Context,
  here: HomeStatus,
  name: string | undefined,
  flags: MeshFlags,
): Promise<MeshStatus> {
  const mesh = await meshForOperator(context, flags);
  const isPrivate = mesh.kind === "local" && !isLocalMeshShared(context.home, mesh.space);
  const found = isPrivate
    ? ({ source: "home", seats: ownSeats(context, here, mesh) } as const)
    : await withWire(context, mesh, (wire) => seatsOnMesh(context, wire, here, mesh));
  const { compare } = new Intl.Collator("en", { numeric: true });
  const seats = found.seats
    .filter((seat) => name === undefined || seat.name.toLowerCase() === name.toLowerCase())
    .toSorted((a, b) => compare(`${a.host} ${a.home}`, `${b.host} ${b.home}`) || compare(a.name, b.name));
  if (name !== undefined && seats.length === 0)
    throw new Failure("no_such_seat", `No host has a seat named "${name}" on ${describeMesh(mesh)}.`);
  return { mesh: describeMesh(mesh), ...found, seats, problems: [...here.problems, ...nameClashes(seats)] };
}

async function seatsOnMesh(
  context: Context,
  wire: Wire,
  here: HomeStatus,
  mesh: MeshChoice,
): Promise<Pick<MeshStatus, "source" | "notice" | "seats">> {
  const hosts = await readHosts(wire);
  const own = ownSeats(context, here, mesh);
  if (!hosts) {
    const roster = (await unlessMissing(seatsOnRoster(wire))) ?? [];
    const ours = new Set(own.map(({ principal }) => principal));
    return {
      source: "roster",
      notice: FALLBACK,
      seats: [...own, ...roster.filter(({ principal }) => !ours.has(principal))],
    };
  }
  const place = existsSync(context.home.root) ? placeOf(context.home) : undefined;
  const newer = new Map(own.map((seat) => [seat.principal, seat]));
  const current = hosts.map((host) => {
    if (!place || !isSamePlace(host.beat.place, place)) return host;
    const seats = host.seats.map((seat) => {
      const { state, reason, needsPerson, task, costUsd, tokens, estimatedTokens } = newer.get(seat.principal) ?? seat;
      return { ...seat, state, reason, needsPerson, task, costUsd: costUsd ?? seat.costUsd, tokens, estimatedTokens };
    });
    return { ...host, seats };
  });
  const told = seatsOf(current, Date.now());
  const known = new Set(told.map(({ principal }) => principal));
  return { source: "summaries", seats: [...told, ...own.filter(({ principal }) => !known.has(principal))] };
}

function ownSeats({ home }: Context, { seats, needs, supervisor }: HomeStatus, mesh: MeshChoice): MeshSeat[] {
  const lastHeardAt = supervisor && new Date().toJSON();
  const where = { host: hostname(), home: home.root, lastHeardAt, isHostAway: false };
  return seats.flatMap(
    ({ id, name, principal, role, state, task, costUsd, tokens, estimatedTokens, isListPrice, ...seat }) => {
      const need = needs.find(({ seatId }) => seatId === id);
      const needsPerson = seat.needsPerson || need !== undefined;
      if (seat.mesh !== describeMesh(mesh) || (state === "retired" && !needsPerson)) return [];
      const reason = seat.needsPerson || !need ? seat.reason : `${need.kind}: ${need.text}`;
      const current = task && { id: task.id, state: task.state, from: task.from, text: task.text };
      const spent = { costUsd, tokens, estimatedTokens, isListPrice };
      return { name, principal, role, state, reason, needsPerson, task: current, ...spent, ...where };
    },
  );
}

async function withWire<T>({ daemon }: Context, mesh: MeshChoice, work: (wire: Wire) => Promise<T>): Promise<T> {
  const address = await daemon.address(mesh);
  const actor = address.creds ? readCreds(address.creds).actor : `status${process.pid}`;
  const wire = await despitePauses(() => dial(address, { ...OPERATOR_RIGHTS, actor }));
  try {
    return await despitePauses(() => work(wire));
  } catch (cause) {
    if (problemOf(cause).code !== "internal") throw cause;
    throw new Failure("mesh_unreachable", `The seats of the other hosts cannot be read: ${describe(cause)}.`, {
      cause,
    });
  } finally {
    await wire.nc.close();
  }
}
