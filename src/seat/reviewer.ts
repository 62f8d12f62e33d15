// Which seat a `review` setting means, and what a person is told when it means none.
import { isSameMesh } from "../api/mesh-address.ts";
import { hasBrokenDown, isRetired, type SeatRecord, wantedSettings } from "../api/seat-record.ts";
import type { SeatSpec } from "../api/seat-spec.ts";
import { didYouMean } from "../base/text.ts";
import type { Home } from "../config/home.ts";
import { profileOf } from "../config/profile.ts";
import { readHome, readSeat } from "./store.ts";

export function isNamed(target: string, { name, role }: { name: string; role?: string }): boolean {
  return target === name || target === `@${role}`;
}

/** The person reads this in the morning, and must be able to tell a slip in the setting from a reviewer that gave out. */
export function whyNoReviewer(target: string, builder: SeatRecord, records: SeatRecord[]): string {
  const seatsFor = (wanted: string): SeatRecord[] =>
    records.filter((record) => !isRetired(record) && isNamed(wanted, profileOf(record.settings.spec)));
  const stopped = seatsFor(target).find(hasBrokenDown);
  if (stopped) return `${stopped.settings.spec.name} has stopped, and cannot review it until it is restarted.`;
  if (seatsFor(target).some(({ id }) => id === builder.id))
    return `${builder.settings.spec.name} cannot review its own work.`;
  return seatsFor(`@${target}`).length > 0
    ? `No seat is named ${target}, so it has had no review. To name the role, set review to @${target}.`
    : `There is no ${target} to review it.`;
}

/** Names the `builders` whose reviewer is none of `all`. That is no error, since a peer or a later seat may be it. */
export function reviewWarnings(builders: readonly SeatSpec[], all: readonly SeatSpec[]): string[] {
  const reviewed = builders.filter(({ worktree }) => worktree?.review !== undefined);
  const seats = reviewed.length > 0 ? all.map((spec) => ({ ...profileOf(spec), mesh: spec.mesh })) : [];
  const warnings = reviewed.flatMap(({ name, mesh, worktree }) => {
    const target = worktree?.review ?? "";
    const isOther = (seat: (typeof seats)[number]): boolean => seat.name !== name && isSameMesh(seat.mesh, mesh);
    if (seats.some((seat) => isNamed(target, seat) && isOther(seat))) return [];
    const choices = seats.filter(isOther).flatMap((seat) => (seat.role ? [seat.name, `@${seat.role}`] : seat.name));
    const none = target.startsWith("@") ? `has the role ${target.slice(1)}` : `is named ${target}`;
    return `review is set to ${target}, but no other seat here ${none}. Until a reviewer joins, each change waits for you to accept it.${didYouMean(target, [...new Set(choices)])}`;
  });
  return [...new Set(warnings)];
}

/** The same for a seat that has just been started or changed. */
export function reviewWarningsOf(home: Home, seatId: string): string[] {
  const record = readSeat(home, seatId);
  if (!record || wantedSettings(record).spec.worktree?.review === undefined) return [];
  return reviewWarnings([wantedSettings(record).spec], presentSpecs(readHome(home).records));
}

export function presentSpecs(records: readonly SeatRecord[]): SeatSpec[] {
  return records.filter((record) => !isRetired(record)).map((record) => wantedSettings(record).spec);
}
