import type { FSWatcher } from "chokidar";
import { isRetired, wantedSettings } from "../../api/seat-record.ts";
import type { SeatSpec } from "../../api/seat-spec.ts";
import { attempt, describe } from "../../base/errors.ts";
import { ignoredKeysWarning } from "../../config/agent-keys.ts";
import { capabilityWarning } from "../../config/profile.ts";
import { chooseTools } from "../../config/tool-choice.ts";
import type { Seat } from "../../seat/seat.ts";
import { logFailure } from "../log.ts";
import type { Policy } from "./policy.ts";

// An editor may empty the file before it writes it.
const SETTLE_MS = 200;

/** Follows the persona files of seats, with one watcher for each file however many seats share it. */
export function followPersonas(): Policy {
  const files = new Map<string, { watcher: Promise<FSWatcher>; users: Set<Seat> }>();
  const followed = new WeakMap<Seat, string | undefined>();
  return ({ type }, seat) => {
    if (type !== "seat.state" && type !== "seat.settings") return;
    const { record, isAtRest } = seat.status();
    if (!isAtRest) warnOfLostLimits(seat, record.settings.spec);
    const [before, path] = [
      followed.get(seat),
      isAtRest || isRetired(record) ? undefined : record.settings.spec.persona?.path,
    ];
    if (path === before) return;
    followed.set(seat, path);
    const old = before === undefined ? undefined : files.get(before);
    if (before !== undefined && old?.users.delete(seat) && old.users.size === 0) {
      files.delete(before);
      old.watcher.then((watcher) => watcher.close()).catch(logFailure);
    }
    if (path === undefined) return;
    const users = files.get(path)?.users ?? new Set();
    if (users.size === 0) files.set(path, { users, watcher: watchFile(path, users) });
    users.add(seat);
  };
}

export async function refreshPersona(seat: Seat): Promise<void> {
  const path = wantedSettings(seat.status().record).spec.persona?.path;
  if (path === undefined) return;
  const { readPersona } = await import("../../config/persona.ts");
  const text = await attempt(() => seat.send({ type: "setPersona", persona: readPersona(path) })).then(
    () => undefined,
    (error: unknown) => `The persona edit was not applied: ${describe(error)}`,
  );
  await seat.send({ type: "warn", subject: "persona", text });
}

function warnOfLostLimits(seat: Seat, spec: SeatSpec): void {
  const warnings = {
    tools: chooseTools(spec).warnings.join(" ") || undefined,
    keys: ignoredKeysWarning(spec.persona),
    capabilities: capabilityWarning([spec.overrides, spec.persona]),
  };
  for (const [subject, text] of Object.entries(warnings)) seat.send({ type: "warn", subject, text }).catch(logFailure);
}

/** A new watcher reports the file at once, which catches up on edits that were made while nobody watched. */
async function watchFile(path: string, users: ReadonlySet<Seat>): Promise<FSWatcher> {
  const { watch } = await import("chokidar");
  let timer: NodeJS.Timeout | undefined;
  const tellUsers = (tell: (seat: Seat) => Promise<void>): void =>
    users.forEach((seat) => void tell(seat).catch(logFailure));
  return watch(path)
    .on("all", () => {
      clearTimeout(timer);
      timer = setTimeout(() => tellUsers(refreshPersona), SETTLE_MS);
    })
    .on("error", (error) =>
      tellUsers((seat) =>
        seat.send({ type: "warn", subject: "persona", text: `Cannot watch ${path}: ${describe(error)}` }),
      ),
    );
}
