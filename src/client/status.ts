import { existsSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { type HostApi, PROTOCOL } from "../api/calls.ts";
import { Failure } from "../api/errors.ts";
import type { MeshFlags } from "../api/mesh-address.ts";
import type { MeshStatus } from "../api/mesh-status.ts";
import { type HomeStatus, SeatStatus } from "../api/status.ts";
import { sortedNaturally } from "../base/order.ts";
import { describe, hasCode } from "../base/errors.ts";
import type { Home } from "../config/home.ts";
import { lossNotices } from "../daemon/broker-store.ts";
import { Disconnected } from "../daemon/protocol.ts";
import type { Context } from "./context.ts";
import { type Host, versionNotice } from "./dial-host.ts";
import { storedSeats } from "./hosts.ts";

export async function status(context: Context, name?: string, { all = false } = {}): Promise<HomeStatus> {
  const id = name === undefined ? undefined : (await storedSeats()).requireSeatId(context.home, name, context.cwd);
  const { seats, ...rest } = await look(context, id);
  const shown = seats.filter((seat) => (id === undefined ? all || seat.state !== "retired" : seat.id === id));
  const files = new Set(shown.flatMap(({ team, state }) => (team && state !== "retired" ? team : [])));
  const { teams = [], problems = [] } =
    files.size > 0 && existsSync(context.home.teams)
      ? (await import("../local/team-status.ts")).storedTeams(context.home, files)
      : {};
  const inbox = await lookAtInbox(context.home);
  const plain = {
    ...rest,
    ...(teams.length > 0 ? { teams } : {}),
    unreadMail: rest.unreadMail + inbox.unread,
    problems: [...rest.problems, ...problems, ...inbox.problems, ...lossNotices(context.home)],
    seats: sortedNaturally(shown, ({ name, id }) => `${name}\0${id}`),
  };
  if (!existsSync(join(context.home.tasks, "tasks.db"))) return plain;
  const { withTasks } = await import("./status-tasks.ts");
  const whole = withTasks(plain, context.home.tasks, id === undefined ? undefined : shown[0]?.name);
  if (whole.needs.length === 0) return whole;
  const needs = (await import("../seat/seat-of-task.ts")).withSeats(context.home, whole.needs);
  return { ...whole, needs: needs.filter(({ seatId }) => id === undefined || (seatId ?? id) === id) };
}

export async function statusOfMesh(context: Context, name: string | undefined, flags: MeshFlags): Promise<MeshStatus> {
  const { meshStatus } = await import("./mesh-status.ts");
  return meshStatus(context, await status(context, undefined, { all: true }), name, flags);
}

export async function seatStatus(context: Context, name: string): Promise<SeatStatus> {
  const [seat] = (await status(context, name)).seats;
  if (!seat) throw new Failure("no_such_seat", `The seat "${name}" has just been removed.`);
  return seat;
}

/** The seats do not depend on the operator's inbox, so damage to it must not hide them. */
async function lookAtInbox(home: Home): Promise<{ unread: number; problems: string[] }> {
  try {
    return { unread: await collectedUnread(home), problems: [] };
  } catch (error) {
    if (!hasCode(error, "damaged_record")) throw error;
    return { unread: 0, problems: [`${describe(error)} Restore it, or remove it to start with an empty inbox.`] };
  }
}

export async function collectedUnread({ operator }: Home): Promise<number> {
  if (!existsSync(join(operator, "inbox.db"))) return 0;
  const { OperatorInbox } = await import("../journal/operator-inbox.ts");
  const inbox = new OperatorInbox(operator);
  try {
    return inbox.unreadCount;
  } finally {
    inbox.close();
  }
}

export async function look(context: Context, id: string | undefined): Promise<HomeStatus> {
  const { hosts, home } = context;
  await hosts.revive();
  const { daemon, foreground } = await hosts.ofAnyVersion();
  try {
    const replies = await Promise.all(foreground.map((host) => ask(home, host)));
    const shown = new Set(replies.flatMap(({ seats }) => seats.map((seat) => seat.id)));
    if (id === undefined || !shown.has(id)) {
      if (!daemon && id !== undefined) (await storedSeats()).readSeat(home, id);
      const rest = daemon ? await ask(home, daemon, id) : (await storedSeats()).storedStatus(home);
      replies.push({ ...rest, seats: rest.seats.filter((seat) => !shown.has(seat.id)) });
    }
    const supervisor = daemon ?? foreground[0];
    return {
      supervisor: supervisor ? { pid: supervisor.pid, notice: daemon && versionNotice(daemon) } : null,
      seats: replies.flatMap(({ seats }) => seats),
      needs: [],
      openTasks: 0,
      unreadMail: replies.reduce((sum, { operatorMail = 0 }) => sum + operatorMail, 0),
      problems: replies.flatMap(({ problems }) => problems),
    };
  } catch (error) {
    if (error instanceof Disconnected) return look(context, id);
    throw error;
  }
}

/** What a supervisor of another version does not tell is taken from the stored records. */
export async function ask(home: Home, host: Host, id?: string): ReturnType<HostApi["status"]> {
  if (host.protocol === PROTOCOL) return host.api.status({ id });
  const { seats, problems } = (await storedSeats()).storedStatus(home);
  const stored = new Map(seats.map((seat) => [seat.id, seat]));
  const live = (await host.anySeats()).map((seat) => v.parse(SeatStatus, { ...stored.get(seat.id), ...seat }));
  return { seats: live, problems };
}
