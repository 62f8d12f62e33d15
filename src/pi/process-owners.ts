import { type ProcessEntry, SEAT_MARKER, SPARE } from "./process-table.ts";

export interface OwnedProcess extends ProcessEntry {
  /** A marker, as `VARIABLE=value`. */
  owner?: string;
}

const SPARED = `${SEAT_MARKER}=${SPARE}`;
// They serve every seat, even if the shell of one started them.
const SUPERVISORS = /^cotal-pi daemon|^\/bin\/sh -c .* cotal-pi-keeper |\/bundle\/daemon\/main\.js/;

/**
 * Decides whose each process is: by its own marker, else by its parent or its brand, else by its session.
 * Parents come before their children.
 */
export function assignOwners(table: readonly ProcessEntry[], self: number): OwnedProcess[] {
  const ordered: OwnedProcess[] = parentsFirst(table).map((entry) => ({ ...entry }));
  const byPid = new Map(ordered.map((entry) => [entry.pid, entry]));
  // The first process adopts everybody's orphans, so being its child says nothing.
  const parentOf = ({ parent }: ProcessEntry): OwnedProcess | undefined => (parent > 1 ? byPid.get(parent) : undefined);
  for (const entry of ordered) {
    const parent = parentOf(entry);
    const inherited = entry.brand === parent?.brand ? parent?.owner : undefined;
    const isSupervisor = !entry.marker && SUPERVISORS.test(entry.command);
    entry.owner = isSupervisor ? SPARED : (entry.marker ?? inherited ?? entry.brand ?? parent?.owner);
  }

  const sessionOwners = new Map<number, string | undefined>();
  for (const [session, members] of Map.groupBy(ordered, (entry) => entry.session)) {
    if (session === 0 || session === byPid.get(self)?.session) continue;
    // A living leader speaks for its session, so one marked command does not give away a person's terminal.
    const leader = byPid.get(session);
    const owners = new Set((leader ? [leader] : members).flatMap(({ owner }) => owner ?? []));
    if (owners.size === 1) sessionOwners.set(session, [...owners][0]);
  }
  for (const entry of ordered) entry.owner ??= parentOf(entry)?.owner ?? sessionOwners.get(entry.session);
  return ordered;
}

/** The processes that pass the test, with all their descendants. Parents must come before their children. */
export function withDescendants<T extends ProcessEntry>(ordered: readonly T[], isRoot: (entry: T) => boolean): T[] {
  const found = new Map<number, T>();
  for (const entry of ordered) if (found.has(entry.parent) || isRoot(entry)) found.set(entry.pid, entry);
  return [...found.values()];
}

function parentsFirst(table: readonly ProcessEntry[]): ProcessEntry[] {
  const pids = new Set(table.map(({ pid }) => pid));
  const children = Map.groupBy(table, ({ parent }) => parent);
  const ordered = table.filter(({ parent }) => !pids.has(parent));
  for (const { pid } of ordered) ordered.push(...(children.get(pid) ?? []));
  return ordered;
}
